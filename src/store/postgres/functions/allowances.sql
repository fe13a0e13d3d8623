-- Cost limits that runs share.

CREATE OR REPLACE FUNCTION callboard.charge(op jsonb) RETURNS text[] LANGUAGE sql AS $$
    INSERT INTO callboard.allowances AS known
    VALUES (op->>'allowance', coalesce((op->>'maxCost')::float8, 0), (op->>'cost')::float8)
    ON CONFLICT (id) DO UPDATE
    SET max_cost = coalesce((op->>'maxCost')::float8, known.max_cost), spent = known.spent + excluded.spent
    RETURNING ARRAY['done', max_cost::text, spent::text];
$$;
