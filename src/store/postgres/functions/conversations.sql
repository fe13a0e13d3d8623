-- Conversations, one row a turn.

-- Erases a conversation if it has expired, and otherwise marks it as used. Returns whether it
-- exists.
CREATE OR REPLACE FUNCTION callboard.touch(op jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM callboard.conversations WHERE id = op->>'conversation' AND used_at <= (op->'usedBy')::bigint;
    UPDATE callboard.conversations SET used_at = (op->'now')::bigint, recency = DEFAULT
    WHERE id = op->>'conversation';
    RETURN FOUND;
END $$;

-- How many of the oldest turns to delete. This is the rule of `trim` in conversation.rs, and a test
-- checks that the two agree. It is repeated here so that an append needs no round trip while it
-- holds its lock.
CREATE OR REPLACE FUNCTION callboard.turns_to_drop(roles text[], most bigint) RETURNS int
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    total int := cardinality(roles);
    older int := greatest(total - most, 0);
    start int := array_position(roles, 'user', older + 1);
BEGIN
    IF older = 0 THEN RETURN 0; END IF;
    IF start IS NOT NULL THEN RETURN start - 1; END IF;
    SELECT max(place) INTO start FROM unnest(array_positions(roles, 'user')) place;
    IF start IS NOT NULL THEN
        RETURN CASE WHEN 'tool' = ANY (roles[start:]) THEN start - 1 ELSE total END;
    END IF;
    WHILE roles[older + 1] = 'tool' LOOP older := older + 1; END LOOP;
    RETURN older;
END $$;

-- Marks a conversation as used, and adds it if it is not there.
CREATE OR REPLACE FUNCTION callboard.open_conversation(op jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF callboard.touch(op) THEN RETURN; END IF;
    INSERT INTO callboard.conversations (id, used_at) VALUES (op->>'conversation', (op->'now')::bigint);
    IF op ? 'maxConversations' THEN
        DELETE FROM callboard.conversations WHERE id = ANY (ARRAY(
            SELECT id FROM callboard.conversations WHERE recency <= (
                SELECT recency FROM callboard.conversations
                ORDER BY recency DESC OFFSET (op->'maxConversations')::bigint LIMIT 1)
            FOR UPDATE SKIP LOCKED));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION callboard.append(op jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text := op->>'conversation';
    pairs jsonb := '[]';
    left_behind record;
    last_dropped bigint;
BEGIN
    PERFORM callboard.open_conversation(op);
    DELETE FROM callboard.stand_ins WHERE conversation = name AND op->'replaces' ? id;
    FOR left_behind IN
        SELECT s.id, s.turns FROM callboard.stand_ins s WHERE conversation = name
        AND NOT EXISTS (SELECT FROM callboard.runs r WHERE r.id = s.run AND r.ended_at IS NULL) ORDER BY s.seq
    LOOP
        pairs := pairs || left_behind.turns;
        DELETE FROM callboard.stand_ins WHERE conversation = name AND id = left_behind.id;
    END LOOP;
    INSERT INTO callboard.turns (conversation, role, turn)
    SELECT name, pair->>0, pair->>1 FROM jsonb_array_elements(pairs || (op->'turns')) pair;
    SELECT (array_agg(seq ORDER BY seq))[
        callboard.turns_to_drop(array_agg(role ORDER BY seq), (op->'maxTurns')::bigint)]
    INTO last_dropped FROM callboard.turns WHERE conversation = name;
    DELETE FROM callboard.turns WHERE conversation = name AND seq <= last_dropped;
END $$;

CREATE OR REPLACE FUNCTION callboard.stand_in(op jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM callboard.open_conversation(op);
    INSERT INTO callboard.stand_ins (conversation, id, run, turns)
    VALUES (op->>'conversation', op->>'standIn', op->>'ofRun', op->'turns')
    ON CONFLICT (conversation, id) DO UPDATE SET turns = excluded.turns, seq = DEFAULT;
END $$;

CREATE OR REPLACE FUNCTION callboard.history(me bigint, name text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT turn FROM callboard.turns WHERE conversation = name ORDER BY seq) || ARRAY(
        SELECT pair->>1 FROM callboard.stand_ins s, jsonb_array_elements(s.turns) WITH ORDINALITY AS t (pair, place)
        WHERE conversation = name
        AND NOT EXISTS (SELECT FROM callboard.runs r WHERE r.id = s.run AND callboard.is_driven(me, r))
        ORDER BY s.seq, place);
END $$;
