"""The end of a run: show what it made, ask, and then merge, keep or discard it.

1. Stop what its steps left running, and record its last commit, so that a later `ramet merge` is
   recognised as this run's.
2. With no commits, or none that the target lacks, there is nothing to ask. The worktree goes,
   unless it holds edits or failed items may still run in it.
3. Otherwise show the commits and ask. With nobody to answer, the work is kept. Work that changes
   protected files, or whose run changed the shared git state, lands only on a person's answer.
4. Merge through the landing queue, or by the workflow's own `merge:` steps. Those are trusted only
   as far as the target then holds the work.
5. With `--repairs`, a conflict or a failed gate goes to an agent, and all this begins again.
"""

from typing import Any

from ramet.config.settings import OnConflict
from ramet.errors import RametError
from ramet.git.changes import changes_between
from ramet.git.commit import NO_HOOKS
from ramet.git.merging import merge_commits
from ramet.git.patches import patch_between
from ramet.jobs.model import Repair
from ramet.jobs.repair import feedback, telling_output
from ramet.landing.gate import Gate
from ramet.landing.merge import MergeRequest, RunHooks, held_outcome, merge_worktrees
from ramet.landing.model import Outcome
from ramet.landing.protect import deleted_tests_warning, protection_refusal
from ramet.landing.terms import decide_terms, protected_patterns
from ramet.landing.undo import record_landing_by_steps
from ramet.setup.hooks import run_hook
from ramet.text import count, printable, some
from ramet.workflow.engine.asking import ask
from ramet.workflow.engine.context import RunContext, RunStopped
from ramet.workflow.engine.phases import run_phase
from ramet.workflow.engine.uncommitted import commit_leftovers
from ramet.workflow.engine.workspace import Workspace, drop_provisions, keep_provisions
from ramet.workflow.format.models import Phase
from ramet.workflow.format.step import Step
from ramet.workflow.questions import Choice, Proposal
from ramet.workflow.runs import Ending, dead_letters, find_run, run_items
from ramet.workflow.waiting import Question
from ramet.worktrees.changes.inventory import uncommitted
from ramet.worktrees.environment import stop_processes
from ramet.worktrees.merged import is_merged
from ramet.worktrees.own_work import Work, origin_of
from ramet.worktrees.registry import find_worktree
from ramet.worktrees.remove import remove_despite_leftovers, remove_worktree
from ramet.worktrees.status import change_to_land

CUSTOM_MERGE_WARNING = (
    "Warning: this workflow has its own `merge:` steps. They replace Ramet's merge and its "
    "safeguards, and may change your checkout."
)
_COMMITS_SHOWN = 10
_FILES_SHOWN = 15


class _Refused(RunStopped):
    """The landing queue has refused the run's work."""

    def __init__(self, outcome: Outcome) -> None:
        log = f" Output: {outcome.log}" if outcome.log else ""
        super().__init__("failed", outcome.message + log, outcome.hint)
        self.outcome = outcome


def conclude(ctx: RunContext, workspace: Workspace, accept: bool) -> Ending:
    """With `accept`, merge without asking. Raises RametError if the merge fails."""
    with ctx.phase("merge"):
        stop_processes(workspace.worktree)
        if ctx.options.commit and not ctx.workflow.map:
            subject = ctx.options.message or ctx.journal.read("name")
            commit_leftovers(ctx, workspace.worktree, workspace.context.env, subject)
        run = find_run(ctx.project, ctx.id)
        if dead_letters(ctx.project, run) or run.items.not_landed:
            keep_provisions(ctx, workspace.worktree)
        else:
            drop_provisions(ctx)
        on_conflict, most = ctx.options.on_conflict, ctx.options.repairs
        for number in range(1, most + 1):
            try:
                return _Conclusion(ctx, workspace, on_conflict).reach(accept)
            except _Refused as refusal:
                outcome = refusal.outcome
                gate_failed = outcome.status == "rejected" and outcome.log
                if not (gate_failed or outcome.status == "conflict"):
                    raise
            ctx.say(f"{outcome.message} Repair {number} of {most} follows.")
            if outcome.status == "conflict":
                on_conflict = "agent"
            else:
                _repair_gate(ctx, workspace, outcome, number)
        return _Conclusion(ctx, workspace, on_conflict).reach(accept)


