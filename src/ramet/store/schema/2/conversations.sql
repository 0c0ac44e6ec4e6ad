-- These rows outlive their worktree, so that a restored one can go on with its conversation.
CREATE TABLE conversations (
    worktree TEXT PRIMARY KEY,  -- its uid
    agent TEXT NOT NULL,
    id TEXT,  -- as the agent's program knows it
    headless INTEGER NOT NULL,
    sandbox INTEGER NOT NULL,
    state TEXT NOT NULL,
    since REAL NOT NULL,
    message TEXT,  -- its question, last answer or error
    keeper TEXT,  -- the identity of its keeper process, until that ends in good order
    socket TEXT,  -- of that keeper's tmux server
    moved_from TEXT NOT NULL  -- the folder of its earlier turns, until it has been told; or ''
);

CREATE TABLE queued_prompts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    worktree TEXT NOT NULL REFERENCES conversations ON UPDATE CASCADE ON DELETE CASCADE,
    text TEXT NOT NULL,
    literal INTEGER NOT NULL  -- 0 if the agent may read it as one of its own commands
);

CREATE TABLE turns (
    worktree TEXT NOT NULL REFERENCES conversations ON UPDATE CASCADE ON DELETE CASCADE,
    number INTEGER NOT NULL,
    prompt TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    state TEXT,  -- how it ended
    answer TEXT,
    before TEXT,  -- commits of the worktree's files
    after TEXT,
    checkpoint TEXT,  -- a snapshot's id
    PRIMARY KEY (worktree, number)
);
