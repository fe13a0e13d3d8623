-- The life of a run. Each operation gives a verdict, followed by any values.

CREATE OR REPLACE FUNCTION callboard.first_in_queue(key text) RETURNS callboard.runs LANGUAGE plpgsql AS $$
DECLARE r callboard.runs;
BEGIN
    SELECT * INTO r FROM callboard.runs WHERE queue_key = key AND ended_at IS NULL ORDER BY seq LIMIT 1;
    RETURN r;
END $$;

CREATE OR REPLACE FUNCTION callboard.create_run(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    holder text;
    added bigint;
    goes boolean := NOT op ? 'queueKey' OR (callboard.first_in_queue(op->>'queueKey')).id IS NULL;
BEGIN
    SELECT id INTO holder FROM callboard.runs WHERE idempotency_key = op->>'idempotencyKey';
    IF FOUND THEN RETURN ARRAY['existing', holder]; END IF;
    IF op ? 'entries' AND callboard.swap(op->'entries') <> ARRAY['swapped'] THEN RETURN ARRAY['declined']; END IF;
    -- This lock stops `prune` from deleting the definition before the run that needs it is
    -- inserted.
    PERFORM pg_advisory_xact_lock_shared(hashtextextended('callboard definitions', 0));
    INSERT INTO callboard.definitions VALUES (op->>'definitionId', op->>'definition') ON CONFLICT DO NOTHING;
    INSERT INTO callboard.runs (
        id, definition, run_group, tag, idempotency_key, queue_key, start, input, blob_bytes, caller,
        workflow_id, started_at, session, retention, status, message, owner, delivery
    ) VALUES (
        op->>'run', op->>'definitionId', op->>'group', op->>'tag', op->>'idempotencyKey',
        op->>'queueKey', op->>'start', op#>>'{input,text}', (op#>>'{input,blobBytes}')::bigint, op->>'caller',
        op->>'workflowId', (op->>'startedAt')::bigint, op->>'session', (op->>'retention')::bigint,
        CASE WHEN goes THEN 'RUNNING' ELSE 'QUEUED' END,
        CASE WHEN goes THEN callboard.send(op->>'run', op->>'group', callboard.lease_seconds()) END,
        CASE WHEN goes THEN me END,
        CASE WHEN goes THEN 0 END
    ) RETURNING seq INTO added;
    PERFORM callboard.add_blobs(op#>'{input,blobs}', added, NULL, NULL);
    PERFORM callboard.join_conversation(value, op->>'run') FROM jsonb_array_elements(op->'conversations');
    RETURN ARRAY[CASE WHEN goes THEN 'owned' ELSE 'queued' END];
END $$;

CREATE OR REPLACE FUNCTION callboard.is_ready(r callboard.runs, at bigint) RETURNS boolean LANGUAGE sql IMMUTABLE
AS 'SELECT r.message IS NOT NULL OR coalesce(r.wake_at <= at, false)';

-- A `WAITING` run that is ready to be claimed counts as `RUNNING`.
CREATE OR REPLACE FUNCTION callboard.shown_status(r callboard.runs, at bigint) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT CASE WHEN r.status = 'WAITING' AND callboard.is_ready(r, at) THEN 'RUNNING' ELSE r.status END $$;

-- Makes `me` the run's owner. pgmq cannot deliver a message by its id, so the run gets a new one, which
-- is hidden from the start. An earlier owner's message is then gone, and that fences it out.
CREATE OR REPLACE FUNCTION callboard.take(me bigint, run text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE r callboard.runs;
BEGIN
    PERFORM callboard.enqueue(run);
    SELECT * INTO r FROM callboard.runs WHERE id = run;
    PERFORM FROM pgmq.q_callboard_runs
    WHERE msg_id = r.message AND (read_ct IS DISTINCT FROM r.delivery OR vt <= clock_timestamp()) FOR UPDATE;
    IF NOT FOUND THEN RETURN ARRAY['busy']; END IF;
    PERFORM pgmq.delete('callboard_runs', r.message);
    UPDATE callboard.runs SET message = callboard.send(id, run_group, callboard.lease_seconds()),
        owner = me, delivery = 0, status = 'RUNNING', paused_for = NULL
    WHERE seq = r.seq;
    RETURN ARRAY['taken', r.cancel_requested::text];
END $$;

CREATE OR REPLACE FUNCTION callboard.claim(me bigint, run text, at bigint) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE r callboard.runs;
BEGIN
    SELECT * INTO r FROM callboard.runs WHERE id = run;
    IF NOT FOUND THEN RETURN ARRAY['unknown']; END IF;
    IF callboard.is_driven(me, r) THEN RETURN ARRAY['busy']; END IF;
    IF callboard.is_ready(r, at) THEN RETURN callboard.take(me, run); END IF;
    IF r.ended_at IS NOT NULL THEN RETURN ARRAY['resting']; END IF;
    r := callboard.first_in_queue(r.queue_key);
    IF callboard.is_driven(me, r) THEN RETURN ARRAY['busy']; END IF;
    IF callboard.is_ready(r, at) AND r.status IN ('QUEUED', 'WAITING') THEN RETURN ARRAY['behind', r.id]; END IF;
    RETURN ARRAY['resting'];
END $$;

-- What the new owner of a run needs: its caller, its start, its input, its definition and then its steps.
CREATE OR REPLACE FUNCTION callboard.belongings(run_id text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT ARRAY[caller, start, callboard.whole(input)]
            || (SELECT definition FROM callboard.definitions WHERE id = r.definition)
            || ARRAY(SELECT callboard.whole(step) FROM callboard.steps WHERE run = r.seq ORDER BY seq)
        FROM callboard.runs r WHERE id = run_id);
END $$;

CREATE OR REPLACE FUNCTION callboard.write(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    r callboard.runs;
    change jsonb;
BEGIN
    IF op ? 'run' THEN
        r := callboard.fence(me, op->>'run');
        IF r.id IS NULL THEN RETURN ARRAY['not owner']; END IF;
        IF r.cancel_requested AND (op->'begins')::boolean THEN RETURN ARRAY['cancelled']; END IF;
        INSERT INTO callboard.steps (run, key, usage, step, blob_bytes)
        VALUES (r.seq, op->>'key', op->>'usage', op#>>'{step,text}', (op#>>'{step,blobBytes}')::bigint)
        ON CONFLICT (run, key) DO UPDATE
        SET usage = excluded.usage, step = excluded.step, blob_bytes = excluded.blob_bytes;
        PERFORM callboard.add_blobs(op#>'{step,blobs}', r.seq, NULL, NULL);
    END IF;
    FOR change IN SELECT jsonb_array_elements(op->'changes') LOOP
        CASE change->>'change'
            WHEN 'append' THEN PERFORM callboard.append(change, r.id);
            WHEN 'call' THEN PERFORM callboard.put_call(me, change);
            WHEN 'delete' THEN
                PERFORM callboard.end_conversation(seq, true) FROM callboard.join_conversation(change->'to', r.id);
            WHEN 'review' THEN
                UPDATE callboard.calls SET review = greatest(review, (change->'review')::int) WHERE id = change->>'id';
        END CASE;
    END LOOP;
    RETURN ARRAY['done'];
END $$;

CREATE OR REPLACE FUNCTION callboard.park(me bigint, run text, awaited jsonb, until bigint)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    r callboard.runs := callboard.fence(me, run);
    deadlines bigint[] := ARRAY(
        SELECT (SELECT expires_at FROM callboard.inputs WHERE id = input AND closed IS NULL)
        FROM jsonb_array_elements_text(awaited) input UNION ALL SELECT until WHERE until IS NOT NULL
        ORDER BY 1 NULLS FIRST);
BEGIN
    IF r.id IS NULL THEN RETURN ARRAY['not owner']; END IF;
    PERFORM pgmq.delete('callboard_runs', r.message);
    UPDATE callboard.runs
    SET status = 'WAITING', message = NULL, owner = NULL, delivery = NULL, wake_at = deadlines[1]
    WHERE seq = r.seq;
    IF deadlines[1] IS NULL OR r.cancel_requested THEN PERFORM callboard.wake(me, run); END IF;
    RETURN ARRAY['done'];
END $$;

CREATE OR REPLACE FUNCTION callboard.release(me bigint, run text, reason text) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE r callboard.runs := callboard.fence(me, run);
BEGIN
    IF r.id IS NULL THEN RETURN ARRAY['not owner']; END IF;
    PERFORM pgmq.set_vt('callboard_runs', r.message, 0);
    UPDATE callboard.runs SET owner = NULL, delivery = NULL, paused_for = reason,
        status = CASE WHEN reason IS NULL THEN status ELSE 'PAUSED' END
    WHERE seq = r.seq;
    PERFORM callboard.announce_work(me);
    RETURN ARRAY['done'];
END $$;

CREATE OR REPLACE FUNCTION callboard.finish(me bigint, op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    r callboard.runs := callboard.fence(me, op->>'run');
    successor callboard.runs;
BEGIN
    IF r.id IS NULL THEN RETURN ARRAY['not owner']; END IF;
    PERFORM pgmq.delete('callboard_runs', r.message);
    UPDATE callboard.runs
    SET status = op->>'status', report = op->>'report', ended_at = (op->'now')::bigint,
        message = NULL, owner = NULL, delivery = NULL
    WHERE seq = r.seq;
    PERFORM callboard.withdraw(r.id);
    successor := callboard.first_in_queue(r.queue_key);
    IF successor.seq > r.seq THEN
        PERFORM callboard.wake(me, successor.id);
        RETURN ARRAY['done', successor.id];
    END IF;
    RETURN ARRAY['done'];
END $$;

CREATE OR REPLACE FUNCTION callboard.cancel(me bigint, run text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    UPDATE callboard.runs SET cancel_requested = true WHERE id = run AND ended_at IS NULL;
    PERFORM callboard.withdraw(run), callboard.wake(me, run);
    RETURN ARRAY['done'];
END $$;
