"""Small real files for the checks that attach some."""

import base64
import struct
import zlib

SIDE = 256
COLOURS = {"red": b"\xff\x00\x00", "blue": b"\x00\x00\xff"}
PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 72 72]>> endobj
trailer <</Root 1 0 R>>
%%EOF
"""


def circle(colour: str) -> bytes:
    """A PNG of a disc on white."""

    def pixel(x: int, y: int) -> bytes:
        is_inside = abs(complex(x, y) - complex(SIDE, SIDE) / 2) < SIDE * 0.4
        return COLOURS[colour] if is_inside else b"\xff\xff\xff"

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(SIDE)) for y in range(SIDE))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def file_value(name: str, media_type: str, content: bytes) -> dict[str, str]:
    return {"name": name, "mediaType": media_type, "data": base64.b64encode(content).decode()}
