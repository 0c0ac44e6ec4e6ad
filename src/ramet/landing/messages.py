"""The commits of a branch, and the messages that describe them once landed."""

from textwrap import indent
from typing import NamedTuple

from ramet.git.runner import Git
from ramet.landing.model import Candidate

_FORMAT = ("%H", "%P", "%an", "%ae", "%ad", "%B")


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


def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """Parents come before their children."""
    fields = git.run(
        "rev-list", "--reverse", "--topo-order", "--no-commit-header", "--date=raw",
        "--format=" + "".join(f"{field}%x00" for field in _FORMAT), *revisions, "--",
    ).fields  # fmt: skip
    records = zip(*[iter(fields)] * len(_FORMAT), strict=True)
    return [Commit(it.strip(), parents.split(), *rest) for it, parents, *rest in records]


def merge_message(candidate: Candidate, target_ref: str) -> str:
    if candidate.message:
        return candidate.message.strip() + "\n"
    source = f"branch '{candidate.branch}'" if candidate.branch else candidate.name
    branch = target_ref.removeprefix("refs/heads/")
    return f"Merge {source}\n" if branch == target_ref else f"Merge {source} into {branch}\n"


def _subject(commits: list[Commit]) -> str:
    """The first commit's. In a series, such as a map makes, that alone would mislead."""
    subjects = [commit.message.strip().partition("\n")[0] for commit in commits]
    openings = {subject.partition(" ")[0] for subject in subjects}
    is_series = len(set(subjects)) > 2 and len(openings) == 1
    return f"{subjects[0]} (and {len(subjects) - 1} more)" if is_series else subjects[0]


def summary(candidate: Candidate, commits: list[Commit]) -> str:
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
