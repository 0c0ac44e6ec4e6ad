"""What all worktrees share with the user's checkout: git's config, its hooks and the stash."""
