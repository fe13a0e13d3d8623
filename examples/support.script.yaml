# Stands in for the model of support.yaml, for a conversation of two turns.
# It has no `tools`, so the shop is really called.
replies:
  support:
    # "My teapot arrived broken. Please refund order 7."
    - toolCalls: [{ tool: look_up, arguments: { order: 7 } }]
    - toolCalls: [{ tool: refund, arguments: { order: 7 } }]
    - I am sorry about the teapot. I have put in for a refund of order 7.
    # "Which order was that?"
    - That was order 7, the teapot.

# The person who approves the refund. With --ask, that is you.
answers: [approve]
