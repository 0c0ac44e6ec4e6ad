"""Running the gate on what a worktree would land, ahead of its landing.

1. Take the work as `ramet diff` shows it, uncommitted files included. The worktree is only read,
   so its agent can go on.
2. Merge that with the target in the object store, and run the gate under a landing's terms.
3. The gate records a pass (`passes.py`). The worktree's latest result is stored too, for `ls`.
"""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput, RametError
from ramet.events import CheckChanged
from ramet.landing.gate import Gate
from ramet.landing.latest_check import CheckRecord, check_lock, save_check
from ramet.landing.model import Cancelled, RunTerms
from ramet.landing.prepare import candidate_of, target_of
from ramet.landing.terms import Terms, decide_terms
from ramet.landing.trial import try_landing
from ramet.project import Project
from ramet.worktrees.collected import require_caught_up
from ramet.worktrees.in_use import require_no_operation
from ramet.worktrees.model import Worktree
from ramet.worktrees.stacks import final_target
from ramet.worktrees.status import working_commit

CheckStatus = Literal["passed", "failed", "conflict", "blocked", "empty"]
_STATUSES: dict[str, CheckStatus] = {"rejected": "failed", "conflict": "conflict", "empty": "empty"}


class CheckRequest(NamedTuple):
    """The flags of `ramet check`."""

    worktrees: Sequence[Worktree]
    gate: str | None = None
    """Replaces every other gate, so it must come from a person."""
    into: str | None = None
    setup: SetupMode | None = None
    again: bool = False
    """Run the gate even if this tree has already passed."""


class Checked(NamedTuple):
    """What a landing of one worktree would meet now.

    `failed`: it fails the gate, or changes the protected `files`. `conflict`: it collides with the
    target in `files`. `blocked`: the check could not tell, as when the target fails by itself.
    """

    name: str
    status: CheckStatus
    message: str
    hint: str | None = None
    files: tuple[str, ...] = ()
    log: Path | None = None
    target: str | None = None
    reused: bool = False
    """Whether an earlier check's pass stood in for the gate."""

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "empty")

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "files": list(self.files), "log": self.log and str(self.log)}


def check_worktrees(
    project: Project,
    request: CheckRequest,
    *,
    cancel: threading.Event | None = None,
    terms_of: Callable[[Project, Worktree], RunTerms],
) -> list[Checked]:
    """Each is checked alone, against its target as that is now. No ref or checkout changes."""
    cancel = cancel or threading.Event()
    planned = []
    for worktree in {it.path: it for it in request.worktrees}.values():
        run, target = terms_of(project, worktree), request.into or final_target(project, worktree)
        terms = decide_terms(project, run, target=target, gate=request.gate)
        if not (terms.gate or "").strip():
            raise InvalidInput(
                f"There is no gate to check {worktree.name} with.",
                "Set `gate` in .ramet.toml, or give one with --gate 'make test'.",
            )
        planned.append((worktree, terms, target_of(project, worktree, target).ref))
    checks = []
    for worktree, terms, target_ref in planned:
        lock = check_lock(project, worktree)
        while not lock.acquire(timeout=0.2):  # After another check of it, this one may be instant.
            if cancel.is_set():
                raise Cancelled
        state = "stopped"
        try:
            project.emit(CheckChanged(worktree.name, "running"))
            checks.append(_check(project, request, worktree, terms, target_ref, cancel))
            state = checks[-1].status
        finally:
            lock.release()
            project.emit(CheckChanged(worktree.name, state))
    return checks


def _check(
    project: Project, request: CheckRequest, worktree: Worktree, terms: Terms, target_ref: str,
    cancel: threading.Event,
) -> Checked:  # fmt: skip
    name, target, command = worktree.name, target_ref.removeprefix("refs/heads/"), str(terms.gate)
    with Gate(
        project, command, setup=request.setup, cancel=cancel, sandbox=terms.sandbox, record=True,
        reuse=not request.again,
    ) as gate:  # fmt: skip
        try:
            require_no_operation(worktree, RametError)
            work = working_commit(project, worktree)
            require_caught_up(project, worktree, work)
            candidate = candidate_of(project, worktree, work, terms, target)
            start, merged, refusal = try_landing(project, candidate, target_ref, gate)
        except Cancelled:
            raise
        except RametError as error:
            return Checked(name, "blocked", error.message, error.hint, target=target)
        key = None
        if refusal:
            status = _STATUSES.get(refusal.status, "blocked")
            message = refusal.message.replace(" did not land,", " cannot land,", 1)
            hint = refusal.hint and refusal.hint.replace("land it again", "check it again")
            check = Checked(name, status, message, hint, refusal.files, refusal.log, target)
        else:
            assert merged
            key, reused = gate.pass_key(merged.commit), gate.check(merged.commit).reused
            message = f"{name} passes the gate as it would land on {target}."
            check = Checked(name, "passed", message, target=target, reused=reused)
    tree, log = project.repo.git.tree_of(work), str(check.log) if check.log else None
    save_check(
        project, worktree,
        CheckRecord(check.status, check.message, log, time.time(), tree, target, start.commit, key),
    )  # fmt: skip
    return check