def _repair_gate(ctx: RunContext, workspace: Workspace, outcome: Outcome, number: int) -> None:
    """No single job is at fault, so the agent begins a conversation in the run's own worktree."""
    repo, tree, run = ctx.project.repo, workspace.worktree, find_run(ctx.project, ctx.id)
    head, target = tree.git.head(), repo.branch_tip(str(run.target))
    if target and not repo.is_ancestor(target, head):
        merged = merge_commits(repo, head, target)
        work = Work(ctx.project, origin_of(ctx.project, tree), head, target)
        if not merged.conflicts and not work.was_reverted:
            head = repo.commit_tree(merged.tree, [head, target], f"Merge {run.target}\n")
            move = ("merge", "--quiet", "--ff-only", "--no-overwrite-ignore")
            tree.git.run(*move, "--no-verify-signatures", head, config=NO_HOOKS, finish=True)
            ctx.journal.update(base=target)  # The target's commits are not the run's own work.
    gate = decide_terms(ctx.project, workspace.run_terms()).gate
    repair = Repair(head, outcome.message, telling_output(outcome.log))
    news = feedback(repair, tree.path, gate and workspace.context.mask(gate))
    task = f"Your work is what this branch adds to {run.target}. See `git log` for its purpose."
    workspace.context.variables["repair"] = {"prompt": f"{task}\n\n{news}"}
    step = Step.model_validate({"agent": "${repair.prompt}", "name": "Repair what could not land"})
    run_phase(ctx, workspace, "merge", [step], bookmark=f"repair-{head}-{number}", title="repair")
    stop_processes(tree)


