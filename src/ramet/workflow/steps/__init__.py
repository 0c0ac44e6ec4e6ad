"""The one step executor, for every phase of a run."""
