"""`ramet path`."""

from ramet.cli.arguments import name_argument
from ramet.cli.invocation import Invocation, command


@command("path", 'code "$(ramet path fix-login)"')
@name_argument
def path(call: Invocation, name: str) -> None:
    """Print a worktree's path."""
    from ramet.service.project import locate

    worktree = locate(call.project, name)
    call.result(worktree.to_dict(), str(worktree.path))
