# The hosted model is down for both of its attempts, so the local one answers.
workflow: fallback.yaml
input: { message: Why is the sky blue? }
expect: { contains: scatters }
replies:
  answer:
    - modelError: overloaded
    - modelError: overloaded
    - Air scatters blue light the most.
