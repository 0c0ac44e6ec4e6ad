"""Which agents there are."""

import os
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from ramet.agents.clis.aider import Aider
from ramet.agents.clis.base import AgentCli
from ramet.agents.clis.claude import Claude
from ramet.agents.clis.codex import Codex
from ramet.agents.clis.configured import Configured, has_placeholder
from ramet.agents.clis.gemini import Gemini
from ramet.agents.clis.opencode import Opencode
from ramet.agents.results import AgentUnavailable
from ramet.config.settings import Settings
from ramet.errors import InvalidInput
from ramet.text import nearest

BUILT_IN: Mapping[str, type[AgentCli]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "opencode": Opencode,
    "aider": Aider,
}


class Agent(NamedTuple):
    name: str
    command: tuple[str, ...]
    cli: type[AgentCli]

    @property
    def title(self) -> str:
        return f"The agent '{self.name}'" if self.cli is Configured else self.cli.title

    def require_installed(self, search_path: str | None = None) -> None:
        program = self.command[0]
        # A relative path means a file of the worktree, which may not exist yet.
        if (os.path.isabs(program) or os.sep not in program) and not shutil.which(
            program, path=search_path
        ):
            raise self.missing()

    def missing(self) -> AgentUnavailable:
        return AgentUnavailable(
            f"{self.title} is not installed: there is no program '{self.command[0]}'.",
            self.cli.install_hint,
        )


def find_agent(settings: Settings, name: str) -> Agent:
    """A configured entry that starts a known program adds its options to Ramet's own."""
    if command := settings.agents.get(name):
        known = None if has_placeholder(command) else BUILT_IN.get(os.path.basename(command[0]))
        return Agent(name, (os.path.expanduser(command[0]), *command[1:]), known or Configured)
    if name in BUILT_IN:
        return Agent(name, (name,), BUILT_IN[name])
    settings.require_trust("agents")
    names = sorted({*BUILT_IN, *settings.agents})
    guess = nearest(name, names)
    raise InvalidInput(
        f"There is no agent named {name!r}." + (f" Did you mean '{guess}'?" if guess else ""),
        f"Use one of {', '.join(names)}, or add it under [agents] in the configuration.",
    )


def check_agent(settings: Settings, name: str) -> None:
    """Raise unless the agent is known, trusted and installed."""
    find_agent(settings, name).require_installed()
