-- Entries: small records that need no table of their own.

CREATE OR REPLACE FUNCTION callboard.entry(op jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT ARRAY[value, coalesce(due_at::text, 'null')] FROM callboard.entries
        WHERE kind = op->>'kind' AND key = op->>'key');
END $$;

-- Adds those whose keys are free.
CREATE OR REPLACE FUNCTION callboard.add_entries(writes jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO callboard.entries
    SELECT one->>'kind', one->>'key', (one->>'dueAt')::bigint, one->>'value'
    FROM jsonb_array_elements(writes) one WHERE one->>'value' IS NOT NULL
    ON CONFLICT DO NOTHING;
END $$;

CREATE OR REPLACE FUNCTION callboard.swap(writes jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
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
