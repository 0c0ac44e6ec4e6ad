"""`${step.*}` and `${workflow.*}`. Git is asked only for what a step really reads."""

import shutil
from typing import Any

from ramet.workflow.language.filters import matching
from ramet.workflow.language.values import MISSING, Words, descend
from ramet.workflow.steps.context import StepContext

_LAST_STEP = "$step"
"""The key of two marks among the variables. No reference can spell it."""
_STATUSES = {
    "files_added": "A",
    "files_modified": "MT",
    "files_deleted": "D",
    "files_changed": "AMTD",
}
FIELDS = (*_STATUSES, "commits", "commit_count", "insertions", "deletions")

Mark = list[str]
"""HEAD, and a tree of all working files."""


def mark(context: StepContext) -> Mark:
    """Uses a copy of the index, so that the step's own staging stays as it is."""
    with context.git.temporary_index() as (git, index):
        shutil.copy2(context.git_dir / "index", index)
        git.run("add", "--all", "--ignore-errors", ok=(0, 1))
        return [context.git.head(), git.text("write-tree")]


def since(context: StepContext, start: Mark) -> dict[str, Any]:
    """The variable that makes `${step.*}` describe the changes from `start` until now."""
    return {_LAST_STEP: [start, mark(context)]}


def committed_file(context: StepContext, since: str, glob: str) -> str | None:
    """The first match in the newest commit that has one; in HEAD if there are no new commits."""
    revisions = ("-1", "HEAD") if context.git.head() == since else (f"{since}..HEAD",)
    listed = context.git.run(
        "log", "-z", "--format=", "--name-only", "--no-renames", "--diff-filter=d",
        "--no-show-signature", *revisions, "--",
    )  # fmt: skip
    return next(iter(matching([path for path in listed.fields if path], glob)), None)


class GitVariables:
    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._now: Mark | None = None

    def lookup(self, path: tuple[str, ...]) -> Any:
        if len(path) < 2 or path[0] not in ("step", "workflow") or path[1] not in FIELDS:
            return MISSING
        marks, base = self._context.variables.get(_LAST_STEP), self._context.base
        if path[0] == "workflow" or not marks:
            self._now = self._now or mark(self._context)
            marks = [[base, base] if base and path[0] == "workflow" else self._now, self._now]
        return descend(self._field(path[1], *marks), path[2:])

    def _field(self, name: str, start: Mark, end: Mark) -> Any:
        git = self._context.git
        if name.startswith("commit"):
            commits = Words(git.commits("--reverse", f"{start[0]}..{end[0]}"))
            return commits if name == "commits" else len(commits)
        if name in _STATUSES:
            return Words(git.changed_paths(start[1], end[1], f"--diff-filter={_STATUSES[name]}"))
        stat = git.run("diff-tree", "-r", "-z", "--no-renames", "--numstat", start[1], end[1])
        counts = (entry.split("\t")[0 if name == "insertions" else 1] for entry in stat.fields)
        return sum(int(count) for count in counts if count != "-")
