-- Times are milliseconds since the Unix epoch.

-- Keys sort by their bytes, so that those with one prefix are neighbours in the index.
ALTER TABLE callboard.entries ALTER COLUMN key TYPE text COLLATE "C";

ALTER TABLE callboard.runs
    ADD COLUMN retention bigint, -- how long it is kept after it has ended; runs from earlier formats have none
    ADD COLUMN workflow_id text,
    ADD COLUMN started_at bigint,
    ADD COLUMN session text;     -- the `sessionId` of its input

-- A field of stored JSON, as `name` in ops.rs would index it. PostgreSQL cannot read an escaped NUL.
CREATE FUNCTION callboard.name_in(stored text, key text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN octet_length(field) <= 200 AND NOT starts_with(field, '#') THEN field
        ELSE '#' || encode(sha256(convert_to(field, 'UTF8')), 'hex') END
    FROM (SELECT replace(stored, E'\\u0000', E'\\u0001')::json->>key) fields (field)
$$;
UPDATE callboard.runs SET workflow_id = callboard.name_in(start, 'workflowId'),
    started_at = extract(epoch FROM callboard.name_in(start, 'startedAt')::timestamptz) * 1000,
    session = callboard.name_in(input, 'sessionId');
DROP FUNCTION callboard.name_in;
DROP FUNCTION IF EXISTS callboard.prune(bigint, bigint, int);

DROP INDEX callboard.runs_ended_at_idx;
CREATE INDEX ON callboard.runs ((ended_at + retention)) WHERE ended_at IS NOT NULL;
CREATE INDEX ON callboard.runs (ended_at) WHERE retention IS NULL;
CREATE INDEX ON callboard.runs (workflow_id, seq);
CREATE INDEX ON callboard.runs (caller, seq) WHERE caller <> '';
CREATE INDEX ON callboard.runs (started_at, seq);
CREATE INDEX ON callboard.runs (session) WHERE session IS NOT NULL;
CREATE INDEX ON callboard.conversations (session);

DROP FUNCTION IF EXISTS callboard.park(bigint, text, jsonb);

-- An allowance is now a counter among the entries. The largest number stood for no limit.
INSERT INTO callboard.entries SELECT 'allowance', id, NULL, json_build_object(
    'maxCost', CASE WHEN max_cost < 1e308 THEN max_cost END,
    'spent', json_build_object('inputTokens', 0, 'outputTokens', 0, 'calls', 0, 'cost', least(spent, 1e308))
)::text FROM callboard.allowances;
DROP FUNCTION IF EXISTS callboard.charge(jsonb);
DROP TABLE callboard.allowances;
