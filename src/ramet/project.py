"""What every operation works on: a repository, its store and its settings."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ramet.config.settings import Settings
from ramet.errors import GitError
from ramet.events import Event, Listener, Message, lines_to
from ramet.git.links import MARKER, tree_of
from ramet.git.repository import Repository
from ramet.git.runner import Git
from ramet.store.database import Store
from ramet.store.events import publish
from ramet.text import decode

Notify = Callable[[str], None]


class Project:
    """`notify` receives warnings and progress, one line each, possibly from other threads."""

    def __init__(self, path: Path | str = ".", notify: Notify | None = None) -> None:
        self.repo = Repository.discover(Path(path))
        self.state_dir = self.repo.common_dir / "ramet"
        self._listener = lines_to(notify)
        self._relay: Listener | None = None

    def emit(self, event: Event) -> None:
        """Report progress: to other processes through the store, and to the listener."""
        if self._relay:
            self._relay(event)
            return
        if event.stored:
            publish(self.store, *event.encode())
        self._listener(event)

    def notify(self, text: str) -> None:
        self.emit(Message(text))

    def heard_by(self, listener: Listener) -> "Project":
        """The same project with another listener, for a front end that shows more than text."""
        other = self.variant()
        other._listener = listener
        return other

    def relayed(self, relay: Listener) -> "Project":
        """The same project, whose events go only to `relay`, which may pass them on."""
        other = self.variant()
        other._relay = relay
        return other

    @cached_property
    def store(self) -> Store:
        return Store(self.state_dir)

    @cached_property
    def home(self) -> Path:
        """The checkout that holds the user's settings and local files.

        It is the main one, so that an agent cannot change the gate by editing its own worktree. In
        a bare layout it is the user's checkout of the default branch, or else the one that they
        stand in. It is never a worktree that Ramet made.
        """
        repo = self.repo
        if repo.main_checkout:
            return repo.main_checkout
        folders = sorted(repo.common_dir.glob("worktrees/*"))
        trees = (tree_of(it) for it in folders if not (it / MARKER).exists())
        own = [tree for tree in trees if tree and (tree / ".git").exists()]
        default = repo.current_branch(repo.git) if own else None
        for tree in own if default else ():
            with suppress(GitError):
                if repo.current_branch(Git.at_root(tree)) == default:
                    return tree
        return repo.checkout if repo.checkout and repo.checkout in own else repo.common_dir

    def repository_settings(self) -> dict[str, Any]:
        """What `.ramet.toml` says, trusted or not. A bare repository may have it only committed."""
        from ramet.config.loading import REPOSITORY_FILE, parse_settings, read_settings_file

        if self.repo.main_checkout or (self.home / REPOSITORY_FILE).exists():
            return read_settings_file(self.home / REPOSITORY_FILE, self.notify)
        name = f"HEAD:{REPOSITORY_FILE}"
        committed = self.repo.git.run("cat-file", "blob", name, ok=(0, 128)).stdout
        return parse_settings(decode(committed), name, self.notify) if committed else {}

    @cached_property
    def settings(self) -> Settings:
        from ramet.config.loading import layer_settings

        return layer_settings(self.repository_settings(), self.state_dir, self.notify)

    def variant(self, **settings: Any) -> "Project":
        """The same project and store, with settings given by flags."""
        other = object.__new__(Project)
        vars(other).update(vars(self), store=self.store)
        untrusted = self.settings.untrusted - settings.keys()
        other.settings = self.settings._replace(**settings, untrusted=untrusted)
        return other
