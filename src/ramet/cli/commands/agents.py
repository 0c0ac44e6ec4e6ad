"""`ramet start`, `attach`, `send`, `peek`, `stop` and `wait`."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ramet.cli.arguments import AgentArgument, complete_worktree, pick_worktrees
from ramet.cli.commands.new import new
from ramet.cli.commands.setup import asker, showing_installs
from ramet.cli.invocation import Invocation, command, say
from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput
from ramet.text import (
    count,
    decode,
    for_terminal,
    one_line,
    parse_duration,
    printable,
    without_colour,
)

if TYPE_CHECKING:
    from ramet.service.agents import AgentStatus
    from ramet.service.project import Worktree

_TEXT = "\0"  # No real argument holds it.

_names_or_all = click.argument(
    "names", cls=AgentArgument, nargs=-1, metavar="NAME...", shell_complete=complete_worktree
)


class _WithText(click.Command):
    """A prompt may begin with a dash, as a list does, and is still no option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {"-", "--", *(name for it in self.get_params(ctx) for name in it.opts)}

        def is_text(argument: str) -> bool:
            could_be_typo = self.name != "send" and " " not in argument
            return not (argument.partition("=")[0] in known or could_be_typo)

        marked = [_TEXT + it if it.startswith("-") and is_text(it) else it for it in args]
        rest = super().parse_args(ctx, marked)
        for name, value in ctx.params.items():
            if isinstance(value, str):
                ctx.params[name] = value.removeprefix(_TEXT)
        return rest


@command(
    "start",
    'ramet start fix-login "Fix the login form"',
    "ramet start spike --attach",
    cls=_WithText,
)
@click.argument("name", shell_complete=complete_worktree)
@click.argument("prompt", required=False, metavar="[PROMPT | -]")
@click.option("--agent", metavar="A", help="claude, codex, gemini, opencode, aider or your own.")
@click.option("--attach", "enter", is_flag=True, help="Enter it at once.")
@click.option("--headless", is_flag=True, help="Run turn by turn, without permission questions.")
@click.option("--sandbox", is_flag=True, help="Let it write only to its worktree.")
@click.option("--detach", is_flag=True, help="Create no branch. It runs in the background anyway.")
def start(
    call: Invocation, name: str, prompt: str | None, agent: str | None, enter: bool,
    headless: bool, sandbox: bool, setup: SetupMode | None, **options: Any,
) -> None:  # fmt: skip
    """Start an agent in a worktree, and leave it running.

    The worktree is made unless it exists. With -, the prompt is read from stdin.
    """
    from ramet.service import agents
    from ramet.service.create import NewRequest

    if enter and headless:
        raise InvalidInput("--attach and --headless exclude each other.", "Choose one.")
    if enter:
        _require_terminal(call)
    request = agents.StartRequest(
        NewRequest(name, **options), prompt and _text(prompt), agent, headless, sandbox, setup
    )
    with showing_installs(call) as project:
        ask = asker(call, f"ramet setup {shlex.quote(name)}")
        worktree, status, created = agents.start(project, request, ask=ask)
    if enter:
        if status.headless:
            agents.wait(call.project, [worktree])
        _attach(call, worktree)
        return
    how = "peek" if status.headless else "attach"
    say(f"Started {status.name} in '{worktree.name}'. To look: ramet {how} {shlex.quote(name)}")
    installed = created.setup.to_dict() if created and created.setup else None
    call.result({**_record(worktree, status), "setup": installed}, str(worktree.path))


_own = {it.name for it in start.params}
start.params[-2:-2] = [it for it in new.params if it.name not in _own]  # Before --path and --json.


@command("attach", "ramet attach fix-login", "ramet attach")
@click.argument("name", required=False, shell_complete=complete_worktree)
def attach(call: Invocation, name: str | None) -> None:
    """Enter an agent's terminal; without NAME, the one that has waited longest.

    Ctrl-Q leaves it running. A stopped agent is resumed, and a headless one in the foreground.
    """
    from ramet.service import agents
    from ramet.service.project import find_worktree

    project = call.project
    worktree = find_worktree(project, name) if name else agents.longest_waiting(project)
    agents.require_agent(project, worktree)
    _require_terminal(call)
    _attach(call, worktree)


def _require_terminal(call: Invocation) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise InvalidInput("Attaching needs a terminal.", "Use `ramet peek` and `ramet send`.")


def _attach(call: Invocation, worktree: "Worktree") -> None:
    from ramet.service import agents

    headless = agents.require_agent(call.project, worktree).headless
    leave = "Quit the agent to leave." if headless else f"{agents.LEAVE} leaves it running."
    say(f"Entering '{worktree.name}'. {leave}")
    status = agents.attach(call.project, worktree)
    say(_summary(worktree, status))
    call.result(_record(worktree, status))


@command(
    "send",
    'ramet send fix-login "Also add a test"',
    "pytest 2>&1 | ramet send fix-login - --wait",
    cls=_WithText,
)
@click.argument("name", shell_complete=complete_worktree)
@click.argument("text", required=False, metavar="(TEXT | -)")
@click.option("--wait", "waits", is_flag=True, help="Wait for the turn, and print the answer.")
def send(call: Invocation, name: str, text: str | None, waits: bool) -> int:
    """Give an agent its next prompt.

    It is queued until the agent is ready, and never answers a dialog. An agent that is not running
    is resumed. With -, the text is read from stdin. Without NAME, a terminal offers a choice.
    """
    from ramet.service import agents
    from ramet.service.project import find_worktree

    if text is None:
        name, text = _pick_recipient(call, name), name
    worktree = find_worktree(call.project, name)
    before = agents.require_agent(call.project, worktree)
    status = agents.send(call.project, worktree, _text(text))
    if before.state == "waiting":
        say(f"Queued. It first needs your answer: ramet attach {shlex.quote(name)}")
    elif not waits:
        say("Queued for the end of its turn." if before.mid_turn else "Sent.")
    if not waits:
        call.result(_record(worktree, status))
        return 0
    [(_, status)] = agents.wait(call.project, [worktree])
    if status.state != "done":
        say(_summary(worktree, status))
        _mention_questions([(worktree, status)])
    answer = None
    if status.state == "done":  # Without hooks, the answer is only on its screen.
        answer = _harmless(status.message or agents.peek(call.project, worktree))
    call.result(_record(worktree, status), answer)
    return _exit_code([status])


