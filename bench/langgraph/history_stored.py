"""A conversation that the saver keeps in SQLite, synced at every step."""

import asyncio
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from meter import check_answer, repeat
from task import MODEL, SYSTEM, TASK, TEXTS

WITH_TOOLS = MODEL.bind_tools(
    [
        {"name": it["name"], "description": it["description"], "parameters": it["inputSchema"]}
        for it in TASK["tools"]
    ]
)


async def ask(state: dict[str, Any]) -> dict[str, Any]:
    answer = await WITH_TOOLS.ainvoke([SYSTEM, *state["messages"]])
    oldest_exchange = [RemoveMessage(turn.id) for turn in state["messages"][:2]]
    return {"messages": [answer, *oldest_exchange]}


def thread(user: int) -> dict[str, Any]:
    return {"configurable": {"thread_id": str(user)}}


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string(f"{TASK['folder']}/langgraph.db") as saver:
        graph = StateGraph(MessagesState).add_node("ask", ask, input_schema=MessagesState)
        agent = graph.add_edge(START, "ask").compile(checkpointer=saver)
        for user in range(TASK["callers"]):
            turns = []
            for _ in range(TASK["turns"] // 2):
                turns += [HumanMessage(TEXTS["prompt"]), AIMessage(TEXTS["answer"])]
            await agent.aupdate_state(thread(user), {"messages": turns}, as_node="ask")

        async def run(user: int) -> None:
            question = {"messages": [HumanMessage(TEXTS["prompt"])]}
            check_answer(await agent.ainvoke(question, thread(user), durability="sync"))

        await repeat(run, warm_callers=TASK["callers"])


asyncio.run(main())
