"""Making a worktree ready to run: dependencies, local files, ports and hooks."""
