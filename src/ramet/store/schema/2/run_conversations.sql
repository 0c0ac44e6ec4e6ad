-- The latest conversation of a run's own steps, and of each of its items.
CREATE TABLE run_conversations (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    item INTEGER NOT NULL,  -- -1 for the steps in the run's own worktree
    conversation TEXT NOT NULL,  -- JSON
    PRIMARY KEY (run, item)
);
