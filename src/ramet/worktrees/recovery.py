"""Finishing or rolling back what a killed Ramet left half done."""

from pathlib import Path

from ramet.project import Notify, Project


def open_project(path: Path | str = ".", notify: Notify | None = None) -> Project:
    """How every front end opens a repository."""
    return Project(path, notify)
