"""Random histories, landed with real git and checked against a model that knows no merge bases.

Every change adds a file of its own, or sets a line of `shared` that belongs to its maker. So the
model only has to remember which changes each worktree made and still has: those, and no others,
must reach the target. Conflicts come from `hot`, which everybody writes. A file named `bad-*` fails
the gate. While work lands, the user acts between any two git calls.
"""

import random
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from ramet.errors import NotFound, RametError
from ramet.git.runner import Git
from ramet.landing.forecast import forecast
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.landing.sync import SyncRequest, sync_worktrees
from ramet.landing.undo import UndoRequest, find_moves, undo_moves
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.registry import find_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.status import worktree_diff, worktree_status
from support.repos import Checkout

GATE = "! ls | grep -q ^bad-"
STRATEGIES = ("merge", "squash", "rebase")
MAKERS = ("main", "a", "b", "c", "d")
STEPS = 18


@dataclass
class Tree:
    name: str
    checkout: Checkout
    own: set[str] = field(default_factory=set)
    """The changes that it has made, or that landed on it."""
    given_up: set[str] = field(default_factory=set)
    """Those that it lost by taking in a revert. They are its own again if they come back."""
    withdrawn: set[str] = field(default_factory=set)
    """Those that it took back. That is work too, if the target has only the first of the two."""
    fresh: int = 0
    """How many commits at its head are its own, and were never landed, synced or built on."""


def changes_in(repo, revision):
    """The changes that a commit holds: its files, and the lines of `shared` that are set."""
    names = set(repo.git("ls-tree", "--name-only", revision).split())
    lines = repo.git("show", f"{revision}:shared").split()
    return (names - {"shared", "hot", "notes"}) | {line for line in lines if "=" in line}


