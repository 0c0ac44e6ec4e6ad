ALTER TABLE runs ADD COLUMN resets_at REAL;  -- when the used-up plan that holds it up resets
