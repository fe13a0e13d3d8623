-- Times are milliseconds since the Unix epoch. Each `seq` counts in order of arrival.

CREATE TABLE definitions (id TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

CREATE TABLE runs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    workflow_id TEXT NOT NULL,
    definition TEXT NOT NULL,
    run_group TEXT NOT NULL,
    tag TEXT,
    idempotency_key TEXT,
    queue_key TEXT,
    started_at INTEGER NOT NULL,
    status TEXT NOT NULL,
    owner INTEGER,   -- names a lock file
    wake_at INTEGER, -- when it can be claimed; set only while it has no owner and has not ended
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    ended_at INTEGER,
    report TEXT
) STRICT;
CREATE INDEX runs_by_definition ON runs (definition);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_tag ON runs (tag) WHERE tag IS NOT NULL;
CREATE UNIQUE INDEX runs_by_key ON runs (idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX runs_by_queue ON runs (queue_key) WHERE queue_key IS NOT NULL AND ended_at IS NULL;
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_wake_at ON runs (run_group, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_waiting ON runs (wake_at) WHERE status = '"WAITING"';
CREATE INDEX runs_by_ended_at ON runs (ended_at) WHERE ended_at IS NOT NULL;

-- Apart from `runs`, so that a change of status does not write a large input again.
CREATE TABLE starts (run INTEGER PRIMARY KEY, input TEXT NOT NULL, setup TEXT NOT NULL) STRICT;

CREATE TABLE steps (
    seq INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    key TEXT NOT NULL,
    usage TEXT NOT NULL,
    step TEXT NOT NULL,
    UNIQUE (run, key)
) STRICT;

CREATE TABLE inputs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    stray INTEGER NOT NULL, -- asked outside any stored run
    expires_at INTEGER NOT NULL,
    closed TEXT,            -- NULL while it is open
    request TEXT NOT NULL
) STRICT;
CREATE INDEX inputs_by_run ON inputs (run_id);
CREATE INDEX inputs_open ON inputs (seq) WHERE closed IS NULL;
CREATE INDEX inputs_stray ON inputs (expires_at) WHERE stray;

CREATE TABLE conversations (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    used_at INTEGER NOT NULL,
    recency INTEGER NOT NULL -- the order of use, which a clock cannot tell within a millisecond
) STRICT;
CREATE INDEX conversations_by_used_at ON conversations (used_at);
CREATE INDEX conversations_by_recency ON conversations (recency);

CREATE TABLE turns (
    seq INTEGER PRIMARY KEY,
    conversation INTEGER NOT NULL,
    role TEXT NOT NULL,
    turn TEXT NOT NULL
) STRICT;
CREATE INDEX turns_by_conversation ON turns (conversation, seq, role);

CREATE TRIGGER forget_run AFTER DELETE ON runs BEGIN
    DELETE FROM starts WHERE run = old.seq;
    DELETE FROM steps WHERE run = old.seq;
    DELETE FROM inputs WHERE run_id = old.id;
    DELETE FROM definitions
    WHERE id = old.definition AND NOT EXISTS (SELECT 1 FROM runs WHERE definition = old.definition);
END;

CREATE TRIGGER forget_conversation AFTER DELETE ON conversations BEGIN
    DELETE FROM turns WHERE conversation = old.seq;
END;
