"""Prompt components that tell an agent how to work in a git worktree."""
