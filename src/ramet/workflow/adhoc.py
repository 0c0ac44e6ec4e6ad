"""Workflows that are made from a command line: those of `exec` and `batch`."""

import re
import shlex
from collections.abc import Sequence
from glob import glob
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput, RametError
from ramet.project import Project
from ramet.text import printable
from ramet.workflow.format.models import Workflow
from ramet.workflow.format.typos import find_typos

MOST_RETRIES = 99
BATCH_PARALLEL = 5
_TITLE_LENGTH = 60


def exec_workflow(command: str | Sequence[str], retries: int, timeout: float | None) -> Workflow:
    """`command` is a shell command or a prompt, or else a program and its arguments."""
    action = _action(command) if isinstance(command, str) else {"argv": list(command)}
    name = _title(command if isinstance(command, str) else shlex.join(command))
    return _workflow({"name": name, "steps": [command_step(action, retries, timeout)]})


def batch_workflow(command: str, retries: int, timeout: float | None) -> Workflow:
    """A command that does not mention `${item}` gets it as its last word."""
    [(kind, text)] = _action(command).items()
    if not re.search(r"\$\{?item(_id|_index|_json)?\b", text):
        text += ' "${item}"' if kind == "shell" else " ${item}"
    spec = {
        "input": "the files that match",
        "max_parallel": BATCH_PARALLEL,
        "agent_template": [command_step({kind: text}, retries, timeout)],
    }
    return _workflow({"name": _title(command), "mode": "mapreduce", "map": spec})


def matching_files(project: Project, pattern: str) -> list[str]:
    """The committed files that match, by the rules of .gitignore, as paths from the top.

    In a subdirectory, only the files below it are looked at.
    """
    from pathspec import GitIgnoreSpec

    here = project.repo.here
    if not project.repo.resolve("HEAD", here):
        raise RametError("This repository has no commits yet.", "Make a first commit.")
    try:
        spec = GitIgnoreSpec.from_lines(
            [re.sub(r"^\./", "/", re.sub(r"^([#!])", r"\\\1", pattern))]
        )
    except ValueError:
        raise InvalidInput(f"{pattern!r} is not a pattern.", "Write it like '*.py'.") from None
    prefix = here.prefix()
    entries = (entry.partition("\t") for entry in here.run("ls-tree", "-r", "-z", "HEAD").fields)
    files = [
        prefix + path for about, _, path in entries if " blob " in about and spec.match_file(path)
    ]
    if not files:
        raise InvalidInput(
            f"No committed file matches {shlex.quote(printable(pattern))}.",
            "Quote the pattern, so that the shell leaves it alone: '*.py'",
        )
    return [f"./{path}" if path.startswith("-") else path for path in files]


def mapped_arguments(directory: Path, patterns: Sequence[str]) -> list[str]:
    """For `--map`: the name of each matching file, up to its first `-` or its suffix."""
    arguments = []
    for pattern in patterns:
        paths = (
            directory / name for name in sorted(glob(pattern, root_dir=directory, recursive=True))
        )
        stems = [path.stem for path in paths if path.is_file()]
        if not stems:
            raise InvalidInput(f"No file matches --map {printable(pattern)}.", "Check the pattern.")
        arguments += [stem.partition("-")[0] or stem for stem in stems]
    return arguments


def _workflow(fields: dict[str, Any]) -> Workflow:
    workflow = Workflow.model_validate(fields)
    return workflow.model_copy(update={"warnings": [text for _, text in find_typos(workflow)]})


def _title(command: str) -> str:
    """What the run is listed as."""
    text = " ".join(re.sub(r"^\s*(shell|claude|agent):", "", command).split())
    return printable(text if len(text) <= _TITLE_LENGTH else f"{text[: _TITLE_LENGTH - 3]}...")


def _action(command: str) -> dict[str, str]:
    kind, text = "shell", command.strip()
    if prefixed := re.match(r"(shell|claude|agent):(.*)", text, re.DOTALL):
        kind, text = prefixed[1], prefixed[2].strip()
    elif re.match(r"/[^/\s]+(\s|$)", text):
        kind = "claude"
    if not text:
        raise InvalidInput("The command is empty.", "Give one, such as 'shell: make format'.")
    return {kind: text}


def command_step(action: dict[str, Any], retries: int, timeout: float | None) -> dict[str, Any]:
    if not 0 <= retries <= MOST_RETRIES:
        raise InvalidInput("--retry is out of range.", f"Give 0 to {MOST_RETRIES}.")
    if timeout is not None and timeout <= 0:
        raise InvalidInput("--timeout must be above zero.", "Give seconds, or a time like 10m.")
    step = {**action, "auto_commit": True}
    if timeout:
        step["timeout"] = timeout
    if retries:
        step["retry"] = {"attempts": retries + 1}
    return step
