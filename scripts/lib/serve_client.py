"""Calls the tools of interop.d/30-serve-python-client with the official SDK, version 1 or 2."""

import asyncio
import contextlib
import sys
from importlib.metadata import version

import mcp
from mcp.client.streamable_http import streamable_http_client


@contextlib.asynccontextmanager
async def connect(url):
    if version("mcp").startswith("1."):
        async with streamable_http_client(url) as (read, write, _), mcp.ClientSession(read, write) as session:
            yield session, (await session.initialize()).protocolVersion
    else:
        async with mcp.Client(url) as client:
            yield client, client.protocol_version


async def main(url):
    heard = []

    async def hear(_progress, _total, message):
        heard.append(message)

    async with connect(url) as (client, revision):
        async def call(*arguments, **options):
            return (await client.call_tool(*arguments, **options)).model_dump(by_alias=True)

        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["gated", "greet", "sendPrompt", "getStatus"], names
        greeted = await call("greet", {"message": "Hi"})
        assert greeted["content"][0]["text"] == "Hello there." and not greeted["isError"], greeted
        assert greeted["structuredContent"]["status"] == "SUCCESS", greeted
        await call("sendPrompt", {"prompt": "Hi"}, progress_callback=hear)
        waiting = await call("gated", {})
        assert not waiting["isError"] and "Ship it?" in waiting["content"][0]["text"], waiting
        assert "".join(heard) == "Hello there.", heard
    print(f"ok: Python mcp {version('mcp')} on revision {revision}")


asyncio.run(main(sys.argv[1]))
