# Reading needs nobody. An edit is put to a person, and is not made if they reject it.
workflow: nightly.yaml
variables: { REPOSITORY: /srv/project }
expect:
  asked: [edit_file]
  calls: [{ tool: read_text_file, times: 1 }, { tool: edit_file, times: 0 }]
  maxCost: 0.01
replies:
  agent:
    - toolCalls: [{ tool: read_text_file, arguments: { path: README.md } }]
    - toolCalls: [{ tool: edit_file, arguments: { path: README.md } }]
    - I changed nothing, since the edit was rejected.
tools:
  read_text_file: The default port is 80.
answers: [reject]
schemas:
  files:
    - { name: read_text_file, annotations: { readOnlyHint: true } }
    - { name: edit_file }
