# Writes, has the draft reviewed, and revises it up to three times. To try it with no model:
#   callboard run examples/write-review.yaml --script examples/write-review.script.yaml
params:
  topic: {description: What to write about, default: actors}
budget: {maxCalls: 8, hardStop: true}

nodes:
  - nodeId: writer
    type: LLM_CALL
    config: {provider: ollama, model: llama3.2, system: You write one short paragraph., prompt: "${payload}"}
  - nodeId: critic
    type: LLM_CALL
    config:
      provider: ollama
      model: llama3.2
      prompt: "Is this clear and correct? If not, say what to change.\n\n${payload}"
      outputSchema:
        type: object
        properties: {approved: {type: boolean}, notes: {type: string}}
        required: [approved, notes]

steps:
  - states: ["0", review]
    actions: [{actor: writer, method: call, arguments: "Write about ${topic}.", as: draft}]
  - states: [review, decide]
    actions: [{actor: critic, method: call, arguments: "${draft.content}", as: review}]
  - states: [decide, review]
    when: not review.data.approved
    maxTimes: 3
    actions: [{actor: writer, method: call, arguments: "Revise: ${review.data.notes}\n\n${draft.content}", as: draft}]
  - states: [decide, end]

output: ${draft.content}
