workflowId: batch
nodes:
  - nodeId: agent
    type: AGENT
    config:
      provider: openai
      model: m
      baseUrl: ${env.MODEL_URL}
      prompt: ${payload.message}
      # Each answer of the model costs 1.
      prices: { input: 0, output: 200000 }
      servers:
        shop: { url: "${env.SHOP_URL}" }
