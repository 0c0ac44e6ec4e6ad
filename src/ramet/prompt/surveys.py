"""What GitWorktreeCleanup and GitWorktreeDiff say about the worktrees that exist."""

import time
from contextlib import suppress
from shlex import quote

from ramet.errors import GitError
from ramet.git.status import read_status
from ramet.prompt.detection import Capable, ListedTree, git_dir_of, git_in, is_ramet_tree
from ramet.prompt.markup import code, document, shell_block
from ramet.prompt.scripts import chain, remove_tree
from ramet.text import count, format_duration

MOST_TREES = 20
MOST_FILES = 30


def idle_seconds(tree: ListedTree) -> float | None:
    """Time since git last did anything in the tree; None if its directory is gone."""
    times = []
    for name in ("HEAD", "index", "logs/HEAD"):
        with suppress(OSError):
            times.append((git_dir_of(tree.path) / name).stat().st_mtime)
    return time.time() - max(times) if times else None


def cleanup_instructions(git: Capable, trees: list[ListedTree]) -> str:
    if not trees:
        return ""
    merged = git.git.refs("--merged=HEAD", "refs/heads")
    return document(
        "## Git Worktree Cleanup",
        "Earlier prompts left these worktrees behind. Another agent may still be using one, so show"
        " the user this list, ask which to remove, and wait for the answer. The commands refuse a"
        " worktree with uncommitted changes and keep any unmerged branch; never force them. Plain"
        " git deletes a worktree's ignored files, such as `.env`, so mention that too.",
        *(
            part
            for tree in trees[:MOST_TREES]
            for part in _cleanup_entry(git, tree, f"refs/heads/{tree.branch}" in merged)
        ),
        _remainder(len(trees) - MOST_TREES, "worktree"),
    )


def _cleanup_entry(git: Capable, tree: ListedTree, merged: bool) -> list[str]:
    heading, idle = f"### {code(tree.path)}", idle_seconds(tree)
    if tree.locked:
        return [heading, "It is locked. Leave it."]
    if not tree.branch:
        return [heading, "Its HEAD is detached, so removing it could lose commits. Leave it."]
    root, path = quote(str(git.root)), quote(str(tree.path))
    facts = f"Branch {code(tree.branch)} has {'no ' if merged else ''}unmerged commits."
    if idle is None:
        facts += " The directory is missing; if it was only moved, leave this entry."
    else:
        facts += f" Git was last used there {format_duration(idle)} ago."
    if is_ramet_tree(tree.path):
        return [heading, facts, shell_block(f"ramet -p {root} rm {path}")]
    drop_branch = f"git -C {root} branch -d {quote(tree.branch)}" if merged else ""
    return [heading, facts, shell_block(chain(remove_tree(git, path), drop_branch))]


def diff_summaries(git: Capable, trees: list[ListedTree]) -> str:
    entries = [entry for tree in trees[:MOST_TREES] if (entry := _diff_entry(git, tree))]
    if not entries:
        return ""
    return document(
        "## Git Worktree Changes",
        "Other worktrees of this repository hold the work below, which"
        f" {code(git.branch or git.head[:12])} does not have. It is context: do not change it.",
        *entries,
        _remainder(len(trees) - MOST_TREES, "worktree"),
    )


def _diff_entry(git: Capable, tree: ListedTree) -> str:
    lines = [*_committed(git, tree), *_uncommitted(tree)]
    if not lines:
        return ""
    where = f"branch {code(tree.branch)}" if tree.branch else "detached"
    rest = _remainder(len(lines) - MOST_FILES, "file")
    return "\n".join([f"### {code(tree.path)} ({where})\n", *lines[:MOST_FILES], rest]).rstrip()


def _committed(git: Capable, tree: ListedTree) -> list[str]:
    if tree.head == git.head or not tree.head.strip("0"):
        return []
    found = git.git.run(
        "diff", "--numstat", "-z", "--no-renames", f"{git.head}...{tree.head}", "--", ok=(0, 128)
    )
    if not found.ok:
        return ["- Its history cannot be compared with this checkout's."]
    rows = (field.split("\t", 2) for field in found.fields)
    return [
        f"- {code(path)}: {'binary' if added == '-' else f'+{added} -{deleted}'}"
        for added, deleted, path in rows
    ]


def _uncommitted(tree: ListedTree) -> list[str]:
    if not (tree.path / ".git").exists():
        return []
    try:
        status = read_status(git_in(tree.path), untracked="normal", renames=True)
    except GitError:
        return []
    return [
        f"- {code(path)}: {'untracked' if kind == 'untracked' else 'uncommitted changes'}"
        for path, kind, _ in status.files
    ]


def _remainder(number: int, noun: str) -> str:
    return f"({count(number, f'more {noun}')} not shown.)" if number > 0 else ""
