"""One module per command, named after it. A few also hold its closest relatives."""
