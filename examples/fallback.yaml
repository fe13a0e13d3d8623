# Asks a hosted model, and a local one when that fails:
#   callboard run examples/fallback.yaml -m "Why is the sky blue?"
nodes:
  - nodeId: hosted
    type: LLM_CALL
    config:
      provider: anthropic
      model: claude-sonnet-4-5
      apiKey: ${env.ANTHROPIC_API_KEY}
      prompt: ${payload.message}
      timeout: 30
      retries: 1
      # Whatever goes wrong, the input leaves on the port `error`.
      engine: { onError: ROUTE }

  - nodeId: local
    type: LLM_CALL
    config:
      provider: ollama
      model: llama3.2
      prompt: ${payload.message}

edges:
  - { source: hosted, sourcePort: error, target: local }
