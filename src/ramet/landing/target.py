"""The ref that work lands on, and what can keep it from moving.

1. `Target.checkout` finds where the branch is checked out. It refuses while git is in the middle
   of something on that branch, such as a rebase, which a landing would wreck.
2. `Obstacles` finds the user's uncommitted files that a candidate would overwrite. Git checks that
   too as it moves the checkout, but looking first saves a run of the gate and blocks only the
   candidate at fault.
"""

import os
from pathlib import Path

from ramet.errors import InvalidInput, RametError, WorktreeConflict
from ramet.files import is_real_directory, parents, read
from ramet.git.changes import DIRECTORY, LINK, SUBMODULE, Change
from ramet.git.links import admin_of, tree_of
from ramet.git.runner import ANY_EXIT, Git
from ramet.git.status import read_status, unfinished_operation
from ramet.landing.model import Outcome
from ramet.landing.strategies import Tip
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.registry import checkouts

PRIVATE_LABEL = "the work collected so far"
# Past this, git is quicker to look at every file than to compare each with the names.
_MOST_NAMED_PATHS = 50


class TargetMoved(RametError):
    """Somebody else moved the target since the landing was built."""


class Target:
    """A branch, or a private ref, which is never checked out."""

    def __init__(self, project: Project, ref: str) -> None:
        self._project, self._git = project, project.repo.git
        self.branch = None
        if ref.startswith("refs/heads/"):
            # Moving a symbolic ref moves the branch behind it, which may be checked out.
            ref = self._git.run("symbolic-ref", "--quiet", ref, ok=ANY_EXIT).text or ref
            self.branch = ref.removeprefix("refs/heads/")
        self.ref = ref
        self.label = self.branch or PRIVATE_LABEL

    def tip(self) -> Tip:
        repo = self._project.repo
        if commit := repo.branch_tip(self.branch) if self.branch else repo.resolve(self.ref):
            return Tip(commit, *repo.object_ids([f"{commit}^{{tree}}"]))
        raise InvalidInput(
            f"There is no branch '{self.branch or self.ref}' to land on.",
            "Name a local branch with --into.",
        )

    def checkout(self) -> Path | None:
        """Where the branch is checked out. Raises when git is in the middle of something on it."""
        if not self.branch:
            return None
        self._refuse_during_rebase_or_bisect()
        places = [it.path for it in checkouts(self._project) if it.branch == self.branch]
        if len(places) > 1:
            raise WorktreeConflict(
                f"{self.branch} is checked out in {some([str(place) for place in places])}.",
                "Switch all but one of them to another branch.",
            )
        if not places:
            return None
        place = places[0]
        if not (place / ".git").exists():
            raise WorktreeConflict(
                f"{self.branch} is checked out in {place}, which is missing.",
                "Bring that folder back, or run `git worktree prune` if it is gone for good.",
            )
        git_dir = admin_of(place) or place / ".git"
        if operation := unfinished_operation(git_dir):
            raise WorktreeConflict(
                f"A {operation} is under way on {self.branch} in {place}.",
                "Finish or abort it, then land again.",
            )
        return place

    def _refuse_during_rebase_or_bisect(self) -> None:
        """These detach HEAD, so the branch does not show as checked out, but return to it later."""
        common_dir = self._project.repo.common_dir
        records = (
            ("rebase-merge/head-name", self.ref, "rebased", "git rebase --continue"),
            ("rebase-merge/update-refs", self.ref, "rebased", "git rebase --continue"),
            ("rebase-apply/head-name", self.ref, "rebased", "git rebase --continue"),
            ("BISECT_START", self.branch, "bisected", "git bisect reset"),
        )
        for git_dir in (common_dir, *common_dir.glob("worktrees/*")):
            for file, name, action, way_out in records:
                if name in (read(git_dir / file) or "").splitlines():
                    place = tree_of(git_dir) or self._project.repo.root
                    raise WorktreeConflict(
                        f"{self.branch} is being {action} in {place}.",
                        f"Finish that (`{way_out}`), then land again.",
                    )


class Obstacles:
    """What stands in the way of each candidate in the target's checkout."""

    def __init__(self, project: Project, checkout: Path | None, start: Tip) -> None:
        self._project, self._checkout, self._start = project, checkout, start

    def against(self, name: str, result: Tip) -> Outcome | None:
        changes = self._project.repo.changes(self._start.commit, result.commit)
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
        return is_real_directory(home / change.path) and not Git.at_root(home).tracked_files(
            change.path
        )

    def _overwritten(self, changes: list[Change]) -> list[str]:
        if not (top := self._checkout) or not changes:
            return []
        paths = [change.path for change in changes]
        status = read_status(
            Git.at_root(top), untracked="no", ignore_submodules="all",
            paths=paths if len(paths) <= _MOST_NAMED_PATHS else (),
        )  # fmt: skip
        # Case is ignored, since a rename that changes only case finds its old file on macOS.
        leaving = {change.path.casefold() for change in changes if change.status == "D"}
        leaving |= {parent for path in leaving for parent in parents(path)}
        found = {file.path for file in status.files}.intersection(paths)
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
