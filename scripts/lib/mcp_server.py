"""A small server on the official Python SDK, for its versions 1 and 2.

    python mcp_server.py PORT     serves http://127.0.0.1:PORT/mcp
    python mcp_server.py stdio
"""

import sys
from importlib.metadata import version

IS_V1 = version("mcp").startswith("1.")
if IS_V1:
    from mcp.server.fastmcp import Context, FastMCP
else:
    from mcp.server.mcpserver import Context, MCPServer


def echo(message: str) -> str:
    """Repeats a message."""
    return f"Echo: {message}"


def get_weather(city: str) -> str:
    """Tells the current weather in a city."""
    return f"It is 21 degrees Celsius and sunny in {city}."


async def send_prompt(prompt: str, context: Context, model: str = "") -> str:
    """Answers a prompt in upper case, and sends the answer ahead as progress, line by line."""
    for number, line in enumerate(prompt.upper().splitlines(keepends=True), 1):
        await context.report_progress(number, message=line)
    return prompt.upper()


def main(where):
    address = {} if where == "stdio" else {"host": "127.0.0.1", "port": int(where)}
    server = FastMCP("peer", **address) if IS_V1 else MCPServer("peer")
    server.add_tool(echo)
    server.add_tool(get_weather)
    server.add_tool(send_prompt, name="sendPrompt")
    server.run("streamable-http" if address else "stdio", **({} if IS_V1 else address))


if __name__ == "__main__":
    main(sys.argv[1])
