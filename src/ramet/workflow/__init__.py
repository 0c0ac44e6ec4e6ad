"""Workflows: their file format, their steps, and the runs that carry them out."""
