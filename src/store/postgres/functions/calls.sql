-- The records of tool calls.

CREATE OR REPLACE FUNCTION callboard.put_call(me bigint, call jsonb) RETURNS void LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION callboard.run_state(me bigint, call callboard.calls) RETURNS text LANGUAGE plpgsql AS $$
DECLARE r callboard.runs;
BEGIN
    IF call.worker IS NOT NULL THEN
        RETURN CASE WHEN callboard.has_died(me, call.worker) THEN 'ended' ELSE 'driven' END;
    END IF;
    SELECT * INTO r FROM callboard.runs WHERE id = call.run_id AND ended_at IS NULL;
    RETURN CASE WHEN NOT FOUND THEN 'ended' WHEN callboard.is_driven(me, r) THEN 'driven' ELSE 'stopped' END;
END $$;

-- The calls with these ids as a JSON list, oldest first. Each says whether it is in the conversation
-- `which` and its epoch `at_epoch`.
CREATE OR REPLACE FUNCTION callboard.describe_calls(me bigint, which bigint, at_epoch bigint, ids text[])
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(json_agg(json_build_object(
        'facts', facts, 'text', text, 'pending', pending, 'review', review, 'runState', callboard.run_state(me, c),
        'isInConversation', coalesce(conversation = which AND epoch = at_epoch, false)
    ) ORDER BY seq), '[]') FROM callboard.calls c WHERE id = ANY (ids));
END $$;

CREATE OR REPLACE FUNCTION callboard.calls_bearing_on(me bigint, call_id text, most int) RETURNS text
LANGUAGE plpgsql AS $$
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
