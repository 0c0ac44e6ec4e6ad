"""The flags that `run`, `exec`, `batch`, `plan` and `resume` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click import option

from ramet.cli.commands.setup import setup_option
from ramet.errors import InvalidInput
from ramet.text import parse_duration

Function = TypeVar("Function", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for add in reversed(options):
            function = add(function)
        return function

    return decorate


def _refuse_worktree(_: click.Context, __: click.Parameter, given: bool) -> None:
    if given:
        raise InvalidInput(
            "There is no --worktree flag: isolation is always on.",
            "Leave it out. Every run gets a worktree of its own.",
        )


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    return None if text is None else parse_duration(text)


run_flags = _together(
    option("-y", "--yes", is_flag=True, help="Merge the result without asking."),
    option("--squash", is_flag=True, help="Land the result as one commit."),
    option("--gate", metavar="CMD", help="Land only if this passes on the merged result."),
    option(
        "--protect", metavar="GLOB", multiple=True,
        help="Existing files that the work may not change or delete. Repeatable.",
    ),
    option("--allow-protected", is_flag=True, help="Let it change or delete protected files."),
    option("--name", metavar="NAME", help="List the run under this name, and find it by it."),
    option("-m", "--message", metavar="TEXT", help="For the commit that lands the result."),
    option(
        "--on-conflict",
        type=click.Choice(["keep", "retry", "agent", "auto", "auto,agent"]),
        help="Set a conflicting item aside, run it again, ask the agent, or settle it by rule.",
    ),
    option("--repairs", type=int, metavar="N", help="Let the agent mend a refusal, up to N times."),
    option("--agent", metavar="NAME", help="Use this agent for all prompts. A,B take turns."),
    option("--attempts", type=int, metavar="N", help="Try each job N times, and land the best."),
    option("--score", metavar="CMD", help="Prefer the attempt for which this prints the most."),
    option("--judge", metavar="AGENT", help="Have this agent choose among the best attempts."),
    option("--max-cost", type=float, metavar="USD", help="Pause once agents have spent this."),
    option("--wait-for-reset", is_flag=True, help="At a used-up plan, wait and then go on."),
    option("--detach", is_flag=True, help="Leave the run going in the background."),
    option("--sandbox", is_flag=True, help="Let steps write only in their own worktree."),
    setup_option,
    option("-v", "--verbose", count=True, help="Show all output of steps, also of items."),
    option(
        "-w", "--worktree", is_flag=True, hidden=True, is_eager=True, expose_value=False,
        callback=_refuse_worktree,
    ),
)  # fmt: skip
map_flags = _together(
    option("--parallel", "--max-parallel", type=int, metavar="N", help="Run N items at once."),
    option("--fail-fast", is_flag=True, help="Stop the map at the first failed item."),
    option("--cluster", metavar="ADDRESS", help="Run items on a Dask cluster, or on 'local'."),
    option(
        "--send",
        metavar="NAME",
        multiple=True,
        help="A secret or local file that the cluster's workers may receive.",
    ),
)
input_flags = _together(
    option("--args", metavar="VALUE", multiple=True, help="An input, as $ARG. Repeatable."),
    option("--param", metavar="NAME=VALUE", multiple=True, help="A parameter. Repeatable."),
)
command_flags = _together(
    option("--retry", type=int, default=0, metavar="N", help="Try up to N more times."),
    option("--timeout", metavar="SECONDS", callback=_seconds, help="The limit for each try."),
)
dry_run_flag = option("--dry-run", is_flag=True, help="Show the steps; create and execute nothing.")
