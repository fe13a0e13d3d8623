-- Questions to people.

CREATE OR REPLACE FUNCTION callboard.withdraw(asker text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE callboard.inputs SET closed = '{"state":"WITHDRAWN"}' WHERE run_id = asker AND closed IS NULL;
END $$;

-- Whether the run is stored and `me` does not own it. A worker that has lost a run must not open or
-- withdraw its questions.
CREATE OR REPLACE FUNCTION callboard.is_anothers(me bigint, run text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.runs WHERE id = run) AND (callboard.fence(me, run)).id IS NULL;
END $$;

-- The state that a question was closed with, or NULL if it is open. A question outside any stored
-- run counts as withdrawn once the worker that asked it has died.
CREATE OR REPLACE FUNCTION callboard.closing_of(me bigint, question callboard.inputs) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF question.closed IS NULL AND callboard.has_died(me, question.worker) THEN
        RETURN '{"state":"WITHDRAWN"}';
    END IF;
    RETURN question.closed;
END $$;

CREATE OR REPLACE FUNCTION callboard.open_input(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    known callboard.inputs;
    stored_run bigint := (SELECT seq FROM callboard.runs WHERE id = op->>'run');
BEGIN
    SELECT * INTO known FROM callboard.inputs WHERE id = op->>'question';
    IF FOUND THEN RETURN array_remove(ARRAY['known', known.request, known.closed], NULL); END IF;
    IF callboard.is_anothers(me, op->>'run') THEN RETURN ARRAY['not owner']; END IF;
    INSERT INTO callboard.inputs (id, run_id, run, worker, expires_at, request) VALUES (
        op->>'question', op->>'run', stored_run, CASE WHEN stored_run IS NULL THEN me END,
        (op->'expiresAt')::bigint, op->>'request');
    RETURN ARRAY['opened'];
END $$;

CREATE OR REPLACE FUNCTION callboard.close_input(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE known callboard.inputs;
BEGIN
    SELECT * INTO known FROM callboard.inputs WHERE id = op->>'question';
    IF NOT FOUND THEN RETURN ARRAY['unknown']; END IF;
    known.closed := callboard.closing_of(me, known);
    IF known.closed IS NOT NULL THEN RETURN ARRAY['known', known.closed]; END IF;
    IF (op->'byAsker')::boolean AND callboard.is_anothers(me, known.run_id) THEN RETURN ARRAY['not owner']; END IF;
    UPDATE callboard.inputs SET closed = op->>'state' WHERE id = known.id;
    PERFORM callboard.wake(me, known.run_id);
    RETURN ARRAY['closed'];
END $$;
