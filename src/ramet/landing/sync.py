"""`ramet sync`: bringing worktrees up to date with their targets.

Parents go before their children, and the worktrees of one generation go side by side. For each:

1. Take the lease, and leave it alone if an agent or a git operation is at work in it.
2. Choose what to catch up with: the target, or its fetched upstream if the target is only behind.
3. Build the new head in the object store from its own work (`worktrees/own_work.py`). That is a
   merge, unless its history holds commits that must not stay; then its own commits are replayed.
4. Move the worktree there, with its uncommitted work (`shift.py`).
5. Bring submodules and dependencies up to date, where the move has changed them.
"""

import os
import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple

from ramet.config.settings import OnConflict
from ramet.errors import InvalidInput, RametError, WorktreeConflict, WorktreeForbidden
from ramet.events import WorktreeChanged
from ramet.git.changes import Change, changes_between
from ramet.git.commit import unmerged_paths
from ramet.git.merging import TreeMerge, merge_commits
from ramet.git.remotes import remote_names
from ramet.git.runner import ANY_EXIT
from ramet.git.status import unfinished_operation
from ramet.landing import history
from ramet.landing.model import Cancelled, Candidate, Outcome, RunTerms
from ramet.landing.prepare import candidate_of, commit_work
from ramet.landing.shift import InTheWay, in_the_way, shift
from ramet.landing.strategies import Replay, Tip, read_listed_commits, replay, squash
from ramet.landing.target import PRIVATE_LABEL
from ramet.landing.trailers import describe, settled_files, with_trailers
from ramet.process.environment import TAGS_VARIABLE
from ramet.process.threads import map_in_parallel
from ramet.project import Project
from ramet.text import count, some
from ramet.worktrees.conversations import agent_of, is_orphaned
from ramet.worktrees.in_use import lease, require_no_operation
from ramet.worktrees.merged import upstream_ahead
from ramet.worktrees.model import Worktree
from ramet.worktrees.own_work import Unrelated, Work, mark, origin_of, upstream_ref
from ramet.worktrees.policy import require_unprotected
from ramet.worktrees.refresh import refresh
from ramet.worktrees.registry import recorded, require_present, shell_word, verify_identity
from ramet.worktrees.stacks import follow_landed_parents, generations

_FETCH_TIMEOUT_SECONDS = 600

TermsOf = Callable[[Project, Worktree], RunTerms]


class SyncRequest(NamedTuple):
    """The flags of `ramet sync`."""

    worktrees: Sequence[Worktree]
    rebase: bool = False
    fetch: bool = False
    on_conflict: OnConflict | None = None
    resolve: bool = False
    """Leave a conflicting merge under way in the worktree, for a person."""
    skip_unready: bool = False
    """Report a worktree that cannot be synced now as skipped, which is no failure."""
    commit: bool = False
    """Commit uncommitted work first, so that a conflict in it can be resolved."""


class Synced(NamedTuple):
    """What became of one worktree.

    `synced`: it has moved. `current`: it was up to date. `skipped`: somebody is at work in it.
    `conflict`: it collides with `target` in `files`. `blocked`: something else stands in the way.
    """

    name: str
    status: Literal["synced", "current", "skipped", "conflict", "blocked"]
    message: str
    hint: str | None = None
    target: str | None = None
    commit: str | None = None
    """Its new head."""
    files: tuple[str, ...] = ()
    failed_installs: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status in ("synced", "current", "skipped") and not self.failed_installs

    def to_dict(self) -> dict[str, Any]:
        lists = {"files": list(self.files), "failed_installs": list(self.failed_installs)}
        return {**self._asdict(), **lists}


class _Source(NamedTuple):
    """What a worktree catches up with."""

    label: str
    tip: Tip


