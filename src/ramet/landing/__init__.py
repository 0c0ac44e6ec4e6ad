"""Landing work on a branch: the queue, its gate, and the forecast of conflicts."""
