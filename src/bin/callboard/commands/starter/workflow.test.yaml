# `callboard test` runs this in memory, with no key. With --model PROVIDER:NAME, a real model replies.
# `callboard replay RUN --save FILE` makes such a test of any stored run.
workflow: workflow.yaml
input: { message: What is my name?, sessionId: s1 }
history:
  s1:
    - { role: user, content: My name is Ada. }
    - { role: assistant, content: "Hello, Ada." }
replies:
  assistant:
    - Your name is Ada.
expect:
  status: SUCCESS
  contains: Ada