def sync_worktrees(
    project: Project,
    request: SyncRequest,
    *,
    cancel: threading.Event | None = None,
    terms_of: TermsOf = lambda *_: RunTerms(),
) -> list[Synced]:
    """A conflict is a result, not an error, and leaves that worktree as it was."""
    for worktree in (it for it in request.worktrees if it.kind == "foreign"):
        raise WorktreeForbidden(f"Ramet did not make {worktree.path}.", "Use `ramet adopt` first.")
    wanted = dict.fromkeys(worktree.uid for worktree in request.worktrees)
    if request.fetch:
        _fetch(project, recorded(project))
    everyone = follow_landed_parents(project, request.worktrees, upstream_too=True)
    job = _Sync(project, request, cancel or threading.Event(), terms_of)
    results: dict[str, Synced] = {}
    for generation in generations([it for it in everyone if it.uid in wanted], everyone):
        targets = sorted({worktree.target for worktree in generation if worktree.target})
        sources = {target: _source(project, target) for target in targets}
        tasks = [(worktree, sources.get(worktree.target or "")) for worktree in generation]
        done = map_in_parallel(lambda task: job.sync(*task), tasks)
        results |= {worktree.uid: it for worktree, it in zip(generation, done, strict=True)}
    return [results[uid] for uid in wanted if uid in results]


def _fetch(project: Project, worktrees: Sequence[Worktree]) -> None:
    config = project.repo.config
    upstreams = {upstream_ref(project.repo, it.target) for it in worktrees if it.target}
    remotes = remote_names(project.repo)
    wanted = [it for it in remotes if any(f"refs/remotes/{it}/" in ref for ref in upstreams)]
    if not wanted:
        project.notify("There is nothing to fetch: no target has a remote.")
    for remote in wanted:
        project.notify(f"Fetching {remote}.")
        # A bare clone has no refspec, and a mirror's would overwrite the local branches.
        tracking = "refs/remotes/" in config.get(f"remote.{remote}.fetch", "")
        refspec = (
            [] if tracking else ["--refmap=", remote, f"+refs/heads/*:refs/remotes/{remote}/*"]
        )
        project.repo.git.run(
            "fetch", "--quiet", *(refspec or ["--", remote]), timeout=_FETCH_TIMEOUT_SECONDS
        )


def _source(project: Project, target: str) -> _Source | None:
    repo = project.repo
    local = Tip(*repo.git.object_ids([f"refs/heads/{target}", f"refs/heads/{target}^{{tree}}"]))
    if not local.commit:
        return None
    upstream = upstream_ahead(project, target, local.commit)
    if upstream and repo.is_ancestor(local.commit, upstream.tip):
        project.notify(f"{target} is {count(upstream.ahead, 'commit')} behind {upstream.name}.")
        return _Source(upstream.name, Tip(upstream.tip, repo.git.tree_of(upstream.tip)))
    if upstream:
        project.notify(
            f"{target} and {upstream.name} have diverged, so only {target} is used. "
            f"To join them, run `git pull --no-rebase` on {target}."
        )
    return _Source(target, local)


