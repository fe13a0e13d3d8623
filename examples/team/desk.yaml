# A coordinator with two specialists. Its budget holds for all three.
nodeId: desk
type: AGENT
config:
  provider: ollama
  model: llama3.2
  system: You run a shop's help desk. Have an order checked before you have it refunded. Be brief.
  prompt: ${payload.message}
  budget: { maxCalls: 20 }
  agents:
    orders: { file: orders.yaml }
    billing: { file: billing.yaml }
