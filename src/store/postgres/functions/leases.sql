-- Which worker owns a run. The lease is the visibility timeout of the run's pgmq message, on the
-- database's clock. Throughout, `me` is the id of the calling worker.
--
-- Messages are changed only through functions that every pgmq since 1.5 has. It has none that reads
-- or locks a message by its id, so that is done in the queue's table.

CREATE OR REPLACE FUNCTION callboard.lease_seconds() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 10';

-- The cutoff for heartbeats: a worker that has not renewed since this time is disconnected or dead.
CREATE OR REPLACE FUNCTION callboard.recently() RETURNS timestamptz LANGUAGE sql
AS $$ SELECT clock_timestamp() - interval '5 seconds' $$;

-- Whether `me` has renewed recently. Only such a worker may treat an expired lease as a dead owner,
-- because after a database outage every lease has expired.
CREATE OR REPLACE FUNCTION callboard.in_touch(me bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.workers WHERE id = me AND renewed_at > callboard.recently());
END $$;

CREATE OR REPLACE FUNCTION callboard.has_died(me bigint, worker bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN worker <> me AND callboard.in_touch(me) AND NOT EXISTS (
        SELECT FROM callboard.workers WHERE id = worker
        AND renewed_at > clock_timestamp() - make_interval(secs => callboard.lease_seconds()));
END $$;

CREATE OR REPLACE FUNCTION callboard.is_driven(me bigint, r callboard.runs) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgmq.q_callboard_runs WHERE msg_id = r.message AND read_ct = r.delivery
        AND (vt > clock_timestamp() OR NOT callboard.in_touch(me)));
END $$;

-- Returns the run if `me` owns it, and otherwise a row of NULLs. It locks the run's message, so
-- nobody can take the run over before the commit.
CREATE OR REPLACE FUNCTION callboard.fence(me bigint, run text) RETURNS callboard.runs LANGUAGE plpgsql AS $$
DECLARE
    r callboard.runs;
    lease interval;
BEGIN
    SELECT * INTO r FROM callboard.runs WHERE id = run AND owner = me;
    SELECT vt - clock_timestamp() INTO lease FROM pgmq.q_callboard_runs
    WHERE msg_id = r.message AND read_ct = r.delivery FOR UPDATE;
    IF NOT FOUND THEN RETURN NULL; END IF;
    -- Renewals skip a locked message, and that of a run which writes constantly may always be
    -- locked. So a write renews the lease too.
    IF lease < make_interval(secs => callboard.lease_seconds() - 2) THEN
        PERFORM pgmq.set_vt('callboard_runs', r.message, callboard.lease_seconds());
    END IF;
    RETURN r;
END $$;

