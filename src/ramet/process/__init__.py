"""Starting, finding and stopping child processes."""
