-- Turns that stand in for those which a run is going to append. They outlast the run.
CREATE TABLE callboard.stand_ins (
    conversation text NOT NULL REFERENCES callboard.conversations ON DELETE CASCADE,
    id text NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    run text NOT NULL,
    turns jsonb NOT NULL, -- pairs of a role and a turn's text
    PRIMARY KEY (conversation, id)
);

-- For a question outside any stored run, the worker that waits for the answer.
ALTER TABLE callboard.inputs ADD COLUMN worker bigint;
