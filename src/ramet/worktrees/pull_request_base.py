"""The branch that a pull request is aimed at. Git does not know it, so `gh` or `glab` is asked."""

import json
import shutil

from ramet.git.remotes import Address, RemoteBranch, track
from ramet.process.command import run_command
from ramet.process.environment import inherited_environment
from ramet.project import Project

_TIMEOUT_SECONDS = 30


def local_base(project: Project, number: int, remote: str) -> str | None:
    """The local branch for the request's base, made if it is missing. None if nobody can tell."""
    repo = project.repo
    if not (base := _ask(project, number, Address.of(repo.config[f"remote.{remote}.url"]))):
        return None
    repo.git.run("check-ref-format", f"refs/heads/{base}")
    fetched = f"refs/remotes/{remote}/{base}"
    repo.git.run(
        "fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--", remote,
        f"+refs/heads/{base}:{fetched}",
    )  # fmt: skip
    if not repo.branch_tip(base) and (tip := repo.resolve(fetched)):
        repo.git.run("branch", "--no-track", "--", base, tip)
        track(repo, RemoteBranch(remote, f"refs/heads/{base}", tip, base))
    return base


def _ask(project: Project, number: int, address: Address) -> str | None:
    if not address.host:
        return None
    if "gitlab" in address.host.lower():
        argv, field = ["glab", "mr", "view", "--output=json"], "target_branch"
    else:
        argv, field = ["gh", "pr", "view", "--json=baseRefName"], "baseRefName"
    if not shutil.which(argv[0]):
        return None
    done = run_command(
        [*argv, f"--repo=https://{address.host}/{address.path}", str(number)],
        cwd=project.repo.root, env=inherited_environment(), timeout=_TIMEOUT_SECONDS,
    )  # fmt: skip
    try:
        return str(json.loads(done.stdout)[field])
    except (ValueError, KeyError, TypeError):
        return None
