"""The gate: a command, such as the tests, that must pass on a commit before it lands.

1. If a check has seen the same tree pass (`passes.py`), that is the verdict.
2. Wait for one of the machine's slots (`slots.py`).
3. Make a worktree hold the commit and nothing stale (`gate_tree.py`). Install what the commit
   needs, and undo what that did to tracked files.
4. Run the command. It also fails if it edits tracked files, because what passed would then not be
   what lands.
5. Stop whatever it left running, look at the shared git state, and keep the output of a failure.
"""

import codecs
import os
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from ramet import telemetry
from ramet.agents.sandbox import sandboxed
from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput, RametError
from ramet.events import GateEnded, GateOutput, GateReused, GateStarted
from ramet.files import contents, new_log_file
from ramet.git.runner import ANY_EXIT, Git
from ramet.landing import passes
from ramet.landing.gate_tree import GateTree, bring_output, shelve_output
from ramet.landing.model import Cancelled, Candidate, Outcome
from ramet.landing.slots import INSIDE_GATE, gate_slot
from ramet.masking import Masker
from ramet.process.command import OutputHandler, run_command
from ramet.project import Project
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.setup.install import bundler
from ramet.setup.install.activate import activated
from ramet.setup.shared.watch import SharedWatch
from ramet.text import format_duration, plain_line, some
from ramet.worktrees.environment import stop_processes, worktree_environment
from ramet.worktrees.install import set_up
from ramet.worktrees.model import Worktree
from ramet.worktrees.workers import Worker

LOG_LIMIT = 8 << 20


class Verdict(NamedTuple):
    reason: str | None = None
    """Why it failed."""
    log: Path | None = None
    uninstalled: tuple[str, ...] = ()
    """The ecosystems whose dependencies the gate was told to do without."""
    reused: bool = False
    """Whether it is the recorded pass of an earlier check."""

    @property
    def passed(self) -> bool:
        return self.reason is None

    def rejecting(self, candidate: Candidate, target: str, behind: bool) -> Outcome:
        """`behind` says that the target has commits which the work lacks."""
        name = candidate.name
        message, hint = f"{name} fails the gate", "Fix what fails, and land it again."
        if behind:
            message += f" once merged with {target}"
            sync = candidate.syncs_with(target) and f"Run `ramet sync {shlex.quote(name)}`"
            hint = f"{sync or f'Merge {target} into it'}, fix what fails, and land it again."
        return Outcome(name, "rejected", f"{message}: {self.reason}.", hint, log=self.log)

    def blocking(self, name: str, target: str) -> Outcome:
        """The outcome of a candidate when the gate also fails on the target by itself."""
        cause = f"{target} already fails the gate: {self.reason}"
        hint = f"Fix {target} or the gate first. Work that makes the gate pass can land by itself."
        if self.uninstalled:
            cause = (
                f"the gate fails with and without it: {self.reason}. The gate ran without the "
                f"dependencies of {some(self.uninstalled)}, which were not chosen for set-up"
            )
            hint = "If the gate needs them, land it again with --setup all."
        return Outcome(
            name, "blocked", f"{name} did not land, because {cause}.", hint, log=self.log
        )


def require_proof(on_conflict: str | None, gated: bool) -> None:
    if not gated and str(on_conflict).startswith("auto"):
        raise InvalidInput(
            f"on_conflict = '{on_conflict}' needs a gate, which proves each merge by rule.",
            "Pass --gate 'make test', set `gate` in .ramet.toml, or pass --on-conflict keep.",
        )


