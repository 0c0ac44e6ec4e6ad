"""`resume --commit`: committing what items edited and left, without running them again."""

from collections.abc import Mapping

from ramet.errors import RametError
from ramet.git.commit import NO_HOOKS, commit_all
from ramet.jobs.collect import pin_of
from ramet.process.environment import with_git_config
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.workspace import Workspace
from ramet.workflow.runs import Item
from ramet.worktrees.collected import run_refs
from ramet.worktrees.install import ready_environment
from ramet.worktrees.model import Worktree
from ramet.worktrees.snapshots.catalogue import find_snapshot
from ramet.worktrees.workers import Worker


def commit_items(ctx: RunContext, workspace: Workspace, items: list[Item]) -> bool:
    """Commit each item's snapshot, and put it in line for collection. Says if there was any."""
    left = [item for item in items if item.status == "uncommitted" and item.snapshot]
    if not left:
        return False
    project, before = ctx.project, ctx.notes.committed
    # The snapshots already hold all that this worker will ever have.
    with Worker(
        project, f"{workspace.worktree.name}-commit", str(left[0].base), run=ctx.id, disposable=True
    ) as worker:
        for item in left:
            if ctx.cancel.is_set():
                raise ctx.stopped()
            try:
                worker.restore(find_snapshot(project, str(item.snapshot)))
                head = _commit(ctx, worker.worktree, worker.environment(), item)
            except RametError as error:
                ctx.say(f"{item.label} stays uncommitted: {error.message}")
                continue
            if not head:
                ctx.say(f"{item.label} left only files that git ignores, so it has no commit.")
                continue
            project.repo.set_ref(pin_of(run_refs(ctx.id), item.number, item.attempts), head)
            ctx.notes.committed += 1
            with project.store.transaction():
                ctx.journal.update_item(
                    item.number, "landing", head=head, snapshot=None, leftovers=[]
                )
                ctx.journal.save_notes(ctx.notes)
    return ctx.notes.committed > before


def commit_leftovers(
    ctx: RunContext, worktree: Worktree, env: Mapping[str, str], subject: str
) -> str | None:
    # A hook may call a script that a sandboxed step wrote.
    env = with_git_config(env, NO_HOOKS) if ctx.sandbox else env
    return commit_all(worktree.git, ctx.journal.mask(subject), env=env)


def _commit(ctx: RunContext, worktree: Worktree, env: dict[str, str], item: Item) -> str | None:
    """The user's commit hooks may need the dependencies."""
    ready = ready_environment(ctx.project, worktree, ctx.notes.ecosystems or (), ctx.cancel, env)
    return commit_leftovers(ctx, worktree, ready, f"{ctx.journal.read('name')}: {item.label}")
