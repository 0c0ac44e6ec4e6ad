"""Finding the projects in a checkout, and how each one is installed."""
