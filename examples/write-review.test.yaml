# A draft that the critic turns down is revised.
workflow: write-review.yaml
input: { topic: actors }
expect: { contains: An actor owns its state }
replies:
  writer:
    - Actors are things that do stuff.
    - An actor owns its state, and handles one message at a time.
  critic:
    - { approved: false, notes: Say what an actor owns. }
    - { approved: true, notes: Clear. }
