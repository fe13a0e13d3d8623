# The billing specialist's refund waits for a person, although the coordinator has no such rule.
workflow: desk.yaml
input: { message: My teapot arrived broken. It was order 7. }
expect:
  asked: [refund]
  calls: [{ tool: orders }, { tool: billing }, { tool: refund, arguments: { order: 7 }, times: 1 }]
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
tools:
  look_up: "order 7: a teapot, $24"
  refund: "refunded order 7: a teapot, $24"
answers: [approve]
