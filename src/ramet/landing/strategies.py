"""Building the commit that lands a candidate on a tip: by merge, squash or rebase.

It all happens in the object store and moves no ref, so a failure leaves nothing to undo.

1. Look for a part of the candidate that was squashed or rebased into the tip earlier. Git cannot
   see that in the history, and would land it twice or report conflicts with it.
2. Merge the trees. That shows conflicts, and work that adds nothing, for every strategy.
3. Make the strategy's commits, keeping the authors and messages of the original ones.
"""

from textwrap import indent
from typing import NamedTuple

from ramet.errors import GitError, RametError
from ramet.git.repository import TreeMerge
from ramet.git.runner import Git
from ramet.landing.model import Candidate, Outcome, Strategy
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.merged import recorded_landings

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
    """An agent's merge of the target (its first parent) and the candidate."""
    attempts: int = 0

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


class Builder:
    def __init__(self, project: Project, target_ref: str, label: str, strategy: Strategy) -> None:
        self._project, self._repo = project, project.repo
        self._target_ref, self._label, self._strategy = target_ref, label, strategy

    def build(self, tip: Tip, entry: Entry) -> Tip | Outcome:
        """The commit that lands the entry on `tip`, or why there is none."""
        candidate, source = entry.candidate, entry.source
        if candidate.commit == candidate.base and self._repo.is_ancestor(source.commit, tip.commit):
            return Outcome(candidate.name, "empty", f"{candidate.name} has no commits to land.")
        earlier = rewritten_part(self._project, self._target_ref, tip.commit, source.commit)
        if earlier == candidate.commit:
            return self._already_landed(candidate, tip)
        merged = self._merge(tip, entry, earlier)
        unchanged = merged.clean and merged.tree == tip.tree
        if unchanged and self._repo.is_ancestor(source.commit, tip.commit):
            return self._already_landed(candidate, tip)
        if unchanged and self._strategy != "merge":
            return self._adds_nothing(candidate)
        fresh = [candidate.commit, f"^{tip.commit}", *([f"^{earlier}"] if earlier else [])]
        if self._strategy == "rebase" and not entry.resolution:
            return self._rebase(tip, candidate, read_commits(self._repo.git, *fresh), merged)
        if not merged.clean:
            return self._conflict(candidate, merged)
        if self._strategy == "merge":
            return self._merge_commit(tip, entry, merged.tree)
        commits = read_commits(self._repo.git, *fresh)
        # The author of the first commit stays the author; the date is today's.
        first = next((commit.authorship for commit in commits if not commit.is_merge), {})
        author = {key: value for key, value in first.items() if key != "GIT_AUTHOR_DATE"}
        return self._commit(tip, merged.tree, combined_message(candidate, commits), author)

    def _merge(self, tip: Tip, entry: Entry, earlier: str | None) -> TreeMerge:
        # What was squashed before counts as merged, or later edits of it would conflict with it.
        ours = self._with_parents(tip, [tip.commit, earlier]) if earlier else tip.commit
        try:
            return self._repo.merge_trees(ours, entry.source.commit)
        except GitError:
            if self._repo.merge_base(ours, entry.source.commit):
                raise
            raise RametError(
                f"{entry.candidate.name} and {self._label} have no commit in common.",
                "If this is a shallow clone, run: git fetch --unshallow",
            ) from None

    def _merge_commit(self, tip: Tip, entry: Entry, tree: str) -> Tip:
        candidate, source = entry.candidate, entry.source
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

    def _rebase(
        self, start: Tip, candidate: Candidate, commits: list[Commit], whole: TreeMerge
    ) -> Tip | Outcome:
        """Replay each commit. `whole` is what a plain merge gives."""
        linear = all(len(commit.parents) == 1 for commit in commits)
        if linear and commits[0].parents == [start.commit]:
            return Tip(candidate.commit, whole.tree)
        if not linear and not whole.clean:
            return self._conflict(candidate, whole)
        # Commits that were cherry-picked into the target are left out, as `git rebase` does.
        unpicked = self._repo.git.commits(
            "--cherry-pick", "--right-only", "--min-parents=1", "--max-parents=1",
            f"{start.commit}...{candidate.commit}",
        )  # fmt: skip
        tip = start
        for commit in (commit for commit in commits if commit.id in unpicked):
            picked = self._repo.merge_trees(self._with_parents(tip, commit.parents), commit.id)
            if not picked.clean and not whole.clean:
                return self._conflict(candidate, whole)
            if not picked.clean:
                hint = "Its commits conflict one by one but not as a whole: land it with --squash."
                return self._conflict(candidate, picked)._replace(hint=hint)
            if picked.tree != tip.tree:
                tip = self._commit(tip, picked.tree, commit.message, commit.authorship)
        # A replay drops what was edited in merge commits.
        if not linear and tip.tree != whole.tree:
            message = f"Keep the changes made in the merges of {candidate.branch or candidate.name}"
            return self._commit(tip, whole.tree, f"{message}\n", {})
        return self._adds_nothing(candidate) if tip == start else tip

    def _with_parents(self, tip: Tip, parents: list[str]) -> str:
        """The tip's tree committed with other parents: git 2.38's only way to set a merge base."""
        return self._repo.commit_tree(tip.tree, parents, "Stand-in", private=True)

    def _commit(self, tip: Tip, tree: str, message: str, author: dict[str, str]) -> Tip:
        return Tip(self._repo.commit_tree(tree, [tip.commit], message, author=author), tree)

    def _already_landed(self, candidate: Candidate, tip: Tip) -> Outcome:
        message = f"{candidate.name} is already in {self._label}."
        return Outcome(candidate.name, "landed", message, commit=tip.commit)

    def _adds_nothing(self, candidate: Candidate) -> Outcome:
        return Outcome(candidate.name, "empty", f"{candidate.name} adds nothing to {self._label}.")

    def _conflict(self, candidate: Candidate, merged: TreeMerge) -> Outcome:
        where = f" in {some(merged.conflicts)}" if merged.conflicts else ""
        return Outcome(
            candidate.name,
            "conflict",
            f"{candidate.name} conflicts with {self._label}{where}.",
            f"Merge {self._label} into it, resolve the conflicts, and land it again.",
            files=tuple(merged.conflicts),
        )


def rewritten_part(project: Project, target_ref: str, tip: str, commit: str) -> str | None:
    """The newest commit up to `commit` that Ramet has already squashed or rebased into `tip`."""
    if not (results := recorded_landings(project, target_ref)):
        return None
    git = project.repo.git
    for source in git.commits("--topo-order", commit, f"^{tip}"):
        for result in results.get(source, ()):
            # Git may have collected a result that never landed; it then exits with 128.
            if git.run("merge-base", "--is-ancestor", result, tip, ok=(0, 1, 128)).ok:
                return source
    return None


def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """Parents come before their children."""
    fields = git.run(
        "rev-list", "--reverse", "--topo-order", "--no-commit-header", "--date=raw",
        "--format=" + "".join(f"{field}%x00" for field in _COMMIT_FIELDS), *revisions, "--",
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
    return f"{text.strip()}\n{trailers}".strip() + "\n"


def _subject(commits: list[Commit]) -> str:
    """The first commit's subject, with a count if the others are a series like it, as in a map."""
    subjects = [commit.message.strip().partition("\n")[0] for commit in commits]
    openings = {subject.partition(" ")[0] for subject in subjects}
    is_series = len(set(subjects)) > 2 and len(openings) == 1
    return f"{subjects[0]} (and {len(subjects) - 1} more)" if is_series else subjects[0]
