"""Pushing a branch and opening a pull request for it. No local branch moves."""

import re
import shutil
from typing import NamedTuple

from ramet.errors import RametError, WorktreeForbidden
from ramet.git.remotes import Address, remote_names
from ramet.landing.gate import Gate
from ramet.landing.history import heads_before_syncs
from ramet.landing.model import Candidate, Outcome
from ramet.landing.protect import protection_refusal
from ramet.landing.strategies import combined_message, read_listed_commits
from ramet.landing.target import Target
from ramet.landing.trial import try_landing
from ramet.process.command import run_command
from ramet.process.environment import inherited_environment
from ramet.project import Project
from ramet.text import count
from ramet.worktrees.own_work import Origin, Work
from ramet.worktrees.policy import is_protected
from ramet.worktrees.registry import recorded, shell_word

_TIMEOUT_SECONDS = 300
# GitHub's limits. They also keep an argument below the 128 KiB that Linux allows.
_TITLE_LIMIT, _BODY_LIMIT = 250, 60_000


class Request(NamedTuple):
    branch: str
    base: str
    title: str
    body: str
    repository: Address
    """The base's. Left to itself, `gh` would prefer any remote named `upstream`."""
    fork: str | None = None
    """The whole path of the repository that holds the branch, if it is not the base's."""

    def argv(self, program: str) -> list[str]:
        """Each value is joined to its option, so that none can be read as an option."""
        host, path = self.repository
        repo = f"--repo=https://{host}/{path}" if host else f"--repo={path}"
        if program == "gh":
            head = f"{self.fork.partition('/')[0]}:{self.branch}" if self.fork else self.branch
            options = {"head": head, "base": self.base, "title": self.title, "body": self.body}
            words = ["gh", "pr", "create"]
        else:
            options = {
                "source-branch": self.branch,
                "target-branch": self.base,
                "title": self.title,
                # glab opens an editor for a lone dash, and prompts if the text is empty.
                "description": self.body if self.body.strip("-") else self.title + "\n",
                **({"head": self.fork} if self.fork else {}),
            }
            words = ["glab", "mr", "create", "--yes"]
        return [*words, repo, *(f"--{name}={value}" for name, value in options.items())]


def propose(project: Project, candidate: Candidate, target: Target, gate: Gate | None) -> Outcome:
    try:
        outcome = _propose(project, candidate, target, gate)
    except RametError as error:
        outcome = Outcome.of_error(candidate.name, error)
    return outcome._replace(target=target.branch)


def _propose(project: Project, candidate: Candidate, target: Target, gate: Gate | None) -> Outcome:
    name, branch, tip = candidate.name, candidate.branch, target.tip()
    work = Work(project, candidate.origin or Origin(), candidate.commit, tip.commit)
    if not work.commits:
        return Outcome(name, "empty", f"{name} has no commits that {target.label} lacks.")
    if not branch:
        raise RametError(f"{name} is not on a branch.", "Give it one with `git switch -c`.")
    if is_protected(project, branch):
        raise WorktreeForbidden(
            f"{name} is on the protected branch {branch}, which Ramet does not push.",
            "Give it a branch of its own with `git switch -c`.",
        )
    remote, upstream = _remotes(project, branch, target.label)
    url = project.repo.config[f"remote.{remote}.url"]
    program = _program(url)
    _require_only_own_commits(project, name, work, target.label, upstream)
    _require_pushed_parent(project, name, target.label, upstream)
    if gate and (refusal := try_landing(project, candidate, target.ref, gate).refusal):
        return refusal
    if not gate:
        change = (candidate.protect, work.base, candidate.commit)
        if refusal := protection_refusal(project, name, *change):
            return refusal
    project.notify(f"Pushing {branch} to {remote}.")
    project.repo.git.run(
        "push", "--no-follow-tags", *_lease(project, work.origin.uid, remote, branch),
        "--", remote, f"{candidate.commit}:refs/heads/{branch}",
    )  # fmt: skip
    commits = read_listed_commits(project.repo.git, work.commits)
    title, _, body = combined_message(candidate, commits).partition("\n")
    request = Request(
        branch,
        target.label,
        title[:_TITLE_LIMIT] or name,
        body.strip().encode(errors="replace")[:_BODY_LIMIT].decode(errors="ignore"),
        repository=(home := Address.of(project.repo.config[f"remote.{upstream}.url"])),
        fork=None if Address.of(url).path == home.path else Address.of(url).path,
    )
    return _open(project, name, program, request, remote)


