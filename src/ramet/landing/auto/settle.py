"""Turning a conflicting merge into guesses, which the queue then has the gate prove.

1. Ask git for the three versions of each conflicting file. Files that git merged stay as they are.
2. `find_answer` merges each by rule (`rules.py`), or notes that it is generated (`generated.py`).
   It runs nothing, so a hint or a forecast can afford it. One file without an answer ends it all.
3. `guesses` makes a merge commit for each sensible result, with the generated files made again.
   Trailers name the files, and a diff shows what became of each conflict.
"""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ramet.errors import RametError
from ramet.git.changes import changes_between
from ramet.git.conflicts import Blob, Conflict, conflicts_of, read_blobs, with_blobs, write_blob
from ramet.git.merging import TreeMerge, merge_commits
from ramet.landing.auto.generated import Generator, generator_of, is_unknown_lockfile
from ramet.landing.auto.rules import MOST_BYTES, merge_file
from ramet.landing.auto.text import Unsettled
from ramet.landing.gate import Gate, new_log
from ramet.landing.model import Cancelled
from ramet.landing.trailers import REGENERATED, SETTLED, describe, with_trailers
from ramet.project import Project
from ramet.text import printable, some

MOST_FILES = 500


class NoAnswer(Exception):
    """The text says why, as the end of a sentence."""

    def __init__(self, why: str, log: Path | None = None) -> None:
        super().__init__(why)
        self.log = log


class Answer(NamedTuple):
    marked_tree: str
    """Git's merge, with conflict markers."""
    merged: dict[str, tuple[str, list[bytes]]]
    """Each file's mode, and the results of the rules, best first."""
    generated: dict[str, Blob]
    """The target's version of each file that is to be made again."""
    generators: list[Generator]


class Guess(NamedTuple):
    commit: str
    tree: str
    files: dict[str, list[str]]
    """By the trailer that names them."""
    diff: Path

    @property
    def summary(self) -> str:
        return f"{describe(self.files)} See how: {self.diff}"


def has_answer(project: Project, ours: str, theirs: str) -> bool:
    return can_settle(project, merge_commits(project.repo, ours, theirs))


def can_settle(project: Project, merge: TreeMerge) -> bool:
    try:
        find_answer(project, merge)
    except (NoAnswer, RametError):
        return False
    return True


def find_answer(project: Project, merge: TreeMerge) -> Answer:
    tree, conflicts = merge.tree, conflicts_of(merge)
    if not conflicts:
        raise NoAnswer("the conflict is not in the text of a file")
    if len(conflicts) > MOST_FILES:
        raise NoAnswer(f"more than {MOST_FILES} files conflict")
    if "generated" in project.settings.untrusted:  # Any of the files may be a generated one.
        raise NoAnswer(".ramet.toml sets 'generated', which waits for `ramet trust`")
    answer = Answer(tree, {}, {}, [])
    for path, conflict in conflicts.items():
        if not conflict.ours or not conflict.theirs:
            raise NoAnswer(f"one side deleted or moved {printable(path)}")
        if not (conflict.ours.is_file and conflict.theirs.is_file):
            raise NoAnswer(f"{printable(path)} is a link or a submodule")
        if generator := generator_of(path, project.settings.generated):
            answer.generated[path] = conflict.ours
            answer.generators.extend({generator}.difference(answer.generators))
            continue
        if is_unknown_lockfile(path):
            raise NoAnswer(f"the setting 'generated' has no command for {printable(path)}")
        try:
            answer.merged[path] = _merge(project, tree, path, conflict)
        except Unsettled as error:
            raise NoAnswer(f"in {printable(path)}, {printable(str(error))}") from None
    return answer


def _merge(project: Project, tree: str, path: str, conflict: Conflict) -> tuple[str, list[bytes]]:
    git, (base, ours, theirs) = project.repo.git, conflict
    assert ours and theirs
    if not base and ours.mode != theirs.mode:
        raise Unsettled("the sides differ on whether it is executable")
    names = [f"{tree}:{path}", ours.id, theirs.id, *([base.id] if base else [])]
    contents = read_blobs(git, names, 3 * MOST_BYTES)
    if contents is None:
        raise Unsettled(f"it is larger than {MOST_BYTES >> 20} MiB")
    marked, our_text, their_text, base_text = (*contents, b"")[:4]
    if marked == our_text:  # So git leaves a binary file, or one that .gitattributes protects.
        raise Unsettled("there is no text that git may merge")
    mode = theirs.mode if base and base.mode == ours.mode else ours.mode
    return mode, merge_file(path, base_text, our_text, their_text)


def guesses(
    project: Project, answer: Answer, gate: Gate, tip: str, commit: str, message: str
) -> Iterator[Guess]:
    """Merges of `tip` and `commit`. Each is made only when the one before it has failed."""
    repo = project.repo
    for number in range(max((len(results) for _, results in answer.merged.values()), default=1)):
        chosen = {
            path: Blob(mode, write_blob(repo.git, results[: number + 1][-1]))
            for path, (mode, results) in answer.merged.items()
        }
        tree = with_blobs(repo.git, answer.marked_tree, chosen | answer.generated)
        regenerated = set(answer.generated)
        # Lockfiles come first, since other generators may need the dependencies.
        for generator in sorted(answer.generators, key=lambda it: not it.locks):
            written = _generate(project, gate, generator, tip, tree)
            tree = with_blobs(repo.git, tree, written)
            regenerated |= written.keys()
        files = {SETTLED: list(answer.merged), REGENERATED: sorted(regenerated)}
        merge = repo.commit_tree(tree, [tip, commit], with_trailers(message, files))
        diff = new_log(project, "settled", commit).with_suffix(".diff")
        diff.write_bytes(_diff(project, answer.marked_tree, tree))
        yield Guess(merge, tree, files, diff)


def _generate(
    project: Project, gate: Gate, generator: Generator, tip: str, tree: str
) -> Mapping[str, Blob | None]:
    repo, subject = project.repo, some(generator.patterns[:1])
    project.notify(f"Making {subject} again.")
    draft = repo.commit_tree(tree, [tip], "Draft", private=True)
    try:
        with gate.generating(draft, generator.command, install=not generator.locks) as made:
            verdict, git = made
            if not verdict.passed:
                raise NoAnswer(f"{subject} could not be made again: {verdict.reason}", verdict.log)
            touched = {*git.run("diff", "-z", "--name-only", "--no-renames", draft, "--").fields}
            paths = [it for it in touched.union(git.untracked_files()) if generator.writes(it)]
            if paths:
                git.run("update-index", "--add", "--remove", "--", *paths)
            changes = changes_between(git, tree, git.text("write-tree"))
    except Cancelled:
        raise
    except RametError as error:
        raise NoAnswer(f"{subject} could not be made again: {error.message.rstrip('.')}") from None
    written = {
        it.path: None if it.status == "D" else Blob(it.mode, it.blob)
        for it in changes
        if generator.writes(it.path)
    }
    if generator.manifests and not written:
        changed = map(posixpath.basename, repo.git.changed_paths(tip, draft))
        if not set(changed).intersection(generator.manifests):
            raise NoAnswer(f"it changes {subject} but no manifest, so locking again would undo it")
    return written


def _diff(project: Project, marked_tree: str, tree: str) -> bytes:
    options = ("--patch", "--no-renames", "--unified=8")
    return project.repo.git.without_index().run("diff-tree", *options, marked_tree, tree).stdout
