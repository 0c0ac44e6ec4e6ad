"""The database, cross-process locks and events."""