def _require_only_own_commits(
    project: Project, name: str, work: Work, base: str, remote: str
) -> None:
    """A push takes the whole history along, so it would publish commits that were dropped."""
    if work.keeps_history:
        return
    published = [f"^refs/remotes/{remote}/{base}"]
    shown = project.repo.git.commit_parents(work.head, f"^{work.tip}", heads=published).keys()
    if others := shown & work.foreign:
        problem = f"its history has {count(len(others), 'commit')} that {base} does not have"
    elif not shown >= set(work.commits) and not work.foreign:
        problem = f"{base} has reverted some of its commits"
    else:
        return
    raise RametError(
        f"A pull request would not show the work of {name}: {problem}.",
        f"Run `ramet sync {shell_word(name)}` first, which carries only its own commits over.",
    )


def _require_pushed_parent(project: Project, name: str, base: str, remote: str) -> None:
    parent = next((it for it in recorded(project) if it.own_branch == base), None)
    if parent and not project.repo.resolve(f"refs/remotes/{remote}/{base}"):
        raise RametError(
            f"{name} is stacked on {parent.name}, whose branch {remote} does not have.",
            f"Open both requests: ramet merge {shell_word(parent.name)} {shell_word(name)} --pr",
        )


def _lease(project: Project, uid: str, remote: str, branch: str) -> list[str]:
    """The push may replace only commits that `sync` has carried over, and so nobody else's."""
    repo, earlier = project.repo, heads_before_syncs(project, uid)
    pushed = repo.resolve(f"refs/remotes/{remote}/{branch}") if earlier else None
    if pushed and not repo.git.commit_parents(pushed, heads=(f"^{it}" for it in earlier)):
        return [f"--force-with-lease=refs/heads/{branch}:{pushed}"]
    return []


def _remotes(project: Project, branch: str, base: str) -> tuple[str, str]:
    """Where the branch is pushed, and where the base lives."""
    config = project.repo.config
    remotes = remote_names(project.repo)

    def first(*names: str | None) -> str | None:
        return next((name for name in names if name in remotes), None)

    only = remotes[0] if len(remotes) == 1 else None
    upstream = first(config.get(f"branch.{base}.remote"), "origin", only)
    # By custom, `origin` is the user's fork of a remote named `upstream`.
    if upstream == "origin" and project.repo.resolve(f"refs/remotes/upstream/{base}"):
        upstream = first("upstream", upstream)
    tracks_its_namesake = config.get(f"branch.{branch}.merge") == f"refs/heads/{branch}"
    remote = first(
        config.get(f"branch.{branch}.pushremote"),
        config.get("remote.pushdefault"),
        config.get(f"branch.{branch}.remote") if tracks_its_namesake else None,
        "origin" if upstream == "upstream" else None,
        upstream,
    )
    if not remote:
        raise RametError(
            "There is no remote to push to.", "Add one named origin, or set remote.pushDefault."
        )
    return remote, upstream or remote


def _program(url: str) -> str:
    host = re.split("[/:]", url.split("://")[-1].rpartition("@")[2])[0].lower()
    wanted = ["glab"] if "gitlab" in host else ["gh"] if "github" in host else ["gh", "glab"]
    if program := next((name for name in wanted if shutil.which(name)), None):
        return program
    raise RametError(
        f"A pull request needs {' or '.join(wanted)}, which is not installed.",
        "Install it and log in with it.",
    )


def _open(project: Project, name: str, program: str, request: Request, remote: str) -> Outcome:
    done = run_command(
        request.argv(program),
        cwd=project.repo.root,
        env=inherited_environment(),
        timeout=_TIMEOUT_SECONDS,
    )
    links = re.findall(r"https?://\S+/(?:pull|merge_requests)/\d+", done.output)
    url = links[-1] if links else None
    if done.ok or "already exists" in done.output:
        what = "Opened a" if done.ok else "Updated the"
        message = f"{what} pull request for {name}" + (f": {url}" if url else ".")
        return Outcome(name, "proposed", message, url=url)
    cause = "it timed out." if done.timed_out else done.output.strip()[-2000:]
    raise RametError(
        f"{request.branch} was pushed to {remote}, but {program} opened no pull request: {cause}",
        f"Check `{program} auth status`, then run the same command again.",
    )
