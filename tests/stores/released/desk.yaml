workflowId: desk
nodes:
  - nodeId: agent
    type: AGENT
    config:
      provider: openai
      model: m
      baseUrl: ${env.MODEL_URL}
      prompt: ${payload.message}
      memory: { sessionId: "${payload.sessionId}" }
      servers:
        shop: { url: "${env.SHOP_URL}" }
