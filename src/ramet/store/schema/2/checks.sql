-- What `ramet check` saw pass. landing/passes.py says what the key covers.
CREATE TABLE gate_passes (
    key TEXT PRIMARY KEY,
    passed_at REAL NOT NULL,
    details TEXT NOT NULL  -- JSON
);

-- The latest check of each worktree.
CREATE TABLE checks (
    worktree TEXT PRIMARY KEY,  -- its uid
    details TEXT NOT NULL  -- JSON
);