def _pick_recipient(call: Invocation, word: str) -> str:
    """`word` is the only argument: the text, unless it is a name whose text was forgotten."""
    from ramet.service.project import list_worktrees

    if any(word == it.name for it in list_worktrees(call.project)):
        example = f'ramet send {shlex.quote(word)} "Also add a test"'
        raise InvalidInput("The text to send is missing.", f"For example: {example}")
    if not (picked := pick_worktrees(click.get_current_context(), with_agent=True)):
        raise InvalidInput("Give a worktree's name and the text.", "See the names with: ramet ls")
    return picked[0]


@command("peek", "ramet peek fix-login")
@click.argument("name", cls=AgentArgument, shell_complete=complete_worktree)
def peek(call: Invocation, name: str) -> None:
    """Show an agent's screen, or its last answer."""
    from ramet.service import agents
    from ramet.service.project import find_worktree

    worktree = find_worktree(call.project, name)
    text = agents.peek(call.project, worktree)
    status = agents.require_agent(call.project, worktree)
    if not text and not call.as_json:
        say(_summary(worktree, status))
    call.result({**_record(worktree, status), "text": text}, _harmless(text))


@command("stop", "ramet stop fix-login", "ramet stop --all")
@_names_or_all
@click.option("--all", "everything", is_flag=True, help="Stop every agent that is running.")
def stop(call: Invocation, names: tuple[str, ...], everything: bool) -> None:
    """End agents' programs. `send` and `attach` resume their conversations."""
    from ramet.service import agents

    worktrees = _chosen(call, names, everything, lambda it, _: agents.has_program(call.project, it))
    for worktree in worktrees:
        agents.require_agent(call.project, worktree)
    records = []
    for worktree in worktrees:
        was_running = agents.has_program(call.project, worktree)
        status = agents.stop(call.project, worktree)
        kept = f" {count(status.queued, 'message')} stay queued." if status.queued else ""
        done = "is stopped" if was_running else "was not running"
        say(f"The agent in '{worktree.name}' {done}.{kept}")
        records.append(_record(worktree, status))
    call.result(records)


@command("wait", "ramet wait fix-login", "ramet wait --all --any --timeout 10m")
@_names_or_all
@click.option("--all", "everything", is_flag=True, help="Wait for every agent that is not stopped.")
@click.option("--any", "first", is_flag=True, help="Return as soon as one of them needs you.")
@click.option("--timeout", metavar="S", help="Give up after this long, such as 90 or 10m.")
def wait(
    call: Invocation, names: tuple[str, ...], everything: bool, first: bool, timeout: str | None
) -> int:
    """Wait until agents are done, have failed or ask something.

    The exit code is 1 if one has failed or is stopped, or if the time runs out.
    """
    from ramet.service import agents

    seconds = None if timeout is None else parse_duration(timeout)
    worktrees = _chosen(call, names, everything, lambda _, agent: agent.state != "stopped")
    pairs = agents.wait(call.project, worktrees, first=first, timeout=seconds) if worktrees else []
    call.result([_record(*pair) for pair in pairs], "\n".join(_summary(*pair) for pair in pairs))
    _mention_questions(pairs)
    return _exit_code([status for _, status in pairs])


def _chosen(
    call: Invocation,
    names: tuple[str, ...],
    everything: bool,
    is_active: "Callable[[Worktree, AgentStatus], bool]",
) -> "list[Worktree]":
    from ramet.service.project import find_worktree, list_worktrees
    from ramet.service.status import all_agents

    if bool(names) == everything:
        raise InvalidInput("Name the worktrees, or pass --all.", "See them with: ramet ls")
    if names:
        return [find_worktree(call.project, name) for name in names]
    found, everyone = all_agents(call.project), list_worktrees(call.project)
    worktrees = [it for it in everyone if it.uid in found and is_active(it, found[it.uid])]
    if not worktrees:
        say("No agent is running.")
    return worktrees


def _mention_questions(pairs: "Sequence[tuple[Worktree, AgentStatus]]") -> None:
    for worktree, status in pairs:
        if status.state == "waiting":
            say(f"To answer it: ramet attach {printable(shlex.quote(worktree.name))}")


def _text(argument: str) -> str:
    from ramet.service.agents import LONGEST_PROMPT

    # UTF-16 takes twice the room, and the limit is checked after decoding.
    return decode(sys.stdin.buffer.read(4 * LONGEST_PROMPT)) if argument == "-" else argument


def _harmless(text: str) -> str:
    return for_terminal(without_colour(text))


def _record(worktree: "Worktree", status: "AgentStatus") -> dict[str, Any]:
    return {**worktree.to_dict(), "agent": status.to_dict()}


def _summary(worktree: "Worktree", status: "AgentStatus") -> str:
    message = f": {one_line(status.message, 200)}" if status.message else ""
    return f"{printable(worktree.name)} {status.state}{message}"


def _exit_code(statuses: "Sequence[AgentStatus]") -> int:
    return int(any(status.state in ("failed", "stopped") for status in statuses))
