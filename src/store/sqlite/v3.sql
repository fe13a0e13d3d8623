-- Turns that stand in for those which a run is going to append. They outlast the run.
CREATE TABLE stand_ins (
    seq INTEGER PRIMARY KEY,
    conversation INTEGER NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    turns TEXT NOT NULL,
    UNIQUE (conversation, id)
) STRICT;

CREATE TRIGGER forget_stand_ins AFTER DELETE ON conversations BEGIN
    DELETE FROM stand_ins WHERE conversation = old.seq;
END;

-- For a question outside any stored run, the owner that waits for the answer.
ALTER TABLE inputs ADD COLUMN asker INTEGER;
