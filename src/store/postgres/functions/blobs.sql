-- The blobs of inputs, steps and turns. A trigger erases those that nothing uses.

-- `given` has the data of each blob by its digest. They belong to a run, or else to a turn of a conversation.
CREATE OR REPLACE FUNCTION callboard.add_blobs(given jsonb, of_run bigint, of_conversation bigint, of_turn bigint)
RETURNS void LANGUAGE plpgsql AS $$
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

-- Stored JSON with its blobs put back. Each digest stands between two marks.
CREATE OR REPLACE FUNCTION callboard.whole(stored text) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF strpos(stored, chr(1)) = 0 THEN RETURN stored; END IF;
    RETURN (
        SELECT string_agg(CASE WHEN place % 2 = 1 THEN piece
            ELSE (SELECT data FROM callboard.blobs WHERE digest = piece) END, '' ORDER BY place)
        FROM unnest(string_to_array(stored, chr(1))) WITH ORDINALITY AS pieces (piece, place));
END $$;
