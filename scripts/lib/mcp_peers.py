"""Other people's MCP programs: installing them under CALLBOARD_CACHE, and serving on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIB = Path(__file__).resolve().parent
CACHE = Path(os.environ["CALLBOARD_CACHE"])
# server-everything has a tool that shows its environment.
BARE_ENV = {"PATH": os.environ["PATH"]}


def installed(name, commands):
    """The folder `name`, once `commands(folder)` have all run in it."""
    folder = CACHE / name
    if not (folder / ".done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for command in commands(folder):
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        (folder / ".done").touch()
    return folder


def node_22():
    """The system's Node.js if it is new enough, or else conda-forge's."""
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) >= 22:
        return "node"
    if not shutil.which("micromamba"):
        sys.exit("this check needs Node.js 22, or micromamba to install it")
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", "nodejs=22", "-p"]
    return str(installed("node-22", lambda folder: [[*create, folder]]) / "bin/node")


def npm_program(name, version, node="node"):
    """The command for one of the protocol's own packages, held to loopback."""
    package = f"@modelcontextprotocol/{name}"
    install = ["npm", "install", "--ignore-scripts", f"{package}@{version}", "--prefix"]
    folder = installed(f"{name}-{version}", lambda folder: [[*install, folder]])
    program = folder / "node_modules" / package / "dist/index.js"
    return [node, "-r", str(LIB / "loopback.cjs"), str(program)]


def python_server(version="2.4.1"):
    """The command for mcp_server.py on that version of the SDK. Add a port or `stdio`."""
    folder = installed(
        f"python-mcp-{version}",
        lambda folder: [
            [sys.executable, "-m", "venv", folder],
            [folder / "bin/pip", "install", "-q", f"mcp=={version}"],
        ],
    )
    return [str(folder / "bin/python"), str(LIB / "mcp_server.py")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, port):
    """Runs a server that takes `port` in `command` or from PORT, and gives its URL."""
    with tempfile.TemporaryFile("w+") as log:
        env = {**BARE_ENV, "PORT": str(port)}
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[-2:]} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()
            server.wait()
