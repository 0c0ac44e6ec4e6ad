CREATE TABLE worktrees (
    uid TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    task TEXT NOT NULL,
    kind TEXT NOT NULL,  -- user, run, worker or agent
    path TEXT NOT NULL,
    admin TEXT NOT NULL,  -- its folder in <common git directory>/worktrees
    own_branch TEXT,  -- the branch that Ramet created for it
    base TEXT NOT NULL,
    base_sha TEXT NOT NULL,
    target TEXT,
    run TEXT,
    owner_pid INTEGER,
    no_checkout INTEGER NOT NULL,
    created_at REAL NOT NULL,
    state TEXT NOT NULL,  -- ready, or the operation under way: creating, removing or moving
    intent TEXT  -- JSON: what recovery needs to finish that operation
);

CREATE TABLE spares (
    uid TEXT PRIMARY KEY,
    slot TEXT NOT NULL,
    name TEXT NOT NULL,  -- of the worktree that it was
    head TEXT NOT NULL,
    state TEXT NOT NULL,  -- used, ready, unwanted or trash
    created_at REAL NOT NULL
);

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    header TEXT NOT NULL,  -- JSON, as in the commit's message
    created_at REAL NOT NULL,
    restored_at REAL
);

CREATE TABLE landed_tips (
    tip TEXT NOT NULL,
    target TEXT NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (tip, target, result)
);
