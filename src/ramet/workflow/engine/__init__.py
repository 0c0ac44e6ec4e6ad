"""Carrying out a run: its phases, its map, its ending, and going on after an interruption."""
