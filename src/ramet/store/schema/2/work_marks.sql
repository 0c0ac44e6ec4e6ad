-- What Ramet knows about the commits in a worktree's history. See worktrees/own_work.py.
CREATE TABLE work_marks (
    uid TEXT NOT NULL,  -- of the worktree
    commit_id TEXT NOT NULL,
    kind TEXT NOT NULL,  -- base, own, picked or landed
    PRIMARY KEY (uid, commit_id, kind)
);
