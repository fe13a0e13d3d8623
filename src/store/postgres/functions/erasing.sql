-- Forgetting and handing over conversations, and erasing what is past its retention.

-- Locks the conversations that pass a filter, and returns them.
CREATE OR REPLACE FUNCTION callboard.passing(owner text, of_session text, of_workflow text) RETURNS bigint[]
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN ARRAY(SELECT seq FROM callboard.conversations WHERE caller = owner
        AND (of_session IS NULL OR session = of_session) AND (of_workflow IS NULL OR workflow = of_workflow)
        ORDER BY seq FOR UPDATE);
END $$;

-- Takes runs out of all their conversations.
CREATE OR REPLACE FUNCTION callboard.unlink(leaving bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE left_behind bigint[];
BEGIN
    WITH gone AS (DELETE FROM callboard.run_conversations WHERE run = ANY (leaving) RETURNING conversation)
    SELECT ARRAY(SELECT DISTINCT conversation FROM gone ORDER BY 1) INTO left_behind;
    PERFORM callboard.sweep(which) FROM unnest(left_behind) which;
END $$;

-- Deletes conversations. The database does not look inside JSON, so this returns the report and the
-- start of each run that has ended, and `erase_runs` is then given them without their text.
CREATE OR REPLACE FUNCTION callboard.forget(
    picked bigint[], OUT conversations int, OUT reports text[], OUT starts text[], OUT unfinished text[]
) LANGUAGE plpgsql AS $$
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

-- Erases the text of the ended runs `ids`, and gives them these `reports` and `starts`.
CREATE OR REPLACE FUNCTION callboard.erase_runs(ids text[], reports text[], starts text[]) RETURNS void
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION callboard.hand_over(picked bigint[], heir text) RETURNS int LANGUAGE plpgsql AS $$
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

-- Erases runs that have ended, with all that only they need.
CREATE OR REPLACE FUNCTION callboard.delete_runs(old bigint[]) RETURNS void LANGUAGE plpgsql AS $$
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

-- Erases up to `most` expired runs and ends as many conversations, and returns whether more may be left.
-- When none are, it also erases the questions, calls, workers and definitions that are no longer needed.
CREATE OR REPLACE FUNCTION callboard.prune(at bigint, ended_before bigint, used_by bigint, most int) RETURNS boolean
LANGUAGE plpgsql AS $$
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
