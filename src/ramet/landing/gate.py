"""The gate: a command, such as the tests, that must pass on a commit before it lands.

1. Check the commit out, all of it, in a worktree of the gate's own. That is reused from commit to
   commit, so that dependencies and builds stay warm.
2. Install what the commit needs, and undo what that did to tracked files.
3. Run the command. It also fails if it edits tracked files, because what passed would then not be
   what lands.
4. Stop whatever it left running, and keep its output if it failed.
"""

import codecs
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from ramet import telemetry
from ramet.agents.sandbox import sandboxed
from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput
from ramet.events import GateEnded, GateOutput, GateStarted
from ramet.files import new_log_file
from ramet.git.runner import Git
from ramet.landing.model import Cancelled, Outcome
from ramet.masking import Masker
from ramet.process.command import OutputHandler, run_command
from ramet.project import Project
from ramet.setup.detect.choose import choose, chosen_again
from ramet.setup.detect.scan import detect
from ramet.setup.install.activate import activated
from ramet.text import format_duration, printable, some, without_colour
from ramet.worktrees.environment import stop_processes, worktree_environment
from ramet.worktrees.install import set_up
from ramet.worktrees.model import Worktree
from ramet.worktrees.workers import Worker

LOG_LIMIT = 8 << 20


class Verdict(NamedTuple):
    reason: str | None = None
    """Why it failed."""
    log: Path | None = None

    @property
    def passed(self) -> bool:
        return self.reason is None

    def rejecting(self, name: str, target: str, behind: bool) -> Outcome:
        """`behind` says that the target has commits which the work lacks."""
        message, hint = f"{name} fails the gate", "Fix what fails, and land it again."
        if behind:
            message += f" once merged with {target}"
            hint = f"Merge {target} into it, fix what fails, and land it again."
        return Outcome(name, "rejected", f"{message}: {self.reason}.", hint, log=self.log)

    def blocking(self, name: str, target: str) -> Outcome:
        """The outcome of a candidate when the target fails the gate by itself."""
        return Outcome(
            name,
            "blocked",
            f"{name} did not land, because {target} already fails the gate: {self.reason}.",
            f"Fix {target} or the gate first. Work that makes the gate pass can land by itself.",
            log=self.log,
        )


def configured_gate(project: Project, given: str | None = None) -> str | None:
    """The given command, or else the config's. Raises if that one is not trusted."""
    return project.settings.command("gate") if given is None else given


