# mypy: disable-error-code="import-not-found"
"""deepagents at its defaults: `peer_deepagents.py JOB MODEL URL`."""

import sys
from pathlib import Path

from archive import Archive
from deepagents import create_deep_agent
from jobs import SYSTEM, TASK
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from tools import DESCRIPTIONS, SCHEMA


def main(job: str, model: str, url: str) -> None:
    archive = Archive(job, Path.cwd())
    tools = [
        StructuredTool(name=name, description=text, args_schema=SCHEMA, func=archive.fetch)
        for name, text in DESCRIPTIONS.items()
    ]
    chat = ChatAnthropic(model=model, base_url=url, api_key="mock")
    agent = create_deep_agent(model=chat, tools=tools, system_prompt=SYSTEM)
    agent.invoke({"messages": [{"role": "user", "content": TASK}]})


if __name__ == "__main__":
    main(*sys.argv[1:])
