"""`init`, `trust` and `doctor`: the repository as a whole."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ramet.agents.catalogue import find_agent
from ramet.config.loading import REPOSITORY_FILE, read_settings_file
from ramet.config.starter import WORKFLOW_FILE, as_toml, write_starter_files
from ramet.config.trust import commands_in, grant
from ramet.errors import RametError
from ramet.project import Project
from ramet.setup.proposal import Proposal, propose
from ramet.worktrees import doctor
from ramet.worktrees.doctor import Finding

__all__ = ["WORKFLOW_FILE"]


def _check_agent(project: Project) -> Iterator[Finding]:
    """It need not be installed, since Ramet is of use without one."""
    if "agents" not in project.settings.untrusted:
        agent = find_agent(project.settings, project.settings.agent)
        yield Finding("ok", f"The default agent is {agent.name}.")


CHECKS: tuple[Callable[[Project], Iterator[Finding]], ...] = (
    doctor.check_git,
    doctor.check_not_turned_bare,
    doctor.check_shared_state,
    doctor.check_settings,
    _check_agent,
    doctor.check_file_system,
    doctor.check_ownership,
    doctor.check_database,
    doctor.check_git_locks,
    doctor.check_indexes,
    doctor.check_branches,
    doctor.check_refs,
    doctor.check_spares,
    doctor.check_worktrees,
)


def examine(project: Project) -> Iterator[Finding]:
    """Run every check. One that fails is itself a problem, and does not stop the rest."""
    failures = set()
    for check in CHECKS:
        try:
            yield from check(project)
        except RametError as error:
            if error.message not in failures:
                yield Finding("problem", error.message, error.hint)
            failures.add(error.message)


class Initialised(NamedTuple):
    written: dict[Path, bool]
    """Each starter file, and whether it is new."""
    proposal: Proposal
    toml: str
    """The proposed settings. They are in `.ramet.toml` only if that is new."""
    needs_trust: bool


def init(project: Project) -> Initialised:
    """Write the starter files with what the project's own files suggest. Nothing is run."""
    if project.home == project.repo.common_dir:
        raise RametError(
            "A bare repository has no place for .ramet.toml.", "Run this in one of its checkouts."
        )
    proposal = propose(project)
    if (project.home / REPOSITORY_FILE).exists():
        for key in read_settings_file(project.home / REPOSITORY_FILE, lambda _: None):
            proposal.settings.pop(key, None)
    toml = as_toml(proposal.settings, proposal.sources)
    written = write_starter_files(project.home, toml)
    return Initialised(written, proposal, toml, bool(commands_in(proposal.settings)))


def trust(project: Project, *, revoke: bool = False) -> dict[str, Any]:
    """Pin, or unpin, the commands that `.ramet.toml` holds now, and return them."""
    commands = commands_in(project.repository_settings())
    grant(project.store.directory, {} if revoke else commands)
    return commands
