"""`ramet run`, `exec`, `batch` and `resume`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from ramet.cli.invocation import Invocation, command, say
from ramet.cli.run_flags import command_flags, dry_run_flag, input_flags, map_flags, run_flags
from ramet.errors import InvalidInput
from ramet.text import count, printable, some

if TYPE_CHECKING:
    from ramet.service.plans import PreparedPlan
    from ramet.service.runs import Run
    from ramet.service.workflows import Workflow

_DASHES = "ramet.dashes"


@command(
    "run",
    "ramet run examples/code-map.yml --setup none",
    "ramet run fix.yml --args 123 --gate 'make test' -y",
)
@click.argument("file", type=click.Path(path_type=Path), required=False)
@input_flags
@option("--param-file", type=click.Path(path_type=Path), help="Parameters, as JSON or YAML.")
@option("--map", "globs", metavar="GLOB", multiple=True, help="An input for each matching file.")
@option("--profile", metavar="NAME", help="Lay this profile over the workflow's env.")
@option(
    "-n", "--max-iterations", "iterations", type=int, default=1, metavar="N",
    help="Repeat the steps up to N times, while they make commits.",
)  # fmt: skip
@run_flags
@map_flags
@dry_run_flag
@option("--resume", "resumed", metavar="RUN", hidden=True)
def run(
    call: Invocation,
    file: Path | None,
    args: tuple[str, ...],
    param: tuple[str, ...],
    param_file: Path | None,
    globs: tuple[str, ...],
    resumed: str | None,
    **flags: Any,
) -> int:
    """Run a workflow in a worktree of its own, and offer to merge the result.

    Exits with 0 when done, 1 when it failed, 2 for an invalid file, 3 when some items failed, and
    130 when interrupted.
    """
    from ramet.service.workflows import (
        input_warnings,
        mapped_arguments,
        read_workflow,
        resolve_parameters,
    )

    if resumed and not flags["dry_run"]:
        del flags["dry_run"], flags["iterations"]
        return resume_with(call, resumed, param=param, **flags)
    if file is None:
        raise InvalidInput("Name the workflow's file.", "See: ramet run --help")
    if not os.path.exists(file) and os.path.exists(call.path / file):
        file = call.path / file
    workflow = read_workflow(file, say)
    for warning in input_warnings(workflow, call.path):
        say(f"Warning: {warning}")
    flags["args"] = (*args, *mapped_arguments(call.path, globs))
    if param or param_file or not flags["dry_run"]:
        flags["params"] = resolve_parameters(workflow, param, param_file)
    return start(call, workflow, source=file, **flags)


class _NoticingDashes(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_DASHES] = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise InvalidInput(
                error.format_message(),
                "If it is your program's, put -- before the program: ramet exec -- ls -l",
            ) from None


@command(
    "exec",
    "ramet exec 'claude: Fix the failing test'",
    "ramet exec 'agent: Speed up the parser' --attempts 3 --agent claude,codex",
    "ramet exec -y -- ruff format .",
    cls=_NoticingDashes,
)
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
@command_flags
@run_flags
@dry_run_flag
def exec_command(
    call: Invocation, words: tuple[str, ...], retry: int, timeout: float | None, **flags: Any
) -> int:
    """Run one command or prompt in a worktree, and commit what it changes.

    COMMAND is 'shell: ...', 'claude: ...', 'agent: ...', or a program and its arguments after --.
    """
    from ramet.service.workflows import exec_workflow

    prefixed = words[0].startswith(("shell:", "claude:", "agent:"))
    is_text = prefixed or (len(words) == 1 and not click.get_current_context().meta[_DASHES])
    if is_text and not prefixed and flags["agent"]:
        _warn_of_shell(flags)
    workflow = exec_workflow(" ".join(words) if is_text else words, retry, timeout)
    _warn(workflow)
    if not flags["dry_run"] and (below := call.project.repo.here.prefix()):
        say(f"The command runs at the top of the worktree, not in {printable(below)}")
    return start(call, workflow, **flags)


def _warn_of_shell(flags: dict[str, Any]) -> None:
    """With --agent, text without a prefix was probably meant as a prompt."""
    hint = "Begin it with 'agent: ' for a prompt, or with 'shell: ' for a command."
    if flags["attempts"]:
        raise InvalidInput("It is unclear whether COMMAND is a prompt.", hint)
    say(f"COMMAND runs in a shell, not in the agent. {hint}")


@command(
    "batch",
    "ramet batch '*.py' --command 'claude: Add type hints to ${item}'",
    "ramet batch 'docs/**/*.png' --command 'optipng ${item}' --parallel 8",
    context_settings={"allow_extra_args": True},
)
@click.argument("pattern", metavar="GLOB")
@option(
    "--command", "text", metavar="CMD", required=True,
    help="As for exec. The file is ${item}, or else is added at the end.",
)  # fmt: skip
@command_flags
@run_flags
@map_flags
@dry_run_flag
def batch(
    call: Invocation, pattern: str, text: str, retry: int, timeout: float | None, **flags: Any
) -> int:
    """Run a command for each committed file that matches, in parallel worktrees."""
    from ramet.service.project import Project
    from ramet.service.workflows import batch_workflow, matching_files

    if extra := click.get_current_context().args:
        raise InvalidInput(
            f"batch takes one pattern, but also got {some(extra)}.",
            "Quote the pattern and the command, so that the shell leaves them alone: '*.py'",
        )
    workflow = batch_workflow(text, retry, timeout)
    _warn(workflow)
    return start(call, workflow, items=matching_files(Project(call.path), pattern), **flags)


@command("resume", "ramet resume", "ramet resume 3fa85f64 --retry-failed -y")
@click.argument("reference", metavar="[RUN]", required=False)
@option("--retry-failed", is_flag=True, help="Also run the failed items again.")
@option("--commit", is_flag=True, help="Commit and collect edits that were left uncommitted.")
@option("--force", is_flag=True, help="Use the workflow's file as it is now.")
@option("--from-checkpoint", hidden=True)
@run_flags
@map_flags
@input_flags
def resume(
    call: Invocation, reference: str | None, from_checkpoint: str | None, **flags: Any
) -> int:
    """Go on with a run; by default the latest that was interrupted or failed.

    Finished steps and items do not run again. The run keeps its flags, unless you give others.
    """
    if from_checkpoint:
        say("Ignoring --from-checkpoint: a run goes on after its last finished step.")
    return resume_with(call, reference, **flags)


def resume_with(
    call: Invocation,
    reference: str | None,
    *,
    yes: bool,
    verbose: int = 0,
    detach: bool = False,
    retry_failed: bool = False,
    force: bool = False,
    param: tuple[str, ...] = (),
    **flags: Any,
) -> int:
    from ramet.service.workflows import ResumeRequest, resume_run

    changes = {
        name: value
        for name, value in flags.items()
        if value is not None and value is not False and value != ()
    }
    request = ResumeRequest(reference, retry_failed, force, changes, param, accept=yes)
    return _drive(call, verbose, resume_run, request, detach)


def start(
    call: Invocation,
    workflow: "Workflow",
    *,
    yes: bool,
    verbose: int,
    dry_run: bool,
    detach: bool,
    source: Path | None = None,
    items: list[str] | None = None,
    plan: "PreparedPlan | None" = None,
    **flags: Any,
) -> int:
    from ramet.service.workflows import RunOptions, StartRequest, check_options, start_run

    options = RunOptions(repairs=flags.pop("repairs") or 0, **flags)
    check_options(workflow, options)
    if dry_run:
        outline = workflow.describe() | {"inputs": list(options.args)}
        outline |= {"items": items} if items else {}
        call.result(outline, _describe(outline))
        return 0
    request = StartRequest(workflow, options, source, items, yes, plan)
    return _drive(call, verbose, start_run, request, detach)


def _drive(
    call: Invocation, verbose: int, drive: "Callable[..., Run]", request: object, detach: bool
) -> int:
    from ramet.cli.progress import RunDisplay
    from ramet.service import workflows

    workflows.interrupt_once()
    if detach:
        run = workflows.detach(call.project, drive, request)
    else:
        display = RunDisplay(call, bool(verbose))
        with display.showing():
            run = drive(call.project.heard_by(display.show), request, display)
    if run.status == "running":
        say(f"To follow it: ramet runs logs {run.id} -f\nTo stop it: ramet runs cancel {run.id}")
        call.result(run.to_dict(), f"Run {run.id} goes on in the background.")
        return 0
    ending = {"merged": f", merged into {run.target}", "empty": ", nothing to merge", None: ""}
    told = ending.get(run.ending, f", {run.ending}")
    undone = count(run.items.failed, "failed item") if run.items.failed else "items held back"
    status = run.status.replace("partial", f"ended with {undone}")
    call.result(run.to_dict(), f"Run {run.id} {status}{told}.")
    return run.exit_code


def _warn(workflow: "Workflow") -> None:
    for warning in workflow.warnings:
        say(f"Warning: {warning}")


def _describe(plan: dict[str, Any]) -> str:
    lines = [f"{plan['name'] or 'The workflow'} ({plan['mode']}) would run in a new worktree:"]
    for phase in ("steps", "setup", "agent_template", "reduce", "merge"):
        if not plan.get(phase):
            continue
        title = phase
        if phase == "agent_template":
            origin = some(plan["items"]) if "items" in plan else some([plan["map"]["input"]])
            title = f"map, for each of: {origin}"
        elif phase == "steps" and plan["inputs"]:
            title = (
                f"steps, for each of {count(len(plan['inputs']), 'input')}: {some(plan['inputs'])}"
            )
        lines.append(title)
        lines += [f"  {n}. {step['label']}" for n, step in enumerate(plan[phase], 1)]
    return "\n".join(lines)
