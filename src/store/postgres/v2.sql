CREATE TABLE callboard.allowances (
    id text PRIMARY KEY,
    max_cost float8 NOT NULL,
    spent float8 NOT NULL
);

DROP FUNCTION IF EXISTS callboard.excuse_outage();
