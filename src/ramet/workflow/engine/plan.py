"""What a plan's run does beyond its map: it words each prompt, and ticks the plan's boxes.

The boxes are ticked in one of two places, so that the plan never conflicts:

1. If the plan is committed, and nobody has changed it since, one commit on the run's branch ticks
   them whenever the map stops. It lands with the work.
2. Otherwise, or if the plan is protected, they are ticked in the file itself, once the work has
   landed.

Both read the file again, and find the tasks by id or by text, since it may have been edited.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ramet import files
from ramet.errors import InvalidInput
from ramet.git.changes import is_uncommitted
from ramet.git.commit import NO_HOOKS
from ramet.git.runner import ANY_EXIT
from ramet.jobs.model import COLLECTED
from ramet.landing.protect import matching
from ramet.landing.terms import protected_patterns
from ramet.masking import Masker
from ramet.project import Project
from ramet.text import count, printable, some
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.journal import Journal, Notes
from ramet.workflow.plans.assignments import Assignment, PlanSource, prompt
from ramet.workflow.plans.file import ticked
from ramet.workflow.runs import Item, Run, find_run, run_items
from ramet.workflow.terms import run_terms
from ramet.worktrees.model import Worktree


def plan_notes(project: Project, source: PlanSource) -> dict[str, Any]:
    """The fields of `Notes` that a plan's run begins with."""
    top = project.repo.here.run("rev-parse", "--show-toplevel", ok=ANY_EXIT).text
    file, path = Path(source.file), None
    if top and file.is_relative_to(Path(top).resolve()):
        path = file.relative_to(Path(top).resolve()).as_posix()
    if path and is_uncommitted(file.parent, file.name):
        project.notify(
            f"{printable(path)} is not committed as it is, so agents get only what their prompts "
            "quote. Its boxes are ticked once the work has landed."
        )
    return {"plan": source._asdict(), "plan_path": path}


def with_prompt(notes: Notes, value: dict[str, Any], collected: Sequence[str]) -> dict[str, Any]:
    assert notes.plan
    source = PlanSource(**notes.plan)
    name = notes.plan_path or Path(source.file).name
    text = prompt(Assignment(**value), source, name, collected)
    return {"id": value["id"], "title": value["title"], "prompt": text}


def tick_on_branch(ctx: RunContext, worktree: Worktree, items: list[Item]) -> None:
    notes, git = ctx.notes, worktree.git
    done = [item for item in items if item.status in COLLECTED]
    if not (done and (path := notes.plan_path) and (worktree.path / path).is_file()):
        return
    protected = matching(protected_patterns(ctx.project, run_terms(ctx.project, worktree)), [path])
    if not notes.plan_on_branch and (protected or not _is_unchanged(ctx, path)):
        return
    notes.plan_on_branch = True
    ctx.journal.save_notes(notes)
    _tick(ctx.project, notes, worktree.path / path, done)
    if not git.run("diff", "--quiet", "HEAD", "--", path, ok=(0, 1)).ok:
        message = f"Tick the finished tasks in {path}\n\n{some([str(it.task) for it in done], 200)}"
        git.with_env(**ctx.project.repo.identity_fallback).run(
            "commit", "--quiet", "--message", message, "--", path, config=NO_HOOKS, finish=True
        )


def tick_after_merge(project: Project, run_id: str, landed: str) -> None:
    """For `ramet merge` of a run's worktree, which after a kill may lack what was collected."""
    notes = Notes(**Journal(project, run_id, Masker()).read("notes"))
    tick_in_place(project, find_run(project, run_id), notes, landed)


def tick_in_place(project: Project, run: Run, notes: Notes, within: str | None = None) -> None:
    """Once the run's work has landed, or the part of it that the commit `within` holds."""
    if notes.plan and not notes.plan_on_branch:
        file = Path(notes.plan["file"])
        done = [item for item in run_items(project, run) if item.status in COLLECTED]
        if within:
            done = [item for item in done if project.repo.is_ancestor(str(item.head), within)]
        if _tick(project, notes, file, done):
            number = sum(len(item.value["tasks"]) for item in done)
            project.notify(f"Ticked {count(number, 'task')} in {printable(str(file))}.")


def _tick(project: Project, notes: Notes, file: Path, done: list[Item]) -> bool:
    assert notes.plan
    keys = {key for item in done for key in item.value["tasks"]}
    try:
        before = file.read_bytes()
        after = ticked(before, str(file), notes.plan["tag"], keys)
        if after != before:
            files.replace_file(file, after, file.stat().st_mode & 0o777)
    except (InvalidInput, OSError) as error:
        cause = error.message if isinstance(error, InvalidInput) else f"{file}: {error.strerror}."
        finished = some([str(item.task) for item in done], 50)
        project.notify(f"Warning: the plan's boxes are not ticked. {cause} Finished: {finished}")
        return False
    return after != before


def _is_unchanged(ctx: RunContext, path: str) -> bool:
    """Whether the user's file, the target and the run's base all hold the same plan."""
    assert ctx.notes.plan
    run = find_run(ctx.project, ctx.id)
    target = f"refs/heads/{run.target}" if run.target else run.base
    ours, theirs = ctx.project.repo.git.object_ids(f"{it}:{path}" for it in (run.base, target))
    file = Path(ctx.notes.plan["file"])
    edited = file.exists() and is_uncommitted(file.parent, file.name)
    return bool(ours) and ours == theirs and not edited
