"""Running one agent on one prompt, and judging how it went.

1. Start its program, in the sandbox if asked, and read its output as it comes.
2. Judge by its events as well as its exit code, since some agents exit with 0 after a failure.
3. Classify a failure: wait and try again after a rate limit, and raise when the key or the account
   is refused or the plan is used up, because every other step would fail too.

A conversation is continued if the agent still has it. Otherwise a new one gets the whole prompt.
"""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ramet.agents.backoff import Backoff, wait
from ramet.agents.catalogue import Agent, find_agent
from ramet.agents.clis.base import AgentCli, Request
from ramet.agents.failures import Failure, classify, reset_time
from ramet.agents.git_access import commit_paths
from ramet.agents.output import AgentOutput, Mask, shorten
from ramet.agents.results import AgentResult, AgentUnavailable, Conversation, PlanUsedUp, Usage
from ramet.agents.sandbox import SCRATCH_PREFIX, sandboxed
from ramet.files import delete, is_real_directory
from ramet.git.links import tree_of
from ramet.process.command import CommandResult, MissingProgram, Stream, run_command
from ramet.project import Project

RATE_LIMITS = Backoff(attempts=7, initial_delay=5, max_delay=120, jitter=0.25)
_ERROR_WIDTH = 2000
_GO_ON = "Your last turn did not complete its task"
_REPEATED_PROMPT = 32_000
"""A longer prompt is not sent twice in one conversation, whose context it would fill."""


def run_agent(
    project: Project,
    name: str,
    prompt: str,
    *,
    cwd: Path,
    git_dir: Path,
    branch: str | None,
    env: Mapping[str, str],
    timeout: float | None = None,
    cancel: threading.Event | None = None,
    on_activity: Callable[[str], None] | None = None,
    transcript: Path | None = None,
    mask: Mask | None = None,
    sandbox: bool = False,
    max_cost: float | None = None,
    backoff: Backoff = RATE_LIMITS,
    conversation: Conversation | None = None,
    follow_up: str | None = None,
    on_conversation: Callable[[Conversation], None] | None = None,
    options: Sequence[str] = (),
) -> AgentResult:
    """Run the agent in `cwd`, inside the worktree of `git_dir`; again after a rate limit.

    `timeout` and `max_cost` cover all attempts. The transcript is appended to. Raises
    AgentUnavailable when no other step could succeed either.

    With `conversation`, its next turn is `follow_up`, or else `prompt`. If it cannot be continued,
    a new one gets `prompt`. `on_conversation` hears of it as soon as the agent reports its id, and
    again if the turn's end changes it. `options` are added to the agent's configured command.
    """
    agent = find_agent(project.settings, name)
    agent = agent._replace(command=(*agent.command, *options))
    agent.require_installed(env.get("PATH"))
    call = _AgentCall(
        project, agent, prompt, cwd, git_dir, branch, env, cancel, on_activity, transcript, mask,
        sandbox, on_conversation,
    )  # fmt: skip
    if conversation and not call.can_continue(conversation):
        project.notify(f"{agent.title} cannot continue the conversation here, so it starts anew.")
        conversation = None
    deadline = None if timeout is None else time.monotonic() + timeout
    delays, usage = backoff.delays(), Usage()
    while True:
        result, failure = call.attempt(
            None if deadline is None else deadline - time.monotonic(),
            None if max_cost is None else max_cost - (usage.cost_usd or 0),
            conversation,
            follow_up or prompt,
        )
        if failure == "unknown_conversation":
            project.notify(f"{agent.title} no longer has the conversation, so it starts anew.")
            conversation = None
            continue
        usage += result.usage
        if result.conversation and (conversation or result.usage or result.text):
            follow_up = going_on((conversation and follow_up) or prompt, "a rate limit")
            conversation = result.conversation
        result = replace(result, usage=usage)
        if failure in ("unavailable", "used_up"):
            error = AgentUnavailable(str(result.error), agent.cli.login_hint)
            if failure == "used_up":
                error = PlanUsedUp(str(result.error), resets_at=result.resets_at)
            error.usage = usage
            raise error
        if failure != "rate_limited" or (delay := next(delays, None)) is None:
            return result
        if max_cost is not None and (usage.cost_usd or 0) >= max_cost:
            return replace(result, over_budget=True)
        if deadline is not None and time.monotonic() + delay >= deadline:
            return result
        project.notify(f"{agent.title} is rate limited; trying again in {delay:.0f} s.")
        if not wait(delay, cancel):
            return replace(result, cancelled=True)


def going_on(prompt: str, cause: str) -> str:
    """The follow-up for a conversation whose turn on `prompt` did not succeed."""
    if prompt.startswith(_GO_ON):
        return prompt
    task = f" The task again:\n\n{prompt}" if len(prompt) <= _REPEATED_PROMPT else ""
    return f"{_GO_ON} ({cause}). Check what is already done, then finish it.{task}"


def with_new_place(prompt: str, cwd: Path, former: str) -> str:
    """A conversation that has moved is full of paths into a folder that may hold another job."""
    if former in ("", str(cwd)):
        return prompt
    return f"{prompt}\n\nYour files are now in {cwd}. Do not touch {former}."


class _RetryingInVain(Exception):
    """Stops an agent that would go on retrying."""


