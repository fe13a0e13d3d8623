# Sorts support tickets into checked JSON, many at once:
#   callboard run examples/triage.yaml --each examples/tickets.csv
nodes:
  - nodeId: triage
    type: LLM_CALL
    config:
      provider: ollama
      model: llama3.2
      maxTokens: 100
      system: Say which team should handle the support ticket, and whether it is urgent.
      prompt: "${payload.subject}: ${payload.body}"
      outputSchema:
        type: object
        properties:
          team: { type: string, enum: [billing, shipping, technical] }
          urgent: { type: boolean }
        required: [team, urgent]
        additionalProperties: false

  - nodeId: label
    type: MAPPER
    config:
      mapping:
        ticket: start.id
        team: payload.data.team
        urgent: payload.data.urgent
