"""What every operation works on: a repository, its store and its settings."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from ramet.config.settings import Settings
from ramet.git.repository import Repository
from ramet.store.database import Store

Notify = Callable[[str], None]


class Project:
    """`notify` receives warnings and progress, one line each, possibly from other threads."""

    def __init__(self, path: Path | str = ".", notify: Notify | None = None) -> None:
        self.repo = Repository.discover(Path(path))
        self.notify: Notify = notify or (lambda message: None)
        self.state_dir = self.repo.common_dir / "ramet"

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

    def variant(self, notify: Notify | None = None, **settings: Any) -> "Project":
        """The same project and store, with another listener or with settings given by flags."""
        other = object.__new__(Project)
        vars(other).update(vars(self), store=self.store, notify=notify or self.notify)
        untrusted = self.settings.untrusted - settings.keys()
        other.settings = self.settings._replace(**settings, untrusted=untrusted)
        return other
