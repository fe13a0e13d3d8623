-- An input, a step or a turn has the digests of its blobs in place of their text. See ../blobs.rs.
-- Rows from earlier formats stay whole.
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data TEXT NOT NULL) STRICT;

CREATE TABLE blob_uses (
    digest TEXT NOT NULL,
    run INTEGER, -- for a blob of the run's input or steps
    turn INTEGER -- or else the `seq` of a turn
) STRICT;
CREATE INDEX blob_uses_by_digest ON blob_uses (digest);
CREATE UNIQUE INDEX blob_uses_by_run ON blob_uses (run, digest) WHERE run IS NOT NULL;
CREATE INDEX blob_uses_by_turn ON blob_uses (turn) WHERE turn IS NOT NULL;

-- How much longer the text is with its blobs.
ALTER TABLE starts ADD COLUMN blob_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE steps ADD COLUMN blob_bytes INTEGER NOT NULL DEFAULT 0;

CREATE TRIGGER release_blobs_of_run AFTER DELETE ON runs BEGIN
    DELETE FROM blob_uses WHERE run = old.seq;
END;

CREATE TRIGGER release_blobs_of_turn AFTER DELETE ON turns BEGIN
    DELETE FROM blob_uses WHERE turn = old.seq;
END;

CREATE TRIGGER erase_unused_blob AFTER DELETE ON blob_uses BEGIN
    DELETE FROM blobs WHERE digest = old.digest AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = old.digest);
END;
