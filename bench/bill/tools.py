"""The thirty tools that every client offers. Each takes the name of a record."""

from prose import prose

TOOL_NAMES = [
    f"{verb}_{noun}"
    for verb in ("fetch", "inspect", "export")
    for noun in "order invoice parcel route ledger refund depot quota carrier account".split()
]
DESCRIPTIONS = {name: prose(name, 90) for name in TOOL_NAMES}
SCHEMA = {
    "type": "object",
    "properties": {"record": {"type": "string", "description": "The name of the record."}},
    "required": ["record"],
}
