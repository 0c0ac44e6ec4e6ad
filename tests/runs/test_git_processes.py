"""How often Ramet starts git. The count does not depend on the machine, as a time would."""

import pytest

from ramet.git.runner import Git
from ramet.service.merge import MergeRequest, merge_worktrees
from ramet.worktrees.create import NewRequest, create_worktree
from support.repos import Checkout
from support.runs import WRITE_ITEM


@pytest.fixture
def started(monkeypatch):
    commands, start = [], Git.start

    def counted(git, *args, **options):
        commands.append(args[0])
        return start(git, *args, **options)

    monkeypatch.setattr(Git, "start", counted)
    return commands


def test_an_item_costs_at_most_six(runner, repo, started):
    repo.commit({".gitignore": ".env\n"})
    repo.write({".env": "A=1"})

    def cost(prefix, items):
        started.clear()
        names = [f"{prefix}{number}" for number in range(items)]
        assert runner.run(runner.map_over(names, WRITE_ITEM, max_parallel=1)).merged
        return len(started)

    cost("warm", 1)
    few, many = cost("a", 2), cost("b", 6)
    assert 0 < many - few <= 6 * 4, started


def test_a_merge_does_not_ask_twice(repo, project, started):
    worktree = create_worktree(project, NewRequest("a"))
    Checkout(worktree.path).commit({"a": "1"})
    repo.commit({"b": "1"})
    started.clear()
    [outcome] = merge_worktrees(project, MergeRequest([worktree], keep=True))
    assert outcome.status == "landed"
    assert len(started) <= 26, started
