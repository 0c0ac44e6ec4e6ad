"""GitWorktree and its two companions. Rendering looks at the repository and changes nothing."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args

from ramet.errors import InvalidInput
from ramet.prompt import naming, surveys
from ramet.prompt.detection import (
    Capable,
    Environment,
    ListedTree,
    Unavailable,
    detect,
    in_browser,
    is_ramet_tree,
)
from ramet.prompt.instructions import OnComplete, already_isolated, instructions
from ramet.prompt.scripts import GitScripts, RametScripts, Scripts
from ramet.text import parse_duration

Mode = Literal["auto", "always", "never", "prompt"]
Commands = Literal["git", "ramet"]

DEFAULT_DIRECTORY = "../.pupt-worktrees"
DEFAULT_PREFIX = "pupt"

_CHOICES = {"mode": Mode, "on_complete": OnComplete, "commands": Commands}


def prop_name(field: str) -> str:
    """How a tag spells a field: `on_complete` is `onComplete`."""
    first, *rest = field.split("_")
    return first + "".join(map(str.title, rest))


@dataclass(frozen=True, kw_only=True)
class Component(ABC):
    mode: Mode = "auto"

    def __post_init__(self) -> None:
        for field in fields(self):
            value, prop = getattr(self, field.name), prop_name(field.name)
            choices = get_args(_CHOICES.get(field.name))
            if choices and value not in choices:
                raise InvalidInput(f"{prop} cannot be {value!r}.", f"Use {', '.join(choices)}.")
            text = str(value) if isinstance(value, str | Path) else ""
            if field.default is not None and (not text.strip() or "\0" in text):
                raise InvalidInput(f"{prop} cannot be {value!r}.", "Leave it out for the default.")
            if field.name == "branch_prefix":
                naming.check_prefix(text)

    async def render(self, path: Path | str = ".") -> str:
        """The text for a prompt that runs at `path`: empty, or ending in a newline."""
        if in_browser():  # No threads there, and nothing to wait for.
            return self.render_sync(path)
        import asyncio

        return await asyncio.to_thread(self.render_sync, path)

    def render_sync(self, path: Path | str = ".") -> str:
        """`render`, for callers without an event loop."""
        return "" if self.mode == "never" else self.render_in(detect(Path(path)))

    def render_in(self, environment: Environment) -> str:
        """Render from a detection that several components share."""
        if self.mode == "never":
            return ""
        if not isinstance(environment, Unavailable):
            return self._text(environment)
        if self.mode != "always":
            return ""
        return (
            f"**Warning:** Git worktrees were requested, but {environment.reason}."
            " Continue without worktree isolation.\n"
        )

    @abstractmethod
    def _text(self, git: Capable) -> str: ...


@dataclass(frozen=True, kw_only=True)
class _Placed(Component):
    worktree_dir: Path | str = DEFAULT_DIRECTORY
    branch_prefix: str = DEFAULT_PREFIX

    def _directory(self, git: Capable) -> Path:
        """Relative to the main checkout, so that it is the same from every worktree."""
        return Path(os.path.realpath(git.main_root / os.path.expanduser(self.worktree_dir)))


@dataclass(frozen=True, kw_only=True)
class GitWorktree(_Placed):
    """Tells an agent to make its changes in a worktree, and what to do with them afterwards."""

    on_complete: OnComplete = "ask"
    commands: Commands = "git"
    prompt_name: str | None = None

    def _text(self, git: Capable) -> str:
        directory = self._directory(git)
        # The folder's name counts too: with a separate git directory, a linked worktree cannot
        # tell where the main checkout is.
        inside = git.root.is_relative_to(directory) or git.root.parent.name == directory.name
        if is_ramet_tree(git.root) or (git.linked and inside):
            return already_isolated(git)
        folder = naming.branch_folder(self.branch_prefix, self.prompt_name)
        scripts: Scripts = GitScripts(git, folder, naming.new_id(), directory)
        if self.commands == "ramet":
            chosen = None if self.worktree_dir == DEFAULT_DIRECTORY else directory
            scripts = RametScripts(git, folder, scripts.run_id, chosen)
        return instructions(scripts, self.on_complete, ask_first=self.mode == "prompt")


@dataclass(frozen=True, kw_only=True)
class GitWorktreeCleanup(_Placed):
    """Lists the worktrees that earlier prompts left, with safe commands to remove them."""

    older_than: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_duration(self.older_than or 0)

    def _text(self, git: Capable) -> str:
        directory, prefix = self._directory(git), self.branch_prefix.rstrip("/") + "/"
        left = [
            tree
            for tree in _others(git)
            if tree.path.is_relative_to(directory) or (tree.branch or "").startswith(prefix)
        ]
        return surveys.cleanup_instructions(git, list(filter(self._is_stale, left)))

    def _is_stale(self, tree: ListedTree) -> bool:
        idle = surveys.idle_seconds(tree)
        return idle is None or not self.older_than or idle >= parse_duration(self.older_than)


@dataclass(frozen=True, kw_only=True)
class GitWorktreeDiff(Component):
    """Summarises the changes in the repository's other worktrees."""

    def _text(self, git: Capable) -> str:
        return surveys.diff_summaries(git, _others(git))


def _others(git: Capable) -> list[ListedTree]:
    return [tree for tree in git.trees if tree.path != git.root]


COMPONENTS: dict[str, type[Component]] = {
    component.__name__: component
    for component in (GitWorktree, GitWorktreeCleanup, GitWorktreeDiff)
}