class _Sync:
    def __init__(
        self, project: Project, request: SyncRequest, cancel: threading.Event, terms_of: TermsOf
    ) -> None:
        self._project, self._repo = project, project.repo
        self._request, self._cancel, self._terms_of = request, cancel, terms_of
        self._one_at_a_time = threading.Lock()
        self._on_conflict = request.on_conflict or (
            "keep" if request.resolve else project.settings.on_conflict
        )
        self._batch = os.urandom(6).hex()

    def sync(self, worktree: Worktree, source: _Source | None) -> Synced:
        name, ready = worktree.name, False
        try:
            with lease(self._project, worktree):
                if self._is_mid_turn(worktree):
                    message = f"Skipped {name}: its agent is in the middle of a turn."
                    return Synced(name, "skipped", message, f"See: ramet wait {shell_word(name)}")
                head, source = self._check(worktree, source)
                ready = True
                if self._request.commit:
                    head = commit_work(self._project, worktree) or head
                return self._catch_up(worktree, head, source)._replace(target=source.label)
        except RametError as error:
            if isinstance(error, Unrelated):
                error = Unrelated(name, str(worktree.target))
            if self._request.skip_unready and not ready:
                return Synced(name, "skipped", f"Skipped {name}. {error.message}", error.hint)
            return Synced(name, "blocked", error.message, error.hint)

    def _is_mid_turn(self, worktree: Worktree) -> bool:
        """An agent may sync its own worktree."""
        agent = agent_of(self._project, worktree)
        is_caller = worktree.process_tag in os.environ.get(TAGS_VARIABLE, "").split()
        at_work = agent and (agent.mid_turn or is_orphaned(self._project, worktree.uid))
        return bool(at_work) and not is_caller

    def _check(self, worktree: Worktree, source: _Source | None) -> tuple[str, _Source]:
        name = worktree.name
        if self._cancel.is_set():
            raise Cancelled
        sweeping = self._request.skip_unready and worktree.run
        if sweeping and self._terms_of(self._project, worktree).unfinished:
            raise WorktreeConflict("Its run has not finished.", f"See: ramet resume {worktree.run}")
        require_present(worktree)
        verify_identity(worktree)
        require_no_operation(worktree)
        if not worktree.branch or not worktree.head:
            raise InvalidInput(f"{name} is not on a branch.", "Give it one with `git switch -c`.")
        if not (worktree.git_dir / "index").exists():
            raise InvalidInput(f"{name} was never checked out.", "Run `git checkout` in it.")
        if not source:
            why, hint = "it has no target", "Use `git merge` in it."
            if worktree.target:
                why = f"its target {worktree.target} is gone"
                hint = f"Bring it back, or land with: ramet merge {shell_word(name)} --into BRANCH"
            raise InvalidInput(f"{name} cannot be synced: {why}.", hint)
        require_unprotected(self._project, worktree.branch, "synced", "Switch to another branch.")
        return worktree.head, source

    def _catch_up(self, worktree: Worktree, head: str, source: _Source) -> Synced:
        project, name = self._project, worktree.name
        work = Work(project, origin_of(project, worktree), head, source.tip.commit)
        if not work.behind and work.keeps_history and not self._wants_straight_line(work):
            return Synced(
                name, "current", f"{name} is up to date with {source.label}.", commit=head
            )
        new, resolved = self._build(worktree, work, source), None
        if isinstance(new, TreeMerge):
            paths, resolved = new.conflicts, self._resolve_in_queue(worktree, work)
            if not resolved or not resolved.ok:
                return self._conflict(worktree, work, source, paths, resolved)
            # There is no commit if the resolution is just what the target has.
            new = self._with_resolution(worktree, work, source, resolved.commit or work.tip)
        span, branch = (head, new), str(worktree.branch)
        move = history.plan_move(project, "sync", (worktree.uid, name), branch, span, self._batch)
        try:
            changes = shift(project, worktree, head, new, f"sync with {source.label}")
        except InTheWay as obstacle:
            return Synced(
                name,
                "conflict",
                f"The uncommitted work of {name} conflicts with {source.label} in "
                f"{some(obstacle.paths)}.",
                f"To commit that work and resolve the conflict: {self._retry(name)}",
                files=tuple(obstacle.paths),
            )
        history.set_state(project, [move], "done")
        synced = self._conclude(worktree, work, source, new, changes)
        if resolved and resolved.settled:
            how = f"{describe(self._settled_in(new))} See how: {resolved.resolution}"
            return synced._replace(message=f"{synced.message} {how}")
        return synced

    def _retry(self, name: str) -> str:
        """The command that commits first, and then deals with the conflict as was asked."""
        mode = self._on_conflict
        how = "--resolve" if mode in ("keep", "retry") else f"--on-conflict {mode}"
        return f"ramet sync {shell_word(name)} --commit {how}" + " --rebase" * self._request.rebase

    def _settled_in(self, commit: str) -> dict[str, list[str]]:
        return settled_files(it.message for it in read_listed_commits(self._repo.git, [commit]))

    def _wants_straight_line(self, work: Work) -> bool:
        """`--rebase` also takes out the merges of earlier syncs."""
        return self._request.rebase and work.has_merges

    def _replays(self, work: Work) -> bool:
        return self._request.rebase or not work.is_plain

    def _build(self, worktree: Worktree, work: Work, source: _Source) -> str | TreeMerge:
        """The new head, or the conflict."""
        repo, tip = self._repo, source.tip
        if not work.commits:
            return tip.commit
        if not self._replays(work):
            # The worktree is "ours", as it is for `git merge` there.
            merged = merge_commits(repo, work.head, tip.commit)
            has_copies = work.find_unrecorded_copies()
            if merged.clean and (not has_copies or merged.tree == work.merge().tree):
                return self._merge_commit(worktree, work, source, merged.tree)
            if not has_copies:
                return merged
        merged = work.merge()
        if not work.commits or not merged.clean:
            return merged if work.commits else tip.commit
        made = self._replayed(worktree, work, tip, merged.tree, may_squash=not self._request.rebase)
        if not isinstance(made, Replay):
            return made
        mark(self._project, worktree.uid, "own", set(made.copies.values()) - {tip.commit})
        return made.top.commit

    def _replayed(
        self, worktree: Worktree, work: Work, start: Tip, tree: str, *, may_squash: bool
    ) -> Replay | TreeMerge:
        """Its commits on `start`, or one for all if they conflict one by one."""
        repo, commits = self._repo, read_listed_commits(self._repo.git, work.commits)
        made = replay(repo, start, commits, tree, str(worktree.branch))
        if isinstance(made, Replay) or not may_squash:
            return made
        top = squash(
            repo, start, Candidate(worktree.name, work.head, worktree.branch), commits, tree
        )
        return Replay(top, dict.fromkeys(work.commits, top.commit))

    def _merge_commit(
        self,
        worktree: Worktree,
        work: Work,
        source: _Source,
        tree: str,
        settled: dict[str, list[str]] | None = None,
    ) -> str:
        subject = f"Merge branch '{source.label}' into {worktree.branch}\n"
        message = with_trailers(subject, settled or {})
        commit = self._repo.commit_tree(tree, [work.head, work.tip], message)
        mark(self._project, worktree.uid, "own", [commit])
        return commit

    def _resolve_in_queue(self, worktree: Worktree, work: Work) -> Outcome | None:
        """Land it on a private copy of the target, so that rules, agent and gate work as ever."""
        if self._on_conflict in ("keep", "retry"):
            return None
        from ramet.landing.gate import Gate
        from ramet.landing.queue import land
        from ramet.landing.resolve import Resolver
        from ramet.landing.terms import decide_terms

        project, ref = self._project, f"refs/ramet/sync/{worktree.uid}"
        terms = decide_terms(project, self._terms_of(project, worktree))
        # Nothing lands yet, so protected files and a run's message play no part.
        candidate = candidate_of(
            project, worktree, work.head, terms._replace(protect=(), message=None)
        )
        if (agent := agent_of(project, worktree)) and agent.mid_turn:
            candidate = candidate._replace(conversation=None)  # That is who is asking.
        with self._one_at_a_time, ExitStack() as stack:
            gate = None
            if terms.gate:
                gate = Gate(project, terms.gate, cancel=self._cancel, sandbox=terms.sandbox)
                stack.enter_context(gate)
            self._repo.set_ref(ref, work.tip)
            stack.callback(self._repo.delete_ref, ref)
            return land(
                project, [candidate], ref, strategy="squash", gate=gate, cancel=self._cancel,
                on_conflict=self._on_conflict, resolver=Resolver(project, sandbox=terms.sandbox),
            )[0]  # fmt: skip

    def _with_resolution(
        self, worktree: Worktree, work: Work, source: _Source, squashed: str
    ) -> str:
        own = {squashed} - {work.tip}
        if not self._replays(work):
            tree, settled = self._repo.git.tree_of(squashed), self._settled_in(squashed)
            return self._merge_commit(worktree, work, source, tree, settled if own else None)
        mark(self._project, worktree.uid, "own", own)
        return squashed

    def _conflict(
        self,
        worktree: Worktree,
        work: Work,
        source: _Source,
        paths: list[str],
        tried: Outcome | None,
    ) -> Synced:
        name, where = worktree.name, f" in {some(paths)}" if paths else ""
        command = f"ramet sync {shell_word(name)} --resolve" + " --rebase" * self._request.rebase
        hint = f"Nothing has changed in it. To resolve that there: {command}"
        if not tried:
            hint += " (or let an agent, with --on-conflict agent in place of --resolve)"
        if self._request.resolve:
            hint = self._start_for_a_person(worktree, work, source)
            paths = unmerged_paths(worktree.git) or paths
        message = f"{name} conflicts with {source.label}{where}."
        if tried:
            said = tried.message.replace(PRIVATE_LABEL, source.label)
            message = said if tried.status == "conflict" else f"{message} {said}"
        return Synced(name, "conflict", message, hint, files=tuple(paths))

    def _start_for_a_person(self, worktree: Worktree, work: Work, source: _Source) -> str:
        """Let git stop at the conflict, and return what to do next."""
        git = worktree.git.with_env(**self._repo.identity_fallback)
        replays = self._replays(work)
        picks = self._picks(worktree, work) if replays else []
        stops = (
            [work.tip, *picks] if replays else [merge_commits(self._repo, work.head, work.tip).tree]
        )
        changes = [change for it in stops for change in changes_between(git, work.head, it)]
        if lost := in_the_way(worktree.path, changes):  # Git would overwrite ignored ones.
            return f"Resolving that would overwrite {some(lost)}. Move that away first."
        work.remember()
        who, span = (worktree.uid, worktree.name), (work.head, work.tip)
        history.plan_move(self._project, "sync", who, str(worktree.branch), span, history.BY_HAND)
        if replays:
            steps = "".join(f"pick {commit}\n" for commit in picks)
            todo = worktree.git_dir / "ramet-todo"
            todo.write_text(steps or "noop\n")
            started = git.with_env(GIT_SEQUENCE_EDITOR=f"cp {shlex.quote(str(todo))}").run(
                "rebase", "--interactive", "--no-autostash", "--no-autosquash", "--no-update-refs",
                "--empty=drop", "--onto", work.tip, "HEAD", ok=ANY_EXIT, finish=True,
            )  # fmt: skip
            todo.unlink()
        else:
            started = git.run(
                "merge", "--no-ff", "--no-commit", "--no-autostash", "--no-overwrite-ignore",
                "-m", f"Merge branch '{source.label}' into {worktree.branch}", work.tip,
                ok=ANY_EXIT, finish=True,
            )  # fmt: skip
        if started.ok and not unfinished_operation(worktree.git_dir):
            return "Git has resolved that by itself. Check the result."
        if not (operation := unfinished_operation(worktree.git_dir)):
            return f"Add --commit, to commit its work first. Git would not start: {started.stderr}"
        hint = (
            f"The {operation} is under way in {worktree.path}. Resolve and `git add` the files, "
            f"then run `git {operation} --continue`."
        )
        if agent_of(self._project, worktree):
            ask = f'"Resolve the conflicts and finish the {operation}"'
            hint += f" Or ask its agent: ramet send {shell_word(worktree.name)} {ask}"
        return hint

    def _picks(self, worktree: Worktree, work: Work) -> list[str]:
        """Commits that hold all of the work. Git cannot pick a merge, which may hold some."""
        if not work.has_merges:
            return work.commits
        git = self._repo.git
        base = Tip(work.base, git.tree_of(work.base))
        made = self._replayed(worktree, work, base, git.tree_of(work.head), may_squash=True)
        assert isinstance(made, Replay)
        return git.commits("--reverse", made.top.commit, f"^{work.base}")

    def _conclude(
        self, worktree: Worktree, work: Work, source: _Source, new: str, changes: list[Change]
    ) -> Synced:
        project, name = self._project, worktree.name
        mark(project, worktree.uid, "base", [work.tip])
        project.emit(WorktreeChanged("sync", worktree._replace(head=new).to_dict()))
        message = f"Synced {name} with {source.label}"
        if work.commits and self._replays(work) and not self._repo.is_ancestor(work.head, new):
            message += ", by replaying its own commits"
        if others := work.left_out():
            message += (
                f". That dropped {count(len(others), 'commit')} that it did not make and "
                f"{source.label} lacks: {some(sorted(it[:10] for it in others))}"
            )
        failed = tuple(refresh(project, worktree, changes, self._cancel))
        if not failed:
            return Synced(name, "synced", f"{message}.", commit=new)
        return Synced(
            name,
            "synced",
            f"{message}, but the dependencies of {some(failed)} did not install.",
            f"Fix that, then run: ramet setup {shell_word(name)}",
            commit=new,
            failed_installs=failed,
        )
