-- A branch that is being moved. Only the holder of its queue's lock touches its row.
CREATE TABLE advances (
    target TEXT PRIMARY KEY,
    process TEXT NOT NULL,  -- the tag that the git calls carry
    started_at REAL NOT NULL,
    plan TEXT NOT NULL  -- JSON
);
