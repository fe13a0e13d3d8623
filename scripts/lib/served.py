"""`callboard serve` on a free port, in a folder of its own."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

OPERATOR_KEY = secrets.token_hex(16)


@contextlib.contextmanager
def served(workflows, *flags, script=None):
    """Serves a map of workflows by id, and gives the server's URL."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "flows.json").write_text(json.dumps({"workflows": workflows}))
        if script:
            Path(folder, "script.json").write_text(json.dumps(script))
            flags = [*flags, "--script", "script.json"]
        command = [os.environ["CALLBOARD_BIN"], "serve", ".", "--listen", "127.0.0.1:0", *flags]
        env = os.environ | {"CALLBOARD_OPERATOR_KEY": OPERATOR_KEY}
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                line = server.stdout.readline()
                if not line.startswith("listening on "):
                    sys.exit("callboard serve did not start")
                yield line.split()[-1]
            finally:
                server.kill()
