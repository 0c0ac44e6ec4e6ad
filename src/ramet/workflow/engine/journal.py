"""Writing one run's records, which `workflow/runs.py` reads.

A change and its event are written in one transaction, so that a follower never sees one without
the other. No secret is stored: text is masked, and values that `resume` needs again are sealed,
which replaces each secret by its name. A workflow that spells out a secret is not stored at all,
and neither is a parameter that feeds one; `resume` reads the file again, or asks for the value.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ramet.agents.results import Usage
from ramet.errors import InvalidInput, RametError
from ramet.events import (
    Event,
    ItemChanged,
    PhaseStepEnded,
    QuestionChanged,
    RunStarted,
    RunUsage,
    StepEnded,
)
from ramet.jobs.model import Author, Job, JobStatus, Repair, Rival, job_id
from ramet.masking import Masker
from ramet.project import Project
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.format.models import Workflow
from ramet.workflow.runs import OWN_STEPS, Run
from ramet.workflow.steps.parameters import resolve_parameters

_JSON_COLUMNS = frozenset(
    ("value", "leftovers", "options", "notes", "usage", "needs", "after", "author", "repair")
)
_ARGUMENTS = "--args"


@dataclass
class Notes:
    """What a run has decided or found out, stored so that `resume` uses the same."""

    origin: str
    """The commit at which it began."""
    process: str = ""
    """The tag of the git calls of the process that drove it last."""
    trace: str | None = None
    digest: str = ""
    """A hash of the workflow, by which `resume` sees that its file has changed."""
    withheld: list[str] = field(default_factory=list)
    """The parameters that feed a secret, and so were not stored. `--args` stands for those."""
    ecosystems: list[str] | None = None
    """The labels of the ecosystems to install. None while nobody has chosen."""
    iteration_starts: dict[str, str] = field(default_factory=dict)
    items_loaded: bool = False
    provided: list[str] | None = None
    """The untracked files that setup made."""
    gate: str | None = None
    """The run's own gate, masked. A later `ramet merge` uses it too."""
    protect: list[str] = field(default_factory=list)
    merge_steps: bool = False
    holds: list[str] = field(default_factory=list)
    """Changes to the shared git state. With any, only a person can land the run."""
    warning: str | None = None
    """What the summary points out about the work, such as deleted tests."""
    committed: int = 0
    """How many items `resume --commit` has committed."""
    plan_used_up: bool = False
    """Whether that is why it is paused. Otherwise it has reached its cost limit."""
    plan: dict[str, Any] | None = None
    """The `PlanSource` of `ramet plan`."""
    plan_path: str | None = None
    """Of the plan's file from the top of the repository, if it is in there."""
    plan_on_branch: bool = False
    """Whether its boxes are ticked on the run's branch."""


