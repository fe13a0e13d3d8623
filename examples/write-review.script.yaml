replies:
  writer:
    - Actors are things that do stuff.
    - An actor owns its state, and changes it only by handling one message at a time.
  critic:
    - {approved: false, notes: Say what an actor owns and how it is reached.}
    - {approved: true, notes: Clear.}
