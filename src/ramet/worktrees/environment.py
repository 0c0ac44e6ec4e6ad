"""The variables that steps, gates and hooks get in a worktree."""

from ramet.process.applied import taken_back
from ramet.process.environment import inherited_environment, with_git_config, with_tag
from ramet.process.tracking import stop_tagged
from ramet.project import Project
from ramet.setup.ports import lease_ports
from ramet.worktrees.model import Worktree

# A background gc would be stopped halfway along with the step that set it off.
_NO_HOUSEKEEPING = {"gc.auto": "0", "maintenance.auto": "false"}


def worktree_variables(project: Project, worktree: Worktree) -> dict[str, str]:
    return {
        "RAMET_WORKTREE": str(worktree.path),
        "RAMET_WORKTREE_NAME": worktree.name,
        "RAMET_BRANCH": worktree.branch or "",
        "RAMET_RUN_ID": worktree.run or "",
        "RAMET_REPO": str(project.repo.root),
        **lease_ports(project, worktree.uid, worktree.id),
    }


def worktree_environment(project: Project, worktree: Worktree) -> dict[str, str]:
    env = taken_back(inherited_environment())  # The user may stand in another worktree.
    # If the tree loses its `.git` file, git must fail rather than find a repository above.
    ceilings = (str(worktree.path.parent), env.get("GIT_CEILING_DIRECTORIES"))
    env["GIT_CEILING_DIRECTORIES"] = ":".join(filter(None, ceilings))
    env["PWD"] = str(worktree.path)
    if worktree.kind == "foreign":
        return env
    env |= worktree_variables(project, worktree)
    return with_tag(with_git_config(env, _NO_HOUSEKEEPING), worktree.process_tag)


def stop_processes(worktree: Worktree) -> int:
    """Stop all that was started with the worktree's environment, even by a killed Ramet."""
    return stop_tagged(worktree.process_tag)
