# Stands in for the model under `--script`, so that workflow.yaml runs with no key, network or cost.
replies:
  assistant:
    - Hello! This reply comes from script.yaml. Add --model PROVIDER:NAME to talk to a real model.
    - This is the script's second reply, for the second turn of a chat.
