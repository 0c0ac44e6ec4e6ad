"""Installing dependencies, and keeping them valid when their tree moves."""
