"""The tools. Each docstring is the description that an agent reads."""
