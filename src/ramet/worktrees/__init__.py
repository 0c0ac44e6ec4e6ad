"""The worktree lifecycle: policy, snapshots and spares."""