class Gate:
    """Keeps its worktree, with all that was installed and built in it, until it is closed.

    `ecosystems` are the labels of those to install. Without them `setup` chooses, or else the
    config; where that would mean asking, all are installed.
    """

    def __init__(
        self,
        project: Project,
        command: str,
        *,
        setup: SetupMode | None = None,
        ecosystems: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        run: str | None = None,
        cancel: threading.Event | None = None,
        sandbox: bool = False,
        mask: Masker | None = None,
    ) -> None:
        if not command.strip():
            raise InvalidInput("The gate's command is empty.", "Give one, such as 'make test'.")
        self.command = command
        self.runs = 0
        self._project, self._env, self._run = project, env, run
        self._setup, self._ecosystems = setup or project.settings.setup, ecosystems
        self._cancel, self._mask = cancel or threading.Event(), mask or Masker()
        self._sandbox = sandbox or project.settings.sandbox
        self._verdicts: dict[str, Verdict] = {}
        self._unwanted_logs: list[Path] = []
        self._worker: Worker | None = None
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            worker, self._worker = self._worker, None
            if worker:
                worker.close()
            while self._unwanted_logs:  # Kept until now for followers in other processes.
                self._unwanted_logs.pop().unlink(missing_ok=True)

    def check(self, commit: str, subject: str | None = None) -> Verdict:
        """Judge a commit, which `subject` describes to the user. No commit is judged twice."""
        with self._mutex:
            if commit not in self._verdicts:
                self._verdicts[commit] = self._announce_and_judge(commit, subject or commit[:10])
            return self._verdicts[commit]

    def _announce_and_judge(self, commit: str, subject: str) -> Verdict:
        log, verdict = new_log(self._project, "gate", commit), Verdict("it was stopped")
        self._project.emit(GateStarted(commit, subject, str(log)))
        try:
            with telemetry.span("gate", {"gate.commit": commit}) as attributes:
                verdict = self._judge(commit, log)
                attributes["gate.passed"] = verdict.passed
            return verdict
        finally:
            if not verdict.log:
                self._unwanted_logs.append(log)
            self._project.emit(GateEnded(commit, verdict.reason))

    def _judge(self, commit: str, log: Path) -> Verdict:
        if self._worker:
            self._worker.switch(commit)
        else:
            self._worker = Worker(
                self._project,
                "gate",
                commit,
                run=self._run,
                detach=True,
                disposable=True,
                install=self._install_for_hook if self._project.settings.post_create else None,
            )
        worker = self._worker
        self.runs += 1
        _check_out_all(worker.worktree)
        env = with_variables(worker.environment(), self._env)
        try:
            reason, output = self._prepare(worker.worktree, env) or self._execute(
                worker, env, commit, log
            )
        finally:
            stop_processes(worker.worktree)
        if self._cancel.is_set():
            raise Cancelled
        if reason is None:
            return Verdict()
        # The live log holds the start of a long output, but its end says why the gate failed.
        log.write_bytes(os.fsencode(self._mask(output)))
        return Verdict(reason, log)

    def _install_for_hook(self, worktree: Worktree) -> None:
        """`post_create` may need the dependencies. A failure shows again before the command."""
        _check_out_all(worktree)
        own = worktree_environment(self._project, worktree)
        self._prepare(worktree, with_variables(own, self._env))

    def _prepare(self, worktree: Worktree, env: dict[str, str]) -> tuple[str, str] | None:
        """Install what this commit needs; on failure, give the reason and the output."""
        if self._ecosystems is not None:
            chosen = chosen_again(worktree.path, self._ecosystems)
        else:
            mode = self._setup if self._setup in ("auto", "none") else "all"
            chosen = choose(detect(worktree.path), mode)
        result = set_up(self._project, worktree, chosen, self._cancel, env=env)
        if result.ok:
            return None
        return "its dependencies did not install", "\n".join(result.messages) + "\n"

    def _execute(
        self, worker: Worker, env: dict[str, str], commit: str, log: Path
    ) -> tuple[str | None, str]:
        project, worktree = self._project, worker.worktree
        # One stream, so that the log reads as a terminal would show it.
        argv = ["sh", "-c", f"exec 2>&1\n{self.command}"]
        env = {**activated(worktree.path, env), "PWD": str(worktree.path)}
        timeout = project.settings.gate_timeout or None
        edited_before = _undo_edits(worktree.git, commit)
        with ExitStack() as stack:
            if self._sandbox:
                argv, env = stack.enter_context(
                    sandboxed(
                        project, argv, tree=worktree.path, git_dir=worktree.git_dir, branch=None,
                        env=env,
                    )
                )  # fmt: skip
            done = run_command(
                argv, cwd=worktree.path, env=env, timeout=timeout, cancel=self._cancel,
                on_output=stack.enter_context(self._reporting(log)), keep=LOG_LIMIT,
            )  # fmt: skip
        output = os.fsdecode(done.stdout + done.stderr)
        if done.timed_out:
            return f"it took more than {format_duration(timeout or 0)}", output
        if done.exit_code < 0:
            return f"it was stopped by signal {-done.exit_code}", output
        if done.exit_code:
            return f"it exited with {done.exit_code}", output
        if changed := sorted(_edited(worktree.git, commit) - edited_before):
            return f"it changed {some(changed)}, so what passed is not what would land", output
        return None, output

    @contextmanager
    def _reporting(self, log: Path) -> Iterator[OutputHandler]:
        """Emit the command's output as it comes, and write its start for other processes."""
        masked, decoder = self._mask.stream(), codecs.getincrementaldecoder("utf-8")("replace")

        def report(chunk: bytes) -> None:
            if chunk and file.tell() < LOG_LIMIT:
                file.write(chunk)
            if text := decoder.decode(chunk):
                self._project.emit(GateOutput(text))

        with log.open("wb", buffering=0) as file:
            yield lambda _, chunk: report(masked.feed(chunk))
            report(masked.flush())


def _check_out_all(worktree: Worktree) -> None:
    """Drop the sparse patterns that a worktree inherits: the gate must see all that lands."""
    if (patterns := worktree.git_dir / "info/sparse-checkout").exists():
        patterns.write_text("/*\n")
        worktree.git.run("read-tree", "-m", "-u", "HEAD")


def _undo_edits(git: Git, commit: str) -> set[str]:
    """Undo what an installer or a hook did to tracked files.

    Returns those that git calls edited even so, as it does when line ends defy `.gitattributes`.
    """
    if not _edited(git, commit):
        return set()
    git.run("reset", "--quiet", "--hard", commit)
    return _edited(git, commit)


def _edited(git: Git, commit: str) -> set[str]:
    options = ("-z", "--name-only", "--no-renames", "--ignore-submodules=all")
    config = {"diff.autoRefreshIndex": "true"}
    return set(git.run("diff", *options, commit, "--", config=config).fields)


def with_variables(base: Mapping[str, str], extra: Mapping[str, str] | None) -> dict[str, str]:
    """`extra` overrides what was inherited, but not the tree's own name, ports and process tag."""
    own = {name: value for name, value in base.items() if os.environ.get(name) != value}
    return {**base, **(extra or {}), **own}


def new_log(project: Project, kind: str, commit: str) -> Path:
    directory = project.store.directory / "landing-logs"
    return new_log_file(directory, f"{kind}-{commit[:10]}", project.settings.ttl)


def gate_excerpt(outcome: Outcome) -> list[str]:
    """The end of the gate's output. A conflict's log is an agent's transcript, so not shown."""
    if not outcome.log or outcome.status == "conflict":
        return []
    lines = without_colour(_tail(outcome.log)).splitlines()
    return [f"  | {printable(line.expandtabs())}" for line in lines]


def _tail(log: Path, lines: int = 15) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    except FileNotFoundError:
        return ""
