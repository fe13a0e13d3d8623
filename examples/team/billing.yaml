# Its approval makes the coordinator's run wait.
description: Refunds one order, once a person approves.
inputSchema:
  type: object
  properties:
    order: { type: integer }
    reason: { type: string }
  required: [order, reason]
nodeId: agent
type: AGENT
config:
  provider: ollama
  model: llama3.2
  prompt: "Refund order ${payload.order}, and say how it went. The reason: ${payload.reason}"
  servers:
    shop:
      command: ${env.CALLBOARD_EXAMPLES:-target/debug/examples}/shop
      allowedTools: [refund]
      requireApproval: [refund]
      bind: { customer: ada }
