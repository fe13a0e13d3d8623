"""The shortest script that makes one model call through a graph."""

from langgraph.graph import START, MessagesState, StateGraph

from task import MODEL, SYSTEM, TEXTS


def ask(state):
    return {"messages": [MODEL.invoke([SYSTEM, *state["messages"]])]}


graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
print(graph.invoke({"messages": [("user", TEXTS["prompt"])]})["messages"][-1].content)
