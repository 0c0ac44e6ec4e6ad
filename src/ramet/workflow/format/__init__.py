"""Workflow files: their models, and reading them with errors that name the line."""
