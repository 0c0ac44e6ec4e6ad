"""Removed trees that are kept, so that the next worktree need not be checked out."""
