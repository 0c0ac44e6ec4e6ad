"""Committing all the work in a checkout. Every automatic commit is made here."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ramet.errors import GitError, WorktreeDirty
from ramet.git.changes import LINK, RAW, SUBMODULE, parse_changes
from ramet.git.litter import is_litter
from ramet.git.runner import ANY_EXIT, Git, nul_joined
from ramet.process.environment import with_git_config
from ramet.text import some, without_colour

Confined = Callable[[list[str], bytes], str | None]
"""Runs a command with its input in a sandbox, at the checkout's top. Returns why it failed."""

NO_HOOKS = {"core.hooksPath": os.devnull}
_COMMIT = ("commit", "--quiet", "--cleanup=whitespace")
_OUTPUT_SHOWN = 4000
# Git compares every path that it is given with every entry of the index.
_MOST_NAMED_PATHS = 100


def commit_all(
    git: Git,
    message: str,
    *,
    env: Mapping[str, str] | None = None,
    confined: Confined | None = None,
    changed: Sequence[str] | None = None,
) -> str | None:
    """Commit every change in the checkout at `git`'s top, with the user's hooks and signing.

    Returns None when there is nothing to commit. A failure leaves all files as they are.
    With `confined`, the hooks run in there and nowhere else. `changed` names all paths that
    may differ from HEAD, if the caller knows them, which spares git a look in every folder.
    """
    if changed is not None and not changed:
        return None
    git = git.with_env(**(with_git_config(env or {}, NO_HOOKS) if confined else env or {}))
    flagged = _flagged_entries(git)
    if unmerged := list(dict.fromkeys(path for tag, path in flagged if tag in "Mm")):
        raise WorktreeDirty(
            f"Cannot commit in {git.cwd}: conflicts are unresolved in {some(unmerged)}.",
            "Resolve them and `git add` the files, or abort the operation that left them.",
        )
    if not stage_all(git, flagged, changed):
        return None
    text = os.fsencode(message.replace("\0", "").strip() or "Commit work in progress")
    if confined:
        refusal = confined(["git", *_COMMIT, "--no-gpg-sign", "--file=-"], text)
        # A signing program needs its key's agent and directory, which a sandbox withholds.
        if (
            refusal is None
            and git.run("config", "--bool", "commit.gpgsign", ok=(0, 1)).text == "true"
        ):
            refusal = _commit(git, "--amend", "--no-edit", "--allow-empty")
            if refusal is not None:
                git.run("reset", "--soft", "HEAD^", finish=True)
    else:
        refusal = _commit(git, "--file=-", stdin=text)
    if refusal is not None:
        cause = without_colour(refusal)[-_OUTPUT_SHOWN:] or "a hook refused it."
        raise GitError(
            f"The commit in {git.cwd} failed: {cause}",
            "The changes are still there. Fix what the hook or the signing program reports.",
        )
    return git.head()


def _commit(git: Git, *options: str, stdin: bytes | None = None) -> str | None:
    done = git.run(*_COMMIT, *options, stdin=stdin, ok=ANY_EXIT, finish=True)
    return None if done.ok else done.stderr or done.text


def stage_all(
    git: Git, flagged: list[tuple[str, str]] | None = None, changed: Sequence[str] | None = None
) -> bool:
    """Stage all work, and say whether there is any.

    An operating system's litter is left out. So is what would point nowhere once the worktree is
    gone: a link to shared dependencies, and a nested repository that is not a declared submodule.
    """
    _unhide_edits(git, _flagged_entries(git) if flagged is None else flagged)
    if changed is None or not _add_only(git, changed):
        git.run("add", "--all", "--sparse", finish=True)
    staged = parse_changes(git.run("diff-index", "--cached", *RAW, "HEAD", "--").fields)
    added = [change for change in staged if change.status == "A"]
    links = replacing_ignored_directories(git, [it.path for it in added if it.mode == LINK])
    left_out = [
        change.path
        for change in added
        if is_litter(git.cwd, change.path)
        or change.path in links
        or (change.mode == SUBMODULE and change.path not in _declared_submodules(git))
    ]
    if left_out:
        git.run("update-index", "-z", "--force-remove", "--stdin", stdin=nul_joined(left_out))
    return len(staged) > len(left_out)


def _add_only(git: Git, paths: Sequence[str]) -> bool:
    """Says whether that worked. `git add` refuses to be given an ignored or unknown path."""
    if not 0 < len(paths) <= _MOST_NAMED_PATHS:
        return not paths
    known = git.run("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
    if not 0 < len(known.fields) <= _MOST_NAMED_PATHS:
        return not known.fields
    return git.run("add", "--all", "--sparse", "--", *known.fields, ok=ANY_EXIT, finish=True).ok


def unmerged_paths(git: Git) -> list[str]:
    entries = git.run("ls-files", "-z", "--unmerged").fields
    return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))


def _flagged_entries(git: Git) -> list[tuple[str, str]]:
    """The index's entries that are not plain, each with its tag from `git ls-files -v`."""
    entries = git.run("ls-files", "-z", "-v").fields
    return [(entry[0], entry[2:]) for entry in entries if entry[0] != "H"]


def _unhide_edits(git: Git, entries: list[tuple[str, str]]) -> None:
    """Drop the index flags that make `git add` pass over an edited file."""
    assumed = [path for tag, path in entries if tag.islower()]
    # A skipped path without a file is a sparse checkout at work, not a deletion.
    skipped = [path for tag, path in entries if tag in "Ss" and os.path.lexists(git.cwd / path)]
    for option, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            git.run("update-index", "-z", option, "--stdin", stdin=nul_joined(paths))


def _declared_submodules(git: Git) -> list[str]:
    found = git.run("config", "-z", "--file=.gitmodules", "--get-regexp", r"\.path$", ok=ANY_EXIT)
    return [entry.partition("\n")[2] for entry in found.fields]


def replacing_ignored_directories(git: Git, links: list[str]) -> set[str]:
    """The links that stand where a directory would be ignored, as `node_modules/` has it."""
    if not links:
        return set()
    import tempfile

    # Git matches such a rule against real directories only, so ask about some in a scratch folder.
    with tempfile.TemporaryDirectory() as scratch:
        for link in links:
            Path(scratch, link).mkdir(parents=True)
        for directory in {it for link in links for it in Path(link).parents}:
            if (rules := git.cwd / directory / ".gitignore").is_file():
                Path(scratch, directory, ".gitignore").write_bytes(rules.read_bytes())
        replica = git.with_env(GIT_DIR=str(git.git_dir()), GIT_WORK_TREE=scratch)
        replica.cwd = Path(scratch)
        return set(replica.matching_ignore_rules(links))
