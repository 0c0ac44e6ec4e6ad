"""Having an agent resolve a conflict.

1. Start the merge in a throwaway worktree, so that a bad attempt harms nothing.
2. Run the agent on the conflicting files.
3. Check the result rather than the agent's report: the merge is still under way or committed,
   every conflicting file was dealt with, and no conflict markers were added.
4. Commit the merged tree. The queue then gates it like any other work.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ramet.agents.results import AgentUnavailable, Usage
from ramet.agents.run import run_agent
from ramet.errors import GitError
from ramet.events import Spent
from ramet.git.changes import changes_between
from ramet.git.commit import stage_all, unmerged_paths
from ramet.git.runner import ANY_EXIT, Git
from ramet.landing.gate import new_log, with_variables
from ramet.landing.model import Cancelled, Candidate
from ramet.landing.strategies import Tip, merge_message
from ramet.landing.target import Target
from ramet.project import Project
from ramet.setup.shared.watch import SharedWatch
from ramet.text import some
from ramet.worktrees.environment import stop_processes
from ramet.worktrees.workers import Worker

_MARKER = re.compile(rb"^(?:<{7,}|>{7,}|\|{7,})(?= |\r?$)|^={7}(?=\r?$)", re.MULTILINE)
_MOST_FILES_NAMED = 200

_PROMPT = """\
A git merge has stopped at conflicts in this directory. HEAD holds the work that has already \
landed, and MERGE_HEAD holds the work of "{name}". These files conflict:

{files}

Resolve each conflict so that what both sides meant to do is kept; `git log --merge -p` shows \
their commits. Leave no conflict markers, change nothing else, and run `git add` or `git rm` on \
each file that you have resolved. Do not commit, and do not abort the merge.
"""
_OWN_WORK = "Your work is being landed. For this turn, work only in another checkout: {path}\n\n"


class Attempt(NamedTuple):
    merge: Tip | None
    """The resolved merge of the tip and the candidate."""
    problem: str | None = None
    log: Path | None = None
    may_retry: bool = True


@dataclass(frozen=True)
class Resolver:
    project: Project
    agent: str | None = None
    """The configured one by default."""
    env: Mapping[str, str] | None = None
    run: str | None = None
    sandbox: bool = False
    mask: Callable[[str], str] | None = None

    def resolve(
        self, candidate: Candidate, tip: Tip, target: Target, cancel: threading.Event
    ) -> Attempt:
        project = self.project
        with Worker(
            project, "resolve", tip.commit, run=self.run, detach=True, disposable=True
        ) as worker:
            git = worker.worktree.git.with_env(**project.repo.identity_fallback)
            conflicts = _start_merge(git, candidate)
            before = {path: _content(git.cwd / path) for path in conflicts}
            log = None
            if conflicts:
                project.notify(f"Asking the agent to resolve {candidate.name}: {some(conflicts)}")
                log = new_log(project, "resolve", candidate.commit)
                if failure := self._ask(worker, candidate, conflicts, log, cancel):
                    return failure
            if problem := self._unfinished(git, candidate, before):
                return Attempt(None, problem, log)
            stage_all(git)
            tree = git.text("write-tree")
        if marked := with_markers(project.repo.git, tree, tip.commit, candidate.commit):
            return Attempt(None, f"it left conflict markers in {some(marked)}.", log)
        message = merge_message(candidate, target.ref)
        if conflicts:
            message += "\nAn agent resolved conflicts in:\n" + _listed(conflicts) + "\n"
        merge = project.repo.commit_tree(tree, [tip.commit, candidate.commit], message)
        return Attempt(Tip(merge, tree), log=log)

    def _spend(self, usage: Usage) -> None:
        if usage:
            self.project.emit(Spent(usage.to_dict()))

    def _ask(
        self,
        worker: Worker,
        candidate: Candidate,
        conflicts: list[str],
        log: Path,
        cancel: threading.Event,
    ) -> Attempt | None:
        """Run the agent, and describe its failure, if any."""
        settings, worktree, own = self.project.settings, worker.worktree, candidate.conversation
        prompt = _PROMPT.format(name=candidate.name, files=_listed(conflicts))
        watch = SharedWatch(self.project)
        try:
            result = run_agent(
                self.project,
                own.agent if own else self.agent or settings.agent,
                prompt,
                cwd=worktree.path,
                git_dir=worktree.git_dir,
                branch=None,
                env=with_variables(worker.environment(), self.env),
                timeout=settings.gate_timeout or None,
                cancel=cancel,
                transcript=log,
                mask=self.mask,
                sandbox=self.sandbox or settings.sandbox or candidate.sandboxed,
                conversation=own,
                follow_up=_OWN_WORK.format(path=worktree.path) + prompt,
            )
        except AgentUnavailable as error:
            self._spend(error.usage)
            return Attempt(None, f"{error.message} {error.hint or ''}".strip(), may_retry=False)
        finally:
            stop_processes(worktree)
            harm = [it for it in watch.check("the agent's resolution") if not it.harmless]
        self._spend(result.usage)
        if result.cancelled:
            raise Cancelled
        if harm:  # A stash entry that it took may be in its result.
            return Attempt(None, f"while it worked, {harm[0].text}", log, may_retry=False)
        return None if result.ok else Attempt(None, result.error, log, not result.timed_out)

    def _unfinished(
        self, git: Git, candidate: Candidate, before: Mapping[str, bytes | None]
    ) -> str | None:
        repo = self.project.repo
        if repo.resolve("MERGE_HEAD", git) != candidate.commit and not repo.is_ancestor(
            candidate.commit, git.head()
        ):
            return "it abandoned the merge."
        # A binary or deleted file has no markers to give it away.
        untouched = [
            path for path in unmerged_paths(git) if _content(git.cwd / path) == before.get(path)
        ]
        return f"it left {some(untouched)} unresolved." if untouched else None


def _start_merge(git: Git, candidate: Candidate) -> list[str]:
    started = git.run(
        "merge", "--no-ff", "--no-commit", "--no-autostash", "--no-verify-signatures",
        "--strategy=ort", candidate.commit,
        config={"rerere.enabled": "false"},  # Keep the agent out of the user's rerere cache.
        ok=ANY_EXIT,
    )  # fmt: skip
    conflicts = unmerged_paths(git)
    if not started.ok and not conflicts:
        raise GitError(
            f"Cannot merge {candidate.name} for the agent: {started.stderr or started.text}",
            "Merge it by hand.",
        )
    return conflicts


def with_markers(git: Git, tree: str, ours: str, theirs: str) -> list[str]:
    """Files with new conflict markers. Old ones may be meant, as in a manual about git."""

    def markers(revision: str, path: str) -> Counter[bytes]:
        content = git.run("cat-file", "blob", f"{revision}:{path}", ok=ANY_EXIT).stdout
        return Counter(_MARKER.findall(content))

    one, other = ({it.path for it in changes_between(git, side, tree)} for side in (ours, theirs))
    marked = []
    for path in sorted(one & other):
        if found := markers(tree, path):
            found -= markers(ours, path) + markers(theirs, path)
        if found:
            marked.append(path)
    return marked


def _content(file: Path) -> bytes | None:
    if file.is_symlink():
        return os.fsencode(os.readlink(file))
    return file.read_bytes() if file.is_file() else None


def _listed(paths: list[str]) -> str:
    more = ["- and more"] if len(paths) > _MOST_FILES_NAMED else []
    return "\n".join([*(f"- {path}" for path in paths[:_MOST_FILES_NAMED]), *more])
