"""The repository's Ramet hooks, and whether its git hooks work in a worktree."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ramet.errors import RametError
from ramet.files import entries
from ramet.project import Project
from ramet.text import printable, some

HookName = Literal["post_create", "pre_merge", "pre_remove"]

_LONGEST_LINE = 1 << 16


class HookFailed(RametError):
    """A hook exited with an error or ran out of time."""


def run_hook(project: Project, name: HookName, tree: Path, env: Mapping[str, str]) -> None:
    """Run the hook in the tree, if one is set. Raises if it is not trusted or fails."""
    command = project.settings.command(name)
    if command is None:
        return
    from ramet.process.command import run_command
    from ramet.setup.install.activate import activated
    from ramet.setup.logs import describe_failure, new_log, plain_lines
    from ramet.setup.shared.watch import watched

    unfinished = {"stdout": b"", "stderr": b""}

    def show(text: bytes) -> None:
        for line in plain_lines(text.decode(errors="replace")):
            project.notify(f"{name}: {line}")

    def relay(stream: str, chunk: bytes) -> None:
        lines, _, rest = (unfinished[stream] + chunk).rpartition(b"\n")
        unfinished[stream] = rest[:_LONGEST_LINE]
        show(lines)

    settings = project.settings
    timeout = settings.gate_timeout if name == "pre_merge" else settings.setup_timeout
    log = new_log(project, tree, name)
    with watched(project, f"the {name} hook", tree):
        result = run_command(
            ["sh", "-c", command],
            cwd=tree,
            env={**activated(tree, env), "RAMET_HOOK": name},
            timeout=timeout or None,
            on_output=relay,
            log=log,
        )
    show(b"\n".join(unfinished.values()))
    if not result.ok:
        last = "".join(f": {line.rstrip('.')}" for line in plain_lines(result.output)[-1:])
        raise HookFailed(
            f"The {name} hook {describe_failure(result, timeout)}{last}.",
            f"Log: {log}",
            log=str(log),
        )


def warn_if_git_hooks_missing(project: Project, tree: Path) -> None:
    """Git skips hooks silently when a relative `core.hooksPath` leads nowhere, as with husky."""
    directory = project.repo.config.get("core.hookspath", "")
    if not directory or directory.startswith(("/", "~")):
        return
    if missing := sorted(_git_hooks(project.home / directory) - _git_hooks(tree / directory)):
        project.notify(
            f"Git hooks will not run in this worktree ({some(missing, 3)}): core.hooksPath is "
            f"{printable(directory)}, which is not checked in. Run `ramet setup` if an install "
            "creates it, or name it in .worktreeinclude."
        )


def _git_hooks(directory: Path) -> set[str]:
    return {
        entry.name
        for entry in entries(directory)
        if "." not in entry.name and entry.is_file() and os.access(entry, os.X_OK)
    }
