# It has no inputSchema, so it takes a message.
description: Answers questions about the customer's orders. It changes nothing.
nodeId: agent
type: AGENT
config:
  provider: ollama
  model: llama3.2
  system: Look orders up, and say what you found.
  prompt: ${payload.message}
  servers:
    shop:
      command: ${env.CALLBOARD_EXAMPLES:-target/debug/examples}/shop
      allowedTools: [look_up]
      readOnly: true
      bind: { customer: ada }
