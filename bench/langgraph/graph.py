"""Load, ask and append as three nodes. Memory is a dict, which costs less than a checkpointer."""

import asyncio

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from meter import check_answer, repeat
from task import MODEL, SYSTEM, TASK, TEXTS

EXCHANGE = [HumanMessage(TEXTS["prompt"]), AIMessage(TEXTS["answer"])]
MEMORY = {user: EXCHANGE * (TASK["turns"] // 2) for user in range(TASK["callers"])}


class State(TypedDict):
    user: int
    message: str
    messages: list


async def load(state):
    return {"messages": [*MEMORY[state["user"]], HumanMessage(state["message"])]}


async def ask(state):
    return {"messages": [*state["messages"], await MODEL.ainvoke([SYSTEM, *state["messages"]])]}


async def append(state):
    MEMORY[state["user"]] = state["messages"][-TASK["turns"] :]


GRAPH = StateGraph(State).add_sequence([load, ask, append]).add_edge(START, "load").compile()


async def run(user):
    check_answer(await GRAPH.ainvoke({"user": user, "message": TEXTS["prompt"]}))


asyncio.run(repeat(run, warm_callers=TASK["callers"]))