class Journal:
    """Safe to share between threads. It masks or seals all that it is given."""

    def __init__(self, project: Project, run_id: str, mask: Masker) -> None:
        self._store = project.store
        self._project = project
        self._run = run_id
        self.mask = mask

    def create(self, **columns: Any) -> None:
        row = {"id": self._run, "status": "running", "created_at": time.time(), **columns}
        self._store.insert("runs", self._encoded(row))

    def read(self, column: str) -> Any:
        value = self._store.query(f"SELECT {column} FROM runs WHERE id = ?", (self._run,))[0][0]
        return self.mask.unseal(json.loads(value)) if column in _JSON_COLUMNS else value

    def update(self, event: Event | None = None, **columns: Any) -> None:
        with self._store.transaction():
            self._update("runs", "id = :run", columns)
            if event:
                self._emit(event)

    def announce(self, event: Event) -> None:
        with self._store.transaction():
            self._emit(event)

    def save_notes(self, notes: Notes) -> None:
        self.update(notes=asdict(notes))

    def add_items(self, rows: Iterable[dict[str, Any]], notes: Notes) -> None:
        with self._store.transaction():
            for number, columns in enumerate(rows):
                row = {"run": self._run, "number": number, **columns}
                self._store.insert("run_items", self._encoded(row))
            self.save_notes(notes)

    def jobs(self) -> list[Job]:
        query = f"SELECT {', '.join(Job._fields)} FROM run_items WHERE run = ? ORDER BY number"
        jobs = []
        for row in self._store.query(query, (self._run,)):
            job = Job(
                **{k: json.loads(row[k]) if k in _JSON_COLUMNS else row[k] for k in Job._fields}
            )
            author, repair = job.author and Author(*job.author), job.repair and Repair(*job.repair)
            jobs.append(job._replace(author=author or None, repair=repair or None))
        return jobs

    def rivals(self, job: Job) -> list[Rival]:
        rows = self._store.query(
            "SELECT record FROM run_rivals WHERE run = ? AND item = ? AND number = ?"
            " ORDER BY rival",
            (self._run, job.number, job.attempts),
        )
        return [Rival.from_record(json.loads(row[0])) for row in rows]

    def save_rivals(self, rivals: Sequence[Rival]) -> None:
        with self._store.transaction():
            for rival in rivals:
                record = json.dumps(self.mask.data(rival.to_record()))
                self._store.execute(
                    "INSERT OR REPLACE INTO run_rivals VALUES (?, ?, ?, ?, ?)",
                    (self._run, rival.job, rival.number, rival.rival, record),
                )

    def item_value(self, number: int) -> Any:
        rows = self._store.query(
            "SELECT value FROM run_items WHERE run = ? AND number = ?", (self._run, number)
        )
        return self.mask.unseal(json.loads(rows[0][0]))

    def update_item(self, number: int, status: JobStatus, **columns: Any) -> None:
        with self._store.transaction():
            self._update(
                "run_items", f"run = :run AND number = {number}", {"status": status, **columns}
            )
            self._emit(ItemChanged(status, columns.get("error")).but(item=job_id(number)))

    def requeue(self, statuses: Sequence[JobStatus]) -> None:
        """Give the items in these states a new attempt."""
        marks = ", ".join("?" * len(statuses))
        self._store.execute(
            "UPDATE run_items SET status = 'pending', base = NULL, repairs = 0, repair = 'null'"
            f" WHERE run = ? AND status IN ({marks})",
            (self._run, *statuses),
        )

    def add_step(self, phase: str, item: int | None, report: StepEnded) -> None:
        row = report.encode()[1] | {"run": self._run, "phase": phase, "item": item}
        row["usage"] = Usage.from_dict(report.usage)
        with self._store.transaction():
            self._store.insert("run_steps", self._encoded(row))
            if item is None:
                self._emit(PhaseStepEnded(phase, report.number, report.label, report.status))

    def save_conversation(self, item: int | None, conversation: dict[str, Any]) -> None:
        self._store.execute(
            "INSERT OR REPLACE INTO run_conversations VALUES (?, ?, ?)",
            (self._run, OWN_STEPS if item is None else item, json.dumps(conversation)),
        )

    def add_usage(self, item: int | None, usage: Usage) -> Usage:
        """Returns the run's new total."""
        with self._store.transaction():
            total = Usage.from_dict(self.read("usage")) + usage
            self._update("runs", "id = :run", {"usage": total})
            if item is not None:
                where = f"run = :run AND number = {item}"
                rows = self._store.query(
                    f"SELECT usage FROM run_items WHERE {where}", {"run": self._run}
                )
                own = Usage.from_dict(json.loads(rows[0][0])) + usage
                self._update("run_items", where, {"usage": own})
            self._emit(RunUsage(total.to_dict()))
        return total

    def _update(self, table: str, where: str, columns: dict[str, Any]) -> None:
        settings = ", ".join(f"{name} = :{name}" for name in columns)
        self._store.execute(
            f"UPDATE {table} SET {settings} WHERE {where}",
            self._encoded(columns) | {"run": self._run},
        )

    def _emit(self, event: Event) -> None:
        # The time before a resume or an answer is not the run's own.
        answered = isinstance(event, QuestionChanged) and event.text is None
        self._store.execute(
            "UPDATE runs SET seen_at = :now, idle_seconds = idle_seconds + :was_idle"
            " * max(0, :now - coalesce(seen_at, :now)) WHERE id = :run",
            {
                "now": time.time(),
                "was_idle": answered or isinstance(event, RunStarted),
                "run": self._run,
            },
        )
        self._project.emit(event.masked(self._storable).but(run=self._run))

    def _storable(self, text: str) -> str:
        return self.mask(text).encode(errors="replace").decode()

    def _encoded(self, columns: dict[str, Any]) -> dict[str, Any]:
        def encode(name: str, value: Any) -> Any:
            if isinstance(value, Usage):
                return json.dumps(value.to_dict())
            if name == "notes":
                return json.dumps(value)
            if isinstance(value, Author | Repair):
                return json.dumps(self.mask.data(list(value)))
            if name == "options":  # Of their numbers, only a parameter can be a secret.
                sealed = {k: self.mask.seal(it, numbers=k == "params") for k, it in value.items()}
                return json.dumps(sealed)
            if name in _JSON_COLUMNS:
                return json.dumps(self.mask.seal(value, numbers=name == "value"))
            if name in ("name", "label", "error", "hint", "output") and value:
                return self._storable(value)
            return value

        return {name: encode(name, value) for name, value in columns.items()}


