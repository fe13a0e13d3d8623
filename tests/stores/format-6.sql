--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: callboard; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA callboard;


--
-- Name: pgmq; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA pgmq;


--
-- Name: message_record; Type: TYPE; Schema: pgmq; Owner: -
--

CREATE TYPE pgmq.message_record AS (
	msg_id bigint,
	read_ct integer,
	enqueued_at timestamp with time zone,
	last_read_at timestamp with time zone,
	vt timestamp with time zone,
	message jsonb,
	headers jsonb
);


--
-- Name: metrics_result; Type: TYPE; Schema: pgmq; Owner: -
--

CREATE TYPE pgmq.metrics_result AS (
	queue_name text,
	queue_length bigint,
	newest_msg_age_sec integer,
	oldest_msg_age_sec integer,
	total_messages bigint,
	scrape_time timestamp with time zone,
	queue_visible_length bigint,
	default_partition_length bigint
);


--
-- Name: queue_record; Type: TYPE; Schema: pgmq; Owner: -
--

CREATE TYPE pgmq.queue_record AS (
	queue_name character varying,
	is_partitioned boolean,
	is_unlogged boolean,
	created_at timestamp with time zone
);


--
-- Name: add_blobs(jsonb, bigint, bigint, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.add_blobs(given jsonb, of_run bigint, of_conversation bigint, of_turn bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE name text;
BEGIN
    FOR name IN SELECT jsonb_object_keys(given) LOOP
        -- The lock keeps the blob from being erased before its use is added.
        WHILE NOT EXISTS (SELECT FROM callboard.blobs WHERE digest = name FOR KEY SHARE) LOOP
            INSERT INTO callboard.blobs VALUES (name, given->>name) ON CONFLICT DO NOTHING;
        END LOOP;
        INSERT INTO callboard.blob_uses VALUES (name, of_run, of_conversation, of_turn) ON CONFLICT DO NOTHING;
    END LOOP;
END $$;


--
-- Name: add_entries(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.add_entries(writes jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO callboard.entries
    SELECT one->>'kind', one->>'key', (one->>'dueAt')::bigint, one->>'value'
    FROM jsonb_array_elements(writes) one WHERE one->>'value' IS NOT NULL
    ON CONFLICT DO NOTHING;
END $$;


--
-- Name: announce_work(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.announce_work(me bigint) RETURNS void
    LANGUAGE sql
    AS $$ SELECT pg_notify('callboard_work', me::text) $$;


--
-- Name: append(jsonb, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.append(change jsonb, writer text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    c callboard.conversations := callboard.join_conversation(change->'to', writer);
    replaced text[] := ARRAY(SELECT jsonb_array_elements_text(change->'replaces'));
BEGIN
    IF NOT callboard.is_current(c, change->'to') THEN RETURN; END IF;
    PERFORM callboard.touch(c, change->'to');
    IF (change->'onlyIfPending')::boolean AND cardinality(replaced) > (
        SELECT count(*) FROM callboard.calls WHERE id = ANY (replaced) AND pending IS NOT NULL
    ) THEN
        RETURN;
    END IF;
    UPDATE callboard.calls SET pending = NULL WHERE id = ANY (replaced) AND pending IS NOT NULL;
    INSERT INTO callboard.turns
    SELECT c.seq, c.next_turn + ordinality - 1, value->>0, value#>>'{1,text}'
    FROM jsonb_array_elements(change->'turns') WITH ORDINALITY;
    PERFORM callboard.add_blobs(value#>'{1,blobs}', NULL, c.seq, c.next_turn + ordinality - 1)
    FROM jsonb_array_elements(change->'turns') WITH ORDINALITY;
    UPDATE callboard.conversations SET next_turn = next_turn + jsonb_array_length(change->'turns'),
        first_turn = greatest(first_turn, least((change->'keepFrom')::bigint, next_turn))
    WHERE seq = c.seq;
    PERFORM callboard.erase_unneeded_turns(c.seq);
END $$;


--
-- Name: apply(bigint, bigint, jsonb[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.apply(me bigint, batch bigint, ops jsonb[]) RETURNS SETOF text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: begin_reading(jsonb, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.begin_reading(access jsonb, reader text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE c callboard.conversations;
BEGIN
    IF reader IS NULL THEN
        c := callboard.find_conversation(access);
    ELSE
        c := callboard.join_conversation(access, reader);
        UPDATE callboard.run_conversations SET first_turn = c.first_turn
        WHERE run = (SELECT seq FROM callboard.runs WHERE id = reader) AND conversation = c.seq AND first_turn IS NULL;
    END IF;
    IF c.used_at IS NOT NULL THEN PERFORM callboard.touch(c, access); END IF;
END $$;


--
-- Name: belongings(text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.belongings(run_id text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (
        SELECT ARRAY[caller, start, callboard.whole(input)]
            || (SELECT definition FROM callboard.definitions WHERE id = r.definition)
            || ARRAY(SELECT callboard.whole(step) FROM callboard.steps WHERE run = r.seq ORDER BY seq)
        FROM callboard.runs r WHERE id = run_id);
END $$;


--
-- Name: calls_bearing_on(bigint, text, integer); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.calls_bearing_on(me bigint, call_id text, most integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE own callboard.calls;
BEGIN
    SELECT * INTO own FROM callboard.calls WHERE id = call_id;
    RETURN callboard.describe_calls(me, own.conversation, own.epoch, array_remove(ARRAY(
        SELECT id FROM callboard.calls WHERE conversation = own.conversation AND is_open AND epoch = own.epoch
        UNION ALL (SELECT id FROM callboard.calls WHERE conversation = own.conversation
            AND arguments_digest = own.arguments_digest AND epoch = own.epoch ORDER BY seq DESC LIMIT most + 1)
        UNION ALL (SELECT id FROM callboard.calls WHERE once_key = own.once_key ORDER BY seq DESC LIMIT most + 1)
    ), call_id));
END $$;


--
-- Name: cancel(bigint, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.cancel(me bigint, run text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE callboard.runs SET cancel_requested = true WHERE id = run AND ended_at IS NULL;
    PERFORM callboard.withdraw(run), callboard.wake(me, run);
    RETURN ARRAY['done'];
END $$;


--
-- Name: claim(bigint, text, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.claim(me bigint, run text, at bigint) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: close_input(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.close_input(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: inputs; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.inputs (
    id text NOT NULL,
    seq bigint NOT NULL,
    run_id text NOT NULL,
    run bigint,
    expires_at bigint NOT NULL,
    closed text,
    request text NOT NULL,
    worker bigint
);


--
-- Name: closing_of(bigint, callboard.inputs); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.closing_of(me bigint, question callboard.inputs) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF question.closed IS NULL AND callboard.has_died(me, question.worker) THEN
        RETURN '{"state":"WITHDRAWN"}';
    END IF;
    RETURN question.closed;
END $$;


--
-- Name: create_run(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.create_run(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: decline(text[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.decline(declined text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgmq.set_vt('callboard_runs', q.msg_id, 0) FROM callboard.runs r, LATERAL (
        SELECT msg_id FROM pgmq.q_callboard_runs
        WHERE msg_id = r.message AND read_ct IS DISTINCT FROM r.delivery FOR UPDATE SKIP LOCKED) q
    WHERE r.id = ANY (declined);
END $$;


--
-- Name: delete_runs(bigint[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.delete_runs(old bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE old_ids text[] := ARRAY(SELECT id FROM callboard.runs WHERE seq = ANY (old));
BEGIN
    DELETE FROM callboard.calls WHERE run_id = ANY (old_ids) AND conversation IS NULL AND once_key IS NULL;
    UPDATE callboard.calls SET text = NULL WHERE run_id = ANY (old_ids) AND once_key IS NULL;
    -- The result behind a `once` key stays, so `forget` must still be able to find it.
    UPDATE callboard.calls c SET conversation = l.conversation
    FROM callboard.runs r JOIN callboard.run_conversations l ON l.run = r.seq
    WHERE r.seq = ANY (old) AND c.run_id = r.id AND c.conversation IS NULL;
    PERFORM callboard.unlink(old);
    DELETE FROM callboard.runs WHERE seq = ANY (old);
END $$;


--
-- Name: describe_calls(bigint, bigint, bigint, text[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.describe_calls(me bigint, which bigint, at_epoch bigint, ids text[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (SELECT coalesce(json_agg(json_build_object(
        'facts', facts, 'text', text, 'pending', pending, 'review', review, 'runState', callboard.run_state(me, c),
        'isInConversation', coalesce(conversation = which AND epoch = at_epoch, false)
    ) ORDER BY seq), '[]') FROM callboard.calls c WHERE id = ANY (ids));
END $$;


--
-- Name: end_conversation(bigint, boolean); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.end_conversation(which bigint, is_deleted boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE callboard.conversations
    SET first_turn = next_turn, used_at = NULL, recency = NULL, epoch = epoch + is_deleted::int WHERE seq = which;
    UPDATE callboard.calls SET pending = NULL WHERE conversation = which AND pending IS NOT NULL;
    PERFORM callboard.sweep(which);
END $$;


--
-- Name: enqueue(text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.enqueue(run text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM callboard.runs WHERE id = run AND message IS NULL AND ended_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN false; END IF;
    UPDATE callboard.runs SET message = callboard.send(id, run_group, 0), wake_at = NULL WHERE id = run;
    RETURN true;
END $$;


--
-- Name: entry(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.entry(op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (SELECT ARRAY[value, coalesce(due_at::text, 'null')] FROM callboard.entries
        WHERE kind = op->>'kind' AND key = op->>'key');
END $$;


--
-- Name: erase_runs(text[], text[], text[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.erase_runs(ids text[], reports text[], starts text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE erased bigint[] := ARRAY(SELECT seq FROM callboard.runs WHERE id = ANY (ids));
BEGIN
    UPDATE callboard.runs r SET report = new.report, start = new.start, input = '{}', blob_bytes = 0,
        queue_key = NULL, session = NULL
    FROM unnest(ids, reports, starts) AS new (id, report, start) WHERE r.id = new.id;
    DELETE FROM callboard.steps WHERE run = ANY (erased);
    DELETE FROM callboard.blob_uses WHERE run = ANY (erased);
    DELETE FROM callboard.inputs WHERE run = ANY (erased);
    UPDATE callboard.calls SET text = NULL, pending = NULL WHERE run_id = ANY (ids);
    PERFORM callboard.unlink(erased);
END $$;


--
-- Name: erase_unneeded_turns(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.erase_unneeded_turns(which bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM callboard.turns WHERE conversation = which AND number < least(
        (SELECT first_turn FROM callboard.conversations WHERE seq = which),
        (SELECT min(first_turn) FROM callboard.run_conversations WHERE conversation = which));
END $$;


--
-- Name: erase_unused_blob(); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.erase_unused_blob() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- Once it has the lock, the next statement sees what others have added and erased meanwhile.
    PERFORM FROM callboard.blobs WHERE digest = OLD.digest FOR UPDATE;
    DELETE FROM callboard.blobs
    WHERE digest = OLD.digest AND NOT EXISTS (SELECT FROM callboard.blob_uses WHERE digest = OLD.digest);
    RETURN NULL;
END $$;


--
-- Name: excuse_outage(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.excuse_outage(me bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: extend(bigint[], text[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.extend(owners bigint[], only_runs text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: runs; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.runs (
    seq bigint NOT NULL,
    id text NOT NULL,
    definition text NOT NULL,
    run_group text NOT NULL,
    tag text,
    idempotency_key text,
    queue_key text,
    status text NOT NULL,
    message bigint,
    owner bigint,
    delivery integer,
    wake_at bigint,
    cancel_requested boolean DEFAULT false NOT NULL,
    ended_at bigint,
    start text NOT NULL,
    input text NOT NULL,
    report text,
    caller text DEFAULT ''::text NOT NULL,
    parent text,
    paused_for text,
    retention bigint,
    workflow_id text,
    started_at bigint,
    session text,
    blob_bytes bigint DEFAULT 0 NOT NULL
);


--
-- Name: fence(bigint, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.fence(me bigint, run text) RETURNS callboard.runs
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: conversations; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.conversations (
    seq bigint NOT NULL,
    id text NOT NULL,
    caller text NOT NULL,
    workflow text,
    session text,
    epoch bigint DEFAULT 0 NOT NULL,
    first_turn bigint DEFAULT 0 NOT NULL,
    next_turn bigint DEFAULT 0 NOT NULL,
    used_at bigint,
    recency bigint
);


--
-- Name: find_conversation(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.find_conversation(access jsonb) RETURNS callboard.conversations
    LANGUAGE plpgsql
    AS $$
DECLARE c callboard.conversations;
BEGIN
    SELECT * INTO c FROM callboard.conversations WHERE id = access->>'id' AND caller = access->>'caller' FOR UPDATE;
    IF c.used_at <= (access->>'usedBy')::bigint THEN
        PERFORM callboard.end_conversation(c.seq, false);
        RETURN callboard.find_conversation(access);
    END IF;
    RETURN c;
END $$;


--
-- Name: finish(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.finish(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: first_in_queue(text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.first_in_queue(key text) RETURNS callboard.runs
    LANGUAGE plpgsql
    AS $$
DECLARE r callboard.runs;
BEGIN
    SELECT * INTO r FROM callboard.runs WHERE queue_key = key AND ended_at IS NULL ORDER BY seq LIMIT 1;
    RETURN r;
END $$;


--
-- Name: forget(bigint[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.forget(picked bigint[], OUT conversations integer, OUT reports text[], OUT starts text[], OUT unfinished text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    picked := ARRAY(SELECT which FROM unnest(picked) which WHERE callboard.is_in_use(which)
        OR EXISTS (SELECT FROM callboard.calls WHERE conversation = which AND text IS NOT NULL));
    conversations := cardinality(picked);
    SELECT coalesce(array_agg(report ORDER BY seq) FILTER (WHERE ended_at IS NOT NULL), '{}'),
        coalesce(array_agg(start ORDER BY seq) FILTER (WHERE ended_at IS NOT NULL), '{}'),
        coalesce(array_agg(id ORDER BY seq) FILTER (WHERE ended_at IS NULL), '{}')
    INTO reports, starts, unfinished FROM callboard.runs
    WHERE seq IN (SELECT run FROM callboard.run_conversations WHERE conversation = ANY (picked));
    UPDATE callboard.calls SET text = NULL WHERE conversation = ANY (picked);
    PERFORM callboard.end_conversation(which, true) FROM unnest(picked) which;
END $$;


--
-- Name: hand_out(bigint, text, bigint, integer); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.hand_out(me bigint, served text, at bigint, most integer) RETURNS SETOF text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT callboard.in_touch(me) THEN RETURN; END IF;
    PERFORM callboard.enqueue(id) FROM (
        SELECT id FROM callboard.runs WHERE run_group = served AND wake_at <= at
        ORDER BY wake_at LIMIT most FOR NO KEY UPDATE SKIP LOCKED) overdue;
    RETURN QUERY SELECT message->>'run'
        FROM pgmq.read('callboard_runs', 3, most, jsonb_build_object('group', served)) ORDER BY msg_id;
END $$;


--
-- Name: hand_over(bigint[], text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.hand_over(picked bigint[], heir text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    picked := ARRAY(SELECT seq FROM callboard.conversations own WHERE seq = ANY (picked) AND used_at IS NOT NULL
        AND NOT EXISTS (SELECT FROM callboard.conversations WHERE id = own.id AND caller = heir AND used_at IS NOT NULL));
    -- The row of an ended conversation makes way, and is still found by its session.
    UPDATE callboard.conversations SET id = id || seq
    WHERE caller = heir AND id IN (SELECT id FROM callboard.conversations WHERE seq = ANY (picked));
    UPDATE callboard.conversations SET caller = heir WHERE seq = ANY (picked);
    UPDATE callboard.runs SET caller = heir
    WHERE seq IN (SELECT run FROM callboard.run_conversations WHERE conversation = ANY (picked));
    RETURN cardinality(picked);
END $$;


--
-- Name: has_died(bigint, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.has_died(me bigint, worker bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN worker <> me AND callboard.in_touch(me) AND NOT EXISTS (
        SELECT FROM callboard.workers WHERE id = worker
        AND renewed_at > clock_timestamp() - make_interval(secs => callboard.lease_seconds()));
END $$;


--
-- Name: history(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.history(me bigint, access jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE c callboard.conversations := callboard.find_conversation(access);
BEGIN
    IF c.seq IS NULL THEN RETURN '{}'; END IF;
    RETURN ARRAY[
        c.epoch::text,
        json_build_object('conversation', c.seq, 'first', c.first_turn, 'count', c.next_turn - c.first_turn)::text,
        callboard.describe_calls(me, c.seq, c.epoch, ARRAY(
            SELECT id FROM callboard.calls WHERE conversation = c.seq AND pending IS NOT NULL))
    ] || callboard.turns_in(c.seq, c.first_turn, c.next_turn - c.first_turn);
END $$;


--
-- Name: in_touch(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.in_touch(me bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.workers WHERE id = me AND renewed_at > callboard.recently());
END $$;


--
-- Name: is_anothers(bigint, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.is_anothers(me bigint, run text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.runs WHERE id = run) AND (callboard.fence(me, run)).id IS NULL;
END $$;


--
-- Name: is_current(callboard.conversations, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.is_current(c callboard.conversations, access jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT coalesce(c.epoch = (access->>'epoch')::bigint, true) $$;


--
-- Name: is_driven(bigint, callboard.runs); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.is_driven(me bigint, r callboard.runs) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgmq.q_callboard_runs WHERE msg_id = r.message AND read_ct = r.delivery
        AND (vt > clock_timestamp() OR NOT callboard.in_touch(me)));
END $$;


--
-- Name: is_in_use(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.is_in_use(which bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.conversations WHERE seq = which AND used_at IS NOT NULL)
        OR EXISTS (SELECT FROM callboard.run_conversations WHERE conversation = which);
END $$;


--
-- Name: is_ready(callboard.runs, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.is_ready(r callboard.runs, at bigint) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$SELECT r.message IS NOT NULL OR coalesce(r.wake_at <= at, false)$$;


--
-- Name: join_conversation(jsonb, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.join_conversation(access jsonb, run_id text) RETURNS callboard.conversations
    LANGUAGE plpgsql
    AS $$
DECLARE c callboard.conversations := callboard.find_conversation(access);
BEGIN
    IF c.seq IS NULL THEN
        INSERT INTO callboard.conversations (id, caller, workflow, session)
        VALUES (access->>'id', access->>'caller', access->>'workflow', access->>'session') RETURNING * INTO c;
    END IF;
    INSERT INTO callboard.run_conversations SELECT seq, c.seq FROM callboard.runs WHERE id = run_id
    ON CONFLICT DO NOTHING;
    RETURN c;
END $$;


--
-- Name: lease_seconds(); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.lease_seconds() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$SELECT 10$$;


--
-- Name: locks(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.locks(op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: open_input(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.open_input(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: park(bigint, text, jsonb, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.park(me bigint, run text, awaited jsonb, until bigint) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: passing(text, text, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.passing(owner text, of_session text, of_workflow text) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
BEGIN
    RETURN ARRAY(SELECT seq FROM callboard.conversations WHERE caller = owner
        AND (of_session IS NULL OR session = of_session) AND (of_workflow IS NULL OR workflow = of_workflow)
        ORDER BY seq FOR UPDATE);
END $$;


--
-- Name: perform(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.perform(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: prune(bigint, bigint, bigint, integer); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.prune(at bigint, ended_before bigint, used_by bigint, most integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    old bigint[] := ARRAY(
        SELECT seq FROM callboard.runs
        WHERE ended_at IS NOT NULL AND ended_at + retention < at OR retention IS NULL AND ended_at < ended_before
        LIMIT most FOR UPDATE SKIP LOCKED);
    expired bigint[] := ARRAY(
        SELECT seq FROM callboard.conversations WHERE used_at <= used_by LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM callboard.delete_runs(old);
    PERFORM callboard.end_conversation(which, false) FROM unnest(expired) which;
    IF most IN (cardinality(old), cardinality(expired)) THEN RETURN true; END IF;

    DELETE FROM callboard.inputs WHERE id = ANY (ARRAY(
        SELECT id FROM callboard.inputs WHERE run IS NULL AND expires_at < ended_before FOR UPDATE SKIP LOCKED));
    DELETE FROM callboard.calls WHERE id = ANY (ARRAY(
        SELECT id FROM callboard.calls WHERE worker IS NOT NULL AND conversation IS NULL AND once_key IS NULL
        AND made_at < ended_before FOR UPDATE SKIP LOCKED));
    DELETE FROM callboard.workers WHERE renewed_at < clock_timestamp() - interval '1 day';
    DELETE FROM callboard.batches WHERE worker NOT IN (SELECT id FROM callboard.workers);
    IF pg_try_advisory_xact_lock(hashtextextended('callboard definitions', 0)) THEN
        DELETE FROM callboard.definitions d
        WHERE (SELECT true FROM callboard.runs WHERE definition = d.id LIMIT 1) IS NULL;
    END IF;
    RETURN false;
END $$;


--
-- Name: put_call(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.put_call(me bigint, call jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    c callboard.conversations;
    is_stray boolean := NOT EXISTS (SELECT FROM callboard.runs WHERE id = call->>'run');
    is_late boolean := false;
BEGIN
    IF call ? 'to' THEN
        c := callboard.join_conversation(call->'to', call->>'run');
        is_late := NOT callboard.is_current(c, call->'to');
        IF NOT is_late THEN PERFORM callboard.touch(c, call->'to'); END IF;
    END IF;
    INSERT INTO callboard.calls AS known (
        id, run_id, worker, made_at, conversation, epoch, is_open, arguments_digest, once_key, facts, text, pending
    ) VALUES (
        call->>'id', call->>'run', CASE WHEN is_stray THEN me END, (call->'madeAt')::bigint,
        c.seq, coalesce((call->'to'->>'epoch')::bigint, c.epoch),
        (call->'isOpen')::boolean, call->>'argumentsDigest', call->>'onceKey', call->>'facts',
        CASE WHEN NOT (is_late AND is_stray) THEN call->>'text' END, CASE WHEN NOT is_late THEN call->>'pending' END
    ) ON CONFLICT (id) DO UPDATE SET conversation = excluded.conversation, epoch = excluded.epoch,
        is_open = excluded.is_open, arguments_digest = excluded.arguments_digest,
        once_key = excluded.once_key, facts = excluded.facts,
        text = CASE WHEN known.text IS NOT NULL THEN excluded.text END,
        pending = CASE WHEN known.pending IS NOT NULL THEN excluded.pending END;
END $$;


--
-- Name: recently(); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.recently() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$ SELECT clock_timestamp() - interval '5 seconds' $$;


--
-- Name: release(bigint, text, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.release(me bigint, run text, reason text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: renew(bigint, text, text[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.renew(me bigint, served text, held text[], OUT clock bigint, OUT lost text[], OUT lightest_peer integer) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: results(bigint, jsonb, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.results(me bigint, op jsonb, verdict text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: calls; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.calls (
    id text NOT NULL,
    seq bigint NOT NULL,
    run_id text NOT NULL,
    worker bigint,
    made_at bigint NOT NULL,
    conversation bigint,
    epoch bigint,
    is_open boolean NOT NULL,
    arguments_digest text,
    once_key text,
    review integer DEFAULT 0 NOT NULL,
    facts text NOT NULL,
    text text,
    pending text
);


--
-- Name: run_state(bigint, callboard.calls); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.run_state(me bigint, call callboard.calls) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE r callboard.runs;
BEGIN
    IF call.worker IS NOT NULL THEN
        RETURN CASE WHEN callboard.has_died(me, call.worker) THEN 'ended' ELSE 'driven' END;
    END IF;
    SELECT * INTO r FROM callboard.runs WHERE id = call.run_id AND ended_at IS NULL;
    RETURN CASE WHEN NOT FOUND THEN 'ended' WHEN callboard.is_driven(me, r) THEN 'driven' ELSE 'stopped' END;
END $$;


--
-- Name: send(text, text, integer); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.send(run text, run_group text, delay integer) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN pgmq.send('callboard_runs', jsonb_build_object('run', run, 'group', run_group), delay);
END $$;


--
-- Name: shown_status(callboard.runs, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.shown_status(r callboard.runs, at bigint) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN r.status = 'WAITING' AND callboard.is_ready(r, at) THEN 'RUNNING' ELSE r.status END $$;


--
-- Name: swap(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.swap(writes jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE one jsonb;
BEGIN
    FOR one IN SELECT jsonb_array_elements(writes) LOOP
        IF (callboard.entry(one))[1] IS DISTINCT FROM one->>'expected' THEN RETURN ARRAY['changed']; END IF;
    END LOOP;
    FOR one IN SELECT jsonb_array_elements(writes) LOOP
        DELETE FROM callboard.entries WHERE kind = one->>'kind' AND key = one->>'key';
    END LOOP;
    PERFORM callboard.add_entries(writes);
    RETURN ARRAY['swapped'];
END $$;


--
-- Name: sweep(bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.sweep(which bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM callboard.conversations WHERE seq = which FOR UPDATE;
    PERFORM callboard.erase_unneeded_turns(which);
    IF callboard.is_in_use(which) THEN RETURN; END IF;
    DELETE FROM callboard.calls WHERE conversation = which AND once_key IS NULL;
    -- The epoch of a deleted conversation stays, for turns that are still under way.
    DELETE FROM callboard.conversations
    WHERE seq = which AND epoch = 0 AND NOT EXISTS (SELECT FROM callboard.calls WHERE conversation = which);
END $$;


--
-- Name: take(bigint, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.take(me bigint, run text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: touch(callboard.conversations, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.touch(c callboard.conversations, access jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE callboard.conversations SET used_at = (access->'now')::bigint, recency = nextval('callboard.recency'),
        workflow = access->>'workflow', session = access->>'session'
    WHERE seq = c.seq;
    IF c.used_at IS NULL AND access ? 'maxConversations' THEN
        PERFORM callboard.end_conversation(surplus, false) FROM unnest(ARRAY(
            SELECT seq FROM callboard.conversations WHERE recency <= (
                SELECT recency FROM callboard.conversations WHERE recency IS NOT NULL
                ORDER BY recency DESC OFFSET (access->'maxConversations')::bigint LIMIT 1)
            FOR UPDATE SKIP LOCKED)) surplus;
    END IF;
END $$;


--
-- Name: turn_roles(jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.turn_roles(access jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE c callboard.conversations := callboard.find_conversation(access);
BEGIN
    RETURN ARRAY[coalesce(c.first_turn, 0)::text, to_json(ARRAY(
        SELECT role FROM callboard.turns WHERE conversation = c.seq AND number >= c.first_turn ORDER BY number))::text];
END $$;


--
-- Name: turns_in(bigint, bigint, bigint); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.turns_in(which bigint, first bigint, count bigint) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN ARRAY(SELECT callboard.whole(turn) FROM callboard.turns
        WHERE conversation = which AND number >= first AND number < first + count ORDER BY number);
END $$;


--
-- Name: unlink(bigint[]); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.unlink(leaving bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE left_behind bigint[];
BEGIN
    WITH gone AS (DELETE FROM callboard.run_conversations WHERE run = ANY (leaving) RETURNING conversation)
    SELECT ARRAY(SELECT DISTINCT conversation FROM gone ORDER BY 1) INTO left_behind;
    PERFORM callboard.sweep(which) FROM unnest(left_behind) which;
END $$;


--
-- Name: wake(bigint, text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.wake(me bigint, run text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF callboard.enqueue(run) THEN PERFORM callboard.announce_work(me); END IF;
END $$;


--
-- Name: whole(text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.whole(stored text) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    AS $$
BEGIN
    IF strpos(stored, chr(1)) = 0 THEN RETURN stored; END IF;
    RETURN (
        SELECT string_agg(CASE WHEN place % 2 = 1 THEN piece
            ELSE (SELECT data FROM callboard.blobs WHERE digest = piece) END, '' ORDER BY place)
        FROM unnest(string_to_array(stored, chr(1))) WITH ORDINALITY AS pieces (piece, place));
END $$;


--
-- Name: withdraw(text); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.withdraw(asker text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE callboard.inputs SET closed = '{"state":"WITHDRAWN"}' WHERE run_id = asker AND closed IS NULL;
END $$;


--
-- Name: write(bigint, jsonb); Type: FUNCTION; Schema: callboard; Owner: -
--

CREATE FUNCTION callboard.write(me bigint, op jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: _belongs_to_pgmq(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._belongs_to_pgmq(table_name text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    sql TEXT;
    result BOOLEAN;
BEGIN
  SELECT EXISTS (
    SELECT 1
    FROM pg_depend
    WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgmq')
    AND objid = (
        SELECT oid
        FROM pg_class
        WHERE relname = table_name
    )
  ) INTO result;
  RETURN result;
END;
$$;


--
-- Name: _create_fifo_index_if_not_exists(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._create_fifo_index_if_not_exists(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    index_name TEXT := qtable || '_fifo_idx';
BEGIN
    -- Create GIN index on headers for efficient FIFO key lookups
    EXECUTE FORMAT(
        $QUERY$
        CREATE INDEX IF NOT EXISTS %I ON pgmq.%I USING GIN (headers);
        $QUERY$,
        index_name, qtable
    );
END;
$_$;


--
-- Name: _ensure_pg_partman_installed(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._ensure_pg_partman_installed() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  IF NOT pgmq._extension_exists('pg_partman') THEN
    RAISE EXCEPTION 'pg_partman is required for partitioned queues';
  END IF;
END;
$$;


--
-- Name: _extension_exists(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._extension_exists(extension_name text) RETURNS boolean
    LANGUAGE sql
    AS $$
SELECT EXISTS (
    SELECT 1
    FROM pg_extension
    WHERE extname = extension_name
)
$$;


--
-- Name: _get_partition_col(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._get_partition_col(partition_interval text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
  num INTEGER;
BEGIN
    BEGIN
        num := partition_interval::INTEGER;
        RETURN 'msg_id';
    EXCEPTION
        WHEN others THEN
            RETURN 'enqueued_at';
    END;
END;
$$;


--
-- Name: _get_pg_partman_major_version(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._get_pg_partman_major_version() RETURNS integer
    LANGUAGE sql
    AS $$
  SELECT split_part(extversion, '.', 1)::INT
  FROM pg_extension
  WHERE extname = 'pg_partman'
$$;


--
-- Name: _get_pg_partman_schema(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._get_pg_partman_schema() RETURNS text
    LANGUAGE sql
    AS $$
  SELECT
    extnamespace::regnamespace::text
  FROM
    pg_extension
  WHERE
    extname = 'pg_partman';
$$;


--
-- Name: _send_batch(text, jsonb[], jsonb[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
            $QUERY$
        INSERT INTO pgmq.%I (vt, message, headers)
        SELECT $2, unnest($1), unnest(coalesce($3, ARRAY[]::jsonb[]))
        RETURNING msg_id;
        $QUERY$,
            qtable
           );
    RETURN QUERY EXECUTE sql USING msgs, delay, headers;
END;
$_$;


--
-- Name: _validate_batch_params(jsonb[], jsonb[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq._validate_batch_params(msgs jsonb[], headers jsonb[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- Validate that msgs is not NULL or empty
    IF msgs IS NULL OR array_length(msgs, 1) IS NULL THEN
        RAISE EXCEPTION 'msgs cannot be NULL or empty';
    END IF;

    -- Validate that headers array length matches msgs array length if headers is provided
    -- Note: array_length returns NULL for empty arrays, so we use COALESCE to treat empty arrays as length 0
    IF headers IS NOT NULL AND COALESCE(array_length(headers, 1), 0) != COALESCE(array_length(msgs, 1), 0) THEN
        RAISE EXCEPTION 'headers array length (%) must match msgs array length (%)',
            COALESCE(array_length(headers, 1), 0), COALESCE(array_length(msgs, 1), 0);
    END IF;
END;
$$;


--
-- Name: acquire_queue_lock(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.acquire_queue_lock(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('pgmq.queue_' || queue_name));
END;
$$;


--
-- Name: archive(text, bigint[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.archive(queue_name text, msg_ids bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    atable TEXT := pgmq.format_table_name(queue_name, 'a');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH archived AS (
            DELETE FROM pgmq.%I
            WHERE msg_id = ANY($1)
            RETURNING msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers
        )
        INSERT INTO pgmq.%I (msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers)
        SELECT msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers
        FROM archived
        RETURNING msg_id;
        $QUERY$,
        qtable, atable
    );
    RETURN QUERY EXECUTE sql USING msg_ids;
END;
$_$;


--
-- Name: archive(text, bigint); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.archive(queue_name text, msg_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    result BIGINT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    atable TEXT := pgmq.format_table_name(queue_name, 'a');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH archived AS (
            DELETE FROM pgmq.%I
            WHERE msg_id = $1
            RETURNING msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers
        )
        INSERT INTO pgmq.%I (msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers)
        SELECT msg_id, vt, read_ct, enqueued_at, last_read_at, message, headers
        FROM archived
        RETURNING msg_id;
        $QUERY$,
        qtable, atable
    );
    EXECUTE sql USING msg_id INTO result;
    RETURN NOT (result IS NULL);
END;
$_$;


--
-- Name: bind_topic(text, text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.bind_topic(pattern text, queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgmq.validate_topic_pattern(pattern);
    IF queue_name IS NULL OR queue_name = '' THEN
        RAISE EXCEPTION 'queue_name cannot be NULL or empty';
    END IF;

    IF NOT EXISTS (SELECT 1 FROM pgmq.meta WHERE meta.queue_name = bind_topic.queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create the queue first using pgmq.create()', queue_name;
    END IF;

    INSERT INTO pgmq.topic_bindings (pattern, queue_name)
    VALUES (pattern, queue_name)
    ON CONFLICT ON CONSTRAINT topic_bindings_unique_pattern_queue DO NOTHING;
END;
$$;


--
-- Name: convert_archive_partitioned(text, text, text, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.convert_archive_partitioned(table_name text, partition_interval text DEFAULT '10000'::text, retention_interval text DEFAULT '100000'::text, leading_partition integer DEFAULT 10) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  a_table_name TEXT := pgmq.format_table_name(table_name, 'a');
  a_table_name_old TEXT := pgmq.format_table_name(table_name, 'a') || '_old';
  qualified_a_table_name TEXT := format('pgmq.%I', a_table_name);
  partition_col TEXT;
  a_partition_col TEXT;
BEGIN

  PERFORM c.relkind
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = a_table_name
    AND c.relkind = 'p';

  IF FOUND THEN
    RAISE NOTICE 'Table %s is already partitioned', a_table_name;
    RETURN;
  END IF;

  PERFORM c.relkind
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = a_table_name
    AND c.relkind = 'r';

  IF NOT FOUND THEN
    RAISE NOTICE 'Table %s does not exists', a_table_name;
    RETURN;
  END IF;

  SELECT pgmq._get_partition_col(partition_interval) INTO partition_col;

  -- For archive tables, use archived_at for time-based partitioning
  IF partition_col = 'enqueued_at' THEN
    a_partition_col := 'archived_at';
  ELSE
    a_partition_col := partition_col;
  END IF;

  EXECUTE 'ALTER TABLE ' || qualified_a_table_name || ' RENAME TO ' || a_table_name_old;

  -- When partitioning by time (archived_at), we need to exclude constraints and indexes
  -- because the existing PRIMARY KEY on msg_id alone is incompatible with partitioning by archived_at.
  -- When partitioning by msg_id, we can keep all constraints including PRIMARY KEY.
  IF a_partition_col = 'archived_at' THEN
    EXECUTE format( 'CREATE TABLE pgmq.%I (LIKE pgmq.%I including defaults including generated including storage including comments) PARTITION BY RANGE (%I)', a_table_name, a_table_name_old, a_partition_col );
  ELSE
    EXECUTE format( 'CREATE TABLE pgmq.%I (LIKE pgmq.%I including all) PARTITION BY RANGE (%I)', a_table_name, a_table_name_old, a_partition_col );
  END IF;

  EXECUTE 'ALTER INDEX pgmq.archived_at_idx_' || table_name || ' RENAME TO archived_at_idx_' || table_name || '_old';
  EXECUTE 'CREATE INDEX archived_at_idx_'|| table_name || ' ON ' || qualified_a_table_name ||'(archived_at)';

  -- https://github.com/pgpartman/pg_partman/blob/master/doc/pg_partman.md
  -- p_parent_table - the existing parent table. MUST be schema qualified, even if in public schema.
  EXECUTE FORMAT(
    $QUERY$
    SELECT %I.create_parent(
      p_parent_table := %L,
      p_control := %L,
      p_interval := %L,
      p_type := case
        when pgmq._get_pg_partman_major_version() = 5 then 'range'
        else 'native'
      end
    )
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    qualified_a_table_name,
    a_partition_col,
    partition_interval
  );

  EXECUTE FORMAT(
    $QUERY$
    UPDATE %I.part_config
    SET
      retention = %L,
      retention_keep_table = false,
      retention_keep_index = false,
      infinite_time_partitions = true
    WHERE
      parent_table = %L;
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    retention_interval,
    qualified_a_table_name
  );
END;
$_$;


--
-- Name: create(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq."create"(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgmq.create_non_partitioned(queue_name);
END;
$$;


--
-- Name: create_fifo_index(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.create_fifo_index(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgmq._create_fifo_index_if_not_exists(queue_name);
END;
$$;


--
-- Name: create_fifo_indexes_all(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.create_fifo_indexes_all() RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    queue_record RECORD;
BEGIN
    FOR queue_record IN SELECT queue_name FROM pgmq.meta LOOP
        PERFORM pgmq.create_fifo_index(queue_record.queue_name);
    END LOOP;
END;
$$;


--
-- Name: create_non_partitioned(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.create_non_partitioned(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
  qtable_seq TEXT := qtable || '_msg_id_seq';
  atable TEXT := pgmq.format_table_name(queue_name, 'a');
BEGIN
  PERFORM pgmq.validate_queue_name(queue_name);
  PERFORM pgmq.acquire_queue_lock(queue_name);

  EXECUTE FORMAT(
    $QUERY$
    CREATE TABLE IF NOT EXISTS pgmq.%I (
        msg_id BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        read_ct INT DEFAULT 0 NOT NULL,
        enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
        last_read_at TIMESTAMP WITH TIME ZONE,
        vt TIMESTAMP WITH TIME ZONE NOT NULL,
        message JSONB,
        headers JSONB
    )
    $QUERY$,
    qtable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE TABLE IF NOT EXISTS pgmq.%I (
      msg_id BIGINT PRIMARY KEY,
      read_ct INT DEFAULT 0 NOT NULL,
      enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      last_read_at TIMESTAMP WITH TIME ZONE,
      archived_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      vt TIMESTAMP WITH TIME ZONE NOT NULL,
      message JSONB,
      headers JSONB
    );
    $QUERY$,
    atable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (vt ASC);
    $QUERY$,
    qtable || '_vt_idx', qtable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (archived_at);
    $QUERY$,
    'archived_at_idx_' || queue_name, atable
  );

  EXECUTE FORMAT(
    $QUERY$
    INSERT INTO pgmq.meta (queue_name, is_partitioned, is_unlogged)
    VALUES (%L, false, false)
    ON CONFLICT
    DO NOTHING;
    $QUERY$,
    queue_name
  );

END;
$_$;


--
-- Name: create_partitioned(text, text, text, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.create_partitioned(queue_name text, partition_interval text DEFAULT '10000'::text, retention_interval text DEFAULT '100000'::text, premake integer DEFAULT 4) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  partition_col TEXT;
  a_partition_col TEXT;
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
  qtable_seq TEXT := qtable || '_msg_id_seq';
  atable TEXT := pgmq.format_table_name(queue_name, 'a');
  fq_qtable TEXT := 'pgmq.' || qtable;
  fq_atable TEXT := 'pgmq.' || atable;
BEGIN
  PERFORM pgmq.validate_queue_name(queue_name);
  PERFORM pgmq.acquire_queue_lock(queue_name);
  PERFORM pgmq._ensure_pg_partman_installed();
  IF premake < 1 THEN
    RAISE EXCEPTION 'premake must be at least 1, got %', premake;
  END IF;
  SELECT pgmq._get_partition_col(partition_interval) INTO partition_col;

  EXECUTE FORMAT(
    $QUERY$
    CREATE TABLE IF NOT EXISTS pgmq.%I (
        msg_id BIGINT GENERATED BY DEFAULT AS IDENTITY,
        read_ct INT DEFAULT 0 NOT NULL,
        enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
        last_read_at TIMESTAMP WITH TIME ZONE,
        vt TIMESTAMP WITH TIME ZONE NOT NULL,
        message JSONB,
        headers JSONB
    ) PARTITION BY RANGE (%I)
    $QUERY$,
    qtable, partition_col
  );

  -- https://github.com/pgpartman/pg_partman/blob/master/doc/pg_partman.md
  -- p_parent_table - the existing parent table. MUST be schema qualified, even if in public schema.
  EXECUTE FORMAT(
    $QUERY$
    SELECT %I.create_parent(
      p_parent_table := %L,
      p_control := %L,
      p_interval := %L,
      p_premake := %s,
      p_type := case
        when pgmq._get_pg_partman_major_version() = 5 then 'range'
        else 'native'
      end
    )
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    fq_qtable,
    partition_col,
    partition_interval,
    premake
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (%I);
    $QUERY$,
    qtable || '_part_idx', qtable, partition_col
  );

  EXECUTE FORMAT(
    $QUERY$
    UPDATE %I.part_config
    SET
        retention = %L,
        retention_keep_table = false,
        retention_keep_index = true,
        automatic_maintenance = 'on'
    WHERE parent_table = %L;
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    retention_interval,
    'pgmq.' || qtable
  );

  EXECUTE FORMAT(
    $QUERY$
    INSERT INTO pgmq.meta (queue_name, is_partitioned, is_unlogged)
    VALUES (%L, true, false)
    ON CONFLICT
    DO NOTHING;
    $QUERY$,
    queue_name
  );

  IF partition_col = 'enqueued_at' THEN
    a_partition_col := 'archived_at';
  ELSE
    a_partition_col := partition_col;
  END IF;

  EXECUTE FORMAT(
    $QUERY$
    CREATE TABLE IF NOT EXISTS pgmq.%I (
      msg_id BIGINT NOT NULL,
      read_ct INT DEFAULT 0 NOT NULL,
      enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      last_read_at TIMESTAMP WITH TIME ZONE,
      archived_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      vt TIMESTAMP WITH TIME ZONE NOT NULL,
      message JSONB,
      headers JSONB
    ) PARTITION BY RANGE (%I);
    $QUERY$,
    atable, a_partition_col
  );

  -- https://github.com/pgpartman/pg_partman/blob/master/doc/pg_partman.md
  -- p_parent_table - the existing parent table. MUST be schema qualified, even if in public schema.
  EXECUTE FORMAT(
    $QUERY$
    SELECT %I.create_parent(
      p_parent_table := %L,
      p_control := %L,
      p_interval := %L,
      p_premake := %s,
      p_type := case
        when pgmq._get_pg_partman_major_version() = 5 then 'range'
        else 'native'
      end
    )
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    fq_atable,
    a_partition_col,
    partition_interval,
    premake
  );

  EXECUTE FORMAT(
    $QUERY$
    UPDATE %I.part_config
    SET
        retention = %L,
        retention_keep_table = false,
        retention_keep_index = true,
        automatic_maintenance = 'on'
    WHERE parent_table = %L;
    $QUERY$,
    pgmq._get_pg_partman_schema(),
    retention_interval,
    'pgmq.' || atable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (archived_at);
    $QUERY$,
    'archived_at_idx_' || queue_name, atable
  );

END;
$_$;


--
-- Name: create_unlogged(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.create_unlogged(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
  qtable_seq TEXT := qtable || '_msg_id_seq';
  atable TEXT := pgmq.format_table_name(queue_name, 'a');
BEGIN
  PERFORM pgmq.validate_queue_name(queue_name);
  PERFORM pgmq.acquire_queue_lock(queue_name);

  EXECUTE FORMAT(
    $QUERY$
    CREATE UNLOGGED TABLE IF NOT EXISTS pgmq.%I (
        msg_id BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        read_ct INT DEFAULT 0 NOT NULL,
        enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
        last_read_at TIMESTAMP WITH TIME ZONE,
        vt TIMESTAMP WITH TIME ZONE NOT NULL,
        message JSONB,
        headers JSONB
    )
    $QUERY$,
    qtable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE TABLE IF NOT EXISTS pgmq.%I (
      msg_id BIGINT PRIMARY KEY,
      read_ct INT DEFAULT 0 NOT NULL,
      enqueued_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      last_read_at TIMESTAMP WITH TIME ZONE,
      archived_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
      vt TIMESTAMP WITH TIME ZONE NOT NULL,
      message JSONB,
      headers JSONB
    );
    $QUERY$,
    atable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (vt ASC);
    $QUERY$,
    qtable || '_vt_idx', qtable
  );

  EXECUTE FORMAT(
    $QUERY$
    CREATE INDEX IF NOT EXISTS %I ON pgmq.%I (archived_at);
    $QUERY$,
    'archived_at_idx_' || queue_name, atable
  );

  EXECUTE FORMAT(
    $QUERY$
    INSERT INTO pgmq.meta (queue_name, is_partitioned, is_unlogged)
    VALUES (%L, false, true)
    ON CONFLICT
    DO NOTHING;
    $QUERY$,
    queue_name
  );
END;
$_$;


--
-- Name: delete(text, bigint[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.delete(queue_name text, msg_ids bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        DELETE FROM pgmq.%I
        WHERE msg_id = ANY($1)
        RETURNING msg_id
        $QUERY$,
        qtable
    );
    RETURN QUERY EXECUTE sql USING msg_ids;
END;
$_$;


--
-- Name: delete(text, bigint); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.delete(queue_name text, msg_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    result BIGINT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        DELETE FROM pgmq.%I
        WHERE msg_id = $1
        RETURNING msg_id
        $QUERY$,
        qtable
    );
    EXECUTE sql USING msg_id INTO result;
    RETURN NOT (result IS NULL);
END;
$_$;


--
-- Name: detach_archive(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.detach_archive(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
  atable TEXT := pgmq.format_table_name(queue_name, 'a');
BEGIN
  RAISE WARNING 'detach_archive(queue_name) is deprecated and is a no-op. It will be removed in PGMQ v2.0. Archive tables are no longer member objects.';
END
$$;


--
-- Name: disable_notify_insert(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.disable_notify_insert(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
  v_queue_name TEXT := queue_name;
BEGIN
  EXECUTE FORMAT(
    $QUERY$
    DROP TRIGGER IF EXISTS trigger_notify_queue_insert_listeners ON pgmq.%I;
    $QUERY$,
    qtable
  );

  DELETE FROM pgmq.notify_insert_throttle nit WHERE nit.queue_name = v_queue_name;
END;
$_$;


--
-- Name: drop_queue(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.drop_queue(queue_name text) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
DECLARE
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    qtable_seq TEXT := qtable || '_msg_id_seq';
    fq_qtable TEXT := 'pgmq.' || qtable;
    atable TEXT := pgmq.format_table_name(queue_name, 'a');
    fq_atable TEXT := 'pgmq.' || atable;
    partitioned BOOLEAN;
BEGIN
    PERFORM pgmq.acquire_queue_lock(queue_name);
    EXECUTE FORMAT(
        $QUERY$
        SELECT is_partitioned FROM pgmq.meta WHERE queue_name = %L
        $QUERY$,
        queue_name
    ) INTO partitioned;

    -- check if the queue exists
    IF NOT EXISTS (
        SELECT 1
        FROM information_schema.tables
        WHERE table_name = qtable and table_schema = 'pgmq'
    ) THEN
        RAISE NOTICE 'pgmq queue `%` does not exist', queue_name;
        RETURN FALSE;
    END IF;

    EXECUTE FORMAT(
        $QUERY$
        DROP TABLE IF EXISTS pgmq.%I
        $QUERY$,
        qtable
    );

    EXECUTE FORMAT(
        $QUERY$
        DROP TABLE IF EXISTS pgmq.%I
        $QUERY$,
        atable
    );

     IF EXISTS (
          SELECT 1
          FROM information_schema.tables
          WHERE table_name = 'meta' and table_schema = 'pgmq'
     ) THEN
        EXECUTE FORMAT(
            $QUERY$
            DELETE FROM pgmq.meta WHERE queue_name = %L
            $QUERY$,
            queue_name
        );
     END IF;

     IF partitioned THEN
        EXECUTE FORMAT(
          $QUERY$
          DELETE FROM %I.part_config where parent_table in (%L, %L)
          $QUERY$,
          pgmq._get_pg_partman_schema(), fq_qtable, fq_atable
        );
     END IF;

    RETURN TRUE;
END;
$_$;


--
-- Name: drop_queue(text, boolean); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.drop_queue(queue_name text, partitioned boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    fq_qtable TEXT := 'pgmq.' || qtable;
    atable TEXT := pgmq.format_table_name(queue_name, 'a');
    fq_atable TEXT := 'pgmq.' || atable;
BEGIN
    RAISE WARNING 'drop_queue(queue_name, partitioned) is deprecated and will be removed in PGMQ v2.0. Use drop_queue(queue_name) instead';

    PERFORM pgmq.drop_queue(queue_name);

    RETURN TRUE;
END;
$$;


--
-- Name: enable_notify_insert(text, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.enable_notify_insert(queue_name text, throttle_interval_ms integer DEFAULT 250) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
  v_queue_name TEXT := queue_name;
  v_throttle_interval_ms INTEGER := throttle_interval_ms;
BEGIN
  -- Validate that throttle_interval_ms is non-negative
  IF v_throttle_interval_ms < 0 THEN
    RAISE EXCEPTION 'throttle_interval_ms must be non-negative';
  END IF;

  -- Validate that the queue table exists
  IF NOT EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = 'pgmq' AND table_name = qtable) THEN
    RAISE EXCEPTION 'Queue "%" does not exist. Create it first using pgmq.create()', v_queue_name;
  END IF;

  PERFORM pgmq.disable_notify_insert(v_queue_name);

  INSERT INTO pgmq.notify_insert_throttle (queue_name, throttle_interval_ms)
  VALUES (v_queue_name, v_throttle_interval_ms)
  ON CONFLICT ON CONSTRAINT notify_insert_throttle_queue_name_key DO UPDATE
      SET throttle_interval_ms = EXCLUDED.throttle_interval_ms,
          last_notified_at = to_timestamp(0);

  EXECUTE FORMAT(
    $QUERY$
    CREATE CONSTRAINT TRIGGER trigger_notify_queue_insert_listeners
    AFTER INSERT ON pgmq.%I
    DEFERRABLE FOR EACH ROW
    EXECUTE PROCEDURE pgmq.notify_queue_listeners()
    $QUERY$,
    qtable
  );
END;
$_$;


--
-- Name: format_table_name(text, text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.format_table_name(queue_name text, prefix text) RETURNS text
    LANGUAGE plpgsql
    AS $_$
BEGIN
    IF queue_name ~ '\$|;|--|'''
    THEN
        RAISE EXCEPTION 'queue name contains invalid characters: $, ;, --, or \''';
    END IF;
    RETURN lower(prefix || '_' || queue_name);
END;
$_$;


--
-- Name: list_notify_insert_throttles(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.list_notify_insert_throttles() RETURNS TABLE(queue_name text, throttle_interval_ms integer, last_notified_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    SELECT queue_name, throttle_interval_ms, last_notified_at
    FROM pgmq.notify_insert_throttle
    ORDER BY queue_name;
$$;


--
-- Name: list_queues(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.list_queues() RETURNS SETOF pgmq.queue_record
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN QUERY SELECT * FROM pgmq.meta;
END
$$;


--
-- Name: list_topic_bindings(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.list_topic_bindings() RETURNS TABLE(pattern text, queue_name text, bound_at timestamp with time zone, compiled_regex text)
    LANGUAGE sql STABLE
    AS $$
    SELECT pattern, queue_name, bound_at, compiled_regex
    FROM pgmq.topic_bindings
    ORDER BY bound_at DESC, pattern, queue_name;
$$;


--
-- Name: list_topic_bindings(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.list_topic_bindings(queue_name text) RETURNS TABLE(pattern text, queue_name text, bound_at timestamp with time zone, compiled_regex text)
    LANGUAGE sql STABLE
    AS $$
    SELECT pattern, tb.queue_name, bound_at, compiled_regex
    FROM pgmq.topic_bindings tb
    WHERE tb.queue_name = list_topic_bindings.queue_name
    ORDER BY bound_at DESC, pattern;
$$;


--
-- Name: metrics(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.metrics(queue_name text) RETURNS pgmq.metrics_result
    LANGUAGE plpgsql
    AS $_$
DECLARE
    result_row pgmq.metrics_result;
    query TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
    q_default_partition TEXT := qtable || '_default';
    a_default_partition TEXT := pgmq.format_table_name(queue_name, 'a') || '_default';
    default_partition_length BIGINT;
BEGIN
    -- Only partitioned queues have default partitions. Messages in them have no
    -- partition of their own, which means pg_partman maintenance is failing for
    -- this queue; a non-zero value here is the signal to act on. The planner's
    -- estimate is used so that a large spill does not slow down every scrape.
    IF to_regclass(FORMAT('pgmq.%I', q_default_partition)) IS NOT NULL THEN
        SELECT COALESCE(SUM(GREATEST(c.reltuples, 0))::bigint, 0)
        INTO default_partition_length
        FROM pg_class c
        WHERE c.oid IN (
            to_regclass(FORMAT('pgmq.%I', q_default_partition)),
            to_regclass(FORMAT('pgmq.%I', a_default_partition))
        );
    END IF;

    query := FORMAT(
        $QUERY$
        WITH q_summary AS (
            SELECT
                count(*) as queue_length,
                count(CASE WHEN vt <= NOW() THEN 1 END) as queue_visible_length,
                EXTRACT(epoch FROM (NOW() - max(enqueued_at)))::int as newest_msg_age_sec,
                EXTRACT(epoch FROM (NOW() - min(enqueued_at)))::int as oldest_msg_age_sec,
                NOW() as scrape_time
            FROM pgmq.%I
        ),
        all_metrics AS (
            SELECT CASE
                WHEN is_called THEN last_value ELSE 0
                END as total_messages
            FROM pgmq.%I
        )
        SELECT
            %L as queue_name,
            q_summary.queue_length,
            q_summary.newest_msg_age_sec,
            q_summary.oldest_msg_age_sec,
            all_metrics.total_messages,
            q_summary.scrape_time,
            q_summary.queue_visible_length,
            %L::bigint as default_partition_length
        FROM q_summary, all_metrics
        $QUERY$,
        qtable, qtable || '_msg_id_seq', queue_name, default_partition_length
    );
    EXECUTE query INTO result_row;
    RETURN result_row;
END;
$_$;


--
-- Name: metrics_all(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.metrics_all() RETURNS SETOF pgmq.metrics_result
    LANGUAGE plpgsql
    AS $$
DECLARE
    row_name RECORD;
    result_row pgmq.metrics_result;
BEGIN
    FOR row_name IN SELECT queue_name FROM pgmq.meta LOOP
        result_row := pgmq.metrics(row_name.queue_name);
        RETURN NEXT result_row;
    END LOOP;
END;
$$;


--
-- Name: notify_queue_listeners(); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.notify_queue_listeners() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
  queue_name_extracted TEXT; -- Queue name extracted from trigger table name
  updated_count        INTEGER; -- Number of rows updated (0 or 1)
BEGIN
  queue_name_extracted := substring(TG_TABLE_NAME from 3);

  UPDATE pgmq.notify_insert_throttle
  SET last_notified_at = clock_timestamp()
  WHERE queue_name = queue_name_extracted
    AND (
      throttle_interval_ms = 0 -- No throttling configured
          OR clock_timestamp() - last_notified_at >=
             (throttle_interval_ms * INTERVAL '1 millisecond') -- Throttle interval has elapsed
    );

  -- Check how many rows were updated (will be 0 or 1)
  GET DIAGNOSTICS updated_count = ROW_COUNT;

  IF updated_count > 0 THEN
    PERFORM PG_NOTIFY('pgmq.' || TG_TABLE_NAME || '.' || TG_OP, NULL);
  END IF;

RETURN NEW;
END;
$$;


--
-- Name: pop(text, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.pop(queue_name text, qty integer DEFAULT 1) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    result pgmq.message_record;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH cte AS
            (
                SELECT msg_id
                FROM pgmq.%I
                WHERE vt <= clock_timestamp()
                ORDER BY msg_id ASC
                LIMIT $1
                FOR UPDATE SKIP LOCKED
            )
        DELETE from pgmq.%I
        WHERE msg_id IN (select msg_id from cte)
        RETURNING msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers;
        $QUERY$,
        qtable, qtable
    );
    RETURN QUERY EXECUTE sql USING qty;
END;
$_$;


--
-- Name: purge_queue(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.purge_queue(queue_name text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
  deleted_count INTEGER;
  qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
  -- Get the row count before truncating
  EXECUTE format('SELECT count(*) FROM pgmq.%I', qtable) INTO deleted_count;

  -- Use TRUNCATE for better performance on large tables
  EXECUTE format('TRUNCATE TABLE pgmq.%I', qtable);

  -- Return the number of purged rows
  RETURN deleted_count;
END
$$;


--
-- Name: read(text, integer, integer, jsonb); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read(queue_name text, vt integer, qty integer, conditional jsonb DEFAULT '{}'::jsonb) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH cte AS
        (
            SELECT msg_id
            FROM pgmq.%I
            WHERE vt <= clock_timestamp() AND CASE
                WHEN %L != '{}'::jsonb THEN (message @> %2$L)::integer
                ELSE 1
            END = 1
            ORDER BY msg_id ASC
            LIMIT $1
            FOR UPDATE SKIP LOCKED
        )
        UPDATE pgmq.%I m
        SET
            last_read_at = clock_timestamp(),
            vt = clock_timestamp() + %L,
            read_ct = read_ct + 1
        FROM cte
        WHERE m.msg_id = cte.msg_id
        RETURNING m.msg_id, m.read_ct, m.enqueued_at, m.last_read_at, m.vt, m.message, m.headers;
        $QUERY$,
        qtable, conditional, qtable, make_interval(secs => vt)
    );
    RETURN QUERY EXECUTE sql USING qty;
END;
$_$;


--
-- Name: read_grouped(text, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH fifo_groups AS (
            -- Find the minimum msg_id for each FIFO group that's ready to be processed
            SELECT
                COALESCE(headers->>'x-pgmq-group', '_default_fifo_group') as fifo_key,
                MIN(msg_id) as min_msg_id
            FROM pgmq.%I
            WHERE vt <= clock_timestamp()
            GROUP BY COALESCE(headers->>'x-pgmq-group', '_default_fifo_group')
        ),
        locked_groups AS (
            -- Lock the first available message in each FIFO group
            SELECT
                m.msg_id,
                fg.fifo_key
            FROM pgmq.%I m
            INNER JOIN fifo_groups fg ON
                COALESCE(m.headers->>'x-pgmq-group', '_default_fifo_group') = fg.fifo_key
                AND m.msg_id = fg.min_msg_id
            WHERE m.vt <= clock_timestamp()
            ORDER BY m.msg_id ASC
            FOR UPDATE SKIP LOCKED
        ),
        group_priorities AS (
            -- Assign priority to groups based on their oldest message
            SELECT
                fifo_key,
                msg_id as min_msg_id,
                ROW_NUMBER() OVER (ORDER BY msg_id) as group_priority
            FROM locked_groups
        ),
        filtered_groups as (
            SELECT * FROM group_priorities gp
            WHERE NOT EXISTS (
                -- Ensure no earlier message in this group is currently being processed
                SELECT 1
                FROM pgmq.%I m2
                WHERE COALESCE(m2.headers->>'x-pgmq-group', '_default_fifo_group') = gp.fifo_key
                AND m2.vt > clock_timestamp()
                AND m2.msg_id < gp.min_msg_id
            )
        ),
        available_messages as (
            SELECT gp.fifo_key, t.msg_id,gp.group_priority,
                ROW_NUMBER() OVER (PARTITION BY gp.fifo_key ORDER BY t.msg_id) as msg_rank_in_group
            FROM filtered_groups gp
            CROSS JOIN LATERAL (
                SELECT *
                FROM pgmq.%I t
                WHERE COALESCE(t.headers->>'x-pgmq-group', '_default_fifo_group') = gp.fifo_key
                AND t.vt <= clock_timestamp()
                ORDER BY msg_id
                LIMIT $1  -- tip to limit query impact, we know we need at most qty in each group
            ) t
            ORDER BY gp.group_priority
        ),
        batch_selection AS (
            -- Select messages to fill batch, prioritizing earliest group
            SELECT
                msg_id,
                ROW_NUMBER() OVER (ORDER BY group_priority, msg_rank_in_group) as overall_rank
            FROM available_messages
        ),
        selected_messages AS (
            -- Limit to requested quantity
            SELECT msg_id
            FROM batch_selection
            WHERE overall_rank <= $1
            ORDER BY msg_id
            FOR UPDATE SKIP LOCKED
        )
        UPDATE pgmq.%I m
        SET
            vt = clock_timestamp() + %L,
            read_ct = read_ct + 1,
            last_read_at = clock_timestamp()
        FROM selected_messages sm
        WHERE m.msg_id = sm.msg_id
        RETURNING m.msg_id, m.read_ct, m.enqueued_at, m.last_read_at, m.vt, m.message, m.headers;
        $QUERY$,
        qtable, qtable, qtable, qtable, qtable, make_interval(secs => vt)
    );
    RETURN QUERY EXECUTE sql USING qty;
END;
$_$;


--
-- Name: read_grouped_head(text, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped_head(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH fifo_groups AS (
            -- Determine the absolute head (oldest) message id per FIFO group, regardless of visibility
            SELECT
                COALESCE(headers->>'x-pgmq-group', '_default_fifo_group') AS fifo_key,
                MIN(msg_id) AS head_msg_id
            FROM pgmq.%1$I
            GROUP BY COALESCE(headers->>'x-pgmq-group', '_default_fifo_group')
        ),
        selected_messages AS (
            -- Take at most 1 message per group
            SELECT g.head_msg_id msg_id
            FROM fifo_groups g
            JOIN pgmq.%1$I q ON q.msg_id = g.head_msg_id
	        WHERE q.vt <= clock_timestamp()
            ORDER BY q.msg_id
            LIMIT $1
            FOR UPDATE SKIP LOCKED
        )
        UPDATE pgmq.%1$I m
        SET
            vt = clock_timestamp() + %2$L,
            read_ct = read_ct + 1,
            last_read_at = clock_timestamp()
        FROM selected_messages sm
        WHERE m.msg_id = sm.msg_id
        RETURNING m.msg_id, m.read_ct, m.enqueued_at, m.last_read_at, m.vt, m.message, m.headers;
        $QUERY$,
        qtable, make_interval(secs => vt)
    );
    RETURN QUERY EXECUTE sql USING qty;
END;
$_$;


--
-- Name: read_grouped_head_with_poll(text, integer, integer, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped_head_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    r pgmq.message_record;
    stop_at TIMESTAMPTZ;
BEGIN
    stop_at := clock_timestamp() + make_interval(secs => max_poll_seconds);
    LOOP
      IF clock_timestamp() >= stop_at THEN
        RETURN;
      END IF;

      FOR r IN
        SELECT * FROM pgmq.read_grouped_head(queue_name, vt, qty)
      LOOP
        RETURN NEXT r;
      END LOOP;
      IF FOUND THEN
        RETURN;
      ELSE
        PERFORM pg_sleep(poll_interval_ms::numeric / 1000);
      END IF;
    END LOOP;
END;
$$;


--
-- Name: read_grouped_rr(text, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped_rr(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        WITH fifo_groups AS (
            -- Determine the absolute head (oldest) message id per FIFO group, regardless of visibility
            SELECT
                COALESCE(headers->>'x-pgmq-group', '_default_fifo_group') AS fifo_key,
                MIN(msg_id) AS head_msg_id
            FROM pgmq.%1$I
            GROUP BY COALESCE(headers->>'x-pgmq-group', '_default_fifo_group')
        ),
        eligible_groups AS (
            -- Only groups whose head message is currently visible
            -- Acquire a transaction-level advisory lock per group to prevent concurrent selection
            SELECT
                g.fifo_key,
                g.head_msg_id,
                ROW_NUMBER() OVER (ORDER BY g.head_msg_id) AS group_priority
            FROM fifo_groups g
            JOIN pgmq.%2$I h ON h.msg_id = g.head_msg_id
            WHERE h.vt <= clock_timestamp()
              AND pg_try_advisory_xact_lock(pg_catalog.hashtextextended(g.fifo_key, 0))
        ),
        available_messages AS (
            -- All currently visible messages starting at the head for each eligible group
            SELECT
                m.msg_id,
                eg.group_priority,
                ROW_NUMBER() OVER (
                    PARTITION BY eg.fifo_key
                    ORDER BY m.msg_id
                ) AS msg_rank_in_group
            FROM pgmq.%3$I m
            JOIN eligible_groups eg
              ON COALESCE(m.headers->>'x-pgmq-group', '_default_fifo_group') = eg.fifo_key
            WHERE m.vt <= clock_timestamp()
              AND m.msg_id >= eg.head_msg_id
        ),
        ordered_messages AS (
            -- Layered round-robin: take rank 1 of all groups by group_priority, then rank 2, etc.
            -- Assign selection order before locking
            SELECT msg_id, ROW_NUMBER() OVER (ORDER BY msg_rank_in_group, group_priority) as selection_order
            FROM available_messages
        ),
        selected_messages AS (
            -- Lock the messages in the correct order, preserving selection_order
            SELECT om.msg_id, om.selection_order
            FROM ordered_messages om
            JOIN pgmq.%4$I m ON m.msg_id = om.msg_id
            WHERE om.selection_order <= $1
            ORDER BY om.selection_order
            FOR UPDATE OF m SKIP LOCKED
        ),
        updated_messages AS (
            UPDATE pgmq.%5$I m
            SET
                vt = clock_timestamp() + %6$L,
                read_ct = read_ct + 1,
                last_read_at = clock_timestamp()
            FROM selected_messages sm
            WHERE m.msg_id = sm.msg_id
              AND m.vt <= clock_timestamp() -- final guard to avoid duplicate reads under races
            RETURNING m.msg_id, m.read_ct, m.enqueued_at, m.last_read_at, m.vt, m.message, m.headers, sm.selection_order
        )
        SELECT msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers
        FROM updated_messages
        ORDER BY selection_order;
        $QUERY$,
        qtable, qtable, qtable, qtable, qtable, make_interval(secs => vt)
    );
    RETURN QUERY EXECUTE sql USING qty;
END;
$_$;


--
-- Name: read_grouped_rr_with_poll(text, integer, integer, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped_rr_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    r pgmq.message_record;
    stop_at TIMESTAMP;
BEGIN
    stop_at := clock_timestamp() + make_interval(secs => max_poll_seconds);
    LOOP
      IF (SELECT clock_timestamp() >= stop_at) THEN
        RETURN;
      END IF;

      FOR r IN
        SELECT * FROM pgmq.read_grouped_rr(queue_name, vt, qty)
      LOOP
        RETURN NEXT r;
      END LOOP;
      IF FOUND THEN
        RETURN;
      ELSE
        PERFORM pg_sleep(poll_interval_ms::numeric / 1000);
      END IF;
    END LOOP;
END;
$$;


--
-- Name: read_grouped_with_poll(text, integer, integer, integer, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_grouped_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    r pgmq.message_record;
    stop_at TIMESTAMP;
BEGIN
    stop_at := clock_timestamp() + make_interval(secs => max_poll_seconds);
    LOOP
      IF (SELECT clock_timestamp() >= stop_at) THEN
        RETURN;
      END IF;

      FOR r IN
        SELECT * FROM pgmq.read_grouped(queue_name, vt, qty)
      LOOP
        RETURN NEXT r;
      END LOOP;
      IF FOUND THEN
        RETURN;
      ELSE
        PERFORM pg_sleep(poll_interval_ms::numeric / 1000);
      END IF;
    END LOOP;
END;
$$;


--
-- Name: read_with_poll(text, integer, integer, integer, integer, jsonb); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.read_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100, conditional jsonb DEFAULT '{}'::jsonb) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r pgmq.message_record;
    stop_at TIMESTAMP;
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    stop_at := clock_timestamp() + make_interval(secs => max_poll_seconds);
    LOOP
      IF (SELECT clock_timestamp() >= stop_at) THEN
        RETURN;
      END IF;

      sql := FORMAT(
          $QUERY$
          WITH cte AS
          (
              SELECT msg_id
              FROM pgmq.%I
              WHERE vt <= clock_timestamp() AND CASE
                  WHEN %L != '{}'::jsonb THEN (message @> %2$L)::integer
                  ELSE 1
              END = 1
              ORDER BY msg_id ASC
              LIMIT $1
              FOR UPDATE SKIP LOCKED
          )
          UPDATE pgmq.%I m
          SET
              last_read_at = clock_timestamp(),
              vt = clock_timestamp() + %L,
              read_ct = read_ct + 1
          FROM cte
          WHERE m.msg_id = cte.msg_id
          RETURNING m.msg_id, m.read_ct, m.enqueued_at, m.last_read_at, m.vt, m.message, m.headers;
          $QUERY$,
          qtable, conditional, qtable, make_interval(secs => vt)
      );

      FOR r IN
        EXECUTE sql USING qty
      LOOP
        RETURN NEXT r;
      END LOOP;
      IF FOUND THEN
        RETURN;
      ELSE
        PERFORM pg_sleep(poll_interval_ms::numeric / 1000);
      END IF;
    END LOOP;
END;
$_$;


--
-- Name: send(text, jsonb); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send(queue_name, msg, NULL, clock_timestamp());
$$;


--
-- Name: send(text, jsonb, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, delay integer) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send(queue_name, msg, NULL, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send(text, jsonb, jsonb); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send(queue_name, msg, headers, clock_timestamp());
$$;


--
-- Name: send(text, jsonb, timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send(queue_name, msg, NULL, delay);
$$;


--
-- Name: send(text, jsonb, jsonb, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send(queue_name, msg, headers, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send(text, jsonb, jsonb, timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
            $QUERY$
        INSERT INTO pgmq.%I (vt, message, headers)
        VALUES ($2, $1, $3)
        RETURNING msg_id;
        $QUERY$,
            qtable
           );
    RETURN QUERY EXECUTE sql USING msg, delay, headers;
END;
$_$;


--
-- Name: send_batch(text, jsonb[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[]) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch(queue_name, msgs, NULL, clock_timestamp());
$$;


--
-- Name: send_batch(text, jsonb[], jsonb[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[]) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch(queue_name, msgs, headers, clock_timestamp());
$$;


--
-- Name: send_batch(text, jsonb[], integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay integer) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch(queue_name, msgs, NULL, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send_batch(text, jsonb[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch(queue_name, msgs, NULL, delay);
$$;


--
-- Name: send_batch(text, jsonb[], jsonb[], integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay integer) RETURNS SETOF bigint
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch(queue_name, msgs, headers, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send_batch(text, jsonb[], jsonb[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgmq._validate_batch_params(msgs, headers);
    RETURN QUERY SELECT * FROM pgmq._send_batch(queue_name, msgs, headers, delay);
END;
$$;


--
-- Name: send_batch_topic(text, jsonb[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[]) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch_topic(routing_key, msgs, NULL, clock_timestamp());
$$;


--
-- Name: send_batch_topic(text, jsonb[], jsonb[]); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[]) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch_topic(routing_key, msgs, headers, clock_timestamp());
$$;


--
-- Name: send_batch_topic(text, jsonb[], integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch_topic(routing_key, msgs, NULL, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send_batch_topic(text, jsonb[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamp with time zone) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch_topic(routing_key, msgs, NULL, delay);
$$;


--
-- Name: send_batch_topic(text, jsonb[], jsonb[], integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay integer) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.send_batch_topic(routing_key, msgs, headers, clock_timestamp() + make_interval(secs => delay));
$$;


--
-- Name: send_batch_topic(text, jsonb[], jsonb[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    b RECORD;
BEGIN
    PERFORM pgmq.validate_routing_key(routing_key);

    -- Validate batch parameters once (not per queue)
    PERFORM pgmq._validate_batch_params(msgs, headers);

    -- Filter matching patterns in SQL for better performance (uses index)
    -- Any failure will rollback the entire transaction
    FOR b IN
        SELECT DISTINCT tb.queue_name
        FROM pgmq.topic_bindings tb
        WHERE routing_key ~ tb.compiled_regex
        ORDER BY tb.queue_name -- Deterministic ordering, deduplicated by queue_name
        LOOP
            -- Use private _send_batch to avoid redundant validation
            RETURN QUERY
            SELECT b.queue_name, batch_result.msg_id
            FROM pgmq._send_batch(b.queue_name, msgs, headers, delay) AS batch_result(msg_id);
        END LOOP;

    RETURN;
END;
$$;


--
-- Name: send_topic(text, jsonb); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb) RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN pgmq.send_topic(routing_key, msg, NULL, 0);
END;
$$;


--
-- Name: send_topic(text, jsonb, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb, delay integer) RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN pgmq.send_topic(routing_key, msg, NULL, delay);
END;
$$;


--
-- Name: send_topic(text, jsonb, jsonb, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb, headers jsonb, delay integer) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    b             RECORD;
    matched_count integer := 0;
BEGIN
    PERFORM pgmq.validate_routing_key(routing_key);

    IF msg IS NULL THEN
        RAISE EXCEPTION 'msg cannot be NULL';
    END IF;

    IF delay < 0 THEN
        RAISE EXCEPTION 'delay cannot be negative, got: %', delay;
    END IF;

    -- Filter matching patterns in SQL for better performance (uses index)
    -- Any failure will rollback the entire transaction
    FOR b IN
        SELECT DISTINCT tb.queue_name
        FROM pgmq.topic_bindings tb
        WHERE routing_key ~ tb.compiled_regex
        ORDER BY tb.queue_name -- Deterministic ordering, deduplicated by queue_name
        LOOP
            PERFORM pgmq.send(b.queue_name, msg, headers, delay);
            matched_count := matched_count + 1;
        END LOOP;

    RETURN matched_count;
END;
$$;


--
-- Name: set_vt(text, bigint[], integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer) RETURNS SETOF pgmq.message_record
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.set_vt(queue_name, msg_ids, clock_timestamp() + make_interval(secs => vt));
$$;


--
-- Name: set_vt(text, bigint[], timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamp with time zone) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        UPDATE pgmq.%I
        SET vt = $1
        WHERE msg_id = ANY($2)
        RETURNING msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers;
        $QUERY$,
        qtable
    );
    RETURN QUERY EXECUTE sql USING vt, msg_ids;
END;
$_$;


--
-- Name: set_vt(text, bigint, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt integer) RETURNS SETOF pgmq.message_record
    LANGUAGE sql
    AS $$
    SELECT * FROM pgmq.set_vt(queue_name, msg_id, clock_timestamp() + make_interval(secs => vt));
$$;


--
-- Name: set_vt(text, bigint, timestamp with time zone); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt timestamp with time zone) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $_$
DECLARE
    sql TEXT;
    result pgmq.message_record;
    qtable TEXT := pgmq.format_table_name(queue_name, 'q');
BEGIN
    sql := FORMAT(
        $QUERY$
        UPDATE pgmq.%I
        SET vt = $1
        WHERE msg_id = $2
        RETURNING msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers;
        $QUERY$, 
        qtable
    );
    RETURN QUERY EXECUTE sql USING vt, msg_id;
END;
$_$;


--
-- Name: test_routing(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.test_routing(routing_key text) RETURNS TABLE(pattern text, queue_name text, compiled_regex text)
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    PERFORM pgmq.validate_routing_key(routing_key);
    RETURN QUERY
        SELECT b.pattern,
               b.queue_name,
               b.compiled_regex
        FROM pgmq.topic_bindings b
        WHERE routing_key ~ b.compiled_regex
        ORDER BY b.pattern;
END;
$$;


--
-- Name: unbind_topic(text, text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.unbind_topic(pattern text, queue_name text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    rows_deleted integer;
BEGIN
    IF pattern IS NULL OR pattern = '' THEN
        RAISE EXCEPTION 'pattern cannot be NULL or empty';
    END IF;

    IF queue_name IS NULL OR queue_name = '' THEN
        RAISE EXCEPTION 'queue_name cannot be NULL or empty';
    END IF;

    DELETE
    FROM pgmq.topic_bindings
    WHERE topic_bindings.pattern = unbind_topic.pattern
      AND topic_bindings.queue_name = unbind_topic.queue_name;

    GET DIAGNOSTICS rows_deleted = ROW_COUNT;

    IF rows_deleted > 0 THEN
        RETURN true;
    ELSE
        RETURN false;
    END IF;
END;
$$;


--
-- Name: update_notify_insert(text, integer); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF throttle_interval_ms < 0 THEN
        RAISE EXCEPTION 'throttle_interval_ms must be non-negative, got: %', throttle_interval_ms;
    END IF;

    IF NOT EXISTS (SELECT 1 FROM pgmq.meta WHERE meta.queue_name = update_notify_insert.queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create the queue first using pgmq.create()', queue_name;
    END IF;

    IF NOT EXISTS (SELECT 1 FROM pgmq.notify_insert_throttle WHERE notify_insert_throttle.queue_name = update_notify_insert.queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not have notify_insert enabled. Enable it first using pgmq.enable_notify_insert()', queue_name;
    END IF;

    UPDATE pgmq.notify_insert_throttle
    SET throttle_interval_ms = update_notify_insert.throttle_interval_ms,
        last_notified_at = to_timestamp(0)
    WHERE notify_insert_throttle.queue_name = update_notify_insert.queue_name;
END;
$$;


--
-- Name: validate_queue_name(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.validate_queue_name(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  IF length(queue_name) > 47 THEN
    -- complete table identifier must be <= 63
    -- https://www.postgresql.org/docs/17/sql-syntax-lexical.html#SQL-SYNTAX-IDENTIFIERS
    -- e.g. template_pgmq_q_my_queue is an identifier for my_queue when partitioned
    -- template_pgmq_q_ (16) + <a max length queue name> (47) = 63 
    RAISE EXCEPTION 'queue name is too long, maximum length is 47 characters';
  END IF;
END;
$$;


--
-- Name: validate_routing_key(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.validate_routing_key(routing_key text) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
BEGIN
    -- Valid routing key examples:
    --   "logs.error"
    --   "app.user-service.auth"
    --   "system_events.db.connection_failed"
    --
    -- Invalid routing key examples:
    --   ""                     - empty
    --   ".logs.error"          - starts with dot
    --   "logs.error."          - ends with dot
    --   "logs..error"          - consecutive dots
    --   "logs.error!"          - invalid character
    --   "logs error"           - space not allowed
    --   "logs.*"               - wildcards not allowed in routing keys

    IF routing_key IS NULL OR routing_key = '' THEN
        RAISE EXCEPTION 'routing_key cannot be NULL or empty';
    END IF;

    IF length(routing_key) > 255 THEN
        RAISE EXCEPTION 'routing_key length cannot exceed 255 characters, got % characters', length(routing_key);
    END IF;

    IF routing_key !~ '^[a-zA-Z0-9._-]+$' THEN
        RAISE EXCEPTION 'routing_key contains invalid characters. Only alphanumeric, dots, hyphens, and underscores are allowed. Got: %', routing_key;
    END IF;

    IF routing_key ~ '^\.' THEN
        RAISE EXCEPTION 'routing_key cannot start with a dot. Got: %', routing_key;
    END IF;

    IF routing_key ~ '\.$' THEN
        RAISE EXCEPTION 'routing_key cannot end with a dot. Got: %', routing_key;
    END IF;

    IF routing_key ~ '\.\.' THEN
        RAISE EXCEPTION 'routing_key cannot contain consecutive dots. Got: %', routing_key;
    END IF;

    RETURN true;
END;
$_$;


--
-- Name: validate_topic_pattern(text); Type: FUNCTION; Schema: pgmq; Owner: -
--

CREATE FUNCTION pgmq.validate_topic_pattern(pattern text) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
BEGIN
    -- Valid pattern examples:
    --   "logs.*"           - matches one segment after logs. (e.g., logs.error, logs.info)
    --   "logs.#"           - matches one or more segments after logs. (e.g., logs.error, logs.api.error)
    --   "*.error"          - matches one segment before .error (e.g., app.error, db.error)
    --   "#.error"          - matches one or more segments before .error (e.g., app.error, x.y.error)
    --   "app.*.#"          - mixed wildcards (one segment then one or more)
    --   "#"                - catch-all pattern, matches any routing key
    --
    -- Invalid pattern examples:
    --   ".logs.*"          - starts with dot
    --   "logs.*."          - ends with dot
    --   "logs..error"      - consecutive dots
    --   "logs.**"          - consecutive stars
    --   "logs.##"          - consecutive hashes
    --   "logs.*#"          - adjacent wildcards
    --   "logs.error!"      - invalid character

    IF pattern IS NULL OR pattern = '' THEN
        RAISE EXCEPTION 'pattern cannot be NULL or empty';
    END IF;

    IF length(pattern) > 255 THEN
        RAISE EXCEPTION 'pattern length cannot exceed 255 characters, got % characters', length(pattern);
    END IF;

    IF pattern !~ '^[a-zA-Z0-9._\-*#]+$' THEN
        RAISE EXCEPTION 'pattern contains invalid characters. Only alphanumeric, dots, hyphens, underscores, *, and # are allowed. Got: %', pattern;
    END IF;

    IF pattern ~ '^\.' THEN
        RAISE EXCEPTION 'pattern cannot start with a dot. Got: %', pattern;
    END IF;

    IF pattern ~ '\.$' THEN
        RAISE EXCEPTION 'pattern cannot end with a dot. Got: %', pattern;
    END IF;

    IF pattern ~ '\.\.' THEN
        RAISE EXCEPTION 'pattern cannot contain consecutive dots. Got: %', pattern;
    END IF;

    IF pattern ~ '\*\*' THEN
        RAISE EXCEPTION 'pattern cannot contain consecutive stars (**). Use # for multi-segment matching. Got: %', pattern;
    END IF;

    IF pattern ~ '##' THEN
        RAISE EXCEPTION 'pattern cannot contain consecutive hashes (##). A single # already matches zero or more segments. Got: %', pattern;
    END IF;

    IF pattern ~ '\*#' OR pattern ~ '#\*' THEN
        RAISE EXCEPTION 'pattern cannot contain adjacent wildcards (*# or #*). Separate wildcards with dots. Got: %', pattern;
    END IF;

    RETURN true;
END;
$_$;


--
-- Name: batches; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.batches (
    worker bigint NOT NULL,
    number bigint NOT NULL,
    outcomes text[] NOT NULL
);


--
-- Name: blob_uses; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.blob_uses (
    digest text NOT NULL,
    run bigint,
    conversation bigint,
    turn bigint
);

ALTER TABLE ONLY callboard.blob_uses REPLICA IDENTITY FULL;


--
-- Name: blobs; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.blobs (
    digest text NOT NULL,
    data text NOT NULL
);
ALTER TABLE ONLY callboard.blobs ALTER COLUMN data SET STORAGE EXTERNAL;


--
-- Name: calls_seq_seq; Type: SEQUENCE; Schema: callboard; Owner: -
--

ALTER TABLE callboard.calls ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME callboard.calls_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: conversations_seq_seq; Type: SEQUENCE; Schema: callboard; Owner: -
--

ALTER TABLE callboard.conversations ALTER COLUMN seq ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME callboard.conversations_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: definitions; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.definitions (
    id text NOT NULL,
    definition text NOT NULL
);


--
-- Name: entries; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.entries (
    kind text NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    due_at bigint,
    value text NOT NULL
);


--
-- Name: inputs_seq_seq; Type: SEQUENCE; Schema: callboard; Owner: -
--

ALTER TABLE callboard.inputs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME callboard.inputs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: recency; Type: SEQUENCE; Schema: callboard; Owner: -
--

CREATE SEQUENCE callboard.recency
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: run_conversations; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.run_conversations (
    run bigint NOT NULL,
    conversation bigint NOT NULL,
    first_turn bigint
);


--
-- Name: runs_seq_seq; Type: SEQUENCE; Schema: callboard; Owner: -
--

ALTER TABLE callboard.runs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME callboard.runs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: steps; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.steps (
    run bigint NOT NULL,
    key text NOT NULL,
    seq bigint NOT NULL,
    usage text NOT NULL,
    step text NOT NULL,
    blob_bytes bigint DEFAULT 0 NOT NULL
);


--
-- Name: steps_seq_seq; Type: SEQUENCE; Schema: callboard; Owner: -
--

ALTER TABLE callboard.steps ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME callboard.steps_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: turns; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.turns (
    conversation bigint NOT NULL,
    number bigint NOT NULL,
    role text NOT NULL,
    turn text NOT NULL
);


--
-- Name: version; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.version (
    number integer NOT NULL
);


--
-- Name: workers; Type: TABLE; Schema: callboard; Owner: -
--

CREATE TABLE callboard.workers (
    id bigint NOT NULL,
    serves text,
    load integer NOT NULL,
    renewed_at timestamp with time zone NOT NULL,
    excused boolean NOT NULL
);


--
-- Name: __pgmq_migrations; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE TABLE pgmq.__pgmq_migrations (
    name text NOT NULL,
    version text NOT NULL,
    run_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);


--
-- Name: a_callboard_runs; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE TABLE pgmq.a_callboard_runs (
    msg_id bigint NOT NULL,
    read_ct integer DEFAULT 0 NOT NULL,
    enqueued_at timestamp with time zone DEFAULT now() NOT NULL,
    last_read_at timestamp with time zone,
    archived_at timestamp with time zone DEFAULT now() NOT NULL,
    vt timestamp with time zone NOT NULL,
    message jsonb,
    headers jsonb
);


--
-- Name: meta; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE TABLE pgmq.meta (
    queue_name character varying NOT NULL,
    is_partitioned boolean NOT NULL,
    is_unlogged boolean NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: notify_insert_throttle; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE UNLOGGED TABLE pgmq.notify_insert_throttle (
    queue_name character varying NOT NULL,
    throttle_interval_ms integer DEFAULT 0 NOT NULL,
    last_notified_at timestamp with time zone DEFAULT to_timestamp((0)::double precision) NOT NULL
);


--
-- Name: q_callboard_runs; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE TABLE pgmq.q_callboard_runs (
    msg_id bigint NOT NULL,
    read_ct integer DEFAULT 0 NOT NULL,
    enqueued_at timestamp with time zone DEFAULT now() NOT NULL,
    last_read_at timestamp with time zone,
    vt timestamp with time zone NOT NULL,
    message jsonb,
    headers jsonb
);


--
-- Name: q_callboard_runs_msg_id_seq; Type: SEQUENCE; Schema: pgmq; Owner: -
--

ALTER TABLE pgmq.q_callboard_runs ALTER COLUMN msg_id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pgmq.q_callboard_runs_msg_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: topic_bindings; Type: TABLE; Schema: pgmq; Owner: -
--

CREATE TABLE pgmq.topic_bindings (
    pattern text NOT NULL,
    queue_name text NOT NULL,
    bound_at timestamp with time zone DEFAULT now() NOT NULL,
    compiled_regex text GENERATED ALWAYS AS ((('^'::text || replace(replace(regexp_replace(pattern, '([.+?{}()|\[\]\\^$])'::text, '\\\1'::text, 'g'::text), '*'::text, '[^.]+'::text), '#'::text, '.*'::text)) || '$'::text)) STORED
);


--
-- Data for Name: batches; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.batches VALUES (3715378809391074797, 15, '{"{done}"}');


--
-- Data for Name: blob_uses; Type: TABLE DATA; Schema: callboard; Owner: -
--



--
-- Data for Name: blobs; Type: TABLE DATA; Schema: callboard; Owner: -
--



--
-- Data for Name: calls; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.calls OVERRIDING SYSTEM VALUE VALUES ('1a2df5b4ca4bddbb52ce0052/84234debbd2032c58c16d109', 1, '1a2df5b4ca4bddbb52ce0052', NULL, 1799043632370, 1, 0, true, '7163105e0db8970a94c02246', NULL, 0, '{"id":"1a2df5b4ca4bddbb52ce0052/agent/tool.1.0","run":"1a2df5b4ca4bddbb52ce0052","caller":"","server":{"name":"shop","host":null,"digest":"94a8147fed36190e8d96022a"},"tool":"refund","argumentsDigest":"7163105e0db8970a94c02246","onceKey":null,"readOnly":false,"state":"AWAITING_APPROVAL","at":"2027-01-04T06:20:32.373Z","approval":{"question":"40e22b3d8598c3969c7b4cad","expiresAt":"2058-09-12T08:07:12.373Z","warnsOf":[]}}', '{"arguments":{"order":7}}', '{"reply":"1a2df5b4ca4bddbb52ce0052/agent/append.1","before":[{"role":"user","content":"Refund order 7"}],"turns":[{"role":"assistant","content":"","actions":[{"tool":"refund","arguments":{"order":7},"id":"call_0_0"}]},{"role":"tool","content":"outcome unknown: the run was stopped before this call ended","toolCallId":"call_0_0","toolName":"refund","isError":true}]}');


--
-- Data for Name: conversations; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.conversations VALUES (1, 'f902b11c002e927d059f311f8b93063d10af4c55c3cfcff0c523ec6859e59820', '', '49be417ad74080a0031b636b44cfc26fdd0065492d6cd3b033960c4414955cf7', '49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1', 0, 0, 2, 1799043632373, 4);


--
-- Data for Name: definitions; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.definitions VALUES ('dd64c71a9ee82a9e88f31664', '["dd64c71a9ee82a9e88f31664","{\"file\":\"desk.yaml\",\"names\":{\"workflow\":\"desk\",\"bundle\":null,\"conversations\":\"[null,\\\"desk\\\"]\"},\"overrides\":{\"models\":[],\"baseUrl\":null},\"salt\":null,\"document\":\"{\\\"workflowId\\\":\\\"desk\\\",\\\"nodes\\\":[{\\\"nodeId\\\":\\\"agent\\\",\\\"type\\\":\\\"AGENT\\\",\\\"config\\\":{\\\"provider\\\":\\\"ollama\\\",\\\"model\\\":\\\"any\\\",\\\"prompt\\\":\\\"${payload.message}\\\",\\\"memory\\\":{\\\"sessionId\\\":\\\"${payload.sessionId}\\\"},\\\"servers\\\":{\\\"shop\\\":{\\\"url\\\":\\\"http://127.0.0.1/mcp\\\",\\\"requireApproval\\\":[\\\"refund\\\"],\\\"approvalTimeoutSeconds\\\":1000000000}}}}]}\"}"]');
INSERT INTO callboard.definitions VALUES ('32ab686c1bf63ad2b8b7fa96', '["32ab686c1bf63ad2b8b7fa96","{\"file\":\"machine.yaml\",\"names\":{\"workflow\":\"machine\",\"bundle\":null,\"conversations\":\"[null,\\\"machine\\\"]\"},\"overrides\":{\"models\":[],\"baseUrl\":null},\"salt\":null,\"document\":\"{\\\"workflowId\\\":\\\"machine\\\",\\\"nodes\\\":[{\\\"nodeId\\\":\\\"agent\\\",\\\"type\\\":\\\"LLM_CALL\\\",\\\"config\\\":{\\\"provider\\\":\\\"ollama\\\",\\\"model\\\":\\\"any\\\",\\\"prompt\\\":\\\"Hello\\\"}},{\\\"nodeId\\\":\\\"ask\\\",\\\"type\\\":\\\"ASK_INPUT\\\",\\\"config\\\":{\\\"prompt\\\":\\\"Go on?\\\",\\\"ttlSeconds\\\":1000000000}}],\\\"steps\\\":[{\\\"states\\\":[\\\"0\\\",\\\"end\\\"],\\\"actions\\\":[{\\\"actor\\\":\\\"agent\\\",\\\"method\\\":\\\"call\\\"},{\\\"actor\\\":\\\"ask\\\",\\\"method\\\":\\\"call\\\"}]}]}\"}"]');


--
-- Data for Name: entries; Type: TABLE DATA; Schema: callboard; Owner: -
--



--
-- Data for Name: inputs; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.inputs OVERRIDING SYSTEM VALUE VALUES ('40e22b3d8598c3969c7b4cad', 1, '1a2df5b4ca4bddbb52ce0052', 2, 2799043632375, NULL, '{"id":"40e22b3d8598c3969c7b4cad","runId":"1a2df5b4ca4bddbb52ce0052","workflowId":"desk","nodeId":"agent","step":"agent/tool.1.0.approval.2ffb839ba917c79caa5c8f85","topic":"TOOL_APPROVAL","kind":"APPROVAL","risk":"HIGH","prompt":"Tool ''refund'' wants to run with {\"order\":7}. Approve or reject.","options":[],"context":{"signal":"approve","tool":"refund","arguments":{"order":7},"server":{"name":"shop","host":null}},"audience":[],"route":[],"createdAt":"2027-01-04T06:20:32.375Z","expiresAt":"2058-09-12T08:07:12.375Z"}', NULL);
INSERT INTO callboard.inputs OVERRIDING SYSTEM VALUE VALUES ('abfdbf012daa91691dfbf813', 2, '1a2df5b4e1f2b3be890d8e16', 3, 2799043632732, NULL, '{"id":"abfdbf012daa91691dfbf813","runId":"1a2df5b4e1f2b3be890d8e16","workflowId":"machine","nodeId":"ask","step":"this/0.2/ask/question","kind":"APPROVAL","risk":"MEDIUM","prompt":"Go on?","options":[],"context":{},"audience":[],"route":[],"createdAt":"2027-01-04T06:20:32.732Z","expiresAt":"2058-09-12T08:07:12.732Z"}', NULL);


--
-- Data for Name: run_conversations; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.run_conversations VALUES (1, 1, 0);
INSERT INTO callboard.run_conversations VALUES (2, 1, 0);


--
-- Data for Name: runs; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.runs OVERRIDING SYSTEM VALUE VALUES (1, '1a2df5b4b852a9dbbd836f6c', 'dd64c71a9ee82a9e88f31664', 'cli', NULL, NULL, NULL, 'SUCCESS', NULL, NULL, NULL, NULL, false, 1799043632075, '{"id":"1a2df5b4b852a9dbbd836f6c","workflowId":"desk","setup":"{\"modelRetries\":0,\"script\":[{\"replies\":{\"agent\":[\"Hello Ann.\"]},\"tools\":{\"refund\":\"refunded order 7\"}},{\"replies\":{},\"answers\":0,\"uses_live_conversations\":false}],\"folder\":\"/tmp/tmp.L7sGktTSGn\"}","group":"cli","tag":null,"idempotencyKey":null,"queueKey":null,"startedAt":"2027-01-04T06:20:32.006Z"}', '{"sessionId":"ann","message":"Hello"}', '{"runId":"1a2df5b4b852a9dbbd836f6c","workflowId":"desk","status":"SUCCESS","error":null,"results":[{"nodeId":"agent","port":"default","payload":{"success":true,"content":"Hello Ann.","actions":[],"usage":{"inputTokens":2,"outputTokens":3},"latencyMs":4,"model":"any","cost":0.0,"finishReason":"stop","rounds":1,"toolCalls":[]},"metadata":{"sessionId":"ann","llmSuccess":true}}],"usage":{"inputTokens":2,"outputTokens":3,"calls":1,"cost":0.0},"inputs":[],"unknownCalls":[],"nodes":{"agent":"SUCCESS"}}', '', NULL, NULL, 3155760000000, 'desk', 1799043632006, 'ann', 0);
INSERT INTO callboard.runs OVERRIDING SYSTEM VALUE VALUES (2, '1a2df5b4ca4bddbb52ce0052', 'dd64c71a9ee82a9e88f31664', 'cli', NULL, NULL, NULL, 'WAITING', NULL, NULL, NULL, 2799043632375, false, NULL, '{"id":"1a2df5b4ca4bddbb52ce0052","workflowId":"desk","setup":"{\"modelRetries\":0,\"script\":[{\"replies\":{\"agent\":[{\"toolCalls\":[{\"tool\":\"refund\",\"arguments\":{\"order\":7}}]},\"Refunded.\"]},\"tools\":{\"refund\":\"refunded order 7\"}},{\"replies\":{},\"answers\":0,\"uses_live_conversations\":false}],\"folder\":\"/tmp/tmp.L7sGktTSGn\"}","group":"cli","tag":null,"idempotencyKey":null,"queueKey":null,"startedAt":"2027-01-04T06:20:32.292Z"}', '{"sessionId":"ann","message":"Refund order 7"}', NULL, '', NULL, NULL, 3155760000000, 'desk', 1799043632292, 'ann', 0);
INSERT INTO callboard.runs OVERRIDING SYSTEM VALUE VALUES (3, '1a2df5b4e1f2b3be890d8e16', '32ab686c1bf63ad2b8b7fa96', 'cli', NULL, NULL, NULL, 'WAITING', NULL, NULL, NULL, 2799043632732, false, NULL, '{"id":"1a2df5b4e1f2b3be890d8e16","workflowId":"machine","setup":"{\"modelRetries\":0,\"script\":[{\"replies\":{\"agent\":[\"Hello Ann.\"]},\"tools\":{\"refund\":\"refunded order 7\"}},{\"replies\":{},\"answers\":0,\"uses_live_conversations\":false}],\"folder\":\"/tmp/tmp.L7sGktTSGn\"}","group":"cli","tag":null,"idempotencyKey":null,"queueKey":null,"startedAt":"2027-01-04T06:20:32.671Z"}', '{}', NULL, '', NULL, NULL, 3155760000000, 'machine', 1799043632671, NULL, 0);


--
-- Data for Name: steps; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (1, 'agent/load', 1, '{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0}', '{"key":"agent/load","nodeId":"agent","kind":"memory","request":{"load":"ann"},"output":{"epoch":0,"range":{"conversation":1,"first":0,"count":0},"turns":[]},"failure":null,"sends":0,"agent":null,"usage":{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0},"startedAt":"2027-01-04T06:20:32.064Z","durationMs":5}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (1, 'agent/tools.0', 2, '{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0}', '{"key":"agent/tools.0","nodeId":"agent","kind":"toolList","request":null,"output":[{"name":"refund","description":"","inputSchema":{"type":"object"}}],"failure":null,"sends":0,"provider":"shop","agent":null,"usage":{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0},"startedAt":"2027-01-04T06:20:32.069Z","durationMs":1}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (1, 'agent/model.1.1', 3, '{"inputTokens":2,"outputTokens":3,"calls":1,"cost":0.0}', '{"key":"agent/model.1.1","nodeId":"agent","kind":"model","request":{"model":"any","tools":["refund"],"messages":[{"role":"user","content":"Hello"}]},"output":{"turn":{"role":"assistant","content":"Hello Ann."},"usage":{"inputTokens":2,"outputTokens":3},"finishReason":"stop","model":null,"latencyMs":4,"cost":0.0},"failure":null,"sends":1,"provider":"ollama","agent":null,"usage":{"inputTokens":2,"outputTokens":3,"calls":1,"cost":0.0},"startedAt":"2027-01-04T06:20:32.070Z","durationMs":4}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (1, 'agent/append', 5, '{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0}', '{"key":"agent/append","nodeId":"agent","kind":"memory","request":{"append":"ann","turns":2},"output":null,"failure":null,"sends":0,"agent":null,"usage":{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0},"startedAt":"2027-01-04T06:20:32.074Z","durationMs":0}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (2, 'agent/load', 6, '{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0}', '{"key":"agent/load","nodeId":"agent","kind":"memory","request":{"load":"ann"},"output":{"epoch":0,"range":{"conversation":1,"first":0,"count":2},"turns":[{"role":"user","content":"Hello"},{"role":"assistant","content":"Hello Ann."}]},"failure":null,"sends":0,"agent":null,"usage":{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0},"startedAt":"2027-01-04T06:20:32.350Z","durationMs":6}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (2, 'agent/tools.0', 7, '{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0}', '{"key":"agent/tools.0","nodeId":"agent","kind":"toolList","request":null,"output":[{"name":"refund","description":"","inputSchema":{"type":"object"}}],"failure":null,"sends":0,"provider":"shop","agent":null,"usage":{"inputTokens":0,"outputTokens":0,"calls":0,"cost":0.0},"startedAt":"2027-01-04T06:20:32.357Z","durationMs":0}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (2, 'agent/model.1.1', 8, '{"inputTokens":8,"outputTokens":1,"calls":1,"cost":0.0}', '{"key":"agent/model.1.1","nodeId":"agent","kind":"model","request":{"model":"any","tools":["refund"],"messages":[{"role":"user","content":"Hello"},{"role":"assistant","content":"Hello Ann."},{"role":"user","content":"Refund order 7"}]},"output":{"turn":{"role":"assistant","content":"","actions":[{"tool":"refund","arguments":{"order":7},"id":"call_0_0"}]},"usage":{"inputTokens":8,"outputTokens":1},"finishReason":"tool_calls","model":null,"latencyMs":2,"cost":0.0},"failure":null,"sends":1,"provider":"ollama","agent":null,"usage":{"inputTokens":8,"outputTokens":1,"calls":1,"cost":0.0},"startedAt":"2027-01-04T06:20:32.357Z","durationMs":3}', 0);
INSERT INTO callboard.steps OVERRIDING SYSTEM VALUE VALUES (3, 'this/0.1/agent/model.1.1', 10, '{"inputTokens":2,"outputTokens":3,"calls":1,"cost":0.0}', '{"key":"this/0.1/agent/model.1.1","nodeId":"agent","kind":"model","request":{"model":"any","messages":[{"role":"user","content":"Hello"}]},"output":{"turn":{"role":"assistant","content":"Hello Ann."},"usage":{"inputTokens":2,"outputTokens":3},"finishReason":"stop","model":null,"latencyMs":4,"cost":0.0},"failure":null,"sends":1,"provider":"ollama","agent":null,"usage":{"inputTokens":2,"outputTokens":3,"calls":1,"cost":0.0},"startedAt":"2027-01-04T06:20:32.727Z","durationMs":5}', 0);


--
-- Data for Name: turns; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.turns VALUES (1, 0, 'user', '{"role":"user","content":"Hello"}');
INSERT INTO callboard.turns VALUES (1, 1, 'assistant', '{"role":"assistant","content":"Hello Ann."}');


--
-- Data for Name: version; Type: TABLE DATA; Schema: callboard; Owner: -
--

INSERT INTO callboard.version VALUES (6);


--
-- Data for Name: workers; Type: TABLE DATA; Schema: callboard; Owner: -
--



--
-- Data for Name: __pgmq_migrations; Type: TABLE DATA; Schema: pgmq; Owner: -
--

INSERT INTO pgmq.__pgmq_migrations VALUES ('pgmq.sql', '1.13.0', '2027-01-04 06:20:31.901347+00');


--
-- Data for Name: a_callboard_runs; Type: TABLE DATA; Schema: pgmq; Owner: -
--



--
-- Data for Name: meta; Type: TABLE DATA; Schema: pgmq; Owner: -
--

INSERT INTO pgmq.meta VALUES ('callboard_runs', false, false, '2027-01-04 06:20:31.902704+00');


--
-- Data for Name: notify_insert_throttle; Type: TABLE DATA; Schema: pgmq; Owner: -
--



--
-- Data for Name: q_callboard_runs; Type: TABLE DATA; Schema: pgmq; Owner: -
--



--
-- Data for Name: topic_bindings; Type: TABLE DATA; Schema: pgmq; Owner: -
--



--
-- Name: calls_seq_seq; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.calls_seq_seq', 2, true);


--
-- Name: conversations_seq_seq; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.conversations_seq_seq', 1, true);


--
-- Name: inputs_seq_seq; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.inputs_seq_seq', 2, true);


--
-- Name: recency; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.recency', 4, true);


--
-- Name: runs_seq_seq; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.runs_seq_seq', 3, true);


--
-- Name: steps_seq_seq; Type: SEQUENCE SET; Schema: callboard; Owner: -
--

SELECT pg_catalog.setval('callboard.steps_seq_seq', 11, true);


--
-- Name: q_callboard_runs_msg_id_seq; Type: SEQUENCE SET; Schema: pgmq; Owner: -
--

SELECT pg_catalog.setval('pgmq.q_callboard_runs_msg_id_seq', 3, true);


--
-- Name: batches batches_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (worker);


--
-- Name: blobs blobs_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);


--
-- Name: calls calls_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);


--
-- Name: conversations conversations_id_caller_key; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.conversations
    ADD CONSTRAINT conversations_id_caller_key UNIQUE (id, caller);


--
-- Name: conversations conversations_pkey1; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.conversations
    ADD CONSTRAINT conversations_pkey1 PRIMARY KEY (seq);


--
-- Name: definitions definitions_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.definitions
    ADD CONSTRAINT definitions_pkey PRIMARY KEY (id);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (kind, key);


--
-- Name: inputs inputs_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.inputs
    ADD CONSTRAINT inputs_pkey PRIMARY KEY (id);


--
-- Name: run_conversations run_conversations_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.run_conversations
    ADD CONSTRAINT run_conversations_pkey PRIMARY KEY (run, conversation);


--
-- Name: runs runs_id_key; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.runs
    ADD CONSTRAINT runs_id_key UNIQUE (id);


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (seq);


--
-- Name: steps steps_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (run, key);


--
-- Name: turns turns_pkey1; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.turns
    ADD CONSTRAINT turns_pkey1 PRIMARY KEY (conversation, number);


--
-- Name: workers workers_pkey; Type: CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);


--
-- Name: __pgmq_migrations __pgmq_migrations_pkey; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.__pgmq_migrations
    ADD CONSTRAINT __pgmq_migrations_pkey PRIMARY KEY (name);


--
-- Name: a_callboard_runs a_callboard_runs_pkey; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.a_callboard_runs
    ADD CONSTRAINT a_callboard_runs_pkey PRIMARY KEY (msg_id);


--
-- Name: meta meta_queue_name_key; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.meta
    ADD CONSTRAINT meta_queue_name_key UNIQUE (queue_name);


--
-- Name: notify_insert_throttle notify_insert_throttle_queue_name_key; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.notify_insert_throttle
    ADD CONSTRAINT notify_insert_throttle_queue_name_key UNIQUE (queue_name);


--
-- Name: q_callboard_runs q_callboard_runs_pkey; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.q_callboard_runs
    ADD CONSTRAINT q_callboard_runs_pkey PRIMARY KEY (msg_id);


--
-- Name: topic_bindings topic_bindings_unique_pattern_queue; Type: CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.topic_bindings
    ADD CONSTRAINT topic_bindings_unique_pattern_queue UNIQUE (pattern, queue_name);


--
-- Name: blob_uses_conversation_turn_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX blob_uses_conversation_turn_idx ON callboard.blob_uses USING btree (conversation, turn) WHERE (conversation IS NOT NULL);


--
-- Name: blob_uses_digest_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX blob_uses_digest_idx ON callboard.blob_uses USING btree (digest);


--
-- Name: blob_uses_run_digest_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE UNIQUE INDEX blob_uses_run_digest_idx ON callboard.blob_uses USING btree (run, digest) WHERE (run IS NOT NULL);


--
-- Name: calls_conversation_arguments_digest_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_conversation_arguments_digest_seq_idx ON callboard.calls USING btree (conversation, arguments_digest, seq) WHERE (conversation IS NOT NULL);


--
-- Name: calls_conversation_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_conversation_idx ON callboard.calls USING btree (conversation) WHERE ((conversation IS NOT NULL) AND is_open);


--
-- Name: calls_conversation_idx1; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_conversation_idx1 ON callboard.calls USING btree (conversation) WHERE (pending IS NOT NULL);


--
-- Name: calls_made_at_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_made_at_idx ON callboard.calls USING btree (made_at) WHERE ((worker IS NOT NULL) AND (conversation IS NULL) AND (once_key IS NULL));


--
-- Name: calls_once_key_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_once_key_idx ON callboard.calls USING btree (once_key) WHERE (once_key IS NOT NULL);


--
-- Name: calls_run_id_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX calls_run_id_idx ON callboard.calls USING btree (run_id);


--
-- Name: conversations_caller_session_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX conversations_caller_session_idx ON callboard.conversations USING btree (caller, session);


--
-- Name: conversations_recency_idx1; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX conversations_recency_idx1 ON callboard.conversations USING btree (recency) WHERE (recency IS NOT NULL);


--
-- Name: conversations_session_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX conversations_session_idx ON callboard.conversations USING btree (session);


--
-- Name: conversations_used_at_idx1; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX conversations_used_at_idx1 ON callboard.conversations USING btree (used_at) WHERE (used_at IS NOT NULL);


--
-- Name: entries_kind_due_at_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX entries_kind_due_at_idx ON callboard.entries USING btree (kind, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: inputs_run_id_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX inputs_run_id_idx ON callboard.inputs USING btree (run_id);


--
-- Name: inputs_run_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX inputs_run_idx ON callboard.inputs USING btree (run);


--
-- Name: inputs_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX inputs_seq_idx ON callboard.inputs USING btree (seq) WHERE (closed IS NULL);


--
-- Name: run_conversations_conversation_first_turn_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX run_conversations_conversation_first_turn_idx ON callboard.run_conversations USING btree (conversation, first_turn);


--
-- Name: runs_caller_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_caller_seq_idx ON callboard.runs USING btree (caller, seq) WHERE (caller <> ''::text);


--
-- Name: runs_definition_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_definition_idx ON callboard.runs USING btree (definition);


--
-- Name: runs_ended_at_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_ended_at_idx ON callboard.runs USING btree (ended_at) WHERE (retention IS NULL);


--
-- Name: runs_expr_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_expr_idx ON callboard.runs USING btree (((ended_at + retention))) WHERE (ended_at IS NOT NULL);


--
-- Name: runs_idempotency_key_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE UNIQUE INDEX runs_idempotency_key_idx ON callboard.runs USING btree (idempotency_key) WHERE (idempotency_key IS NOT NULL);


--
-- Name: runs_message_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_message_idx ON callboard.runs USING btree (message) WHERE (message IS NOT NULL);


--
-- Name: runs_owner_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_owner_idx ON callboard.runs USING btree (owner) WHERE (owner IS NOT NULL);


--
-- Name: runs_queue_key_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_queue_key_seq_idx ON callboard.runs USING btree (queue_key, seq) WHERE ((queue_key IS NOT NULL) AND (ended_at IS NULL));


--
-- Name: runs_session_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_session_idx ON callboard.runs USING btree (session) WHERE (session IS NOT NULL);


--
-- Name: runs_started_at_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_started_at_seq_idx ON callboard.runs USING btree (started_at, seq);


--
-- Name: runs_status_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_status_seq_idx ON callboard.runs USING btree (status, seq);


--
-- Name: runs_tag_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_tag_seq_idx ON callboard.runs USING btree (tag, seq) WHERE (tag IS NOT NULL);


--
-- Name: runs_wake_at_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_wake_at_idx ON callboard.runs USING btree (wake_at) WHERE (wake_at IS NOT NULL);


--
-- Name: runs_workflow_id_seq_idx; Type: INDEX; Schema: callboard; Owner: -
--

CREATE INDEX runs_workflow_id_seq_idx ON callboard.runs USING btree (workflow_id, seq);


--
-- Name: archived_at_idx_callboard_runs; Type: INDEX; Schema: pgmq; Owner: -
--

CREATE INDEX archived_at_idx_callboard_runs ON pgmq.a_callboard_runs USING btree (archived_at);


--
-- Name: idx_notify_throttle_active; Type: INDEX; Schema: pgmq; Owner: -
--

CREATE INDEX idx_notify_throttle_active ON pgmq.notify_insert_throttle USING btree (queue_name, last_notified_at) WHERE (throttle_interval_ms > 0);


--
-- Name: idx_topic_bindings_covering; Type: INDEX; Schema: pgmq; Owner: -
--

CREATE INDEX idx_topic_bindings_covering ON pgmq.topic_bindings USING btree (pattern) INCLUDE (queue_name, compiled_regex);


--
-- Name: q_callboard_runs_vt_idx; Type: INDEX; Schema: pgmq; Owner: -
--

CREATE INDEX q_callboard_runs_vt_idx ON pgmq.q_callboard_runs USING btree (vt);


--
-- Name: blob_uses erase_unused_blob; Type: TRIGGER; Schema: callboard; Owner: -
--

CREATE TRIGGER erase_unused_blob AFTER DELETE ON callboard.blob_uses FOR EACH ROW EXECUTE FUNCTION callboard.erase_unused_blob();


--
-- Name: blob_uses blob_uses_conversation_turn_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.blob_uses
    ADD CONSTRAINT blob_uses_conversation_turn_fkey FOREIGN KEY (conversation, turn) REFERENCES callboard.turns(conversation, number) ON DELETE CASCADE;


--
-- Name: blob_uses blob_uses_digest_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.blob_uses
    ADD CONSTRAINT blob_uses_digest_fkey FOREIGN KEY (digest) REFERENCES callboard.blobs(digest);


--
-- Name: blob_uses blob_uses_run_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.blob_uses
    ADD CONSTRAINT blob_uses_run_fkey FOREIGN KEY (run) REFERENCES callboard.runs(seq) ON DELETE CASCADE;


--
-- Name: inputs inputs_run_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.inputs
    ADD CONSTRAINT inputs_run_fkey FOREIGN KEY (run) REFERENCES callboard.runs(seq) ON DELETE CASCADE;


--
-- Name: run_conversations run_conversations_run_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.run_conversations
    ADD CONSTRAINT run_conversations_run_fkey FOREIGN KEY (run) REFERENCES callboard.runs(seq) ON DELETE CASCADE;


--
-- Name: steps steps_run_fkey; Type: FK CONSTRAINT; Schema: callboard; Owner: -
--

ALTER TABLE ONLY callboard.steps
    ADD CONSTRAINT steps_run_fkey FOREIGN KEY (run) REFERENCES callboard.runs(seq) ON DELETE CASCADE;


--
-- Name: notify_insert_throttle notify_insert_throttle_meta_queue_name_fk; Type: FK CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.notify_insert_throttle
    ADD CONSTRAINT notify_insert_throttle_meta_queue_name_fk FOREIGN KEY (queue_name) REFERENCES pgmq.meta(queue_name) ON DELETE CASCADE;


--
-- Name: topic_bindings topic_bindings_meta_queue_name_fk; Type: FK CONSTRAINT; Schema: pgmq; Owner: -
--

ALTER TABLE ONLY pgmq.topic_bindings
    ADD CONSTRAINT topic_bindings_meta_queue_name_fk FOREIGN KEY (queue_name) REFERENCES pgmq.meta(queue_name) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--