class Gate:
    """Keeps its worktree, with the dependencies in it, until it is closed.

    `ecosystems` are the labels of those to install. Without them `setup` chooses, or else the
    config; where that would mean asking, all are installed. With `record`, its passes are stored
    for later landings, and with `reuse` it accepts such a pass.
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
        log_dir: Path | None = None,
        record: bool = False,
        reuse: bool = True,
    ) -> None:
        if not command.strip():
            raise InvalidInput("The gate's command is empty.", "Give one, such as 'make test'.")
        self.command = command
        self.runs = 0
        self.unattended = False
        """When set, a pass does not count if the gate changed the shared git state."""
        self._log_dir, self._record, self._reuse = log_dir, record, reuse
        self._project, self._env, self._run = project, env, run
        self._setup, self._ecosystems = setup or project.settings.setup, ecosystems
        self._cancel, self._mask = cancel or threading.Event(), mask or Masker()
        self._sandbox = sandbox or project.settings.sandbox
        self._verdicts: dict[str, Verdict] = {}
        self._detected: list[Ecosystem] = []
        self._unwanted_logs: list[Path] = []
        self._tree = GateTree(project, run, self._choose, self._install_for_hook)
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            self._tree.close()
            while self._unwanted_logs:  # Kept until now for followers in other processes.
                self._unwanted_logs.pop().unlink(missing_ok=True)

    def check(self, commit: str, subject: str | None = None) -> Verdict:
        """Judge a commit, which `subject` describes to the user. No commit is judged twice."""
        with self._mutex:
            if commit not in self._verdicts:
                self._verdicts[commit] = self._reuse_or_judge(commit, subject or commit[:10])
            return self._verdicts[commit]

    @contextmanager
    def generating(
        self, commit: str, command: str, *, install: bool
    ) -> Iterator[tuple[Verdict, Git]]:
        """Run a command that writes files, as the gate would run, and lend the tree afterwards.

        Without `install`, the tree is prepared for the commit's parent. That is for a commit whose
        lockfile is out of date, on which an install or the `post_create` hook would fail.
        """
        project = self._project
        with self._mutex:
            log = new_log(project, "generate", commit)
            prepared = commit if install else project.repo.git.text("rev-parse", f"{commit}^")
            worker, chosen = self._tree.enter(prepared)
            worktree, env = worker.worktree, with_variables(worker.environment(), self._env)
            if not install:
                worktree.git.run("reset", "--quiet", "--hard", commit)
            try:
                failure = self._install(worktree, chosen, env) if install else None
                reason, output = failure or self._execute(worker, env, commit, log, command)
            finally:
                stop_processes(worktree)
            if self._cancel.is_set():
                raise Cancelled
            log.write_bytes(os.fsencode(self._mask(output)))
            yield Verdict(reason, log), worktree.git

    def pass_key(self, commit: str) -> str:
        """The key under which a pass of that commit's tree is recorded."""
        project, settings = self._project, self._project.settings
        # The identity only lets a gate commit. Whoever has none still gets the same verdict.
        env = dict((self._env or {}).items() - project.repo.identity_fallback.items())
        return passes.pass_key(
            project.repo.git.tree_of(commit), self.command, env, self._sandbox,
            settings.post_create, settings.submodules, settings.gate_caches,
        )  # fmt: skip

    def _reuse_or_judge(self, commit: str, subject: str) -> Verdict:
        with self._after_other_checks(commit, subject):
            if verdict := self._recorded_pass(commit, subject):
                return verdict
            with gate_slot(self._project, subject, self._cancel):
                return self._announce_and_judge(commit, subject)

    @contextmanager
    def _after_other_checks(self, commit: str, subject: str) -> Iterator[None]:
        """Wait for a check of the same tree, whose pass comes sooner than a new run's would."""
        project = self._project
        others = any(project.store.lock("judging").path.parent.glob("judging-*"))
        if not (self._record or others) or os.environ.get(INSIDE_GATE):
            yield
            return
        lock = project.store.lock(f"judging-{self.pass_key(commit)[:20]}")
        if not lock.acquire(timeout=0):
            project.notify(f"Waiting for a check that is running the gate on {subject}.")
            while not lock.acquire(timeout=0.2):
                if self._cancel.is_set():
                    raise Cancelled
        try:
            yield
        finally:
            lock.release()

    def _recorded_pass(self, commit: str, subject: str) -> Verdict | None:
        project = self._project
        if not self._reuse or not passes.any_recorded(project):
            return None
        found = passes.find_pass(project, self.pass_key(commit))
        if not found or found.installed != self._wanted(found.detected):
            return None
        project.emit(GateReused(commit, subject, format_duration(time.time() - found.passed_at)))
        return Verdict(reused=True)

    def _announce_and_judge(self, commit: str, subject: str) -> Verdict:
        log, verdict = new_log(self._project, "gate", commit), Verdict("it was stopped")
        log = self._log_dir / log.name if self._log_dir else log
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
        project = self._project
        worker, chosen = self._tree.enter(commit)
        worktree, watch = worker.worktree, SharedWatch(project)
        self.runs += 1
        env = with_variables(worker.environment(), self._env) | {INSIDE_GATE: "1"}
        programs = passes.programs_of(self.command, chosen)
        machine = passes.machine_digest(project, programs) if self._record else ""
        bring_output(project, worktree)
        try:
            reason, output = self._install(worktree, chosen, env) or self._execute(
                worker, env, commit, log
            )
        finally:
            stop_processes(worktree)
            harm = [change for change in watch.check("the gate") if not change.harmless]
            shelve_output(project, worktree, self._detected)
        if self._cancel.is_set():
            raise Cancelled
        detected, installed = [it.label for it in self._detected], [it.label for it in chosen]
        if reason is not None:
            if self._record or passes.any_recorded(project):
                passes.forget_pass(project, self.pass_key(commit))
            # The live log holds the start of a long output, but its end says why the gate failed.
            log.write_bytes(os.fsencode(self._mask(output)))
            left_out = (it for it in self._detected if it.recipe.steps and it not in chosen)
            return Verdict(reason, log, tuple(it.label for it in left_out))
        if harm and self.unattended:
            raise RametError(
                f"It does not land unattended: during the gate, {harm[0].text}",
                "Check that, and then land it with `ramet merge`.",
            )
        if self._record:
            passed = passes.Pass(time.time(), detected, installed, programs, machine)
            passes.record_pass(project, self.pass_key(commit), passed)
        return Verdict()

    def _wanted(self, detected: list[str]) -> list[str]:
        """Which of the ecosystems with these labels to install."""
        if self._ecosystems is not None:
            return [label for label in detected if label in self._ecosystems]
        return detected[: {"none": 0, "auto": 1}.get(self._setup or "all")]

    def _choose(self, tree: Path) -> list[Ecosystem]:
        self._detected = detect(tree)
        wanted = self._wanted([it.label for it in self._detected])
        return [it for it in self._detected if it.label in wanted]

    def _install_for_hook(self, worktree: Worktree, chosen: list[Ecosystem]) -> None:
        """`post_create` may need the dependencies. A failure shows again before the command."""
        own = worktree_environment(self._project, worktree)
        self._install(worktree, chosen, with_variables(own, self._env))

    def _install(
        self, worktree: Worktree, chosen: list[Ecosystem], env: dict[str, str]
    ) -> tuple[str, str] | None:
        """On failure, give the reason and the output."""
        result = set_up(self._project, worktree, chosen, self._cancel, env=env)
        if result.ok:
            return None
        return "its dependencies did not install", "\n".join(result.messages) + "\n"

    def _execute(
        self, worker: Worker, env: dict[str, str], commit: str, log: Path, writer: str = ""
    ) -> tuple[str | None, str]:
        """Run the gate's command, or else `writer`, which may change files."""
        project, worktree = self._project, worker.worktree
        # One stream, so that the log reads as a terminal would show it.
        argv = ["sh", "-c", f"exec 2>&1\n{writer or self.command}"]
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
        edited = () if writer else _edited(worktree.git, commit) - edited_before
        if changed := sorted(it for it in edited if not _gained_platform(worktree, commit, it)):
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


def _gained_platform(worktree: Worktree, commit: str, path: str) -> bool:
    """Whether all that happened to the file is that Bundler added this platform to it."""
    if Path(path).name != bundler.LOCKFILE:
        return False
    committed = worktree.git.run("cat-file", "blob", f"{commit}:{path}", ok=ANY_EXIT).stdout
    return bundler.only_adds_platform(committed, contents(worktree.path / path))


def with_variables(base: Mapping[str, str], extra: Mapping[str, str] | None) -> dict[str, str]:
    """`extra` overrides what was inherited, but not the tree's own name, ports and process tag."""
    own = {name: value for name, value in base.items() if os.environ.get(name) != value}
    return {**base, **(extra or {}), **own}


def new_log(project: Project, kind: str, commit: str) -> Path:
    directory = project.store.directory / "landing-logs"
    return new_log_file(directory, f"{kind}-{commit[:10]}", project.settings.ttl)


def excerpt(log: Path, most: int = 15) -> list[str]:
    """The end of a gate's output, ready to be shown."""
    return [f"  | {plain_line(line)}" for line in _tail(log, most).splitlines()]


def _tail(log: Path, lines: int) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    except FileNotFoundError:
        return ""
