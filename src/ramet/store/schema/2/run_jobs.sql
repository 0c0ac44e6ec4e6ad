ALTER TABLE run_items ADD COLUMN task TEXT;  -- its id in the plan or the map
ALTER TABLE run_items ADD COLUMN needs TEXT NOT NULL DEFAULT '[]';  -- JSON: numbers of items
ALTER TABLE run_items ADD COLUMN after TEXT NOT NULL DEFAULT '[]';  -- likewise
ALTER TABLE run_items ADD COLUMN repairs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE run_items ADD COLUMN repair TEXT NOT NULL DEFAULT 'null';  -- JSON
ALTER TABLE run_items ADD COLUMN author TEXT NOT NULL DEFAULT 'null';  -- JSON

-- The attempts of `--attempts`, of which the best lands.
CREATE TABLE run_rivals (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    item INTEGER NOT NULL,
    number INTEGER NOT NULL,
    rival INTEGER NOT NULL,
    record TEXT NOT NULL,  -- JSON
    PRIMARY KEY (run, item, number, rival)
);
