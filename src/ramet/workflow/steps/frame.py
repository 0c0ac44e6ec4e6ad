"""Where an action runs: its directory, environment and variables. Nested steps inherit it."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ramet.errors import InvalidInput
from ramet.process.environment import TAGS_VARIABLE
from ramet.text import printable
from ramet.workflow.format.step import Step
from ramet.workflow.language.expressions import holds
from ramet.workflow.language.values import MISSING, as_text
from ramet.workflow.language.variables import Scope, substitute
from ramet.workflow.steps.context import StepContext, StepLog
from ramet.workflow.steps.git_variables import GitVariables

# Linux refuses to start a program with an argument or variable of 128 KiB.
MAX_ARGUMENT_BYTES = (128 << 10) - 1024

_KEPT_NAMES = ("HOME", "LANG", "PATH", "SHELL", "TERM", "TMPDIR", "USER")
_KEPT_PREFIXES = ("GIT_", "LC_", "RAMET_")
_EXPORTED_VARIABLES = {"ARG": "PRODIGY_ARG", "item_id": "item_id", "item_json": "item_json"}


@dataclass(frozen=True)
class Outcome:
    """How an action ended."""

    error: str | None = None
    exit_code: int | None = None
    stdout: str = ""
    """Not masked, like `stderr`; both are empty unless asked for."""
    stderr: str = ""
    output: str = ""
    """The end of both streams, masked."""
    errors: str = ""
    """The end of stderr, masked."""
    cut: bool = False
    """Whether `stdout` or `stderr` lacks its beginning."""
    seconds: float = 0.0
    timed_out: bool = False
    cancelled: bool = False
    over_budget: bool = False

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True)
class Frame:
    context: StepContext
    log: StepLog
    cwd: Path
    env: Mapping[str, str]
    """The workflow's variables, and over them those of this step and its parents."""
    literal: frozenset[str]
    cleared: bool = False
    committing: threading.Lock = field(default_factory=threading.Lock)
    """The threads of a `foreach` share one index."""

    @classmethod
    def at_top(cls, context: StepContext, log: StepLog | None = None) -> "Frame":
        environment = context.environment
        log = log or StepLog(context, None)
        return cls(context, log, context.tree, environment.values, environment.literal_names)

    def enter(self, step: Step) -> "Frame":
        frame = self
        if step.env or step.clear_env:
            own: dict[str, str] = {}
            for name, text in step.env.items():
                own[name] = substitute(text, self.exporting(**own).scope, "setting")
            secrets = self.context.environment.secret_names & self.env.keys()
            env = (
                own if step.clear_env else {**self.env, **own, **{n: self.env[n] for n in secrets}}
            )
            written = {name for name, text in step.env.items() if env[name] == text}
            literal = self.literal.difference(own) | written
            frame = replace(self, env=env, literal=literal, cleared=self.cleared or step.clear_env)
        return replace(frame, cwd=frame._directory(step.working_dir)) if step.working_dir else frame

    def exporting(self, /, **variables: str) -> "Frame":
        return replace(self, env={**self.env, **variables})

    def unheard(self) -> "Frame":
        """For a command whose output is neither shown nor logged."""
        return replace(self, log=StepLog(self.context, None))

    def within(self, seconds: float | None) -> "Frame":
        return replace(self, context=self.context.within(seconds)) if seconds else self

    @contextmanager
    def showing(self, variables: Mapping[str, Any]) -> Iterator[None]:
        """Variables for a handler alone. What it captures under the same names stays."""
        shared = self.context.variables
        hidden = {name: shared.get(name, MISSING) for name in variables}
        shared.update(variables)
        try:
            yield
        finally:
            for name, value in hidden.items():
                if shared[name] is variables[name]:
                    shared[name] = value
                if shared[name] is MISSING:
                    del shared[name]

    def halts(self, outcome: Outcome) -> bool:
        """Whether a failure is one that no handler or retry may paper over."""
        return outcome.cancelled or outcome.over_budget or self.context.stopped

    def interruption(self) -> Outcome:
        if self.context.cancel.is_set():
            return Outcome("cancelled", cancelled=True)
        return Outcome("timed out: the time limit was reached", timed_out=True)

    @property
    def process_env(self) -> dict[str, str]:
        env = {
            name: value
            for name, value in self.context.env.items()
            if not self.cleared or name in _KEPT_NAMES or name.startswith(_KEPT_PREFIXES)
        }
        env["PRODIGY_AUTOMATION"] = "true"
        for variable, name in _EXPORTED_VARIABLES.items():
            env.pop(name, None)  # Those of a Ramet that runs this one.
            value = self.context.variables.get(variable)
            if value is not None and _fits(text := as_text(value)):
                env[name] = text
        for name, text in self.env.items():
            if not _fits(text):
                raise InvalidInput(
                    f"The environment variable {name} is too large, or holds a NUL character.",
                    "One variable holds up to 127 KiB. Use write_file for more.",
                )
            if name != TAGS_VARIABLE:
                env[name] = text
        return env | {"PWD": str(self.cwd)}

    @property
    def scope(self) -> Scope:
        context, git = self.context, GitVariables(self.context)

        def computed(path: tuple[str, ...]) -> Any:
            return str(context.tree) if path == ("PROJECT_ROOT",) else git.lookup(path)

        declared = context.environment.declared
        return Scope(
            context.variables, self.env, computed, self.process_env, declared, self.literal
        )

    def holds(self, condition: str) -> bool:
        """Only conditions know `${branch}`: in a script that name is too often the shell's."""
        scope, context = self.scope, self.context

        def computed(path: tuple[str, ...]) -> Any:
            if path == ("branch",):
                return context.target or context.project.repo.current_branch() or ""
            return scope.computed(path)

        return holds(condition, replace(scope, computed=computed))

    def prose(self, text: str) -> str:
        return substitute(text, self.scope, warn=self.log.warn)

    def prose_quietly(self, text: str) -> str:
        return substitute(text, self.scope)

    def path(self, template: str) -> Path:
        """Relative to the step's directory, unless it is absolute."""
        text = substitute(template, self.scope, "path")
        if not text or "\0" in text:
            raise InvalidInput(f"'{printable(template)}' gives no path.", "Check its variables.")
        return self.cwd / text

    def _directory(self, template: str) -> Path:
        directory = self.path(template)
        if not Path(os.path.realpath(directory)).is_relative_to(self.context.tree.resolve()):
            raise InvalidInput(
                f"working_dir {printable(str(directory))} is outside the worktree.",
                "Use a path relative to the top of the repository.",
            )
        if not directory.is_dir():
            raise InvalidInput(
                f"working_dir {printable(str(directory))} is not a directory.",
                "Commit it, or create it in an earlier step.",
            )
        return directory


def _fits(text: str) -> bool:
    return "\0" not in text and len(os.fsencode(text)) <= MAX_ARGUMENT_BYTES
