"""The terms of a landing: what the work must pass, and how it lands.

The command line, Python, HTTP, MCP, a check and the end of a run all ask `decide_terms`. Its
sources are ones that the work cannot edit: the settings of the user's own checkout and of the
target, the stored record of the work's run, and what the caller asks. A caller that acts for an
agent can only add.
"""

import shlex
from typing import Any, NamedTuple

from ramet.config.loading import REPOSITORY_FILE, parse_settings
from ramet.errors import WorktreeForbidden
from ramet.files import read
from ramet.git.links import admin_of
from ramet.landing.model import RunTerms, Strategy
from ramet.project import Project
from ramet.text import decode


class Terms(NamedTuple):
    gate: str | None
    sandbox: bool
    protect: tuple[str, ...]
    strategy: Strategy
    message: str | None
    leftovers_until: float


def decide_terms(
    project: Project,
    run: RunTerms,
    *,
    target: str | None = None,
    gate: str | None = None,
    extra_gate: str | None = None,
    allow_protected: bool = False,
    strategy: Strategy | None = None,
    message: str | None = None,
) -> Terms:
    """`gate` and `allow_protected` are a person's word, and must never come from an agent.

    A person's gate replaces all others, also when it was given to the run. Otherwise the configured
    gate and the workflow's must both pass. Raises if the configured gate is not trusted.
    """
    settings = project.settings
    if gate is not None:
        commands = [gate]
    elif run.gate and run.gate_replaces:
        commands = [run.gate]
    else:
        commands = list(filter(None, (settings.command("gate"), run.gate)))
        if not settings.gate and _settings_of(project, target).get("gate"):
            raise WorktreeForbidden(
                f"On {target}, {REPOSITORY_FILE} sets a gate that you have not trusted.",
                f"Switch to {target} and run `ramet trust`, or pass --gate.",
            )
        for name in sorted(settings.lingering):
            project.notify(
                f"{REPOSITORY_FILE} no longer sets '{name}', but the one that you trusted still "
                "applies. To drop it, run: ramet trust"
            )
    return Terms(
        _all_of([*commands, extra_gate] if extra_gate else commands),
        run.sandbox or settings.sandbox,
        () if allow_protected else protected_patterns(project, run, target),
        "squash" if run.squash and strategy in (None, "merge") else strategy or settings.strategy,
        (message or "").strip() or run.message,
        run.leftovers_until,
    )


def protected_patterns(
    project: Project, run: RunTerms, target: str | None = None
) -> tuple[str, ...]:
    """The last pattern that matches decides, so a run's `!` cannot undo the setting."""
    if run.allow_protected:
        return ()
    of_target = _settings_of(project, target).get("protect", ())
    return (*run.protect, *of_target, *project.settings.protect)


def _settings_of(project: Project, target: str | None) -> dict[str, Any]:
    """The target's committed settings, if the user's checkout is on a branch that may lack them."""
    repo, home = project.repo, project.home
    ref = f"refs/heads/{str(target).removeprefix('refs/heads/')}"
    if not target or read((admin_of(home) or repo.common_dir) / "HEAD") == f"ref: {ref}":
        return {}
    name = f"{ref}:{REPOSITORY_FILE}"
    text = decode(repo.git.run("cat-file", "blob", name, ok=(0, 128)).stdout)
    return parse_settings(text, name, notify=lambda _: None)


def _all_of(commands: list[str]) -> str | None:
    if len(unique := list(dict.fromkeys(commands))) < 2:
        return next(iter(unique), None)
    # Each has its own shell, so that no `exit`, `||` or comment in one can reach another.
    return " && ".join(f"sh -c {shlex.quote(command)}" for command in unique)
