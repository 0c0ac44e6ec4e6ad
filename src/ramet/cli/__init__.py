"""The command line: parses and renders, holds no logic."""