class Sequence:
    def __init__(self, seed, folder, tally):
        self.random, self.numbers, self.tally = random.Random(seed), count(1), tally
        self.folder, self.log = folder, []
        self.trees, self.removed = {}, {}
        shared = "".join(f"slot{number}\n.\n.\n.\n" for number in range(2 * STEPS + 8))
        first = Checkout.init(folder / "first", files={"shared": shared, "hot": "0", "notes": ""})
        first.git("clone", "-q", "--bare", ".", folder / "origin.git")
        self.colleague = first
        self.bare = self.chance(0.3)
        clone = ["clone", "-q"]
        if self.chance(0.2) and "ref-format" in subprocess.getoutput("git clone -h"):
            clone.append("--ref-format=reftable")
        if self.bare:
            first.git(*clone, "--bare", folder / "origin.git", folder / "repo.git")
            self.repo = Checkout(folder / "repo.git")
            self.repo.git("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
            self.repo.git("fetch", "-q")
            self.repo.git("worktree", "add", "-q", folder / "user", "main")
            self.user = Checkout(folder / "user")
        else:
            first.git(*clone, folder / "origin.git", folder / "user")
            self.repo = self.user = Checkout(folder / "user")
        for branch in ("release", "side"):
            self.repo.git("branch", branch, "main")
        self.project = Project(self.repo.path).variant(spares=0)
        self.notes = ""
        self.revertible = []

    def chance(self, odds):
        return self.random.random() < odds

    def say(self, *words):
        self.log.append(" ".join(map(str, words)))

    def run(self):
        self.new()
        actions = {
            self.new: 2, self.commit: 5, self.rewrite_own: 2, self.take_in_target: 2,
            self.commit_on_main: 2, self.rewrite_main: 2, self.revert_on_main: 2,
            self.remote_moves: 1, self.restore: 2, self.land: 6, self.sync: 3, self.undo: 3,
        }  # fmt: skip
        for action in self.random.choices(list(actions), list(actions.values()), k=STEPS):
            action()
        self.land()

    def pick(self):
        return self.random.choice(list(self.trees.values())) if self.trees else None

    def worktree(self, tree):
        return find_worktree(self.project, tree.name)

    def change(self, checkout, maker, *options):
        """Commit a new change, and return its name."""
        number, files = next(self.numbers), {}
        name = f"{'bad-' if maker != 'main' and self.chance(0.06) else ''}{maker}{number}"
        if not name.startswith("bad") and self.chance(0.35):
            name = f"slot{number}={maker}"
            files["shared"] = checkout.read("shared").replace(f"slot{number}\n", f"{name}\n")
        else:
            files[name] = f"{name}\n"
        if self.chance(0.08):
            files["hot"] = name
        checkout.write(files)
        checkout.git("add", *files)
        checkout.git("commit", "-qm", name, *options, *files)
        self.say(maker, "commits", name, *files, *options)
        return name

    def new(self):
        free = [it for it in MAKERS[1:] if it not in self.trees and it not in self.removed]
        if not free:
            return
        bases = ["main", "main", "origin/main", "release"]
        base = self.random.choice([*bases, *(f"wt/{name}/work" for name in [*self.trees] * 2)])
        made = create_worktree(self.project, NewRequest(free[0], base=base))
        tree = self.trees[free[0]] = Tree(free[0], Checkout(made.path))
        self.say("new", tree.name, "from", base)
        self.commit(tree)

    def commit(self, tree=None):
        if tree := tree or self.pick():
            tree.own.add(self.change(tree.checkout, tree.name))
            tree.fresh += 1

    def rewrite_own(self):
        if not (tree := self.pick()) or not tree.fresh:
            return
        how = self.random.choice(["amend", "reset", "revert"])
        self.say(tree.name, how)
        if how == "amend":
            tree.own.add(self.change(tree.checkout, tree.name, "--amend"))
        elif how == "reset":
            tree.checkout.git("reset", "-q", "--hard", "HEAD^")
            tree.fresh -= 1
        else:
            tree.checkout.git("revert", "--no-edit", "HEAD")
            tree.withdrawn |= changes_in(tree.checkout, "HEAD^") - changes_in(tree.checkout, "HEAD")
            tree.fresh += 1

    def take_in_target(self):
        """With plain git, which knows nothing of Ramet's records."""
        if not (tree := self.pick()):
            return
        target, checkout = self.worktree(tree).target, tree.checkout
        how, before = self.random.choice(["merge", "rebase"]), changes_in(checkout, "HEAD")
        source = "origin/main" if target == "main" and self.chance(0.3) else target
        if not self.repo.git("rev-parse", "-q", "--verify", source, check=False):
            return
        head = checkout.head
        checkout.git(how, *(["--no-edit"] if how == "merge" else []), source, check=False)
        checkout.git(how, "--abort", check=False)
        self.say(tree.name, "runs git", how, source)
        if checkout.head != head:
            tree.fresh = 0
        tree.given_up |= tree.own & (before - changes_in(checkout, "HEAD"))
        tree.own -= before - changes_in(checkout, "HEAD")

    @contextmanager
    def on(self, branch):
        self.user.git("checkout", "-q", "--", "notes")
        self.notes = ""
        self.user.git("switch", "-q", branch)
        yield self.user
        if self.chance(0.3):
            self.user.git("switch", "-q", "side")

    def commit_on_main(self):
        with self.on("release" if self.chance(0.2) else "main") as user:
            self.change(user, "main")

    def rewrite_main(self):
        with self.on("main") as user:
            if not user.git("rev-list", "-n1", "origin/main..main"):
                return
            gained = changes_in(user, "HEAD") - changes_in(user, "HEAD^")
            if self.chance(0.5):
                self.say("main drops its last commit")
                user.git("reset", "-q", "--hard", "HEAD^")
            elif keys := sorted(it for it in gained if it.startswith("main")):
                self.say("main amends away", *keys)
                user.git("rm", "-q", *keys)
                self.change(user, "main", "--amend", "--include")

    def revert_on_main(self):
        with self.on("main") as user:
            if not self.revertible:
                return
            before, after = self.revertible.pop()
            if user.git("merge-base", after, "main") != after:
                return
            if user.git("rev-parse", f"{after}^") == before:
                merge = ["-m1"] if user.git("rev-list", "--merges", f"{after}^!") else []
                commits = [*merge, after]
            else:
                commits = user.git("rev-list", "--no-merges", f"{before}..{after}").split()
            how = "--no-commit" if len(self.log) % 2 else "--no-edit"
            self.say("main reverts", how, *commits)
            user.git("revert", how, *commits, check=False)
            if how == "--no-commit" and not user.git("ls-files", "--unmerged"):
                user.git("commit", "-qm", "Back out, with no word of git's", check=False)
            user.git("revert", "--abort", check=False)

    def remote_moves(self):
        self.change(self.colleague, "main")
        self.colleague.git("push", "-q", self.folder / "origin.git", "main")
        self.repo.git("fetch", "-q")
        self.say("that was a colleague, and is fetched")
        if self.chance(0.3):
            with self.on("main") as user:
                self.say("main merges origin/main")
                user.git("merge", "--no-edit", "origin/main", check=False)
                user.git("merge", "--abort", check=False)

    def restore(self):
        if self.removed:
            name, tree = self.removed.popitem()
            self.say("restore", name)
            tree.checkout = Checkout(restore_worktree(self.project, name).path)
            self.trees[name] = tree

    def user_acts(self, call):
        """Each of these may be refused by git, which then changes nothing."""
        what = self.random.choice(["main", "main", "side", "release", "new", "edit", "edit"])
        self.say("  the user:", what, "before git", call)
        if what == "edit":
            self.notes = f"note {self.random.random()}\n"
            self.user.write({"notes": self.notes})
        elif what == "new":
            name = f"mine-{len(self.log)}"
            self.user.git("switch", "-q", "-c", name)
            self.branches[f"refs/heads/{name}"] = self.user.head
        else:
            self.user.git("switch", "-q", what, check=False)

    @contextmanager
    def watching(self):
        """Let the user act between git calls, then check the third invariant."""
        self.branches = self.project.repo.refs("refs/heads")
        run, odds = Git.run, self.random.choice([0, 0.03, 0.1])
        main_thread = threading.current_thread()

        def interrupted(git, *args, **options):
            # Most of the danger lies around the calls that move the target.
            near = args[0] in ("merge", "update-ref", "read-tree", "worktree") or "then" in options
            if threading.current_thread() is main_thread and self.chance(odds * (5 if near else 1)):
                self.user_acts(args[0])
            return run(git, *args, **options)

        Git.run = interrupted
        try:
            yield
        finally:
            Git.run = run
        assert self.user.git("status", "--porcelain") == (" M notes" if self.notes else "")
        assert self.user.read("notes") == self.notes

    def assert_moved_only(self, allowed):
        now = self.project.repo.refs("refs/heads")
        moved = {ref for ref, commit in now.items() if self.branches.get(ref) != commit}
        assert moved <= {f"refs/heads/{it}" for it in allowed}, moved
        gone = {ref.split("/")[3] for ref in self.branches.keys() - now.keys()}
        assert gone <= self.removed.keys(), gone

    def assert_clone_passes(self, branch):
        clone = self.folder / f"clone{len(self.log)}-{branch.replace('/', '-')}"
        self.repo.git("clone", "-q", "-b", branch, ".", clone)
        assert subprocess.run(["sh", "-c", GATE], cwd=clone).returncode == 0

    def work_of(self, tree):
        everybody = (self.trees | self.removed).values()
        regained = tree.given_up.difference(*(it.own for it in everybody))
        return (tree.own | regained) & changes_in(tree.checkout, "HEAD")

    def withdrawn_by(self, tree):
        return tree.withdrawn - changes_in(tree.checkout, "HEAD") if tree.withdrawn else set()

    def land(self):
        if not self.trees:
            return
        chosen = self.random.sample(list(self.trees.values()), k=len(self.trees))
        chosen = chosen if self.chance(0.25) else chosen[:1]
        worktrees = [self.worktree(tree) for tree in chosen]
        into = self.random.choice(["main", "release"]) if self.chance(0.15) else None
        strategy, keep = self.random.choice(STRATEGIES), self.chance(0.5)
        work = {tree.name: self.work_of(tree) for tree in chosen}
        withdrawn = {tree.name: self.withdrawn_by(tree) for tree in chosen}
        # The gate costs most of the time, and can only matter while there is something bad.
        gated = any("bad" in it for tree in self.trees.values() for it in tree.own)
        gate = GATE if gated or self.chance(0.1) else None
        self.say("land", *work, strategy, "into", into, "keep", keep, "gate", bool(gate))
        alone = len(chosen) == 1 and not into
        shown = self.look(worktrees[0], work[chosen[0].name]) if alone else None
        request = MergeRequest(worktrees, strategy, into, gate, keep=keep, skip_unready=True)
        with self.watching():
            outcomes = merge_worktrees(self.project, request)
        for outcome in outcomes:
            self.say("  ", outcome.status, outcome.message)
            self.tally[outcome.status] += 1
            if outcome.removed:
                self.removed[outcome.name] = self.trees.pop(outcome.name)
        landed = [it for it in outcomes if it.status == "landed"]
        self.assert_moved_only({it.target for it in landed})
        for tree in chosen:
            tree.fresh = 0
        for outcome in outcomes:
            self.assert_true_cause(outcome, work[outcome.name])
        for target in {it.target for it in landed}:
            gained = set().union(*(work[it.name] for it in landed if it.target == target))
            lost = set().union(*(withdrawn[it.name] for it in landed if it.target == target))
            self.assert_landed(target, gained, lost, shown)

    def leave_uncommitted(self, tree):
        """Staged, unstaged and untracked work, some of it in a file that everybody changes."""
        checkout = tree.checkout
        checkout.write({"staged": "one\n", "untracked": "loose\n"})
        if self.chance(0.5):
            checkout.write({"shared": checkout.read("shared") + "staged\n"})
        checkout.git("add", "staged", "shared")
        checkout.write({"staged": "two\n"})
        if self.chance(0.5):
            checkout.write({"shared": "unstaged\n" + checkout.read("shared")})

    def uncommitted(self, tree):
        patches = (
            tree.checkout.git("diff", "-U0")
            + "\n|\n"
            + tree.checkout.git("diff", "-U0", "--cached")
        )
        lines = [line for line in patches.splitlines() if line[:1] in "+-|"]
        return lines, tree.checkout.git("status", "--porcelain")

    @contextmanager
    def keeping_uncommitted(self, trees):
        dirty = [tree for tree in trees if self.chance(0.5)]
        for tree in dirty:
            self.leave_uncommitted(tree)
        before = [self.uncommitted(tree) for tree in dirty]
        yield
        assert [self.uncommitted(tree) for tree in dirty] == before
        for tree in dirty:
            assert (tree.checkout.path / "untracked").read_text() == "loose\n"
            (tree.checkout.path / "untracked").unlink()
            tree.checkout.git("reset", "-q", "--hard")
        assert all(tree.checkout.git("status", "--porcelain") == "" for tree in trees)

    def sync(self):
        if not self.trees:
            return
        chosen = list(self.trees.values()) if self.chance(0.3) else [self.pick()]
        rebase = self.chance(0.4)
        self.say("sync", *(tree.name for tree in chosen), "rebase", rebase)
        before = [(it.checkout.head, self.work_of(it), self.withdrawn_by(it)) for it in chosen]
        request = SyncRequest([self.worktree(tree) for tree in chosen], rebase)
        with self.keeping_uncommitted(chosen), self.watching():
            results = sync_worktrees(self.project, request)
        self.assert_moved_only(f"wt/{it.name}/work" for it in results if it.status == "synced")
        for tree, (head, work, lost), result in zip(chosen, before, results, strict=True):
            self.say("  ", result.status, result.message)
            self.tally[f"sync {result.status}"] += 1
            if result.status in ("synced", "current"):
                theirs = changes_in(self.repo, result.target) - lost
                assert changes_in(tree.checkout, "HEAD") == theirs | work, (theirs, work)
                tree.fresh *= result.status == "current"
            else:
                assert tree.checkout.head == head
                assert result.files == ("hot",) or "is gone" in result.message

    def undo(self):
        name = self.random.choice([None, *self.trees, *self.removed])
        try:
            moves = find_moves(self.project, name)
        except NotFound:
            return
        self.say("undo", name, *(f"{it.kind} of {it.name} on {it.branch}" for it in moves))
        synced = [self.trees[it.name] for it in moves if it.kind == "sync"]
        with self.keeping_uncommitted(synced), self.watching():
            results = undo_moves(
                self.project, moves, UndoRequest(GATE if self.chance(0.1) else None)
            )
        for move, result in zip(moves, results, strict=True):
            self.say("  ", result.status, result.message)
            self.tally[f"undo {result.kind} {result.status}"] += 1
            if result.ok and move.name in self.removed:
                self.trees[move.name] = self.removed.pop(move.name)
                self.trees[move.name].checkout = Checkout(result.path)
            if result.ok:
                self.assert_undone(move)
        back = [f"wt/{it.name}/work" for it in results if it.ok]
        self.assert_moved_only([*back, *(it.branch for it in results if it.ok)])

    def assert_undone(self, move):
        ref = f"refs/heads/{move.branch}"
        was, now = changes_in(self.repo, self.branches[ref]), changes_in(self.repo, ref)
        old, new = changes_in(self.repo, move.old), changes_in(self.repo, move.new)
        assert now == (was - (new - old)) | (old - new)
        if move.kind == "landing":
            assert self.project.repo.is_ancestor(self.branches[ref], ref)
        if move.branch.startswith("wt/"):
            tree = (self.trees | self.removed)[move.branch.split("/")[1]]
            tree.fresh = 0
            if move.kind == "landing":
                tree.withdrawn |= was - now

    def look(self, worktree, work):
        """What `diff` shows, after checking that `ls` and `conflicts` agree with the model."""
        if not self.project.repo.branch_tip(worktree.target):
            return None
        status = worktree_status(self.project, worktree)
        if status.merged:
            places = ("main", "release", "origin/main", *(f"wt/{it}/work" for it in self.trees))
            assert any(work <= changes_in(self.repo, it) for it in places), "said to be merged"
        if self.chance(0.2):
            collisions = forecast(self.project).collisions
            mine = [it.files for it in collisions if it.with_target and it.a == worktree.name]
            assert status.merged or sorted(sum(mine, [])) == status.conflicts  # noqa: RUF017
        return worktree_diff(self.project, worktree)

    def assert_true_cause(self, outcome, work):
        if outcome.status == "conflict":
            assert outcome.files == ("hot",)
        elif outcome.status == "rejected":
            assert any(it.startswith("bad") for it in work)
        elif outcome.status == "empty":
            assert work <= changes_in(self.repo, outcome.target)
        elif outcome.status == "blocked":
            causes = ("already fails the gate", "is stacked on", "There is no branch", "overwrite")
            assert any(cause in outcome.message for cause in causes)

    def assert_landed(self, target, gained, lost, shown):
        before = self.branches[f"refs/heads/{target}"]
        after = self.repo.git("rev-parse", f"refs/heads/{target}")
        had = changes_in(self.repo, before)
        assert changes_in(self.repo, after) == (had - lost) | gained, (had, gained, lost)
        if shown is not None:
            diff = ("diff-tree", "-r", "-M", "--patch", before, after)
            assert self.repo.git(*diff) == shown.decode().rstrip("\n")
        if after == before:
            return
        # Nor may a foreign change come back as history.
        subjects = self.repo.git("log", "--no-merges", "--format=%s", f"{before}..{after}")
        trees = [*self.trees.values(), *self.removed.values()]
        adopted = set().union(*(tree.own for tree in trees))
        assert all("main" not in it or it in adopted or " " in it for it in subjects.splitlines())
        self.assert_clone_passes(target)
        if target == "main":
            self.revertible.append((before, after))
        elif target.startswith("wt/"):
            parent = (self.trees | self.removed)[target.split("/")[1]]
            parent.own |= gained - had
            parent.fresh = 0


def run_sequence(seed, folder, tally):
    sequence = Sequence(seed, folder, tally)
    try:
        sequence.run()
    except (AssertionError, RametError) as error:
        error.add_note("\n".join([f"Seed {seed}, bare: {sequence.bare}", *sequence.log]))
        raise
    finally:
        sequence.project.store.close()
