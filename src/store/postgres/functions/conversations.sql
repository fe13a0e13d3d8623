-- Conversations, one row a turn. An `access` names one, and has the retention rules to apply to it.

-- Erases the turns that have left a conversation and that none of its runs has read.
CREATE OR REPLACE FUNCTION callboard.erase_unneeded_turns(which bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM callboard.turns WHERE conversation = which AND number < least(
        (SELECT first_turn FROM callboard.conversations WHERE seq = which),
        (SELECT min(first_turn) FROM callboard.run_conversations WHERE conversation = which));
END $$;

CREATE OR REPLACE FUNCTION callboard.is_in_use(which bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM callboard.conversations WHERE seq = which AND used_at IS NOT NULL)
        OR EXISTS (SELECT FROM callboard.run_conversations WHERE conversation = which);
END $$;

-- Erases what neither a conversation nor its runs need any more.
CREATE OR REPLACE FUNCTION callboard.sweep(which bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM callboard.conversations WHERE seq = which FOR UPDATE;
    PERFORM callboard.erase_unneeded_turns(which);
    IF callboard.is_in_use(which) THEN RETURN; END IF;
    DELETE FROM callboard.calls WHERE conversation = which AND once_key IS NULL;
    -- The epoch of a deleted conversation stays, for turns that are still under way.
    DELETE FROM callboard.conversations
    WHERE seq = which AND epoch = 0 AND NOT EXISTS (SELECT FROM callboard.calls WHERE conversation = which);
END $$;

CREATE OR REPLACE FUNCTION callboard.end_conversation(which bigint, is_deleted boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE callboard.conversations
    SET first_turn = next_turn, used_at = NULL, recency = NULL, epoch = epoch + is_deleted::int WHERE seq = which;
    UPDATE callboard.calls SET pending = NULL WHERE conversation = which AND pending IS NOT NULL;
    PERFORM callboard.sweep(which);
END $$;

-- Locks and returns a conversation, after ending it if it has expired. A row of NULLs if there is none.
CREATE OR REPLACE FUNCTION callboard.find_conversation(access jsonb) RETURNS callboard.conversations
LANGUAGE plpgsql AS $$
DECLARE c callboard.conversations;
BEGIN
    SELECT * INTO c FROM callboard.conversations WHERE id = access->>'id' AND caller = access->>'caller' FOR UPDATE;
    IF c.used_at <= (access->>'usedBy')::bigint THEN
        PERFORM callboard.end_conversation(c.seq, false);
        RETURN callboard.find_conversation(access);
    END IF;
    RETURN c;
END $$;

-- As `find_conversation`, but adds the row if it is missing, and makes the stored run `run_id` one of
-- its runs.
CREATE OR REPLACE FUNCTION callboard.join_conversation(access jsonb, run_id text) RETURNS callboard.conversations
LANGUAGE plpgsql AS $$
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

-- Whether a conversation has not been deleted since the writer read it.
CREATE OR REPLACE FUNCTION callboard.is_current(c callboard.conversations, access jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT coalesce(c.epoch = (access->>'epoch')::bigint, true) $$;

-- Marks a conversation as used. If it begins with this, the least recently used may have to end.
CREATE OR REPLACE FUNCTION callboard.touch(c callboard.conversations, access jsonb) RETURNS void
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION callboard.append(change jsonb, writer text) RETURNS void LANGUAGE plpgsql AS $$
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

-- The writes that reading a conversation takes.
CREATE OR REPLACE FUNCTION callboard.begin_reading(access jsonb, reader text) RETURNS void LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION callboard.turns_in(which bigint, first bigint, count bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT callboard.whole(turn) FROM callboard.turns
        WHERE conversation = which AND number >= first AND number < first + count ORDER BY number);
END $$;

-- Its epoch, the range of its turns, its calls that have pending turns, and then each turn.
CREATE OR REPLACE FUNCTION callboard.history(me bigint, access jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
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

-- The number of its first turn, and the role of each turn.
CREATE OR REPLACE FUNCTION callboard.turn_roles(access jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE c callboard.conversations := callboard.find_conversation(access);
BEGIN
    RETURN ARRAY[coalesce(c.first_turn, 0)::text, to_json(ARRAY(
        SELECT role FROM callboard.turns WHERE conversation = c.seq AND number >= c.first_turn ORDER BY number))::text];
END $$;
