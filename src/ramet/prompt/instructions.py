"""The wording of GitWorktree's instructions."""

from typing import Literal

from ramet.prompt.detection import Capable
from ramet.prompt.markup import code, document, shell_block
from ramet.prompt.scripts import RametScripts, Scripts

OnComplete = Literal["ask", "merge", "squash", "keep", "pr"]

_HEADING = "## Git Worktree Instructions"
_ASK_FIRST = (
    "**First, ask the user** whether to isolate this task in a git worktree: a separate directory"
    " and branch that they can review, merge or discard as a whole. Then stop and wait for the"
    " answer. Silence is not a yes: change nothing until they reply. If they decline, skip the rest"
    " of this section and work in their checkout."
)
_GATE = (
    "A failing gate lands nothing either. Fix what it reports, commit, and run the block again. Do"
    " not get around it by merging with git."
)
_KEEP = (
    "Do not merge or remove anything. Tell the user the worktree's path and branch, so that they"
    " can review it."
)


def already_isolated(git: Capable) -> str:
    return document(
        _HEADING,
        f"You are already in a worktree, {code(git.root)}, {_position(git)}. Make your changes"
        " directly here and commit them. Do not create another worktree, and do not merge or"
        " remove this one.",
    )


def instructions(scripts: Scripts, on_complete: OnComplete, *, ask_first: bool) -> str:
    git = scripts.git
    existing = " Note: this repository already has other worktrees. Leave them alone."
    return document(
        _HEADING,
        _ASK_FIRST if ask_first else "",
        f"The user's checkout is {code(git.root)}, {_position(git)}. It may hold unsaved work, so"
        " you MUST make every change in a worktree of your own." + (existing if git.trees else ""),
        "Run each block below whole, as one command, in sh, bash or zsh.",
        "### Create the worktree",
        "Do this once, before you change any file:",
        shell_block(scripts.create()),
        "The last line it prints is your worktree. Edit files and run all commands there, including"
        " the blocks below; if your shell forgets its directory, `cd` to it each time. Uncommitted"
        " changes in the user's checkout are not copied. Do not use `git stash`, which all"
        " worktrees share.",
        "### Commit",
        "Commit as you go, and once more when you have finished, with a message of your own:",
        shell_block(scripts.commit()),
        *_completion(scripts, on_complete),
    )


def _position(git: Capable) -> str:
    if git.branch:
        return f"on branch {code(git.branch)}"
    return f"with a detached HEAD at commit {code(git.head[:12])}"


def _completion(scripts: Scripts, choice: OnComplete) -> list[str]:
    if choice == "keep":
        return ["### Keep", _KEEP]
    if choice == "pr":
        return _pull_request(scripts)
    if choice != "ask":
        return [*_merge(scripts, squash=choice == "squash"), *_conflicts(scripts)]
    return [
        "### Ask the user",
        "Summarise which files you added, changed and deleted. Ask the user to choose Merge, Squash"
        " merge, Keep or Discard, wait for the answer, and follow only that one section.",
        *_merge(scripts, squash=False),
        *_merge(scripts, squash=True),
        "### Keep",
        _KEEP,
        *_discard(scripts),
        *_conflicts(scripts),
    ]


def _ask_for_target(git: Capable) -> str:
    if git.branch:
        return ""
    return (
        "There is no branch to land on. Ask the user to name one, and put it between the quotes of"
        " `target=''`. Without an answer, keep the worktree and tell them its path and branch."
    )


def _merge(scripts: Scripts, *, squash: bool) -> list[str]:
    target = code(scripts.git.branch) if scripts.git.branch else "that branch"
    form = " as one commit" if squash else ""
    ignored = " Git-ignored files go with it, so first copy out any that the user needs."
    return [
        "### Squash merge" if squash else "### Merge",
        _ask_for_target(scripts.git),
        f"This lands your work on {target}{form}, whatever the user has checked out by then, and"
        " removes the worktree and its branch."
        + ("" if isinstance(scripts, RametScripts) else ignored)
        + " Tell the user what landed.",
        shell_block(scripts.merge(squash=squash)),
    ]


def _pull_request(scripts: Scripts) -> list[str]:
    return [
        "### Open a pull request",
        _ask_for_target(scripts.git) if isinstance(scripts, RametScripts) else "",
        "Do not merge. Push the branch and open a pull request:",
        shell_block(scripts.pull_request()),
        "Give the user its address, and keep the worktree for changes from the review. If the push"
        " or `gh` fails, or the pull request has conflicts, tell the user; never force a push.",
    ]


def _discard(scripts: Scripts) -> list[str]:
    undo = "Tell the user the commit id that git prints, from which the work can be recovered."
    if isinstance(scripts, RametScripts):
        undo = "Tell the user that `ramet restore` brings it back."
    return [
        "### Discard",
        f"This deletes the worktree and its branch. {undo}",
        shell_block(scripts.discard()),
    ]


def _conflicts(scripts: Scripts) -> list[str]:
    target = f"refs/heads/{scripts.git.branch or '<target>'}"
    return [
        "### If the merge fails",
        "A conflict lands nothing: the user's checkout is untouched, and your work is still on its"
        " branch. Tell the user which files conflict and how, and ask whether to resolve them or"
        f" keep the worktree. If they want them resolved, merge {code(target)} into your branch in"
        " the worktree, fix and `git add` each file, run `git commit --no-edit`, and run the block"
        " again. If the user's own uncommitted files are in the way, say so and stop: never stash,"
        " reset or commit them. If only the removal fails, the work has landed: say so.",
        _GATE if isinstance(scripts, RametScripts) else "",
    ]
