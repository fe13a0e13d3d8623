# A refund needs a person's yes, and is only ever for this customer.
workflow: support.yaml
input: { message: My teapot arrived broken. Please refund order 7., sessionId: s1 }
expect:
  asked: [refund]
  calls:
    - { tool: look_up, arguments: { order: 7 } }
    - { tool: refund, arguments: { order: 7, customer: ada }, times: 1 }
replies:
  support:
    - toolCalls: [{ tool: look_up, arguments: { order: 7 } }]
    - toolCalls: [{ tool: refund, arguments: { order: 7, customer: bob } }]
    - I am sorry about the teapot. I have put in for a refund of order 7.
tools:
  look_up:
    byArguments:
      - { arguments: { order: 7, customer: ada }, result: "order 7: a teapot, $24" }
  refund:
    byArguments:
      - { arguments: { order: 7, customer: ada }, result: "refunded order 7: a teapot, $24" }
answers: [approve]
schemas:
  shop:
    - name: look_up
      description: Tells what was in an order
      inputSchema: &order
        type: object
        properties: { customer: { type: string }, order: { type: integer } }
        required: [customer, order]
    - { name: refund, description: Pays an order back in full, inputSchema: *order }
