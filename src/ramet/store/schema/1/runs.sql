-- Text is masked and JSON is sealed (workflow/steps/masking.py), so no column holds a secret.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    mode TEXT NOT NULL,
    source TEXT,  -- the workflow file; NULL for `exec` and `batch`
    workflow TEXT,  -- JSON; NULL when the file spells out a secret
    options TEXT NOT NULL,  -- JSON
    status TEXT NOT NULL,
    phase TEXT,
    notes TEXT NOT NULL,  -- JSON: what `resume` must know
    error TEXT,
    hint TEXT,
    worktree TEXT,
    branch TEXT,
    target TEXT,
    base TEXT NOT NULL,
    tip TEXT,  -- the commit that it offers to land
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
