"""Run coding agents in parallel git worktrees and land their work."""
