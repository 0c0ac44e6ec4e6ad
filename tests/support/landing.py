"""Branches and worktrees with work to land."""

import shlex

from ramet.landing.gate import Gate
from ramet.landing.model import Candidate
from ramet.landing.queue import land
from ramet.worktrees.create import NewRequest, create_worktree
from support.repos import Checkout

MAIN = "refs/heads/main"
STRATEGIES = ("merge", "squash", "rebase")


def branch(repo, name, *commits, start="main", author="Test <test@example.invalid>"):
    """A branch with one commit for each mapping of paths to contents, made without a checkout.

    A content of None deletes the file, and `-> PATH` makes a link.
    """
    base = repo.git("rev-parse", start)
    stream = ""
    for number, files in enumerate(commits, 1):
        message = f"Step {number} of {name}\n"
        stream += f"commit refs/heads/{name}\nauthor {author} 1700000000 +0100\n"
        stream += f"committer {author} 1700000000 +0100\ndata {len(message.encode())}\n{message}"
        stream += f"from {base}\n" if number == 1 else ""
        for path, content in files.items():
            if content is None:
                stream += f"D {path}\n"
                continue
            mode, data = ("120000", content[3:]) if content[:3] == "-> " else ("100644", content)
            stream += f"M {mode} inline {path}\ndata {len(data.encode())}\n{data}\n"
    repo.git("fast-import", "--quiet", stdin=stream)
    return Candidate(name, repo.git("rev-parse", f"refs/heads/{name}"), name, base)


def adding(repo, *names):
    """A branch for each name, which adds the file of that name."""
    return [branch(repo, name, {name: f"{name}\n"}) for name in names]


def worktree(project, name, files=None, **options):
    """A managed worktree and its checkout, with `files` committed."""
    made = create_worktree(project, NewRequest(name, **options))
    checkout = Checkout(made.path)
    if files:
        checkout.commit(files, f"Work of {name}")
    return made, checkout


def with_remote(repo):
    """Give it an `origin`, which `main` tracks. Returns a colleague's clone."""
    folder = repo.path.parent
    repo.git("clone", "-q", "--bare", ".", folder / "origin.git")
    repo.git("remote", "add", "-f", "origin", folder / "origin.git")
    repo.git("branch", "-qu", "origin/main")
    repo.git("clone", "-q", folder / "origin.git", folder / "colleague")
    return Checkout(folder / "colleague")


def gated(project, candidates, command, target=MAIN, **options):
    """The outcomes, and how often the gate ran."""
    with Gate(project, command) as gate:
        return land(project, candidates, target, gate=gate, **options), gate.runs


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def files_of(repo, revision="main"):
    return set(repo.git("ls-tree", "-r", "--name-only", revision).splitlines())


def subjects(repo, *revisions):
    return repo.git("log", "--format=%s", "--topo-order", *revisions).splitlines()


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def once(marker, command):
    """Shell that runs the command the first time only."""
    marker = shlex.quote(str(marker))
    return f"if ! test -e {marker}; then touch {marker}; {command}; fi"
