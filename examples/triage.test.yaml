# A team that does not exist is sent back to the model, and never reaches the table.
workflow: triage.yaml
input: { id: T-1, subject: Charged twice, body: Please help }
expect: { contains: '{"ticket":"T-1","team":"billing","urgent":true}' }
replies:
  triage:
    - { team: accounts, urgent: true }
    - { team: billing, urgent: true }
