"""Building the commit that lands a candidate on a tip: by merge, squash or rebase.

It all happens in the object store and moves no ref, so a failure leaves nothing to undo.

1. Find the candidate's own work (`worktrees/own_work.py`), and merge that into the tip's tree.
   This shows conflicts, and work that adds nothing. Every strategy ends at this same tree.
2. Refuse to copy work that the target's upstream already has.
3. Make the strategy's commits, keeping the authors and messages of the original ones. A history
   with foreign or reverted commits is never joined to the target's: its own commits are replayed.
"""

import shlex
from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

from ramet.errors import GitError
from ramet.git.merging import TreeMerge, apply_change, merge_commits, stand_in
from ramet.git.repository import Repository
from ramet.git.runner import Git, line_joined
from ramet.landing.history import plan_move
from ramet.landing.model import Candidate, Outcome, Strategy
from ramet.landing.trailers import settled_files, with_trailers
from ramet.project import Project
from ramet.text import count, some
from ramet.worktrees.merged import upstream_ahead
from ramet.worktrees.own_work import Origin, Unrelated, Work, mark, record_copies

_COMMIT_FIELDS = ("%H", "%P", "%an", "%ae", "%ad", "%B")


class Tip(NamedTuple):
    commit: str
    tree: str


class Entry(NamedTuple):
    """A candidate in the queue."""

    position: int
    candidate: Candidate
    original: Tip
    resolution: Tip | None = None
    """A merge of the target (its first parent) and the candidate, by the rules or an agent."""
    attempts: int = 0
    resolved_on: str = ""
    """The tip for which the resolution was made."""
    by_stand_ins: bool = False
    """The resolution's parents are those of `sides_to_resolve`, so only its tree may land."""

    @property
    def source(self) -> Tip:
        return self.resolution or self.original


class Commit(NamedTuple):
    id: str
    parents: list[str]
    author: str
    email: str
    date: str
    message: str

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1

    @property
    def authorship(self) -> dict[str, str]:
        if not self.author:
            return {}  # Imported history can lack a name, and git makes no commit without one.
        return {
            "GIT_AUTHOR_NAME": self.author,
            "GIT_AUTHOR_EMAIL": self.email,
            "GIT_AUTHOR_DATE": f"@{self.date}",
        }


class Replay(NamedTuple):
    top: Tip
    copies: dict[str, str]
    """For each replayed commit, the one that holds its work."""


class _Built(NamedTuple):
    work: Work
    made: Replay


