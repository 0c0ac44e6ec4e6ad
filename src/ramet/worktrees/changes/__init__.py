"""Finding what in a worktree differs from its commit."""
