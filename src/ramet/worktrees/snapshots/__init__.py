"""Saving a worktree before it is removed, and putting it back."""
