"""The user's files that a landing would overwrite."""

import os
from pathlib import Path

from ramet.files import is_real_directory, parents
from ramet.git.runner import Git
from ramet.landing.building import Tip
from ramet.landing.changes import (
    DIRECTORY,
    LINK,
    SUBMODULE,
    Change,
    changes_between,
)
from ramet.landing.model import Outcome
from ramet.project import Project
from ramet.text import some


class Obstacles:
    """Git checks again as it moves the checkout.

    Looking first spares the gate a run, and stops only the candidate at fault.
    """

    def __init__(self, project: Project, checkout: Path | None, start: Tip) -> None:
        self._project, self._checkout, self._start = project, checkout, start
        self._edited: set[str] = set()
        if checkout:
            status = Git.at_root(checkout).run(
                "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no",
                "--ignore-submodules=all",
            )  # fmt: skip
            self._edited = {entry[3:] for entry in status.fields}

    def against(self, name: str, result: Tip) -> Outcome | None:
        changes = changes_between(self._project.repo.git, self._start.commit, result.commit)
        if links := [change.path for change in changes if self._replaces_directory(change)]:
            return Outcome(
                name,
                "blocked",
                f"{name} commits a link that would replace your directory {some(links)}.",
                "Take the link out with `git rm --cached`, commit, and land it again.",
                files=tuple(links),
            )
        if paths := self._overwritten(changes):
            return Outcome(
                name,
                "blocked",
                f"{name} would overwrite what you have not committed in {self._checkout}: "
                f"{some(paths)}.",
                "Commit those files or move them aside, then land it again.",
                files=tuple(paths),
            )
        return None

    def _replaces_directory(self, change: Change) -> bool:
        # Even where the target is not checked out: a later `git switch` overwrites ignored files.
        home = self._checkout or self._project.repo.main_checkout
        if not home or change.status != "A" or change.mode != LINK:
            return False
        return is_real_directory(home / change.path) and not Git.at_root(home).text(
            "ls-files", "--", change.path
        )

    def _overwritten(self, changes: list[Change]) -> list[str]:
        if not (top := self._checkout):
            return []
        # Folded, since a rename that changes only case finds its old file on macOS.
        leaving = {change.path.casefold() for change in changes if change.status == "D"}
        leaving |= {parent for path in leaving for parent in parents(path)}
        found = {change.path for change in changes} & self._edited
        for change in changes:
            if change.status != "A":
                continue
            for path in (change.path, *parents(change.path)):
                if path.casefold() in leaving or not os.path.lexists(top / path):
                    continue
                mode = change.mode if path == change.path else DIRECTORY
                if not is_real_directory(top / path) or (
                    mode not in (DIRECTORY, SUBMODULE) and any((top / path).iterdir())
                ):
                    found.add(path)
        return sorted(found)
