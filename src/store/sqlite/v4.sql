-- `upgrade` holds what has to be read out of the old rows' JSON. See upgrade.rs.

ALTER TABLE runs ADD COLUMN caller TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN parent TEXT;
ALTER TABLE runs ADD COLUMN paused_for TEXT;

-- For small records that need no table of their own.
CREATE TABLE entries (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    due_at INTEGER,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
CREATE INDEX entries_by_due_at ON entries (kind, due_at) WHERE due_at IS NOT NULL;

DROP TRIGGER forget_conversation;
DROP TRIGGER forget_stand_ins;
DROP TABLE stand_ins;
ALTER TABLE conversations RENAME TO old_conversations;
ALTER TABLE turns RENAME TO old_turns;

-- A row outlasts the end of its conversation, for as long as runs or calls refer to it.
CREATE TABLE conversations (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL,                      -- this, `workflow` and `session` are digests
    caller TEXT NOT NULL,
    workflow TEXT,
    session TEXT,
    epoch INTEGER NOT NULL DEFAULT 0,      -- how often it has been deleted
    first_turn INTEGER NOT NULL DEFAULT 0, -- earlier turns are kept only for the runs that read them
    next_turn INTEGER NOT NULL DEFAULT 0,
    used_at INTEGER,                       -- NULL before it has begun and once it has ended
    recency INTEGER,                       -- the order of use, which a clock cannot tell within a millisecond
    UNIQUE (id, caller)
) STRICT;

CREATE TABLE turns (
    seq INTEGER PRIMARY KEY,
    conversation INTEGER NOT NULL,
    number INTEGER NOT NULL,
    role TEXT NOT NULL,
    turn TEXT NOT NULL
) STRICT;

CREATE TABLE run_conversations (
    run INTEGER NOT NULL,
    conversation INTEGER NOT NULL,
    first_turn INTEGER, -- the first that the run has read
    PRIMARY KEY (run, conversation)
) STRICT, WITHOUT ROWID;

CREATE TABLE calls (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    owner INTEGER,           -- for a call outside any stored run, the handle that makes it
    made_at INTEGER NOT NULL,
    conversation INTEGER,
    epoch INTEGER,
    is_open INTEGER NOT NULL,
    arguments_digest TEXT,   -- this and `once_key` are NULL once it is certain not to be sent
    once_key TEXT,
    review INTEGER NOT NULL DEFAULT 0,
    facts TEXT NOT NULL,
    text TEXT,
    pending TEXT
) STRICT;

INSERT INTO conversations (seq, id, caller, workflow, session, used_at, recency)
SELECT value->>'seq', value->>'id', value->>'caller', value->>'workflow', value->>'session', used_at, recency
FROM upgrade, json_each(plan, '$.conversations') LEFT JOIN old_conversations old ON old.id = value->>'oldId';

INSERT INTO turns (conversation, number, role, turn)
SELECT conversation, row_number() OVER (PARTITION BY conversation ORDER BY is_new, place) - 1, role, turn FROM (
    SELECT value->>'seq' AS conversation, 0 AS is_new, old_turns.seq AS place, role, turn
    FROM upgrade, json_each(plan, '$.conversations')
    CROSS JOIN old_conversations old ON old.id = value->>'oldId' CROSS JOIN old_turns ON conversation = old.seq
    UNION ALL
    SELECT value->>'conversation', 1, key, json_quote(value->>'role'), value->>'turn'
    FROM upgrade, json_each(plan, '$.turns'));

INSERT INTO run_conversations (run, conversation)
SELECT seq, value->>'conversation' FROM upgrade, json_each(plan, '$.links') CROSS JOIN runs ON runs.id = value->>'run';

UPDATE runs SET caller = value->>'caller' FROM upgrade, json_each(plan, '$.callers') WHERE runs.id = value->>'run';

INSERT INTO calls (id, run_id, made_at, conversation, epoch, is_open, arguments_digest, facts, text, pending)
SELECT value->>'id', value->>'run', 0, value->>'conversation', 0, value->>'isOpen', value->>'argumentsDigest',
    value->>'facts', value->>'text', value->>'pending'
FROM upgrade, json_each(plan, '$.calls');

DROP TABLE old_turns;
DROP TABLE old_conversations;

CREATE INDEX conversations_by_session ON conversations (caller, session);
CREATE INDEX conversations_by_used_at ON conversations (used_at) WHERE used_at IS NOT NULL;
CREATE INDEX conversations_by_recency ON conversations (recency) WHERE recency IS NOT NULL;
CREATE INDEX turns_by_conversation ON turns (conversation, number, role);
CREATE INDEX runs_of_conversation ON run_conversations (conversation, first_turn);
CREATE INDEX calls_by_run ON calls (run_id);
CREATE INDEX calls_by_arguments ON calls (conversation, arguments_digest) WHERE conversation IS NOT NULL;
CREATE INDEX calls_open ON calls (conversation) WHERE conversation IS NOT NULL AND is_open;
CREATE INDEX calls_pending ON calls (conversation) WHERE pending IS NOT NULL;
CREATE INDEX calls_by_key ON calls (once_key) WHERE once_key IS NOT NULL;
CREATE INDEX calls_stray ON calls (made_at) WHERE owner IS NOT NULL AND conversation IS NULL AND once_key IS NULL;

UPDATE conversations SET next_turn = (SELECT count(*) FROM turns WHERE conversation = conversations.seq);
DROP TABLE upgrade;
