"""Running one agent on one prompt, and judging how it went.

1. Start its program, in the sandbox if asked, and read its output as it comes.
2. Judge by its events as well as its exit code, since some agents exit with 0 after a failure.
3. Classify a failure: wait and try again after a rate limit, and raise when the key or the account
   is refused, because every other step would fail too.
"""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ramet.agents.backoff import Backoff, wait
from ramet.agents.catalogue import Agent, find_agent
from ramet.agents.clis.base import AgentCli, Request
from ramet.agents.git_access import commit_paths
from ramet.agents.output import AgentOutput, Mask, shorten
from ramet.agents.results import AgentResult, AgentUnavailable, Usage
from ramet.agents.sandbox import SCRATCH_PREFIX, sandboxed
from ramet.files import delete, is_real_directory
from ramet.git.links import tree_of
from ramet.process.command import CommandResult, MissingProgram, Stream, run_command
from ramet.project import Project

RATE_LIMITS = Backoff(attempts=7, initial_delay=5, max_delay=120, jitter=0.25)
_ERROR_WIDTH = 2000
Failure = Literal["unavailable", "rate_limited", "other"]
# A bare number could be a line number or a count, so it must be introduced as a status.
_STATUS = r"""(?:error|status|code|http)["':= (]{1,4}"""
_UNAVAILABLE = re.compile(
    rf"{_STATUS}40[12]\b|\b401 unauthori[sz]ed|authentication.?(?:error|failed)"
    r"|\b(?:invalid|incorrect|missing|no)[ _](?:x-)?api[ _-]?key"
    r"|api[ _]?key (?:is )?(?:not valid|missing)"
    r"|not logged in|please run /login|token has expired|set an auth method|ProviderAuthError"
    r"|missing environment variable: `\w*key|must specify the \w+_API_KEY"
    r"|credit balance is too low|insufficient.quota|quota exceeded\. check your plan"
    r"|usage limit reached|hit your (?:\w+ )?limit|exhausted your daily quota",
    re.IGNORECASE,
)
_RATE_LIMITED = re.compile(
    rf"{_STATUS}(?:429|503|529)\b|rate.?limit|too many requests|overloaded|resource.exhausted",
    re.IGNORECASE,
)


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
) -> AgentResult:
    """Run the agent in `cwd`, inside the worktree of `git_dir`; again after a rate limit.

    `timeout` and `max_cost` cover all attempts. The transcript is appended to. Raises
    AgentUnavailable when no other step could succeed either.
    """
    agent = find_agent(project.settings, name)
    agent.require_installed(env.get("PATH"))
    call = _AgentCall(
        project, agent, prompt, cwd, git_dir, branch, env, cancel, on_activity, transcript, mask,
        sandbox,
    )  # fmt: skip
    deadline = None if timeout is None else time.monotonic() + timeout
    delays, usage = backoff.delays(), Usage()
    while True:
        result, failure = call.attempt(
            None if deadline is None else deadline - time.monotonic(),
            None if max_cost is None else max_cost - (usage.cost_usd or 0),
        )
        usage += result.usage
        result = replace(result, usage=usage)
        if failure == "unavailable":
            error = AgentUnavailable(str(result.error), agent.cli.login_hint)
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

    def attempt(self, timeout: float | None, budget: float | None) -> tuple[AgentResult, Failure]:
        cli = self.agent.cli(self.agent.command)
        with ExitStack() as stack:
            file = None
            if self.transcript:
                self.transcript.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(
                    self.transcript.open("a", encoding="utf-8", errors="replace")
                )
            output = AgentOutput(cli, file, self.mask, self.on_activity)
            done = self._run(cli, output, timeout, budget)
            output.close()
        cause = _failure_cause(cli, output, done)
        mask = self.mask or str
        result = AgentResult(
            ok=cause is None,
            text=mask(cli.text if output.saw_events else output.plain_text),
            error=cause and f"{self.agent.title} failed: {shorten(mask(cause), _ERROR_WIDTH)}",
            usage=cli.usage,
            exit_code=done.exit_code,
            timed_out=done.timed_out,
            cancelled=done.cancelled,
            over_budget=cli.over_budget,
        )
        return result, "other" if cause is None or cli.blocked else classify(cause)

    def _run(
        self, cli: AgentCli, output: AgentOutput, timeout: float | None, budget: float | None
    ) -> CommandResult:
        def on_output(stream: Stream, chunk: bytes) -> None:
            output.feed(stream, chunk)
            if cli.hopeless:
                raise _RetryingInVain

        tree = tree_of(self.git_dir) or self.cwd
        with ExitStack() as stack:
            # In the git directory, so that it is deleted with the worktree even after a kill.
            temporary = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self.git_dir)
            scratch = Path(stack.enter_context(temporary))
            stack.enter_context(_without_leftovers(tree, cli.leftovers))
            paths: list[Path] = []
            if cli.confines_itself and not self.sandbox:
                paths = stack.enter_context(commit_paths(self.project, self.git_dir, self.branch))
            argv, stdin = cli.launch(Request(self.prompt, scratch, paths, self.sandbox, budget))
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


def classify(error: str) -> Failure:
    """Unavailability is tested first: an account without credit also gets the status 429."""
    if _UNAVAILABLE.search(error):
        return "unavailable"
    return "rate_limited" if _RATE_LIMITED.search(error) else "other"


@contextmanager
def _without_leftovers(tree: Path, patterns: tuple[str, ...]) -> Iterator[None]:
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
