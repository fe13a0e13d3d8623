"""Running the binary against the real model of scripts/with-local-model."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 100

FORMATS = {
    "ollama": {"provider": "ollama"},
    "openai chat": {"provider": "openai", "api": "chat"},
    "openai responses": {"provider": "openai", "api": "responses"},
    "anthropic": {"provider": "anthropic"},
}


def forecast(city):
    return f"It is 21 degrees Celsius and sunny in {city}."


def example(city):
    """The model was not trained for tools, but follows a pattern that it has seen three times."""
    call = {"tool": "get_weather", "arguments": {"city": city}, "id": f"call_{city}"}
    return [
        {"role": "user", "content": f"Weather in {city}?"},
        {"role": "assistant", "content": "", "actions": [call]},
        {"role": "tool", "content": forecast(city), "toolCallId": call["id"], "toolName": call["tool"]},
        {"role": "assistant", "content": "Sunny."},
    ]


ASKING = {"messages": example("Rome") + example("Oslo") + example("Lima"), "prompt": "Weather in Paris?"}


def server(*flags):
    """The server's URL and the model's name. Without one, the check starts again beside one."""
    if "CALLBOARD_LOCAL_URL" not in os.environ:
        wrapper = ROOT / "scripts/with-local-model"
        os.execv(wrapper, [wrapper, *flags, sys.executable, *sys.argv])
    return os.environ["CALLBOARD_LOCAL_URL"], os.environ["CALLBOARD_LOCAL_MODEL"]


def model_node(kind, wire_format, **options):
    url, model = server()
    config = {"baseUrl": url, "model": model, "temperature": 0, "maxTokens": 32, "timeout": PATIENCE}
    return {"nodeId": "model", "type": kind, "config": config | FORMATS[wire_format] | options}


def run(nodes, *flags):
    """Runs a chain of nodes. Gives the exit code, and stdout in the pieces in which it came."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "flow.json").write_text(json.dumps({"nodes": nodes}))
        command = [os.environ["CALLBOARD_BIN"], "run", "flow.json", *flags]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
            pieces = list(iter(child.stdout.read1, b""))
        return child.returncode, pieces


def report(nodes):
    return json.loads(b"".join(run(nodes, "--json")[1]))


def payload(nodes):
    ended = report(nodes)
    expect(ended["status"] == "SUCCESS", "the run succeeds", ended, quietly=True)
    return ended["results"][0]["payload"]


def expect(holds, what, evidence, quietly=False):
    if not holds:
        sys.exit(f"FAILED: {what}: {evidence}")
    if not quietly:
        print(f"ok: {what}", flush=True)
