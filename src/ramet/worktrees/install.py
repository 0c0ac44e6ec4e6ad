"""Installing a worktree's dependencies, for commands, runs, jobs and the gate alike."""

import threading
from collections.abc import Mapping, Sequence

from ramet.errors import RametError
from ramet.project import Project
from ramet.setup.detect.choose import chosen_again
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.setup.install.activate import activated
from ramet.setup.install.run import SetupResult, install
from ramet.text import some
from ramet.worktrees.environment import worktree_environment
from ramet.worktrees.install_state import install_lock, record_unfinished, unfinished_installs
from ramet.worktrees.model import Worktree
from ramet.worktrees.registry import require_present


def ecosystems_of(worktree: Worktree) -> list[Ecosystem]:
    require_present(worktree)
    return detect(worktree.path)


def set_up(
    project: Project,
    worktree: Worktree,
    chosen: Sequence[Ecosystem],
    cancel: threading.Event | None = None,
    env: Mapping[str, str] | None = None,
) -> SetupResult:
    """Install with the worktree's own variables, or with `env`. The caller holds its lease."""
    env = env or worktree_environment(project, worktree)
    with install_lock(project, worktree).held():
        labels = {ecosystem.label for ecosystem in chosen}
        if earlier := set(unfinished_installs(worktree)) - labels:
            earlier &= {ecosystem.label for ecosystem in detect(worktree.path)}
        # Recorded first, so that a killed install counts as failed.
        record_unfinished(worktree, earlier | labels)
        result = install(project, worktree.path, chosen, env, cancel)
        record_unfinished(worktree, [*earlier, *result.failed])
    return result


def ready_environment(
    project: Project,
    worktree: Worktree,
    labels: Sequence[str],
    cancel: threading.Event,
    env: Mapping[str, str] | None = None,
    shown: bool = False,
) -> dict[str, str]:
    """Install the ecosystems with these labels, and return the environment that finds them.

    `shown` says that the user has seen the `Install` events, so an error need not repeat them.
    """
    env = env or worktree_environment(project, worktree)
    if labels:
        chosen = chosen_again(worktree.path, labels)
        result = set_up(project, worktree, chosen, cancel, env)
        if not result.ok and not cancel.is_set():
            details = "" if shown else " " + " ".join(result.messages)
            raise RametError(
                f"The dependencies of {some(result.failed)} did not install.{details}",
                "Fix that, or resume with --setup none.",
            )
    return {**project.repo.identity_fallback, **activated(worktree.path, env)}
