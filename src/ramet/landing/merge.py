"""Landing worktrees.

1. Decide each worktree's terms, lease it and check it, so that a refusal comes before any change.
2. Commit if asked, run the `pre_merge` hook, and pin the commit that is to land (`prepare.py`).
3. Hand the commits to the queue of their target, or open pull requests. In a stack the parent goes
   first, and its children then follow it to its target.
4. Remove the worktrees that landed, unless something still needs them.

Nothing here needs a record of its own. After a kill, the queue finds the work already landed, and
the same command goes on to the removal.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ramet.config.settings import OnConflict, SetupMode
from ramet.errors import (
    InvalidInput,
    RametError,
)
from ramet.events import Event, LandingEnded, LandingStarted, WorktreeChanged
from ramet.landing.gate import Gate, require_proof
from ramet.landing.model import Candidate, Outcome, RunTerms, Strategy
from ramet.landing.prepare import prepare, require_ready, respect_occupant
from ramet.landing.protect import deleted_tests_warning
from ramet.landing.pull_requests import propose
from ramet.landing.queue import land
from ramet.landing.recovery import recover_landings
from ramet.landing.resolve import Resolver
from ramet.landing.target import Target
from ramet.landing.terms import Terms, decide_terms
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.changes.inventory import uncommitted
from ramet.worktrees.conversations import stop_agent
from ramet.worktrees.in_use import lease, require_turn_over, stranger_in, who_else_is_working
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import refreshed
from ramet.worktrees.remove import remove_despite_leftovers, remove_worktree
from ramet.worktrees.stacks import (
    ancestors_of,
    follow_landed_parents,
    generations,
    hand_over_children,
    landed_parent,
    parent_of,
)


class _Entry(NamedTuple):
    worktree: Worktree
    target: Target
    candidate: Candidate
    run: str | None
    warning: str | None


class MergeRequest(NamedTuple):
    """The flags of `ramet merge`. `terms.py` says how they combine with the settings and a run."""

    worktrees: Sequence[Worktree]
    strategy: Strategy | None = None
    """None leaves it to the run and the setting."""
    into: str | None = None
    gate: str | None = None
    """Replaces every other gate, so it must come from a person."""
    extra_gate: str | None = None
    """Must pass besides the other gates."""
    setup: SetupMode | None = None
    ecosystems: Sequence[str] | None = None
    commit: bool = False
    keep: bool = False
    pull_request: bool = False
    message: str | None = None
    skip_unready: bool = False
    """Leave out unfinished runs, and report an unready worktree as blocked instead of raising."""
    on_conflict: OnConflict | None = None
    resolver: Resolver | None = None
    allow_protected: bool = False
    attended: bool = False
    """A person chose these worktrees, so a run that changed the shared git state may land."""
    skip_merge_steps: bool = False
    """Land a run's worktree through the queue, although its workflow has `merge:` steps."""


class RunHooks(NamedTuple):
    """Landing knows nothing of runs, so a caller that may be given a run's worktree passes this."""

    terms_of: Callable[[Project, Worktree], RunTerms] = lambda *_: RunTerms()
    record_merged: Callable[[Project, str, str], None] = lambda *_: None
    """Gets the run's id, and its commit that has landed."""
    merge_by_steps: Callable[[str, Worktree], Outcome] | None = None
    open_gate: Callable[[str], Gate] | None = None
    """The run's own gate for a command, which has its variables and knows earlier verdicts."""


def merge_worktrees(
    project: Project,
    request: MergeRequest,
    *,
    cancel: threading.Event | None = None,
    runs: RunHooks | None = None,
) -> list[Outcome]:
    """Land each worktree on its target. A conflict or a failed gate is an outcome, not an error."""
    if request.pull_request and request.strategy not in (None, "merge"):
        raise InvalidInput(
            f"A pull request cannot be combined with --{request.strategy}.",
            "Choose how it lands when you accept it.",
        )
    if request.gate is not None and not request.gate.strip():
        raise InvalidInput("The gate's command is empty.", "Give one, such as 'make test'.")
    project.settings.require_trust("pre_merge")
    recover_landings(project)
    with project.repo.keep_git_running(), ExitStack() as stack:
        return _Merge(project, request, runs or RunHooks(), cancel, stack).run()