def first_mask(workflow: Workflow) -> Masker:
    """The secrets that are known before there is a worktree."""
    return Masker(
        {
            name: os.environ.get(secret.key, "")
            for name, secret in workflow.secrets.items()
            if secret.provider == "env"
        }
    )


def saved_columns(workflow: Workflow, options: RunOptions, notes: Notes) -> dict[str, Any]:
    """The row's `workflow`, `options` and `notes`. It updates the notes."""
    texts = [
        text
        for entry in workflow.env.values()
        if entry.secret
        for text in (entry.value, entry.when_true, entry.when_false)
        if text
    ]
    used = set(re.findall(r"\$\{?(\w+)", " ".join(texts)))
    notes.digest = _digest(workflow)
    notes.protect, notes.merge_steps = [*workflow.protect, *options.protect], bool(workflow.merge)
    notes.withheld = sorted(used & options.params.keys())
    params = {name: value for name, value in options.params.items() if name not in used}
    options = replace(options, params=params)
    if options.args and any(re.fullmatch(r"\d+|ARG(_\d+)?", name) for name in used):
        notes.withheld.append(_ARGUMENTS)
        options = replace(options, args=())
    spelled_out = any(not re.fullmatch(r"\$\{?\w+\}?", text) for text in texts)
    return {
        "workflow": None if spelled_out else workflow.model_dump_json(),
        "options": asdict(options),
        "notes": asdict(notes),
    }


def saved_workflow(project: Project, run: Run, journal: Journal, reload: bool) -> Workflow:
    """The workflow that the run began with; with `reload`, its file as it is now."""
    saved = journal.read("workflow")
    if not run.source:
        if saved is None:
            raise RametError(f"The workflow of run {run.id} was not stored.", "Start a new run.")
        return Workflow.model_validate_json(saved)
    try:
        current = load_workflow(Path(run.source))
    except InvalidInput:
        if reload or saved is None:
            raise
        return Workflow.model_validate_json(saved)
    if reload and current.mode != run.mode:
        raise InvalidInput(f"{run.source} is no longer a {run.mode} workflow.", "Start a new run.")
    if reload or _digest(current) == journal.read("notes")["digest"]:
        return current
    hint = "To go on with the file as it is now, resume with --force."
    if saved is None:
        raise RametError(f"{run.source} has changed since the run began.", hint)
    project.notify(f"{run.source} has changed; the run keeps the version it began with. {hint}")
    return Workflow.model_validate_json(saved)


def saved_options(
    journal: Journal, workflow: Workflow, changes: dict[str, Any], param_pairs: Sequence[str]
) -> RunOptions:
    options = RunOptions.from_dict(journal.read("options"))
    withheld = journal.read("notes")["withheld"]
    if changes.get("args") and _ARGUMENTS not in withheld:
        raise InvalidInput("A run's inputs cannot be changed.", "Resume it without --args.")
    options = replace(options, **changes)
    given = {pair.partition("=")[0] for pair in param_pairs} | {_ARGUMENTS * bool(options.args)}
    if missing := [name for name in withheld if name not in given]:
        flag = _ARGUMENTS if missing[0] == _ARGUMENTS else f"--param {missing[0]}=..."
        raise InvalidInput(f"{flag} feeds a secret, so it was not stored.", "Give it again.")
    pairs = [*as_pairs(options.params), *param_pairs]
    fresh = resolve_parameters(workflow, pairs)
    return replace(
        options, params=fresh | {k: v for k, v in options.params.items() if k not in given}
    )


def as_pairs(params: Mapping[str, Any]) -> list[str]:
    """Parameters as `--param` would give them."""
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in params.items()
        if value is not None
    ]


def _digest(workflow: Workflow) -> str:
    # Stored digests were made before these keys existed.
    unused = {key for key in ("id", "needs", "after") if not getattr(workflow.map, key, None)}
    top = [
        "source",
        "warnings",
        *(key for key in ("gate", "protect") if not getattr(workflow, key)),
    ]
    left_out: dict[str, Any] = {**dict.fromkeys(top, True), "map": unused}
    text = workflow.model_dump_json(exclude=left_out)
    return hashlib.sha256(text.encode()).hexdigest()
