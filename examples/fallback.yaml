# Asks a hosted model, and a local one when that is down, out of quota or refuses the key:
#   callboard run examples/fallback.yaml -m "Why is the sky blue?"
nodeId: answer
type: AGENT
config:
  provider: anthropic
  model: claude-sonnet-5-5
  prompt: ${payload.message}
  timeout: 60
  retries: 1
  fallback:
    - { provider: ollama, model: llama3.2 }
