-- Squashed and rebased work, whose commits ancestry cannot find in the target. A row is written
-- before the target moves, so it counts only once `result` is in the target.
CREATE TABLE rewrites (
    target TEXT NOT NULL,
    source TEXT NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (target, source, result)
);

-- A branch that is being moved. Only the holder of its queue's lock touches its row.
CREATE TABLE advances (
    target TEXT PRIMARY KEY,
    process TEXT NOT NULL,  -- the tag that the git calls carry
    started_at REAL NOT NULL,
    plan TEXT NOT NULL  -- JSON
);
