"""`ramet merge` and `ramet conflicts`."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ramet.cli.arguments import names_or_all
from ramet.cli.commands.setup import ask_what_to_install, setup_option
from ramet.cli.invocation import Invocation, command, say
from ramet.cli.table import table
from ramet.config.settings import OnConflict, SetupMode
from ramet.errors import InvalidInput
from ramet.text import count, printable, some

if TYPE_CHECKING:
    from ramet.service.merge import Checked, Forecast, Outcome


@command("merge", "ramet merge fix-login", "ramet merge a b c --squash --gate 'make test'")
@names_or_all
@click.option("--all", "everything", is_flag=True, help="Land every worktree that is ready.")
@click.option("--squash", is_flag=True, help="Land each worktree as one commit.")
@click.option("--rebase", is_flag=True, help="Replay its commits on the target.")
@click.option("--merge", "plain", is_flag=True, help="Merge, whatever the strategy setting says.")
@click.option("--into", metavar="BRANCH", help="Land here, not on the branch it began from.")
@click.option("--gate", metavar="CMD", help="Land only what passes this command once merged.")
@setup_option
@click.option(
    "--on-conflict",
    type=click.Choice(["keep", "agent", "auto", "auto,agent"]),
    help="Set conflicting work aside, ask an agent, or settle it by rule if the gate passes.",
)
@click.option("--commit", is_flag=True, help="Commit uncommitted changes first.")
@click.option("-m", "--message", metavar="TEXT", help="For the commits that Ramet makes.")
@click.option("--allow-protected", is_flag=True, help="Let it change or delete protected files.")
@click.option("--skip-merge-steps", is_flag=True, help="Ignore a run's own `merge:` steps.")
@click.option("--keep", is_flag=True, help="Keep the worktree afterwards.")
@click.option("--pr", is_flag=True, help="Push and open a pull request instead.")
def merge(
    call: Invocation,
    names: tuple[str, ...],
    everything: bool,
    squash: bool,
    rebase: bool,
    plain: bool,
    into: str | None,
    gate: str | None,
    setup: SetupMode | None,
    on_conflict: OnConflict | None,
    commit: bool,
    message: str | None,
    allow_protected: bool,
    skip_merge_steps: bool,
    keep: bool,
    pr: bool,
) -> int:
    """Land worktrees on their target branch, and remove them.

    They land in the order given. One that conflicts or fails the gate is set aside, and the others
    land. Your own uncommitted changes stay as they are.
    """
    from ramet.cli.gate_display import showing_gates
    from ramet.service.merge import MergeRequest, gate_of, merge_worktrees
    from ramet.service.project import find_worktree, list_worktrees

    if bool(names) == everything:
        raise InvalidInput("Name the worktrees to merge, or pass --all.", "See them with: ramet ls")
    if squash + rebase + plain > 1:
        raise InvalidInput("--merge, --squash and --rebase exclude each other.", "Choose one.")
    project = call.project
    worktrees = [find_worktree(project, name) for name in names] or list_worktrees(project)
    if call.interactive and not pr:
        _offer_fast_forward(call, [into] if into else [it.target for it in worktrees if it.target])
    ecosystems = None
    asks = (setup or project.settings.setup) == "prompt" and call.interactive
    if asks and worktrees and gate_of(project, worktrees[0], gate):
        ecosystems = [it.label for it in ask_what_to_install(call, worktrees[0].path)]
    request = MergeRequest(
        worktrees,
        strategy="squash" if squash else "rebase" if rebase else "merge" if plain else None,
        into=into,
        gate=gate,
        setup=setup,
        ecosystems=ecosystems,
        commit=commit,
        keep=keep,
        pull_request=pr,
        message=message,
        skip_unready=everything,
        on_conflict=on_conflict,
        allow_protected=allow_protected,
        attended=not everything,
        skip_merge_steps=skip_merge_steps,
    )
    with showing_gates() as listener:
        outcomes = merge_worktrees(project.heard_by(listener), request)
    if not outcomes:
        say("There are no worktrees to merge.")
    done = [outcome.message for outcome in outcomes if outcome.ok]
    call.result([outcome.to_dict() for outcome in outcomes], "\n".join(done))
    failed = [outcome for outcome in outcomes if not outcome.ok]
    explain(call, failed)
    return 1 if failed else 0


def _offer_fast_forward(call: Invocation, targets: list[str]) -> None:
    """Landing on a target that is behind would leave the user with a merge of their own to do."""
    from ramet.service.merge import fast_forward, targets_behind

    for branch, upstream in targets_behind(call.project, targets).items():
        behind = f"{branch} is {count(upstream.ahead, 'commit')} behind {upstream.name}."
        if click.confirm(printable(f"{behind} Fast-forward it first?"), default=True, err=True):
            fast_forward(call.project, branch)


def explain(call: Invocation, failed: "Sequence[Outcome | Checked]") -> None:
    from ramet.service.merge import excerpt

    for outcome, following in zip(failed, [*failed[1:], None], strict=False):
        named = outcome.message.startswith((f"{outcome.name} ", f"{outcome.name}:"))
        say(outcome.message if named else f"{outcome.name}: {outcome.message}")
        if following and (following.log, following.hint) == (outcome.log, outcome.hint):
            continue
        if outcome.log:
            # A conflict's log is an agent's transcript, whose end explains nothing.
            lines = [] if outcome.status == "conflict" else excerpt(outcome.log)
            say("\n".join([*lines, f"  Output: {outcome.log}"]))
        if outcome.hint:
            say(f"  Hint: {outcome.hint}")
        gate_failed = outcome.status in ("rejected", "failed") and outcome.log
        if gate_failed and _has_agent(call, outcome.name):
            name, log = shlex.quote(outcome.name), shlex.quote(str(outcome.log))
            prompt = f'"Your work fails this check. Fix it: $(tail -n 100 {log})"'
            say(f"  To send it back: ramet sync {name} && ramet send {name} {prompt}")


def _has_agent(call: Invocation, name: str) -> bool:
    from ramet.service.project import recorded
    from ramet.service.status import all_agents

    agents = all_agents(call.project)
    return any(it.name == name and it.uid in agents for it in recorded(call.project))


@command("conflicts", "ramet conflicts")
def conflicts(call: Invocation) -> None:
    """Show which worktrees will collide, and an order to land them in.

    Uncommitted and untracked work counts. Nothing is changed.
    """
    from ramet.service.merge import forecast

    result = forecast(call.project)
    call.result(result.to_list(), _describe(result))


def _describe(result: "Forecast") -> str:
    if not result.names:
        return "There are no worktrees."
    if not result.order:
        return "No worktree has work to land."
    order = f"Suggested order: {' '.join(map(printable, result.clean))}"
    if not result.collisions:
        return f"No conflicts among {count(len(result.names), 'worktree')}.\n{order}"
    details = [
        f"{printable(it.a)} and {printable(it.b)}: {some(it.files, 10) or 'a renamed directory'}"
        + " (rules can resolve this)" * ((it.a, it.b) in result.answered)
        for it in result.collisions
    ]
    later = " ".join(map(printable, result.order[len(result.clean) :]))
    advice = [order, f"Then, resolving conflicts: {later}"]
    if not result.clean:
        advice = [f"Suggested order, resolving conflicts: {later}"]
    if result.answered:
        advice.append("To use the rules: ramet merge --on-conflict auto NAME...")
    return "\n".join([_matrix(result), "", *details, "", *advice])


def _matrix(result: "Forecast") -> str:
    """Each cell counts conflicting files. Worktrees that collide with nothing are left out."""
    cells: dict[tuple[str, str | None], str] = {}
    for collision in result.collisions:
        files = str(len(collision.files) or 1)
        if collision.with_target:
            cells[collision.a, None] = files
        else:
            cells[collision.a, collision.b] = cells[collision.b, collision.a] = files
    names = [name for name in result.names if any(name == row for row, _ in cells)]
    rows = [
        [
            f"[{number}] {name}",
            *("-" if other == name else cells.get((name, other), ".") for other in [None, *names]),
        ]
        for number, name in enumerate(names, 1)
    ]
    header = ["", "target", *(f"[{number}]" for number in range(1, len(names) + 1))]
    return table(header, rows, dict.fromkeys(cells.values(), "red"))
