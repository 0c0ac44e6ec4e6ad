"""Making a worktree ready for steps: its dependencies, and the environment that finds them."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from ramet.errors import RametError
from ramet.project import Project
from ramet.setup.detect.choose import chosen_again
from ramet.setup.install.activate import activated
from ramet.setup.install.run import OnProgress, install
from ramet.text import some


def ready_environment(
    project: Project,
    tree: Path,
    env: Mapping[str, str],
    ecosystems: Sequence[str],
    cancel: threading.Event,
    on_progress: OnProgress | None = None,
) -> dict[str, str]:
    """Install the ecosystems with these labels, unless they are there, and give the steps' env."""
    if ecosystems:
        result = install(project, tree, chosen_again(tree, ecosystems), env, cancel, on_progress)
        if not result.ok and not cancel.is_set():
            details = "" if on_progress else " " + " ".join(result.messages)
            raise RametError(
                f"The dependencies of {some(result.failed)} did not install.{details}",
                "Fix that, or resume with --setup none.",
            )
    return {**project.repo.identity_fallback, **activated(tree, env)}
