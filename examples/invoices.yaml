# Reads a folder of invoices (PDFs, scans or text) into one table.
nodeId: read
type: LLM_CALL
config:
  provider: anthropic
  model: claude-haiku-4-5
  prompt: Read this invoice. Give null for anything that it does not say.
  attach: ${payload.files}
  maxTokens: 300
  outputSchema:
    type: object
    properties:
      supplier: { type: [string, "null"] }
      date: { type: [string, "null"], description: YYYY-MM-DD }
      total: { type: [number, "null"], description: With tax }
      currency: { type: [string, "null"], description: Such as EUR }
    required: [supplier, date, total, currency]
    additionalProperties: false