class Builder:
    def __init__(self, project: Project, target_ref: str, label: str, strategy: Strategy) -> None:
        self._project, self._repo = project, project.repo
        self._target_ref, self._label, self._strategy = target_ref, label, strategy
        self._branch = target_ref[11:] if target_ref.startswith("refs/heads/") else None
        self._built: dict[int, _Built] = {}

    def build(self, tip: Tip, entry: Entry) -> Tip | Outcome:
        """The commit that lands the entry on `tip`, or why there is none."""
        candidate = entry.candidate
        try:
            if self._is_collecting(candidate):
                return self._collect(tip, entry)
            return self._build(tip, entry, self._work(tip, candidate))
        except Unrelated:
            raise Unrelated(candidate.name, self._label) from None

    def record(self, entry: Entry, result: Tip) -> list[int]:
        """Remember what `result` holds, just before the target moves to it.

        Returns the id of the landing in the history, if it is a worktree's.
        """
        if not (built := self._built.get(entry.position)):
            return []
        project, work, (top, copies) = self._project, built.work, built.made
        # The queue may have made the top commit again, with trailers.
        copies = {
            commit: result.commit if it == top.commit else it for commit, it in copies.items()
        }
        record_copies(project, self._target_ref, copies)
        if not (uid := work.origin.uid) or not self._branch:
            return []
        work.remember()
        # A kept worktree gets these copies with its next sync, and they still count as its work.
        mark(project, uid, "own", set(copies.values()) - {work.tip})
        mark(project, uid, "landed", [work.head, result.commit])
        who, span = (uid, entry.candidate.name), (work.tip, result.commit)
        return [plan_move(project, "landing", who, self._branch, span)]

    def note(self, entry: Entry) -> str:
        """What to add to the message of a landing."""
        built = self._built.get(entry.position)
        if not built or not (others := built.work.left_out()):
            return ""
        commits = count(len(others), "commit")
        note = (
            f" Only its own work landed, without the {commits} below it that {self._label} lacks."
        )
        if self._branch and (ahead := upstream_ahead(self._project, self._branch, built.work.tip)):
            note += f" {self._label} is behind {ahead.name}."
        return note

    def sides_to_resolve(self, tip: Tip, candidate: Candidate) -> tuple[Tip, Candidate]:
        """Two commits whose plain `git merge` shows the conflicts of this landing."""
        if self._is_collecting(candidate):
            return tip, candidate
        work = self._work(tip, candidate)
        work.find_unrecorded_copies()
        if work.is_plain:
            return tip, candidate
        ours, theirs = (stand_in(self._repo, it, work.base) for it in (tip.commit, work.head))
        return Tip(ours, tip.tree), candidate._replace(commit=theirs)

    def _is_collecting(self, candidate: Candidate) -> bool:
        """Whether the target is a run's private ref. Nobody rewrites that, so plain merges do."""
        return not self._branch and not candidate.origin and self._strategy == "merge"

    def _work(self, tip: Tip, candidate: Candidate) -> Work:
        return Work(self._project, candidate.origin or Origin(), candidate.commit, tip.commit)

    def _collect(self, tip: Tip, entry: Entry) -> Tip | Outcome:
        candidate, source = entry.candidate, entry.source
        if candidate.commit == candidate.base and self._repo.is_ancestor(source.commit, tip.commit):
            return self._has_no_commits(candidate)
        try:
            merged = merge_commits(self._repo, tip.commit, source.commit)
        except GitError:
            if self._repo.merge_base(tip.commit, source.commit):
                raise
            raise Unrelated from None
        if not merged.clean:
            return self._conflict(candidate, merged)
        if merged.tree == tip.tree and self._repo.is_ancestor(source.commit, tip.commit):
            return self._already_landed(candidate, tip)
        return self._merge_commit(tip, entry, source, merged.tree)

    def _build(self, tip: Tip, entry: Entry, work: Work) -> Tip | Outcome:
        candidate = entry.candidate
        merged = TreeMerge(tip.tree, True, [])
        if work.commits and entry.resolution:
            work.find_unrecorded_copies()
            merged = apply_change(self._repo, tip.tree, entry.resolved_on, entry.resolution.tree)
        elif work.commits:
            merged = work.merge()
        if not work.commits:
            if candidate.commit == candidate.base or not work.is_held():
                return self._has_no_commits(candidate)
            return self._already_landed(candidate, tip)
        joins = self._strategy == "merge" and work.keeps_history
        joins = joins and not (entry.resolution and entry.by_stand_ins)
        if merged.clean and merged.tree == tip.tree and not joins:
            return Outcome(
                candidate.name, "empty", f"{candidate.name} adds nothing to {self._label}."
            )
        if merged.tree != tip.tree and (refusal := self._published(candidate, work, joins)):
            return refusal
        if joins and merged.clean:
            made = Replay(self._merge_commit(tip, entry, entry.source, merged.tree), {})
        elif isinstance(copied := self._copy(tip, entry, work, merged), Outcome):
            return copied
        else:
            made = copied
        self._built[entry.position] = _Built(work, made)
        return made.top

    def _copy(self, tip: Tip, entry: Entry, work: Work, merged: TreeMerge) -> Replay | Outcome:
        candidate = entry.candidate
        if not merged.clean:
            conflict = self._conflict(candidate, merged)
            if work.foreign and (ahead := upstream_ahead(self._project, self._label, work.tip)):
                return conflict._replace(
                    hint=f"{self._label} is behind {ahead.name}. Pull it first."
                )
            return conflict
        commits = read_listed_commits(self._repo.git, work.commits)
        if self._strategy != "squash" and not entry.resolution:
            made = replay(self._repo, tip, commits, merged.tree, candidate.branch or candidate.name)
            if isinstance(made, Replay) and self._strategy == "merge":
                return made._replace(top=self._merge_commit(tip, entry, made.top, merged.tree))
            if isinstance(made, Replay):
                return made
            if self._strategy == "rebase":
                hint = "Its commits conflict one by one but not as a whole: land it with --squash."
                return self._conflict(candidate, made)._replace(hint=hint)
        top = squash(self._repo, tip, candidate, commits, merged.tree)
        return Replay(top, dict.fromkeys(work.commits, top.commit))

    def _published(self, candidate: Candidate, work: Work, joins: bool) -> Outcome | None:
        """A copy of work that the upstream has would be there twice after the next pull."""
        upstream = self._branch and upstream_ahead(self._project, self._branch, work.tip)
        if not upstream or not self._repo.merge_base(upstream.tip, work.head):
            return None
        there = Work(self._project, work.origin, work.head, upstream.tip)
        whole = there.has_arrived()
        if not whole and set(work.commits) <= set(there.commits):
            return None
        if joins and there.ahead == len(there.commits) and not (whole and there.commits):
            return None  # The upstream has these very commits, and nothing is copied.
        return Outcome(
            candidate.name,
            "blocked",
            f"{upstream.name} already has work of {candidate.name}, which {self._label} lacks.",
            f"Pull {self._label} first.",
        )

    def _merge_commit(self, tip: Tip, entry: Entry, source: Tip, tree: str) -> Tip:
        candidate = entry.candidate
        wanted = candidate.message or self._wants_merge_commit()
        may_skip = tree == source.tree and (entry.resolution or not wanted)
        if may_skip and self._repo.is_ancestor(tip.commit, source.commit):
            return source
        message = merge_message(candidate, self._target_ref)
        return Tip(self._repo.commit_tree(tree, [tip.commit, source.commit], message), tree)

    def _wants_merge_commit(self) -> bool:
        config, branch = self._repo.config, self._target_ref.removeprefix("refs/heads/")
        never_forward = config.get("merge.ff", "").lower() in ("false", "no", "off", "0")
        return never_forward or "--no-ff" in config.get(f"branch.{branch}.mergeoptions", "").split()

    def _how_to_resolve(self, candidate: Candidate) -> str:
        if candidate.syncs_with(self._branch):
            return f"Run `ramet sync {shlex.quote(candidate.name)} --resolve`, and land it again."
        return f"Merge {self._label} into it, resolve the conflicts, and land it again."

    def _has_no_commits(self, candidate: Candidate) -> Outcome:
        return Outcome(candidate.name, "empty", f"{candidate.name} has no commits to land.")

    def _already_landed(self, candidate: Candidate, tip: Tip) -> Outcome:
        message = f"{candidate.name} is already in {self._label}."
        return Outcome(candidate.name, "landed", message, commit=tip.commit)

    def _conflict(self, candidate: Candidate, merged: TreeMerge) -> Outcome:
        where = f" in {some(merged.conflicts)}" if merged.conflicts else ""
        return Outcome(
            candidate.name,
            "conflict",
            f"{candidate.name} conflicts with {self._label}{where}.",
            self._how_to_resolve(candidate),
            files=tuple(merged.conflicts),
        )


