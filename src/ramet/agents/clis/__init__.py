"""One module for each agent program: how to start it and how to read what it prints."""
