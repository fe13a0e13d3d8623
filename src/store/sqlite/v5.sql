-- Times are milliseconds since the Unix epoch.

-- How long the run is kept after it has ended. Runs from earlier formats have none.
ALTER TABLE runs ADD COLUMN retention INTEGER;
DROP INDEX runs_by_ended_at;
CREATE INDEX runs_by_expiry ON runs (ended_at + retention) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_without_retention ON runs (ended_at) WHERE retention IS NULL;

-- The `sessionId` of the run's input.
ALTER TABLE runs ADD COLUMN session TEXT;
UPDATE runs SET session = input->>'sessionId' FROM starts
WHERE run = seq AND CASE WHEN json_valid(input) THEN json_type(input, '$.sessionId') END IN ('text', 'integer', 'real');
CREATE INDEX runs_by_session ON runs (session) WHERE session IS NOT NULL;
CREATE INDEX runs_by_workflow ON runs (workflow_id);
CREATE INDEX runs_by_caller ON runs (caller) WHERE caller <> '';
CREATE INDEX runs_by_started_at ON runs (started_at);
CREATE INDEX conversations_of_session ON conversations (session);

-- An allowance is now a counter among the entries. The largest number stood for no limit.
INSERT INTO entries SELECT 'allowance', id, NULL, json_object(
    'maxCost', CASE WHEN max_cost < 1e308 THEN max_cost END,
    'spent', json_object('inputTokens', 0, 'outputTokens', 0, 'calls', 0, 'cost', min(spent, 1e308))
) FROM allowances;
DROP TABLE allowances;