class _Conclusion:
    def __init__(
        self, ctx: RunContext, workspace: Workspace, on_conflict: OnConflict | None
    ) -> None:
        self._ctx, self._project, self._workspace = ctx, ctx.project, workspace
        self._on_conflict = on_conflict
        ctx.check_shared_state("the run")
        self._tip = workspace.worktree.git.head()
        ctx.journal.update(tip=self._tip)
        self._run = find_run(ctx.project, ctx.id)
        # A step may have switched branches.
        self._worktree = find_worktree(ctx.project, self._run.worktree_name)

    def reach(self, accept: bool) -> Ending:
        ctx, run = self._ctx, self._run
        if not (proposal := self._proposal()).commit_count:
            return self._without_commits()
        origin = origin_of(self._project, self._worktree)
        if run.target and is_merged(self._project, self._tip, run.target, origin):
            ctx.say(f"Its work is already in {run.target}.")
            self._remove()
            return "merged"
        ctx.say("\n".join([*proposal.commits, proposal.diffstat]))
        arrow = f"{proposal.branch} → {run.target or 'no branch'}"
        ctx.say(f"{count(proposal.commit_count, 'commit')}: {printable(arrow)}")
        if run.items.failed:
            ctx.say(f"That is without {count(run.items.failed, 'failed item')}.")
        protected = self._protection_refusal()
        ctx.notes.warning = deleted_tests_warning(self._project, self._target_tip(), self._tip)
        ctx.journal.save_notes(ctx.notes)
        warnings = [protected.message if protected else None, ctx.notes.warning, *ctx.notes.holds]
        proposal = proposal._replace(warnings=list(filter(None, warnings)))
        choice: Choice = "merge" if accept else self._ask(proposal)
        if choice == "discard":
            remove_worktree(self._project, self._worktree, discard=True)
            ctx.say(f"Discarded. To undo that: ramet restore {self._worktree.name}")
            return "discarded"
        if not run.target:
            hint = f"To land it: {self._merge_command()} --into BRANCH"
            if choice == "keep":
                ctx.say(f"Kept. {hint}")
                return "kept"
            raise RunStopped("failed", "It began on a detached HEAD, so it has no target.", hint)
        if choice == "keep":
            # Only the run itself can give its gate all of the workflow's env.
            needs_env = ctx.notes.gate and self._workspace.context.environment.values
            command = f"ramet resume {run.id} -y" if needs_env else self._merge_command()
            if protected:
                ctx.say(protected.message)
            ctx.say(f"Kept. To land it: {command}" + " --allow-protected" * bool(protected))
            return "kept"
        if accept and ctx.notes.holds:
            raise _Refused(held_outcome(self._worktree.name, ctx.notes.holds))
        if accept and protected:
            raise _Refused(protected)
        if ctx.workflow.merge:
            self._merge_by_steps(ctx.workflow.merge, run.target)
        else:
            self._merge(choice == "squash", attended=not accept, allow_protected=bool(protected))
        return "merged"

    def _ask(self, proposal: Proposal) -> Choice:
        commits = count(proposal.commit_count, "commit")
        text = f"Merge {commits} into {proposal.target}?" if proposal.target else f"Keep {commits}?"
        warnings = proposal.warnings + [CUSTOM_MERGE_WARNING] * proposal.custom_merge
        question = Question("decide", text, proposal.choices, warnings)
        return ask(self._ctx, question, lambda: self._ctx.questions.decide(proposal))

    def _target_tip(self) -> str:
        run = self._run
        return (run.target and self._project.repo.branch_tip(run.target)) or run.base

    def _protection_refusal(self) -> Outcome | None:
        project = self._project
        if not (
            patterns := protected_patterns(project, self._workspace.run_terms(), self._run.target)
        ):
            return None
        change = change_to_land(project, self._worktree, self._tip, self._tip)
        return protection_refusal(project, self._worktree.name, patterns, *change)

    def _proposal(self) -> Proposal:
        git, run = self._project.repo.git, self._run
        span = f"{run.base}..{self._tip}"
        own = ("--no-merges", span)
        # If all the commits are merges, they are still something to land.
        total = git.count_commits(*own) or git.count_commits(span)
        newest = ("--no-commit-header", "--format=  %h %s", f"--max-count={_COMMITS_SHOWN}")
        commits = list(map(printable, git.commits(*newest, *own)))
        if total > len(commits):
            commits.append(f"  and {total - len(commits)} more")
        stat = git.run(
            "diff-tree", "-r", "--find-renames", "--stat=88", f"--stat-count={_FILES_SHOWN}",
            run.base, self._tip, "--", config={"core.quotePath": "false"},
        )  # fmt: skip
        diffstat = "\n".join(f" {printable(line)}" for line in stat.lines)
        branch, custom = self._worktree.branch or "HEAD", self._ctx.workflow.merge is not None
        by_default = self._project.settings.strategy == "squash" and not custom
        squash = self._ctx.options.squash or by_default
        return Proposal(
            branch, run.target, total, commits, diffstat, custom, squash, [], self._diff
        )

    def _diff(self, colour: bool) -> bytes:
        change = change_to_land(self._project, self._worktree, self._tip, self._tip)
        return patch_between(self._project.repo.git, *change, colour=colour)

    def _without_commits(self) -> Ending:
        ctx, name = self._ctx, self._worktree.name
        if edits := sorted(set(uncommitted(self._worktree)) - set(ctx.notes.provided or ())):
            ctx.say(f"Not landed: it made no commit, but changed {some(edits)}.")
            ctx.say(f"Kept. To commit and land that: {self._merge_command()} --commit")
            return "kept"
        items = run_items(self._project, self._run)
        if self._run.base != ctx.notes.origin and any(it.status == "landed" for it in items):
            ctx.say("It has nothing to add to what was merged before.")
            return "merged" if self._remove() else "kept"
        if self._run.items.failed:
            ctx.say(f"Nothing has landed. To drop its worktree: ramet discard {name}")
            return "kept"
        ctx.say("It made no commit, so there is nothing to merge.")
        return "empty" if self._remove() else "kept"

    def _merge(self, squash: bool, *, attended: bool, allow_protected: bool) -> None:
        ctx, workspace = self._ctx, self._workspace

        def open_gate(command: str) -> Gate:
            gate = workspace.gate(command)
            gate.unattended = not attended
            return gate

        request = MergeRequest(
            [self._worktree],
            strategy="squash" if squash else None,
            into=self._run.target,
            on_conflict=self._on_conflict,
            resolver=workspace.resolver,
            allow_protected=allow_protected,
            attended=attended,
        )
        hooks = RunHooks(lambda *_: workspace.run_terms(), open_gate=open_gate)
        [outcome] = merge_worktrees(self._project, request, cancel=ctx.cancel, runs=hooks)
        if not outcome.ok:
            if ctx.cancel.is_set():
                raise ctx.stopped()
            raise _Refused(outcome)
        ctx.say(outcome.message)
        if outcome.status == "empty":
            self._remove()

    def _merge_by_steps(self, block: Phase, target: str) -> None:
        ctx, workspace = self._ctx, self._workspace
        ctx.say(CUSTOM_MERGE_WARNING)
        env = {**workspace.context.env, "RAMET_TARGET": target}
        run_hook(self._project, "pre_merge", self._worktree.path, env)
        workspace.context.variables["merge"] = self._merge_variables(target)
        mark = f"merge-{self._run.items.successful + ctx.notes.committed}"  # A retry brings more.
        before = self._target_tip()
        run_phase(ctx, workspace, "merge", block.steps, timeout=block.timeout, bookmark=mark)
        tip = self._worktree.git.head()
        ctx.journal.update(tip=tip)
        if not is_merged(self._project, tip, target):
            ctx.bookmark(mark).forget()
            raise RunStopped(
                "failed",
                f"The workflow's merge steps ended, but its work is not in {target}.",
                f"To let Ramet merge it: ramet merge {self._worktree.name} --skip-merge-steps",
            )
        record_landing_by_steps(self._project, self._worktree, target, before)
        ctx.say(f"The workflow's merge steps landed it on {target}.")
        self._remove()

    def _merge_variables(self, target: str) -> dict[str, Any]:
        git, base = self._project.repo.git, self._run.base
        layout = "--format=%H%x00%h%x00%s%x00%an%x00%aI"
        lines = git.run(
            "rev-list", "--no-commit-header", layout, f"{base}..{self._tip}", "--"
        ).lines
        keys = ("hash", "short_hash", "message", "author", "timestamp")
        commits = [dict(zip(keys, line.split("\0"), strict=True)) for line in lines]
        statuses = {"A": "added", "D": "deleted"}
        files = [
            {"path": change.path, "status": statuses.get(change.status, "modified")}
            for change in changes_between(git, base, self._tip)
        ]
        return {
            "source_branch": self._worktree.branch,
            "target_branch": target,
            "worktree": self._worktree.name,
            "session_id": self._run.id,
            "commits": commits,
            "commit_count": len(commits),
            "commit_ids": ",".join(commit["short_hash"] for commit in commits),
            "modified_files": files,
            "file_count": len(files),
            "file_list": ",".join(file["path"] for file in files),
        }

    def _merge_command(self) -> str:
        return f"ramet merge {self._worktree.name}"

    def _remove(self) -> bool:
        """Remove a worktree that has nothing left to land."""
        name = self._worktree.name
        stop_processes(self._worktree)
        try:
            _, leftovers = remove_despite_leftovers(self._project, self._worktree)
        except RametError as error:
            self._ctx.say(f"Its worktree stays. {error.message}")
            return False
        if leftovers:
            self._ctx.say(f"It left {some(leftovers)}. To bring that back: ramet restore {name}")
        return True