@dataclass(frozen=True)
class _AgentCall:
    project: Project
    agent: Agent
    prompt: str
    cwd: Path
    git_dir: Path
    branch: str | None
    env: Mapping[str, str]
    cancel: threading.Event | None
    on_activity: Callable[[str], None] | None
    transcript: Path | None
    mask: Mask | None
    sandbox: bool
    on_conversation: Callable[[Conversation], None] | None

    def can_continue(self, conversation: Conversation) -> bool:
        cli = self.agent.cli(self.agent.command)
        return (
            conversation.agent == self.agent.name
            and (cli.resumes_elsewhere or conversation.directory in ("", str(self.cwd)))
            and cli.can_resume(conversation.id, self.git_dir)
        )

    def attempt(
        self, timeout: float | None, budget: float | None, earlier: Conversation | None, turn: str
    ) -> tuple[AgentResult, Failure]:
        """`turn` is what an earlier conversation gets in place of the prompt."""
        cli = self.agent.cli(self.agent.command)
        prompt = with_new_place(turn, self.cwd, earlier.directory) if earlier else self.prompt
        counted = cli.counted = earlier.counted if earlier else Usage()
        current: Conversation | None = None

        def report() -> None:
            nonlocal current
            if not cli.conversation:
                return
            totals = cli.usage if cli.usage_is_total else counted
            now = Conversation(self.agent.name, cli.conversation, str(self.cwd), totals)
            if now != current:
                current = now
                if self.on_conversation:
                    self.on_conversation(now)

        with ExitStack() as stack:
            file = None
            if self.transcript:
                self.transcript.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(
                    self.transcript.open("a", encoding="utf-8", errors="replace")
                )
            output = AgentOutput(cli, file, self.mask, self.on_activity)
            resume = earlier.id if earlier else None
            done = self._run(cli, output, prompt, resume, report, timeout, budget)
            output.close()
        report()
        cause = _failure_cause(cli, output, done)
        mask = self.mask or str
        result = AgentResult(
            ok=cause is None,
            text=mask(cli.text if output.saw_events else output.plain_text),
            error=cause and f"{self.agent.title} failed: {shorten(mask(cause), _ERROR_WIDTH)}",
            usage=cli.usage.since(counted) if cli.usage_is_total else cli.usage,
            exit_code=done.exit_code,
            timed_out=done.timed_out,
            cancelled=done.cancelled,
            over_budget=cli.over_budget,
            conversation=current or earlier,
        )
        if cause is None or cli.blocked:
            return result, "other"
        unknown = cli.unknown_conversation
        if earlier and unknown and not cli.usage and re.search(unknown, cause, re.IGNORECASE):
            return result, "unknown_conversation"
        failure = "used_up" if cli.used_up and cli.error else classify(cause)
        if failure == "used_up":
            result = replace(result, resets_at=cli.resets_at or reset_time(cause, time.time()))
        return result, failure

    def _run(
        self, cli: AgentCli, output: AgentOutput, prompt: str, resume: str | None,
        report: Callable[[], None], timeout: float | None, budget: float | None,
    ) -> CommandResult:  # fmt: skip
        def on_output(stream: Stream, chunk: bytes) -> None:
            output.feed(stream, chunk)
            report()
            if cli.hopeless:
                raise _RetryingInVain

        tree = tree_of(self.git_dir) or self.cwd
        with ExitStack() as stack:
            # In the git directory, so that it is deleted with the worktree even after a kill.
            temporary = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self.git_dir)
            scratch = Path(stack.enter_context(temporary))
            stack.enter_context(without_leftovers(tree, cli.leftovers))
            paths: list[Path] = []
            if cli.confines_itself and not self.sandbox:
                paths = stack.enter_context(commit_paths(self.project, self.git_dir, self.branch))
            request = Request(prompt, scratch, paths, self.sandbox, budget, self.cwd, resume)
            argv, stdin = cli.launch(request)
            env = {**self.env, **cli.variables, "PWD": str(self.cwd)}
            if self.sandbox:
                access = cli.own_files(env, Path(env.get("HOME") or Path.home()))
                argv, env = stack.enter_context(
                    sandboxed(
                        self.project, argv, tree=tree, git_dir=self.git_dir, branch=self.branch,
                        env=env, access=access,
                    )
                )  # fmt: skip
            try:
                return run_command(
                    argv, cwd=self.cwd, env=env, stdin=stdin, timeout=timeout, cancel=self.cancel,
                    on_output=on_output, keep=0,
                )  # fmt: skip
            except MissingProgram:
                raise self.agent.missing() from None
            except _RetryingInVain:
                return CommandResult(1, b"", b"", False, False, False, 0)


def _failure_cause(cli: AgentCli, output: AgentOutput, done: CommandResult) -> str | None:
    """Why the attempt failed, if it did. An agent that prints events must also report a result."""
    if done.cancelled:
        return "it was cancelled"
    if done.timed_out:
        return "it timed out"
    if cli.error:
        return cli.error
    if done.exit_code:
        how = f"exit code {done.exit_code}" if done.exit_code > 0 else f"signal {-done.exit_code}"
    elif output.saw_events and not cli.finished:
        how = "it ended without a result"
    else:
        return None
    return f"{how}: {output.last_words}" if output.last_words else how


@contextmanager
def without_leftovers(tree: Path, patterns: tuple[str, ...]) -> Iterator[None]:
    """Remove the cache directories that the agent adds, which would be committed as its work."""

    def present() -> set[Path]:
        return {path for pattern in patterns for path in tree.glob(pattern)}

    before = present()
    try:
        yield
    finally:
        for path in filter(is_real_directory, present() - before):
            with suppress(OSError):
                delete(path)