def replay(
    repo: Repository, start: Tip, commits: list[Commit], tree: str, name: str
) -> Replay | TreeMerge:
    """Make each commit again on `start`, and end at `tree`. Or else the first conflict."""
    top, copies = start, {}
    for commit in (commit for commit in commits if len(commit.parents) == 1):
        if commit.parents == [top.commit]:
            top = Tip(commit.id, repo.git.tree_of(commit.id))
            continue
        picked = apply_change(repo, top.tree, commit.parents[0], commit.id)
        if not picked.clean:
            return picked
        # As with `git rebase`, a commit that was empty from the start stays.
        if picked.tree != top.tree or not repo.git.changed_paths(commit.parents[0], commit.id):
            top = _commit(repo, top, picked.tree, commit.message, commit.authorship)
        copies[commit.id] = top.commit
    if top.tree != tree:  # A replay drops what was edited in merge commits.
        top = _commit(repo, top, tree, f"Keep the changes made in the merges of {name}\n", {})
    copies |= {commit.id: top.commit for commit in commits if commit.is_merge}
    return Replay(top, copies)


def squash(
    repo: Repository, tip: Tip, candidate: Candidate, commits: list[Commit], tree: str
) -> Tip:
    # The author of the first commit stays the author; the date is today's.
    first = next((commit.authorship for commit in commits if not commit.is_merge), {})
    author = {key: value for key, value in first.items() if key != "GIT_AUTHOR_DATE"}
    return _commit(repo, tip, tree, combined_message(candidate, commits), author)


def _commit(repo: Repository, tip: Tip, tree: str, message: str, author: dict[str, str]) -> Tip:
    return Tip(repo.commit_tree(tree, [tip.commit], message, author=author), tree)


def read_listed_commits(git: Git, ids: Sequence[str]) -> list[Commit]:
    """In the order given."""
    fields = git.run(
        "rev-list", "--no-commit-header", "--date=raw",
        "--format=" + "".join(f"{field}%x00" for field in _COMMIT_FIELDS), "--no-walk=unsorted",
        "--stdin", "--", stdin=line_joined(ids),
    ).fields  # fmt: skip
    records = zip(*[iter(fields)] * len(_COMMIT_FIELDS), strict=True)
    return [Commit(it.strip(), parents.split(), *rest) for it, parents, *rest in records]


def merge_message(candidate: Candidate, target_ref: str) -> str:
    if candidate.message:
        return candidate.message.strip() + "\n"
    source = f"branch '{candidate.branch}'" if candidate.branch else candidate.name
    branch = target_ref.removeprefix("refs/heads/")
    return f"Merge {source}\n" if branch == target_ref else f"Merge {source} into {branch}\n"


def combined_message(candidate: Candidate, commits: list[Commit]) -> str:
    """One message for all the commits, which keeps each of theirs and names further authors."""
    own = [commit for commit in commits if not commit.is_merge]
    if candidate.message:
        text = candidate.message
    elif len(own) == 1:
        text = own[0].message
    else:
        source = candidate.branch or candidate.name
        subject = _subject(own) if own else f"Land {source}"
        listed = ["*" + indent(commit.message.strip(), "  ")[1:] for commit in own]
        text = "\n\n".join([subject, f"The commits of {source}:", *listed] if own else [subject])
    authors = list(dict.fromkeys(f"{commit.author} <{commit.email}>" for commit in own))
    trailers = "".join(f"\nCo-authored-by: {author}" for author in authors[1:])
    settled = settled_files(commit.message for commit in commits)
    return with_trailers(f"{text.strip()}\n{trailers}".strip() + "\n", settled)


def _subject(commits: list[Commit]) -> str:
    """The first commit's subject, with a count if the others are a series like it, as in a map."""
    subjects = [commit.message.strip().partition("\n")[0] for commit in commits]
    openings = {subject.partition(" ")[0] for subject in subjects}
    is_series = len(set(subjects)) > 2 and len(openings) == 1
    return f"{subjects[0]} (and {len(subjects) - 1} more)" if is_series else subjects[0]
