"""Remotes, and the branches that were fetched from them."""

import re
from typing import NamedTuple

from ramet.errors import InvalidInput, RametError
from ramet.git.repository import Repository
from ramet.text import printable, some


class RemoteBranch(NamedTuple):
    remote: str
    ref: str
    """Its full name on the remote."""
    tip: str
    local: str
    """The name for a local branch that tracks it."""

    @property
    def label(self) -> str:
        return f"{self.remote}/{self.ref.removeprefix('refs/').removeprefix('heads/')}"


def remote_names(repo: Repository) -> list[str]:
    return [key[7:-4] for key in repo.config if re.fullmatch(r"remote\..+\.url", key)]


class Address(NamedTuple):
    """A repository on its service."""

    host: str | None
    """None for a local path, and for an alias from the user's ssh config."""
    path: str
    """Such as `owner/name`, or `group/subgroup/name`."""

    @classmethod
    def of(cls, url: str) -> "Address":
        url = url.rstrip("/").removesuffix(".git")
        # scheme://user@host:port/path, or ssh's user@host:path.
        found = re.fullmatch(r"(\w[\w+]*)://(?:[^/]*@)?([^/:]+)(:\d+)?/(.+)", url) or re.fullmatch(
            r"()(?:[^/:]*@)?([^/:]+)():(?!//)/?(.+)", url
        )
        if not found:
            return cls(None, "/".join(url.split("/")[-2:]))
        scheme, host, port, path = found.groups("")
        if not re.fullmatch(r"[\w.-]+\.[a-zA-Z]+", host):
            return cls(None, path)
        return cls(host + port * scheme.startswith("http"), path)


def find_remote_branch(repo: Repository, name: str) -> RemoteBranch | None:
    """The fetched branch that `origin/fix` or plain `fix` means, as for `git switch`."""

    def on(remote: str, branch: str) -> RemoteBranch | None:
        tip = branch != "HEAD" and repo.resolve(f"refs/remotes/{remote}/{branch}")
        return RemoteBranch(remote, f"refs/heads/{branch}", tip, branch) if tip else None

    remotes = remote_names(repo)
    named = next((it for it in remotes if name.startswith(f"{it}/")), None)
    if named and (exact := on(named, name.removeprefix(f"{named}/"))):
        return exact
    found = [branch for remote in remotes if (branch := on(remote, name))]
    found = [it for it in found if it.remote == repo.config.get("checkout.defaultremote")] or found
    if len(found) > 1:
        raise InvalidInput(
            f"Several remotes have a branch '{name}': {some([it.label for it in found])}.",
            f"Name one of them: --branch {found[0].label}",
        )
    if named and not found:
        # A local branch of this name would hide the remote's from every later git command.
        raise RametError(
            f"No branch '{name}' has been fetched from {named}.",
            f"Run `git fetch {named}` first, or choose a name that does not begin with '{named}/'.",
        )
    return found[0] if found else None


def fetch_pull_request(repo: Repository, number: int, target: str | None) -> RemoteBranch:
    """Fetch a GitHub pull request or a GitLab merge request, by the ref that they publish."""
    remotes = remote_names(repo)
    # In a fork, the requests are those of the repository that it was forked from.
    choices = ("upstream", repo.config.get(f"branch.{target}.remote"), "origin", *remotes)
    if not (remote := next((it for it in choices if it in remotes), None)):
        raise RametError("There is no remote to get it from.", "Add one with `git remote add`.")
    wanted = (f"refs/pull/{number}/head", f"refs/merge-requests/{number}/head")
    listed = repo.git.run("ls-remote", "--", remote, "HEAD", "refs/heads/*", *wanted).lines
    tips = {ref: tip for tip, _, ref in (line.partition("\t") for line in listed)}
    if not (ref := next((it for it in wanted if it in tips), None)):
        raise RametError(
            f"The remote '{printable(remote)}' has no pull request {number}.",
            "Check the number. Other hosts than GitHub and GitLab need --branch.",
        )
    tip, local = tips[ref], f"pr/{number}"
    # If it comes from a branch of that repository, track the branch, so that pushing works.
    sources = [it for it in tips if it.startswith("refs/heads/") and tips[it] == tip]
    if len(sources) == 1 and tip != tips.get("HEAD"):
        ref, local = sources[0], sources[0].removeprefix("refs/heads/")
    repo.git.run("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote, ref)
    if not repo.resolve(tip):
        raise RametError(f"Pull request {number} changed while it was fetched.", "Try again.")
    return RemoteBranch(remote, ref, tip, local)


def track(repo: Repository, branch: RemoteBranch) -> None:
    repo.git.run("config", "--", f"branch.{branch.local}.remote", branch.remote)
    repo.git.run("config", "--", f"branch.{branch.local}.merge", branch.ref)
