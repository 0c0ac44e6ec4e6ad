-- Landings and syncs, for `ramet undo`.
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,  -- landing or sync
    batch TEXT NOT NULL,  -- shared by the syncs of one command
    uid TEXT NOT NULL,  -- of the worktree
    name TEXT NOT NULL,
    branch TEXT NOT NULL,  -- the one that moved
    old TEXT NOT NULL,
    new TEXT NOT NULL,
    at REAL NOT NULL,
    state TEXT NOT NULL  -- planned, done or undone
);