CREATE OR REPLACE FUNCTION callboard.send(run text, run_group text, delay int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgmq.send('callboard_runs', jsonb_build_object('run', run, 'group', run_group), delay);
END $$;

CREATE OR REPLACE FUNCTION callboard.announce_work(me bigint) RETURNS void LANGUAGE sql
AS $$ SELECT pg_notify('callboard_work', me::text) $$;

-- Sends the pgmq message of an unfinished run, unless it has one. Returns whether it did.
CREATE OR REPLACE FUNCTION callboard.enqueue(run text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM callboard.runs WHERE id = run AND message IS NULL AND ended_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    UPDATE callboard.runs SET message = callboard.send(id, run_group, 0), wake_at = NULL WHERE id = run;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION callboard.wake(me bigint, run text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF callboard.enqueue(run) THEN PERFORM callboard.announce_work(me); END IF;
END $$;

-- Returns runs that are ready or whose lease has expired, and hides them from other workers for
-- three seconds, so that the caller has time to claim them. It waits for no lock.
CREATE OR REPLACE FUNCTION callboard.hand_out(me bigint, served text, at bigint, most int) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT callboard.in_touch(me) THEN RETURN; END IF;
    PERFORM callboard.enqueue(id) FROM (
        SELECT id FROM callboard.runs WHERE run_group = served AND wake_at <= at
        ORDER BY wake_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED) overdue;
    RETURN QUERY SELECT message->>'run'
        FROM pgmq.read('callboard_runs', 3, most, jsonb_build_object('group', served)) ORDER BY msg_id;
END $$;

-- Makes runs visible to other workers again, when the worker that `hand_out` gave them to will not
-- claim them.
CREATE OR REPLACE FUNCTION callboard.decline(declined text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgmq.set_vt('callboard_runs', q.msg_id, 0) FROM callboard.runs r, LATERAL (
        SELECT msg_id FROM pgmq.q_callboard_runs
        WHERE msg_id = r.message AND read_ct IS DISTINCT FROM r.delivery FOR UPDATE SKIP LOCKED) q
    WHERE r.id = ANY (declined);
END $$;

-- Renews the leases that `owners` still have. One that is locked is left for the next time.
CREATE OR REPLACE FUNCTION callboard.extend(owners bigint[], only_runs text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    locked bigint[] := ARRAY(
        SELECT q.msg_id FROM callboard.runs r, LATERAL (
            SELECT msg_id FROM pgmq.q_callboard_runs
            WHERE msg_id = r.message AND read_ct = r.delivery FOR UPDATE SKIP LOCKED) q
        WHERE r.owner = ANY (owners) AND (only_runs IS NULL OR r.id IN (SELECT unnest(only_runs))));
BEGIN
    -- A statement of its own sees the runs that were released just before their messages were locked.
    PERFORM pgmq.set_vt('callboard_runs', message, callboard.lease_seconds())
    FROM callboard.runs WHERE message = ANY (locked) AND owner IS NOT NULL;
END $$;

-- Extends every worker's leases after a database outage, so that each has time to reconnect before
-- its runs are taken over. An outage is assumed when no worker at all has renewed recently. A
-- worker that has only just started cannot have seen one, so it extends only the leases that have
-- not been extended this way already.
CREATE OR REPLACE FUNCTION callboard.excuse_outage(me bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE absent bigint[];
BEGIN
    IF EXISTS (SELECT FROM callboard.workers WHERE renewed_at > callboard.recently()) THEN RETURN; END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('callboard outage', 0));
    WITH marked AS (
        UPDATE callboard.workers SET excused = true
        WHERE (NOT excused OR EXISTS (SELECT FROM callboard.workers WHERE id = me))
        AND renewed_at <= callboard.recently() RETURNING id)
    SELECT ARRAY(SELECT id FROM marked) INTO absent;
    PERFORM callboard.extend(absent, NULL);
END $$;

CREATE OR REPLACE FUNCTION callboard.renew(
    me bigint, served text, held text[], OUT clock bigint, OUT lost text[], OUT lightest_peer int
) LANGUAGE plpgsql AS $$
BEGIN
    -- This commit need not be durable: if a crash undoes it, excuse_outage extends the leases.
    SET LOCAL synchronous_commit = off;
    PERFORM callboard.excuse_outage(me);
    PERFORM callboard.extend(ARRAY[me], held);
    INSERT INTO callboard.workers VALUES (me, served, cardinality(held), clock_timestamp(), false)
    ON CONFLICT (id) DO UPDATE
    SET serves = served, load = excluded.load, renewed_at = excluded.renewed_at, excused = false;
    lost := ARRAY(SELECT unnest(held) EXCEPT SELECT id FROM callboard.runs r WHERE owner = me
        AND delivery = (SELECT read_ct FROM pgmq.q_callboard_runs WHERE msg_id = r.message));
    SELECT min(load) INTO lightest_peer FROM callboard.workers
    WHERE id <> me AND serves = served AND renewed_at > callboard.recently();
    clock := extract(epoch FROM clock_timestamp()) * 1000;
END $$;
