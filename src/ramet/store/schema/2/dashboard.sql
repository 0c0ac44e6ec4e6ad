-- Comments on lines of a worktree's diff, which go to its agent together.
CREATE TABLE review_comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    worktree TEXT NOT NULL,  -- its uid
    path TEXT NOT NULL,
    side TEXT NOT NULL,  -- 'old' for a removed line, else 'new'
    line INTEGER NOT NULL,
    code TEXT NOT NULL,  -- the line as its reviewer saw it
    text TEXT NOT NULL,
    created_at REAL NOT NULL,
    sent_at REAL
);

-- The latest merge, check, sync or undo that a server ran in the background for each worktree.
CREATE TABLE operations (
    worktree TEXT PRIMARY KEY,  -- its id, which still means something once it is removed
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    started_at REAL NOT NULL,
    finished_at REAL,
    lines TEXT NOT NULL DEFAULT '[]',  -- JSON: its progress
    log TEXT,  -- the file that its gate is writing to
    output TEXT NOT NULL DEFAULT '',  -- the end of a gate that is over
    outcome TEXT NOT NULL DEFAULT 'null'  -- JSON
);

ALTER TABLE runs ADD COLUMN seen_at REAL;  -- when its record last changed
ALTER TABLE runs ADD COLUMN idle_seconds REAL NOT NULL DEFAULT 0;  -- before resumes and answers
UPDATE runs SET seen_at = coalesce(finished_at, created_at);
