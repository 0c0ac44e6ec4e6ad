import pytest

from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from support.repos import Checkout


@pytest.fixture
def new(repo, messages):
    """Create a worktree with the settings of this moment, and return it with its checkout."""

    def create(name="a", **options):
        worktree = create_worktree(Project(repo.path, messages.append), NewRequest(name, **options))
        return worktree, Checkout(worktree.path)

    return create
