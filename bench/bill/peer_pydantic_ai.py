# mypy: disable-error-code="import-not-found"
"""pydantic-ai with its harness: `peer_pydantic_ai.py JOB MODEL URL KEPT THRESHOLD`.

Caching is on, big results are stored, and past THRESHOLD tokens all but KEPT are cleared.
"""

import sys
from pathlib import Path

from archive import Archive
from jobs import MOST_ROUNDS, SYSTEM, TASK
from pydantic_ai import Agent, Tool, UsageLimits
from pydantic_ai.capabilities import CompactionThreshold
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai_harness.compaction import ClearToolResults
from pydantic_ai_harness.tool_output_limits import LocalFileOverflowStore, ToolOutputLimits
from tools import DESCRIPTIONS, SCHEMA


def main(job: str, model: str, url: str, kept: str, threshold: str) -> None:
    archive = Archive(job, Path.cwd())
    agent = Agent(
        AnthropicModel(model, provider=AnthropicProvider(base_url=url, api_key="mock")),
        instructions=SYSTEM,
        tools=[
            Tool.from_schema(archive.fetch, name, text, SCHEMA)
            for name, text in DESCRIPTIONS.items()
        ],
        model_settings={"anthropic_cache": True, "anthropic_cache_instructions": True},
        capabilities=[
            ToolOutputLimits(store=LocalFileOverflowStore(base_dir=Path.cwd() / "results")),
            CompactionThreshold(tokens=int(threshold)),
            ClearToolResults(keep_pairs=int(kept)),
        ],
    )
    agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=MOST_ROUNDS))


if __name__ == "__main__":
    main(*sys.argv[1:])
