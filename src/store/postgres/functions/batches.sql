-- A worker's writes, many to a statement. No transaction outlasts its statement, so a worker that
-- freezes holds no lock.

-- The names of the advisory locks that an operation needs. Runs with the same queue key share one
-- lock. It is held from before a new run gets its `seq` until the commit, so a run that commits
-- late cannot be ordered ahead of one that has already started.
CREATE OR REPLACE FUNCTION callboard.locks(op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    name text := op->>'run';
    queue text := op->>'queueKey';
BEGIN
    IF op->>'op' = 'closeInput' THEN
        SELECT run_id INTO name FROM callboard.inputs WHERE id = op->>'question';
    END IF;
    IF op->>'op' <> 'create' THEN SELECT queue_key INTO queue FROM callboard.runs WHERE id = name; END IF;
    RETURN ARRAY[
        coalesce('queue ' || queue, 'run ' || name),
        'key ' || (op->>'idempotencyKey'),
        'conversation ' || (op->'to'->>'id'),
        'once ' || (op->'call'->>'onceKey'),
        'conversation ' || (op->'call'->'to'->>'id')
    ] || ARRAY(
        SELECT 'conversation ' || (value->'to'->>'id') FROM jsonb_array_elements(op->'changes')
        UNION ALL SELECT 'conversation ' || (value->>'id') FROM jsonb_array_elements(op->'conversations')
        UNION ALL SELECT 'entries ' || (value->>'kind') FROM jsonb_array_elements(op->'entries'));
END $$;

CREATE OR REPLACE FUNCTION callboard.perform(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    CASE op->>'op'
        WHEN 'write' THEN RETURN callboard.write(me, op);
        WHEN 'create' THEN RETURN callboard.create_run(me, op);
        WHEN 'finish' THEN RETURN callboard.finish(me, op);
        WHEN 'claim' THEN RETURN callboard.claim(me, op->>'run', (op->'now')::bigint);
        WHEN 'park' THEN RETURN callboard.park(me, op->>'run', op->'awaited', (op->>'until')::bigint);
        WHEN 'release' THEN RETURN callboard.release(me, op->>'run', op->>'pausedFor');
        WHEN 'cancel' THEN RETURN callboard.cancel(me, op->>'run');
        WHEN 'openInput' THEN RETURN callboard.open_input(me, op);
        WHEN 'closeInput' THEN RETURN callboard.close_input(me, op);
        WHEN 'swap' THEN RETURN callboard.swap(op->'entries');
        WHEN 'history' THEN PERFORM callboard.begin_reading(op->'to', op->>'reader');
        WHEN 'addCall' THEN PERFORM callboard.put_call(me, op->'call');
        WHEN 'notify' THEN
            PERFORM pg_notify(op->>'channel', part) FROM jsonb_array_elements_text(op->'parts') part;
        WHEN 'retire' THEN DELETE FROM callboard.workers WHERE id = me;
        WHEN 'turnRoles', 'turns', 'calls', 'entry', 'skip' THEN NULL;
    END CASE;
    RETURN ARRAY['done'];
END $$;

-- The results that may be large. They are read each time that a batch is sent, and not saved with its outcomes.
CREATE OR REPLACE FUNCTION callboard.results(me bigint, op jsonb, verdict text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN verdict = 'taken' THEN callboard.belongings(op->>'run')
        WHEN op->>'op' = 'history' THEN callboard.history(me, op->'to')
        WHEN op->>'op' = 'entry' THEN callboard.entry(op)
        WHEN op->>'op' = 'turnRoles' THEN callboard.turn_roles(op->'to')
        WHEN op->>'op' = 'turns' THEN
            callboard.turns_in((op->'conversation')::bigint, (op->'first')::bigint, (op->'count')::bigint)
        WHEN op->>'op' = 'addCall' THEN ARRAY[callboard.calls_bearing_on(me, op->'call'->>'id', (op->'most')::int)]
        WHEN op->>'op' = 'calls' THEN ARRAY[callboard.describe_calls(
            me, NULL, NULL, ARRAY(SELECT id FROM callboard.calls WHERE run_id = op->>'of'))]
    END;
END $$;

-- Performs `ops` in order and returns a row for each. It is idempotent: if a committed batch is
-- sent again with the same number, nothing changes and the saved outcomes are returned.
CREATE OR REPLACE FUNCTION callboard.apply(me bigint, batch bigint, ops jsonb[]) RETURNS SETOF text[]
LANGUAGE plpgsql AS $$
DECLARE
    last callboard.batches;
    op jsonb;
    outcome text[];
    given text[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(me);
    SELECT * INTO last FROM callboard.batches WHERE worker = me;
    IF last.number > batch THEN RETURN; END IF;
    -- Take every lock at the start and in sorted order, so that batches cannot deadlock.
    PERFORM pg_advisory_xact_lock(key) FROM (
        SELECT DISTINCT hashtextextended('callboard ' || name, 0) AS key
        FROM unnest(ops) one, unnest(callboard.locks(one)) name WHERE name IS NOT NULL ORDER BY 1) keys;
    FOREACH op IN ARRAY ops LOOP
        IF last.number = batch THEN
            outcome := last.outcomes[cardinality(given) + 1];
        ELSE
            outcome := callboard.perform(me, op);
            IF op ? 'entries' AND outcome[1] IN ('done', 'opened', 'closed') THEN
                PERFORM callboard.add_entries(op->'entries');
            END IF;
        END IF;
        given := given || outcome::text;
        IF op->>'op' NOT IN ('write', 'create', 'finish') THEN
            outcome := outcome || callboard.results(me, op, outcome[1]);
        END IF;
        RETURN NEXT outcome;
    END LOOP;
    -- Save the outcomes if the batch changed anything. A notification is tested for separately,
    -- because it gets no transaction id until the commit.
    IF pg_current_xact_id_if_assigned() IS NOT NULL
        OR EXISTS (SELECT FROM unnest(ops) one WHERE one->>'op' = 'notify') THEN
        INSERT INTO callboard.batches VALUES (me, batch, given)
        ON CONFLICT (worker) DO UPDATE SET number = batch, outcomes = given;
    END IF;
END $$;
