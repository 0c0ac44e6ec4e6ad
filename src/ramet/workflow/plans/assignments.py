"""Turning a plan into a map: each item is what one agent is asked to do."""

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import some
from ramet.workflow.adhoc import command_step
from ramet.workflow.format.models import Workflow
from ramet.workflow.graph import earliest_first, levels
from ramet.workflow.plans.file import read_plan
from ramet.workflow.plans.model import Grouping, Plan, Task

PLAN_PARALLEL = 5
_LONGEST_CONTEXT = 8000
_MOST_DONE_SHOWN = 100
_RULES = (
    "Do only this part of the plan; other agents do the rest. Work in the current directory. "
    "Leave the plan's file alone, because its boxes are ticked for you. "
    "What you change is committed when you finish."
)


class Assignment(NamedTuple):
    """A task or a group of tasks. It is stored as the value of the map's item."""

    id: str
    title: str
    needs: list[str]
    after: list[str]
    tasks: list[str]
    """The keys of the tasks to tick."""
    brief: str


class PlanSource(NamedTuple):
    """What a run remembers of its plan, beside the items."""

    file: str
    tag: str | None
    context: str
    done: list[str]
    """The tasks that were done before the run."""


class PreparedPlan(NamedTuple):
    plan: Plan
    source: PlanSource
    assignments: list[Assignment]
    warnings: list[str]

    def rounds(self) -> list[list[Assignment]]:
        """What would run together, if every agent took equally long."""
        jobs = self.assignments
        positions = {job.id: at for at, job in enumerate(jobs)}
        waits = [[positions[it] for it in (*job.needs, *job.after)] for job in jobs]
        return [[jobs[at] for at in level] for level in levels(waits)]

    def to_dict(self) -> dict[str, Any]:
        rounds = [[job.id for job in level] for level in self.rounds()]
        return {
            "tasks": [task.to_dict() for task in self.plan.tasks], "tag": self.plan.tag,
            "rounds": rounds, "most_at_once": max(map(len, rounds), default=0),
            "warnings": self.warnings,
        }  # fmt: skip


def prepare_plan(file: Path, group: Grouping = "task", tag: str | None = None) -> PreparedPlan:
    """It needs no repository, so that `--dry-run` works anywhere."""
    if group not in ("task", "story", "phase"):
        raise InvalidInput(f"{group!r} is not a way to group.", "Use task, story or phase.")
    plan = read_plan(file, tag)
    if group != "task" and not any(getattr(task, group) for task in plan.tasks):
        marks = "labels like [US1]" if group == "story" else "headings"
        raise InvalidInput(
            f"--group {group} needs {marks}, and the plan has none.", "Leave it out."
        )
    tasks, waiting = _runnable(plan.tasks)
    warnings = list(plan.warnings)
    if waiting:
        warnings.append(f"Left out, since they need a deferred task: {some(waiting)}")
    done = [f"{task.id} {task.title}" for task in plan.tasks if task.done]
    source = PlanSource(str(file.resolve()), plan.tag, plan.context[:_LONGEST_CONTEXT], done)
    return PreparedPlan(plan, source, _assign(tasks, group), warnings)


def plan_workflow(prepared: PreparedPlan, retries: int, timeout: float | None) -> Workflow:
    action = {"agent": "${item.prompt}", "name": "${item.id}: ${item.title}"}
    spec = {
        "input": "the plan's tasks", "id": "id", "needs": "needs", "after": "after",
        "max_parallel": PLAN_PARALLEL, "agent_template": [command_step(action, retries, timeout)],
    }  # fmt: skip
    name = f"plan {Path(prepared.source.file).name}"
    return Workflow.model_validate({"name": name, "mode": "mapreduce", "map": spec})


def prompt(job: Assignment, source: PlanSource, name: str, collected: Sequence[str]) -> str:
    """`name` is what the agent should call the plan, and `collected` is what this run has done."""
    done = [f"- {it[:200]}" for it in (*source.done, *collected)]
    if (hidden := len(done) - _MOST_DONE_SHOWN) > 0:
        done[:hidden] = [f"- {hidden} earlier tasks"]
    parts = {
        f"Your task, from the plan {name}": job.brief,
        "About the plan": source.context,
        "Already done, and in your working directory": "\n".join(done),
        "Rules": _RULES,
    }
    return "\n\n".join(f"{title}:\n\n{text}" for title, text in parts.items() if text) + "\n"


def _runnable(tasks: list[Task]) -> tuple[list[Task], list[str]]:
    """The open tasks that can run, and the ids of those that a deferred one holds back."""
    stuck = {task.id for task in tasks if task.skipped == "deferred"}
    needs = {task.id: task.needs for task in tasks if task.is_open}
    for name in TopologicalSorter(needs).static_order():
        if not stuck.isdisjoint(needs.get(name, ())):
            stuck.add(name)
    free = [task for task in tasks if task.is_open and task.id not in stuck]
    return free, [name for name in needs if name in stuck]


def _assign(tasks: list[Task], group: Grouping) -> list[Assignment]:
    groups: dict[str, tuple[str, list[Task]]] = {}
    used = Counter(task.id for task in tasks)
    for label, members in _grouped(tasks, group):
        if not label:
            groups |= {task.id: (task.title, [task]) for task in members}
            continue
        used[stem := label if group == "story" else "phase"] += 1
        name = stem if used[stem] == 1 and group == "story" else f"{stem}-{used[stem]}"
        groups[name] = (members[0].phase or label, members)
    owners = {task.id: name for name, (_, members) in groups.items() for task in members}
    jobs = []
    for name, (title, members) in groups.items():
        needs = dict.fromkeys(owners.get(it, name) for task in members for it in task.needs)
        after = dict.fromkeys(owners.get(it, name) for task in members for it in task.after)
        notes = dict.fromkeys(it for task in members for it in task.notes.split("\n\n") if it)
        where = "\n".join(notes)[:_LONGEST_CONTEXT]
        brief = "\n".join(task.text for task in members)
        jobs.append(
            Assignment(
                name, title, [it for it in needs if it != name],
                [it for it in after if it != name and it not in needs],
                [task.key for task in members],
                brief + (f"\n\nIts place in the plan:\n\n{where}" if where else ""),
            )
        )  # fmt: skip
    return jobs


def _grouped(tasks: list[Task], group: Grouping) -> list[tuple[str, list[Task]]]:
    """Only neighbours in the order of running are grouped, so that groups form no cycle."""
    if group == "task":
        return [("", tasks)]
    positions = {task.id: at for at, task in enumerate(tasks)}
    waits = [[positions[it] for it in (*t.needs, *t.after) if it in positions] for t in tasks]
    ordered = (tasks[at] for at in earliest_first(waits))
    return [(it, list(run)) for it, run in groupby(ordered, lambda task: getattr(task, group))]
