"""The agent on one MCP session, with every step synced to SQLite before the next begins."""

import asyncio
import uuid

from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from meter import check_answer, repeat
from task import MODEL, SYSTEM, TASK, TEXTS


def build(tools, saver):
    model = MODEL.bind_tools(tools)

    async def ask(state):
        return {"messages": [await model.ainvoke([SYSTEM, *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(ask).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "ask").add_edge("tools", "ask")
    return graph.add_conditional_edges("ask", tools_condition).compile(checkpointer=saver)


async def main():
    servers = MultiServerMCPClient({"shop": {"transport": "streamable_http", "url": TASK["mcpUrl"]}})
    async with (
        servers.session("shop") as session,
        AsyncSqliteSaver.from_conn_string(f"{TASK['folder']}/langgraph.db") as saver,
    ):
        agent = build(await load_mcp_tools(session), saver)

        async def run(_caller):
            config = {
                "configurable": {"thread_id": str(uuid.uuid4())},
                "recursion_limit": 2 * TASK["rounds"] + 2,
            }
            question = {"messages": [("user", TEXTS["prompt"])]}
            check_answer(await agent.ainvoke(question, config, durability="sync"))

        # A run takes so long that opening its connections does not show.
        await repeat(run, warm_callers=1)


asyncio.run(main())
