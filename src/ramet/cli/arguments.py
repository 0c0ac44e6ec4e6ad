"""The NAME argument, with shell completion and, on a terminal, a picker when it is left out."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from ramet.cli.invocation import PATH_KEY
from ramet.errors import RametError
from ramet.text import printable

if TYPE_CHECKING:
    from ramet.service.project import Project


def complete_worktree(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from ramet.service.project import recorded

    return _complete(context, start, lambda project: (it.name for it in recorded(project)))


def complete_snapshot(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    from ramet.service.remove import list_snapshots

    return _complete(context, start, lambda project: (it.name for it in list_snapshots(project)))


def _complete(
    context: click.Context, start: str, names: "Callable[[Project], Iterable[str]]"
) -> list[str]:
    from ramet.service.project import Project

    try:
        project = Project(context.meta.get(PATH_KEY, "."))
        known = set(names(project)) if project.state_dir.exists() else set()
    except RametError:
        return []
    return sorted(name for name in known if name.startswith(start))


def pick_worktrees(
    context: click.Context, *, several: bool = False, with_agent: bool = False
) -> tuple[str, ...]:
    """The names that a person picks; none without a terminal, or if there is nothing to pick."""
    if context.resilient_parsing or context.params.get("as_json"):
        return ()
    if not (os.isatty(0) and os.isatty(2)):
        return ()
    from ramet.service.project import Project, list_worktrees
    from ramet.service.status import all_agents

    project = Project(context.meta.get(PATH_KEY, "."))
    agents = all_agents(project)
    worktrees = [it for it in list_worktrees(project) if it.uid in agents or not with_agent]
    if not worktrees:
        return ()
    import questionary
    from prompt_toolkit.output import create_output

    names, choices = [it.name for it in worktrees], []
    for it in worktrees:
        agent = agents.get(it.uid)
        about = f"{agent.name}, {agent.state}" if agent else it.branch or "(detached)"
        title = f"{it.name:<{max(map(len, names))}}  {about}"
        handle = it.name if names.count(it.name) == 1 else it.id
        choices.append(questionary.Choice(printable(title), handle))
    ask: Callable[..., questionary.Question]
    ask = questionary.checkbox if several else questionary.select
    question = ask(
        f"{context.command_path}: which worktree{'s' * several}?", choices,
        use_search_filter=True, use_jk_keys=False,
        instruction="(Space marks, Enter accepts)" if several else "(Enter accepts)",
        output=create_output(always_prefer_tty=True),  # stdout may be on its way into `cd`.
    )  # fmt: skip
    picked = question.unsafe_ask()
    return tuple(picked) if several else (picked,)


class WorktreeArgument(click.Argument):
    """One name, or several with `nargs=-1`. Nothing is asked if `--all` sets `everything`."""

    with_agent = False

    def consume_value(self, ctx: click.Context, opts: Any) -> Any:
        value, source = super().consume_value(ctx, opts)
        given = isinstance(value, str) or (isinstance(value, tuple) and value)
        # With another required argument missing, the command would fail after the question.
        others = [it for it in ctx.command.params if it.required and it is not self]
        if given or others or opts.get("everything") is True:
            return value, source
        several = self.nargs == -1
        if picked := pick_worktrees(ctx, several=several, with_agent=self.with_agent):
            return picked if several else picked[0], click.core.ParameterSource.PROMPT
        return value, source


class WorktreeBeforePath(click.Argument):
    """The NAME of `NAME PATH`. A lone argument is the path, unless it is a worktree's name."""

    def consume_value(self, ctx: click.Context, opts: Any) -> Any:
        value, source = super().consume_value(ctx, opts)
        if not isinstance(value, str) or isinstance(opts.get("destination"), str):
            return value, source
        if value in complete_worktree(ctx, self, value) or not (picked := pick_worktrees(ctx)):
            return value, source
        opts["destination"] = value
        return picked[0], click.core.ParameterSource.PROMPT


class AgentArgument(WorktreeArgument):
    """Offers only the worktrees that have an agent."""

    with_agent = True


name_argument = click.argument("name", cls=WorktreeArgument, shell_complete=complete_worktree)
names_argument = click.argument(
    "names", cls=WorktreeArgument, nargs=-1, required=True, shell_complete=complete_worktree
)
names_or_all = click.argument(
    "names", cls=WorktreeArgument, nargs=-1, metavar="NAME...", shell_complete=complete_worktree
)
name_or_current = click.argument("name", default=".", shell_complete=complete_worktree)