class _Merge:
    def __init__(
        self, project: Project, request: MergeRequest, runs: RunHooks,
        cancel: threading.Event | None, stack: ExitStack,
    ) -> None:  # fmt: skip
        self._project, self._request, self._runs = project, request, runs
        self._cancel, self._stack = cancel, stack
        self._gates: dict[tuple[str, bool], Gate] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._under_way: dict[str, Worktree] = {}
        self._told: set[str] = set()

    def run(self) -> list[Outcome]:
        project, request = self._project, self._request
        unique = {worktree.uid: worktree for worktree in request.worktrees}
        following = () if request.into else request.worktrees
        everyone = follow_landed_parents(project, following, upstream_too=request.pull_request)
        ready, with_steps = [], []
        for worktree in unique.values():
            run = self._runs.terms_of(project, worktree)
            if request.skip_unready and run.unfinished:
                project.notify(f"Leaving out {worktree.name}, whose run has not finished.")
            elif run.merge_steps and not (request.skip_merge_steps or request.pull_request):
                with_steps.append((worktree, run))
            else:
                bottom = [worktree, *ancestors_of(worktree, everyone)][-1]
                terms = self._terms(run, request.into or bottom.target)
                if not request.pull_request:
                    policy = request.on_conflict or project.settings.on_conflict
                    require_proof(policy, terms.gate is not None)
                if admitted := self._admit(worktree, terms):
                    ready.append((*admitted, terms))
        self._stack.callback(self._end_the_rest)
        for worktree in (*(it[0] for it in ready), *(it[0] for it in with_steps)):
            self._under_way[worktree.uid] = worktree
            project.emit(LandingStarted(worktree.name, request.into or worktree.target))
        for generation in generations([it[0] for it in ready], everyone):
            queues: dict[tuple[str, Gate | None, Strategy], list[_Entry]] = {}
            for worktree, target, terms in (it for it in ready if it[0] in generation):
                place = self._after_parent(worktree, target, parent_of(worktree, everyone))
                if place and (entry := self._prepare(*place, terms)):
                    key = (entry.target.ref, self._gate(terms), self._strategy(entry, terms))
                    queues.setdefault(key, []).append(entry)
            for (target_ref, gate, strategy), entries in queues.items():
                self._land(entries, target_ref, gate, strategy)
        for worktree, run in with_steps:
            self._decide(worktree, self._by_steps(worktree, run))
        return [self._outcomes[uid] for uid in unique if uid in self._outcomes]

    def _terms(self, run: RunTerms, target: str | None) -> Terms:
        request = self._request
        return decide_terms(
            self._project.relayed(self._tell_once), run, target=target, gate=request.gate,
            extra_gate=request.extra_gate, allow_protected=request.allow_protected,
            strategy=request.strategy, message=request.message,
        )  # fmt: skip

    def _tell_once(self, event: Event) -> None:
        if (line := str(event.line)) not in self._told:
            self._told.add(line)
            self._project.emit(event)

    def _admit(self, worktree: Worktree, terms: Terms) -> tuple[Worktree, Target] | None:
        project, request = self._project, self._request
        try:
            self._stack.enter_context(lease(project, worktree))
            current = refreshed(project, worktree)
            require_turn_over(project, current)
            respect_occupant(project, current, commit=request.commit, sweeping=request.skip_unready)
            return current, require_ready(project, current, request.into, request.commit, terms)
        except RametError as error:
            if not request.skip_unready:
                raise
            self._decide(worktree, Outcome.of_error(worktree.name, error))
            return None

    def _after_parent(
        self, worktree: Worktree, target: Target, parent: Worktree | None
    ) -> tuple[Worktree, Target] | None:
        """Where it lands, now that its parent has had its turn. None if it must stay."""
        project, request = self._project, self._request
        if not parent or not (before := self._outcomes.get(parent.uid)):
            if request.into or not (gone := landed_parent(project, worktree, upstream_too=True)):
                return worktree, target
            message = f"{worktree.name} is stacked on {gone.name}, which has landed on the remote."
            hint = f"Pull {gone.target}, and land it again."
            self._decide(worktree, Outcome(worktree.name, "blocked", message, hint))
            return None
        if not before.ok:
            message = f"{worktree.name} is stacked on {parent.name}, which did not land."
            hint = f"Land {parent.name} first."
            self._decide(worktree, Outcome(worktree.name, "blocked", message, hint))
            return None
        if request.pull_request or request.into or not before.target:
            return worktree, target
        hand_over_children(project, parent, before.target)
        return refreshed(project, worktree), Target(project, f"refs/heads/{before.target}")

    def _prepare(self, worktree: Worktree, target: Target, terms: Terms) -> _Entry | None:
        project, request = self._project, self._request
        prepared = prepare(project, worktree, target, request.commit, terms)
        # Read only now, because the hook may have added a hold.
        run = self._runs.terms_of(project, worktree)
        if isinstance(prepared, Candidate):
            prepared = self._held(worktree, run) or prepared
        if isinstance(prepared, Outcome):
            self._decide(worktree, prepared._replace(target=target.branch))
            return None
        # A run's summary has said it already.
        warning = None if run.run else deleted_tests_warning(project, target.ref, prepared.commit)
        return _Entry(worktree, target, prepared, run.run, warning)

    def _held(self, worktree: Worktree, run: RunTerms) -> Outcome | None:
        if run.holds and not self._request.attended:
            return held_outcome(worktree.name, run.holds)
        for hold in run.holds:
            self._project.notify(f"Warning: {hold}")
        return None

    def _gate(self, terms: Terms) -> Gate | None:
        if terms.gate is None:
            return None
        if self._runs.open_gate:
            return self._runs.open_gate(terms.gate)
        if (key := (terms.gate, terms.sandbox)) not in self._gates:
            gate = Gate(
                self._project, terms.gate, setup=self._request.setup,
                ecosystems=self._request.ecosystems, cancel=self._cancel, sandbox=terms.sandbox,
            )  # fmt: skip
            self._gates[key] = self._stack.enter_context(gate)
        return self._gates[key]

    def _strategy(self, entry: _Entry, terms: Terms) -> Strategy:
        """If a run with `-m` made one commit, squash it: that puts the message on the commit."""
        if terms.strategy == "merge" and terms.message and not self._request.message:
            own = (entry.candidate.commit, f"^{entry.target.ref}")
            return "squash" if self._project.repo.git.count_commits(*own) == 1 else "merge"
        return terms.strategy

    def _land(
        self, entries: list[_Entry], target_ref: str, gate: Gate | None, strategy: Strategy
    ) -> None:
        project, request = self._project, self._request
        if request.pull_request:
            results = [propose(project, it.candidate, it.target, gate) for it in entries]
        else:
            results = land(
                project,
                [entry.candidate for entry in entries],
                target_ref,
                strategy=strategy,
                gate=gate,
                on_conflict=request.on_conflict or project.settings.on_conflict,
                resolver=request.resolver,
                cancel=self._cancel,
            )
        for entry, outcome in zip(entries, results, strict=True):
            if entry.warning and outcome.status in ("landed", "proposed"):
                outcome = outcome._replace(message=f"{outcome.message} {entry.warning}")
            if entry.run and outcome.status == "landed":
                self._runs.record_merged(project, entry.run, entry.candidate.commit)
            self._decide(entry.worktree, _conclude(project, entry, outcome, request.keep))

    def _by_steps(self, worktree: Worktree, run: RunTerms) -> Outcome:
        request, name = self._request, worktree.name
        restyled = request.strategy not in (None, "merge") or request.message
        elsewhere = request.into and request.into.removeprefix("refs/heads/") != worktree.target
        obstacles = {
            "its run has not reached them": run.unfinished,
            "they choose the strategy and the message": restyled,
            "they take no gate": request.gate or request.extra_gate,
            "they land on the run's own target": elsewhere,
            "they do not commit for it": request.commit and uncommitted(worktree),
            "they do not keep the worktree": request.keep,
        }
        obstacle = next((text for text, applies in obstacles.items() if applies), None)
        if run.run and self._runs.merge_by_steps and not obstacle:
            return self._runs.merge_by_steps(run.run, worktree)
        return Outcome(
            name,
            "blocked",
            f"{name} lands by its workflow's merge steps, and {obstacle or 'they need its run'}.",
            f"To run them: ramet resume {run.run} -y. To land it without them: "
            f"ramet merge {name} --skip-merge-steps",
            target=worktree.target,
        )

    def _decide(self, worktree: Worktree, outcome: Outcome) -> None:
        self._outcomes[worktree.uid] = outcome
        self._under_way.pop(worktree.uid, None)
        self._project.emit(LandingEnded(worktree.name, outcome.to_dict()))

    def _end_the_rest(self) -> None:
        """After an error or Ctrl-C, followers in other processes must not wait for ever."""
        for worktree in list(self._under_way.values()):
            self._decide(worktree, Outcome(worktree.name, "blocked", "The landing was stopped."))


