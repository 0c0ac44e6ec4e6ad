"""What every operation works on: a repository, its store and its settings."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from ramet.config.settings import Settings
from ramet.events import Event, Listener, Message, lines_to
from ramet.git.repository import Repository
from ramet.store.database import Store
from ramet.store.events import publish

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

    @property
    def home(self) -> Path:
        """The checkout that holds the user's settings and local files.

        It is the main one, so that an agent cannot change the gate by editing its own worktree.
        """
        return self.repo.main_checkout or self.repo.checkout or self.repo.common_dir

    @cached_property
    def settings(self) -> Settings:
        from ramet.config.loading import load_settings

        return load_settings(self.home, self.state_dir, self.notify)

    def variant(self, **settings: Any) -> "Project":
        """The same project and store, with settings given by flags."""
        other = object.__new__(Project)
        vars(other).update(vars(self), store=self.store)
        untrusted = self.settings.untrusted - settings.keys()
        other.settings = self.settings._replace(**settings, untrusted=untrusted)
        return other
