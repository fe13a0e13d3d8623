# A support agent. It remembers the conversation, sees only this customer's orders,
# and refunds nothing until a person approves.
nodeId: support
type: AGENT
config:
  provider: ollama
  model: llama3.2
  system: You help a shop's customers. Look an order up before you refund it. Be brief.
  prompt: ${payload.message}
  memory:
    sessionId: ${payload.sessionId}
  budget: { maxCalls: 12 }
  servers:
    shop:
      command: ${env.CALLBOARD_EXAMPLES:-target/debug/examples}/shop
      requireApproval: [refund]
      bind:
        customer: ${start.customer:-ada}