def held_outcome(name: str, holds: Sequence[str]) -> Outcome:
    return Outcome(
        name,
        "blocked",
        f"{name} does not land unattended: {holds[0]}",
        f"Review it with `ramet diff {name}`. Then land it with: ramet merge {name}",
    )


def _conclude(project: Project, entry: _Entry, outcome: Outcome, keep: bool) -> Outcome:
    worktree = entry.worktree
    if outcome.status != "landed":
        return outcome
    details = {"target": outcome.target, "commit": outcome.commit}
    project.emit(WorktreeChanged("merge", {**worktree.to_dict(), **details}))
    # With --keep, children stay on a branch of the user's own, or one that landed elsewhere.
    stays_a_parent = keep and (not worktree.owns_branch or outcome.target != worktree.target)
    if outcome.target and not stays_a_parent:
        hand_over_children(project, worktree, outcome.target)
    if keep:
        return outcome
    try:
        # The user may have begun another turn in its terminal while the gate ran.
        require_turn_over(project, worktree)
        stop_agent(project, worktree)
        if not (reason := _reason_to_keep(project, entry)):
            if worktree.kind == "run":
                removal, leftovers = remove_despite_leftovers(project, worktree)
            else:
                removal, leftovers = remove_worktree(project, worktree), []
            if leftovers:
                project.notify(
                    f"{worktree.name} left {some(leftovers)} uncommitted. "
                    f"`ramet restore {worktree.name}` brings that back."
                )
            return outcome._replace(removed=True, branch_deleted=removal.branch_deleted)
    except RametError as error:
        reason = error.message
    return outcome._replace(message=f"{outcome.message} Its worktree stays. {reason}")


def _reason_to_keep(project: Project, entry: _Entry) -> str | None:
    worktree = entry.worktree
    if project.repo.head_of(worktree.git_dir) != entry.candidate.commit:
        return "It has gained commits meanwhile, which have not landed."
    if (worktree.git_dir / "locked").exists():
        return "It is locked."
    # An agent may land its own worktree, but a shell that stands in it must not lose its folder.
    others = who_else_is_working(project, worktree)
    if occupant := others or stranger_in(worktree):
        return f"It is in use by {occupant.name}. Remove it later with: ramet gc --merged"
    return None
