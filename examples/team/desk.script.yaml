# Stands in for the three models. It has no `tools`, so the shop is really called.
replies:
  desk:
    - toolCalls: [{ tool: orders, arguments: { message: What was in order 7? } }]
    - toolCalls: [{ tool: billing, arguments: { order: 7, reason: It arrived broken } }]
    - I am sorry about the teapot. Order 7 has been refunded.
  desk/orders/agent:
    - toolCalls: [{ tool: look_up, arguments: { order: 7 } }]
    - Order 7 was a teapot, for $24.
  desk/billing/agent:
    - toolCalls: [{ tool: refund, arguments: { order: 7 } }]
    - The refund of $24 is done.

# The person who approves the refund. With --ask, that is you.
answers: [approve]
