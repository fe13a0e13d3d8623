-- An input, a step or a turn has the digests of its blobs in place of their text. See ../blobs.rs.
-- Rows from earlier formats stay whole.
CREATE TABLE callboard.blobs (digest text PRIMARY KEY, data text NOT NULL);
-- Trying to compress base64 takes long, and gains nothing.
ALTER TABLE callboard.blobs ALTER COLUMN data SET STORAGE EXTERNAL;

CREATE TABLE callboard.blob_uses (
    digest text NOT NULL REFERENCES callboard.blobs,
    run bigint REFERENCES callboard.runs ON DELETE CASCADE, -- for a blob of the run's input or steps
    conversation bigint,                                    -- or else of this turn
    turn bigint,
    FOREIGN KEY (conversation, turn) REFERENCES callboard.turns ON DELETE CASCADE
);
-- Logical replication needs this of a table without a primary key.
ALTER TABLE callboard.blob_uses REPLICA IDENTITY FULL;
CREATE INDEX ON callboard.blob_uses (digest);
CREATE UNIQUE INDEX ON callboard.blob_uses (run, digest) WHERE run IS NOT NULL;
CREATE INDEX ON callboard.blob_uses (conversation, turn) WHERE conversation IS NOT NULL;

-- How much longer the text is with its blobs.
ALTER TABLE callboard.runs ADD COLUMN blob_bytes bigint NOT NULL DEFAULT 0;
ALTER TABLE callboard.steps ADD COLUMN blob_bytes bigint NOT NULL DEFAULT 0;

CREATE FUNCTION callboard.erase_unused_blob() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Once it has the lock, the next statement sees what others have added and erased meanwhile.
    PERFORM FROM callboard.blobs WHERE digest = OLD.digest FOR UPDATE;
    DELETE FROM callboard.blobs
    WHERE digest = OLD.digest AND NOT EXISTS (SELECT FROM callboard.blob_uses WHERE digest = OLD.digest);
    RETURN NULL;
END $$;
CREATE TRIGGER erase_unused_blob AFTER DELETE ON callboard.blob_uses
FOR EACH ROW EXECUTE FUNCTION callboard.erase_unused_blob();
