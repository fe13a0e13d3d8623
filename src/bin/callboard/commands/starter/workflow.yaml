# An agent that remembers its conversations and stays inside a budget.
# `callboard check workflow.yaml` finds mistakes; `callboard schema` teaches them to an editor.
nodeId: assistant
type: AGENT
config:
  provider: ollama # or openai, anthropic, openai-compatible
  model: llama3.2
  system: You are a helpful assistant. Keep your answers short.
  prompt: ${payload.message}
  memory:
    sessionId: ${payload.sessionId}
  budget:
    maxCalls: 10
  # Give it the tools of an MCP server, and have a person approve each call:
  # servers:
  #   shop:
  #     url: http://127.0.0.1:8000/mcp
  #     requireApproval: ["*"]
