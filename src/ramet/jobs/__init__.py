"""Jobs and attempts: scheduling work in worktrees, running it, and collecting its commits."""
