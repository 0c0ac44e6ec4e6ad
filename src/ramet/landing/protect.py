"""Files that work may not change by itself, such as the tests and the gate's script."""

import re
import shlex
from collections.abc import Sequence

from ramet.config.loading import REPOSITORY_FILE
from ramet.errors import InvalidInput
from ramet.git.changes import LINK, SUBMODULE, changes_between
from ramet.landing.model import Outcome
from ramet.project import Project
from ramet.text import count, some

_TEST_FILE = re.compile(
    r"(?i:(^|/)(tests?|specs?|__tests__|e2e)/|(^|/)(test_[^/]*|tests?|conftest)\.\w+$"
    r"|[._-](test|spec)s?\.\w+$)|\w(Test|Spec)s?\.\w+$"
)


def protected_changes(project: Project, patterns: Sequence[str], old: str, new: str) -> list[str]:
    """The protected files of commit `old` that `new` changes, renames or deletes.

    Patterns are written as in `.gitignore`. They also protect the settings file that may list them.
    """
    if not patterns:
        return []
    changes = [it for it in changes_between(project.repo.git, old, new) if it.status != "A"]
    # A submodule or a link stands for the files in it, which `tests/` and `tests/**` name.
    inside = [f"{it.path}/_" for it in changes if it.old_mode in (SUBMODULE, LINK)]
    found = set(matching(patterns, [*(it.path for it in changes), *inside]))
    return [it.path for it in changes if {it.path, f"{it.path}/_"} & found]


def matching(patterns: Sequence[str], paths: Sequence[str] = ()) -> list[str]:
    """Raises for an invalid pattern, so a call without paths checks them."""
    from pathspec import GitIgnoreSpec

    lines = [re.sub(r"^(!?)\./", r"\1/", pattern.strip()) for pattern in patterns]
    try:
        spec = GitIgnoreSpec.from_lines([f"/{REPOSITORY_FILE}", *lines])
    except (ValueError, re.error):
        spec = None
    if spec is None or not all(lines):
        raise InvalidInput(
            f"One of the patterns to protect is not valid: {some([repr(it) for it in patterns])}.",
            "Write them as in .gitignore, such as 'tests/' or '*_test.go'.",
        )
    return [path for path in paths if spec.match_file(path)]


def protection_refusal(
    project: Project, name: str, patterns: Sequence[str], old: str, new: str
) -> Outcome | None:
    if not (paths := protected_changes(project, patterns, old, new)):
        return None
    return Outcome(
        name,
        "rejected",
        f"{name} changes or deletes {count(len(paths), 'protected file')}: {some(paths, 10)}.",
        "Undo that. A person who has reviewed it can land it with: "
        f"ramet merge {shlex.quote(name)} --allow-protected",
        files=tuple(paths),
    )


def deleted_tests_warning(project: Project, target: str, commit: str) -> str | None:
    """Names the test files that the commit deletes since it left the target. A move is fine."""
    options = ("-r", "-z", "--name-only", "--find-renames", "--diff-filter=D", "--merge-base")
    # Git exits with 128 if the two have no commit in common, which the landing itself reports.
    found = project.repo.git.without_index().run("diff-tree", *options, target, commit, ok=(0, 128))
    tests = [path for path in found.fields if _TEST_FILE.search(path)]
    return f"It deletes {count(len(tests), 'test file')}: {some(tests)}." if tests else None
