"""Random sequences of operations, against a model that only remembers what each tree held."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from ramet.errors import WorktreeConflict, WorktreeDirty, WorktreeLimit
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.gc import collect
from ramet.worktrees.manage import lock_worktree, move_worktree, unlock_worktree
from ramet.worktrees.registry import find_worktree, list_worktrees
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from support.repos import Checkout
from support.trees import assert_healthy, contents, state

LIMIT = 3
picks = st.integers(0, 10)
paths = st.sampled_from(["README.md", "new", "dir/file", ".env"])


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=".")).resolve()
        self.repo = Checkout.init(
            self.folder / "repo", files={"README.md": "", ".gitignore": ".env"}
        )
        self.project = Project(self.repo.path).variant(limit=LIMIT)
        self.live, self.removed, self.locked = {}, {}, set()
        self.counter = 0

    def fresh_name(self):
        self.counter += 1
        return f"w{self.counter}"

    def pick(self, number):
        return find_worktree(self.project, sorted(self.live)[number % len(self.live)])

    @rule()
    def create(self):
        name = self.fresh_name()
        if len(self.live) == LIMIT:
            with pytest.raises(WorktreeLimit):
                create_worktree(self.project, NewRequest(name))
            return
        path = create_worktree(self.project, NewRequest(name)).path
        assert contents(path) == contents(self.repo.path)
        self.live[name] = state(path)

    @rule()
    def advance_main(self):
        self.repo.commit({"README.md": self.fresh_name()})

    @precondition(lambda self: self.live)
    @rule(number=picks, path=paths, then=st.sampled_from(["status", "add -A", "commit -qam x"]))
    def edit(self, number, path, then):
        worktree = self.pick(number)
        tree = Checkout(worktree.path)
        tree.write({path: self.fresh_name()})
        tree.git(*then.split(), check=False)
        self.live[worktree.name] = state(tree.path)

    @precondition(lambda self: self.live)
    @rule(number=picks, discard=st.booleans())
    def remove(self, number, discard):
        worktree = self.pick(number)
        dirty = self.live[worktree.name]["status"] and not discard
        if worktree.name in self.locked or dirty:
            with pytest.raises(WorktreeConflict if worktree.name in self.locked else WorktreeDirty):
                remove_worktree(self.project, worktree, discard=discard)
            return
        remove_worktree(self.project, worktree, discard=discard)
        self.removed[worktree.name] = self.live.pop(worktree.name)

    @precondition(lambda self: self.removed and len(self.live) < LIMIT)
    @rule(number=picks)
    def restore(self, number):
        name = sorted(self.removed)[number % len(self.removed)]
        restore_worktree(self.project, name)
        self.live[name] = self.removed.pop(name)

    @precondition(lambda self: self.live)
    @rule(number=picks)
    def toggle_lock(self, number):
        worktree = self.pick(number)
        (unlock_worktree if worktree.locked else lock_worktree)(self.project, worktree)
        self.locked ^= {worktree.name}

    @precondition(lambda self: self.live)
    @rule(number=picks)
    def move(self, number):
        if (worktree := self.pick(number)).name not in self.locked:
            move_worktree(self.project, worktree, self.folder / self.fresh_name())

    @rule()
    def collect_the_clean(self):
        collect(self.project, older_than=0)
        for name in [it for it in self.live if it not in self.locked]:
            if not self.live[name]["status"]:
                self.removed[name] = self.live.pop(name)

    @invariant()
    def every_tree_holds_what_it_held(self):
        worktrees = list_worktrees(self.project)
        assert {worktree.name: state(worktree.path) for worktree in worktrees} == self.live
        assert {worktree.name for worktree in worktrees if worktree.locked} == self.locked

    def teardown(self):
        for name, held in self.removed.items():
            assert state(restore_worktree(self.project.variant(limit=99), name).path) == held
        assert_healthy(self.repo)


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=10, stateful_step_count=20)
