-- No column holds a secret's value: see workflow/sealing.py.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    mode TEXT NOT NULL,
    source TEXT,  -- the workflow file; NULL for `exec` and `batch`
    workflow TEXT NOT NULL,  -- its text when the run began
    options TEXT NOT NULL,  -- JSON
    status TEXT NOT NULL,
    phase TEXT,
    checkpoint TEXT NOT NULL DEFAULT '{}',  -- JSON: where `resume` goes on
    error TEXT,
    worktree TEXT,
    branch TEXT,
    target TEXT,
    base TEXT NOT NULL,
    ending TEXT,  -- what became of the worktree
    usage TEXT NOT NULL DEFAULT '{}',  -- JSON, like the other usage columns
    created_at REAL NOT NULL,
    finished_at REAL
);

CREATE TABLE run_items (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    label TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    status TEXT NOT NULL DEFAULT 'pending',
    attempts INTEGER NOT NULL DEFAULT 0,
    base TEXT,
    head TEXT,
    checkpoint TEXT,  -- JSON: where an interrupted attempt goes on
    snapshot TEXT,
    leftovers TEXT NOT NULL DEFAULT '[]',  -- JSON
    output TEXT,
    error TEXT,
    usage TEXT NOT NULL DEFAULT '{}',
    started_at REAL,
    finished_at REAL,
    PRIMARY KEY (run, number)
);

CREATE TABLE run_steps (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    phase TEXT NOT NULL,
    item INTEGER,
    number INTEGER NOT NULL,
    label TEXT NOT NULL,
    status TEXT NOT NULL,
    error TEXT,
    usage TEXT NOT NULL,
    started_at REAL NOT NULL,
    finished_at REAL NOT NULL
);
CREATE INDEX run_steps_by_run ON run_steps (run, item);
