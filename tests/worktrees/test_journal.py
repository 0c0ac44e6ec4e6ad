"""The journal agrees with a full scan, and where it cannot, nothing is lost."""

import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from ramet import platform
from ramet.errors import WorktreeDirty
from ramet.git.commit import commit_all, stage_all
from ramet.project import Project
from ramet.worktrees.changes import baseline, touched
from ramet.worktrees.changes.glance import Glance
from ramet.worktrees.changes.inventory import take_inventory
from ramet.worktrees.changes.touched import Changes, noted_in, watcher_pid
from ramet.worktrees.pool import spares
from ramet.worktrees.remove import remove_worktree
from ramet.worktrees.restore import restore_worktree
from ramet.worktrees.snapshots.catalogue import list_snapshots
from ramet.worktrees.status import statuses, worktree_status
from ramet.worktrees.workers import Worker
from support.repos import Checkout, require, wait_until
from support.watchers import wait_for_journal

pytestmark = pytest.mark.usefixtures("with_journal")

FOLDERS = ["", "a/", "a/sub/", "a/sub/deep/", "b/", "b/sub/", "only/folders/"]
FILES = {f"{folder}{name}": f"{folder}{name}\n" for folder in FOLDERS for name in ("x", "y")}


@pytest.fixture(autouse=True)
def files(repo):
    repo.commit({**FILES, ".gitignore": "*.log\n"})


@pytest.fixture
def as_if_large(monkeypatch):
    """In this process, watch only folders."""
    monkeypatch.setattr("ramet.worktrees.changes.journal.MOST_WATCHED_FILES", 0)


def watched(project, worktree):
    """The watcher's answer, once it has one."""
    changes = Changes.of(project, worktree)
    wait_until(lambda: noted_in(project, [changes]) != [None])
    return changes.noted()


def edit_through_a_passing_link(path, outside):
    os.link(path, outside / "link")
    (outside / "link").write_text("unseen\n")
    (outside / "link").unlink()


class Meddler:
    """Does random things to a tree. With `links_out`, that includes hard links from outside."""

    def __init__(self, seed, root, outside, links_out):
        self.random, self.root, self.outside = random.Random(seed), root, outside
        self.maps = ExitStack()
        self.done = []
        self.acts = [
            *(self.edit, self.edit, self.add, self.chmod, self.delete, self.move, self.move),
            *(self.symlink, self.hard_link, self.map, self.hold_map, self.swap, self.recreate),
            *([self.link_out] * links_out),
        ]

    def act(self):
        act = self.random.choice(self.acts)
        self.done.append(act.__name__)
        with suppress(OSError, ValueError, IndexError):
            act()

    def pick(self, test=lambda it: True):
        found = sorted(it for it in self.root.rglob("*") if it.name != ".git")
        return self.random.choice([it for it in found if not it.is_symlink() and test(it)])

    def place(self):
        folder = self.random.choice([self.root, self.pick(Path.is_dir)])
        return folder / self.random.choice(["x", "sub", "b", "new", "new.log"])

    def edit(self):
        self.pick(Path.is_file).write_text(f"{self.random.random()}\n")

    def add(self):
        (place := self.place()).mkdir()
        (place / "inner").mkdir()
        (place / "inner/x").write_text("new\n")

    def chmod(self):
        self.pick().chmod(0o700)

    def delete(self):
        shutil.rmtree(path) if (path := self.pick()).is_dir() else path.unlink()

    def move(self):
        self.pick().rename(self.place())

    def symlink(self):
        place, target = self.pick(), self.pick()
        shutil.rmtree(place) if place.is_dir() else place.unlink()
        place.symlink_to(target)

    def hard_link(self):
        os.link(self.pick(Path.is_file), place := self.place())
        place.write_text("through a link\n")

    def link_out(self):
        edit_through_a_passing_link(self.pick(Path.is_file), self.outside)

    def hold_map(self):
        with self.pick(Path.is_file).open("r+b") as file:
            self.maps.enter_context(mmap.mmap(file.fileno(), 0))[0] = self.random.randrange(65, 90)

    def map(self):
        self.hold_map()
        self.maps.close()

    def swap(self):
        """For a folder whose files are older than the baseline."""
        folder = self.pick(Path.is_dir)
        shutil.rmtree(folder) if self.random.random() < 0.5 else folder.rename(self.place())
        (self.outside / "older").rename(folder)

    def recreate(self):
        shutil.rmtree(folder := self.pick(Path.is_dir))
        (folder / "sub").mkdir(parents=True)
        (folder / "sub/x").write_text("again\n")

    def overflow(self):
        self.done.append("overflow")
        queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
        with (self.root / "1.log").open("wb", 0) as one, (self.root / "2.log").open("wb", 0) as two:
            for _ in range(queue // 2 + 1):
                one.write(b".")
                two.write(b".")
        self.edit()


@pytest.fixture
def outside(tmp_path):
    Checkout(tmp_path).write({"outside/older/x": "old\n"})
    Checkout(tmp_path).write({"outside/older/sub/y": "old\n"})
    return tmp_path / "outside"


def facts(found):
    return {key: sorted(it) if isinstance(it, list) else it for key, it in vars(found).items()}


@pytest.mark.parametrize("seed", range(4))
def test_the_watcher_and_a_scan_agree(project, new, outside, seed):
    worktree, tree = new()
    meddler = Meddler(seed, worktree.path, outside, links_out=True)
    watched(project, worktree)
    with meddler.maps:
        for step in range(8):
            pid = watcher_pid(project)
            if step == seed:
                os.kill(pid, signal.SIGSTOP)
                meddler.overflow()
                os.kill(pid, signal.SIGCONT)
                assert Changes.of(project, worktree).noted() is None
            elif step == seed + 2:
                os.kill(pid, signal.SIGKILL)
                wait_until(lambda: not platform.process(pid))  # noqa: B023
                assert Changes.of(project, worktree).noted() is None
            meddler.act()
            if step % 3 == 2:
                tree.git("add", "-A")
                if seed % 2:
                    tree.git("commit", "-qm", "Work", "--allow-empty")
            expected = facts(take_inventory(worktree))
            noted = watched(project, worktree)
            for _ in range(2):  # The second may be remembered.
                assert facts(Glance(project, worktree, noted).found) == expected, meddler.done


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_worker_s_journal_and_a_scan_agree(repo, project, outside, seed, large, request):
    if large:
        request.getfixturevalue("as_if_large")
    commits = [repo.head]
    repo.git("mv", "a", "moved")
    repo.write({"fresh/folder/x": "x\n"})
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Move")
    commits.append(repo.head)
    with Worker(project, "w", commits[0], disposable=True) as worker:
        for job in range(4):
            root, git_dir = worker.worktree.path, worker.worktree.git_dir
            fresh, scan = baseline.load(git_dir), Changes(project, root, git_dir)
            index = scan.tree.tracked()
            assert worker._changes.find(fresh, index) == ({""}, [])
            meddler = Meddler(seed * 4 + job, root, outside, links_out=not large)
            for step in range(4):
                meddler.overflow() if (job, step) == (seed, 0) else meddler.act()
                meddler.maps.close()  # A job's processes are stopped before anybody asks.
                folders, changed = worker._changes.find(fresh, index)
                assert set(changed) >= set(scan.tree.not_as_checked_out()), meddler.done
                unknown = set(index.unknown_paths(root, folders))
                assert unknown == set(index.unknown_paths(root)), meddler.done
            assert worker._changes.unscanned_since
            worker.switch(commits[(job + 1) % 2])
            assert not Checkout(worker.worktree.path).git("status", "--porcelain", "--ignored")


@pytest.mark.parametrize("seed", range(4))
def test_staging_a_worker_s_changed_paths_leaves_nothing_to_add(repo, project, outside, seed):
    with Worker(project, "w", repo.head, disposable=True) as worker:
        tree = Checkout(worker.worktree.path)
        meddler = Meddler(seed, worker.worktree.path, outside, links_out=True)
        assert worker.changed_paths() == []
        tree.git("rm", "-q", "--cached", "only/folders/x")
        for _ in range(4):
            with meddler.maps:
                meddler.act()
                meddler.act()
            changed = worker.changed_paths()
            assert changed
            stage_all(worker.worktree.git, changed=changed)
            assert not tree.git("add", "--all", "--dry-run"), meddler.done


def test_a_worker_says_that_nothing_is_to_commit_only_when_that_is_so(repo, project):
    earlier, latest = repo.head, repo.commit({"later": "later\n"})
    with Worker(project, "w", latest) as worker:
        tree = Checkout(worker.worktree.path)
        tree.commit({"new/file": "new\n", "later": "edited\n"})
        assert worker.changed_paths() == []
        tree.write({"new/loose": ""})
        assert worker.changed_paths() == ["new/loose"]
        worker.switch(latest)
        tree.git("reset", "-q", "--soft", earlier)
        assert commit_all(worker.worktree.git, "Again", changed=worker.changed_paths())
        assert tree.git("status", "--porcelain") == ""


def test_a_large_or_busy_worker_names_no_changed_paths(repo, project, request):
    with Worker(project, "w", repo.head) as worker:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=worker.environment()):
            assert worker.changed_paths() is None
        assert worker.changed_paths() == []
        request.getfixturevalue("as_if_large")
        assert worker.changed_paths() is None


def test_a_worker_is_scanned_only_once(repo, project, monkeypatch):
    first = repo.head
    repo.write({"fresh/folder/x": "x\n"})
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Add")
    with Worker(project, "w", first) as worker:
        worker.switch(repo.head)
        with monkeypatch.context() as patch:
            patch.delattr("ramet.worktrees.changes.journal.Journal.follow")
            patch.delattr(Changes, "find")
            (worker.worktree.path / "fresh/folder/x").write_text("edited\n")
            assert worker.save("job", keep_commits=False).files == ["fresh/folder/x"]
            worker.switch(first)
            assert worker.save("next", keep_commits=False) is None
    assert not touched._journals


def test_a_worker_from_a_watched_spare_is_never_scanned(repo, project, monkeypatch):
    first, second = repo.head, repo.commit({"fresh/folder/x": "x\n"})
    spares.create(project, first)
    wait_for_journal(repo)
    with Worker(project, "w", first) as worker, monkeypatch.context() as patch:
        patch.delattr("ramet.worktrees.changes.journal.Journal.follow")
        patch.delattr(Changes, "find")
        for commit, path in ((second, "fresh/folder/x"), (first, "a/x")):
            worker.switch(commit)
            (worker.worktree.path / path).write_text("edited\n")
            assert worker.save("job", keep_commits=False).files == [path]


@pytest.mark.parametrize("later", ["replaced", "removed"])
def test_what_a_worker_s_journal_missed_is_saved(repo, project, tmp_path, as_if_large, later):
    first = repo.head
    repo.write({"a/x": "next\n"})
    repo.git("commit", "-qam", "Change")
    with Worker(project, "w", first) as worker:
        worker.switch(first)
        edit_through_a_passing_link(worker.worktree.path / "a/x", tmp_path)
        for _ in range(2):
            assert worker.save("job", keep_commits=False) is None
            worker.switch(first)
        if later == "replaced":
            worker.switch(repo.head)
            assert (worker.worktree.path / "a/x").read_text() == "next\n"
        worker.save("job", keep_commits=False)
    [snapshot] = list_snapshots(project)
    assert repo.git("show", f"{snapshot.commit}:files/a/x") == "unseen"


@pytest.mark.parametrize("recycle", [True, False])
def test_what_the_watcher_missed_is_saved_after_rm(project, new, tmp_path, monkeypatch, recycle):
    worktree, _ = new()
    edit_through_a_passing_link(worktree.path / "a/x", tmp_path)
    monkeypatch.setattr(Changes, "noted", lambda self: [])
    remove_worktree(project, worktree, recycle=recycle)
    assert not spares.all_spares(project)
    assert (restore_worktree(project, "a-late-edits").path / "a/x").read_text() == "unseen\n"


def test_rm_refuses_an_edit_through_an_open_map(project, new):
    worktree, _ = new()
    assert watched(project, worktree) == []
    with (worktree.path / "a/x").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("!")
        assert watched(project, worktree) == ["a/x"]
        with pytest.raises(WorktreeDirty):
            remove_worktree(project, worktree)


def test_a_process_that_was_idle_is_seen_to_map_a_file(project, new):
    worktree, _ = new()
    script = """if True:
        import mmap, sys
        for name in sys.stdin:
            with open(name.strip(), "r+b") as file:
                (memory := mmap.mmap(file.fileno(), 0))[0] = 33
            print(flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script], cwd=worktree.path, **pipes) as writer:
        for edited in (["a/x"], ["a/x", "b/x"]):
            watched(project, worktree)
            writer.stdin.write(f"{edited[-1]}\n".encode())
            writer.stdout.readline()
            assert watched(project, worktree) == watched(project, worktree) == edited


def test_the_journal_follows_a_tree_through_the_pool(repo, project, new):
    worktree, _ = new()
    watched(project, worktree)
    remove_worktree(project, worktree)
    repo.write({"fresh/folder/x": "x\n"})
    repo.git("rm", "-rq", "b", "x")
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Change")
    [spare] = spares.all_spares(project)
    assert spare.files(project).changes.noted() == []
    worktree, tree = new("b")
    assert Changes.of(project, worktree).noted() == []
    tree.write({"fresh/folder/x": "edited\n"})
    assert Changes.of(project, worktree).noted() == ["fresh/folder/x"]


def test_a_remembered_inventory_follows_all_that_it_rests_on(repo, project, new):
    worktree, tree = new()
    tree.write({"new/deep/one": "1"})
    for change in (
        lambda: tree.write({"new/deep/two": "2"}),
        lambda: repo.write({".git/info/exclude": "two\n"}),
        lambda: tree.write({"a/x": "edited\n"}),
        lambda: tree.write({"a/x": "edited\nagain\n"}),
        lambda: tree.write({"a/x": FILES["a/x"]}),
        lambda: tree.git("add", "new"),
        lambda: tree.write({"new/deep/beside-staged": "3"}),
        lambda: tree.git("add", "new"),
        lambda: tree.git("commit", "-qm", "Work"),
        lambda: tree.write({"new/deep/one": "committed, in a folder that has no watch"}),
        lambda: tree.git("commit", "-qam", "More"),
        lambda: tree.write({"new/deep/beside-committed": "4"}),
        lambda: tree.git("reset", "-q", "--soft", "HEAD~"),
    ):
        (memory := worktree.git_dir / "ramet-glance").unlink(missing_ok=True)
        wait_until(
            lambda: Glance(project, worktree, watched(project, worktree)) and memory.exists()
        )
        statuses(project, [worktree])
        change()
        found = Glance(project, worktree, watched(project, worktree)).found
        assert facts(found) == facts(take_inventory(worktree))
        assert statuses(project, [worktree]) == [worktree_status(project, worktree)]


def test_a_worker_scans_when_watches_are_scarce(repo, project, monkeypatch):
    monkeypatch.setattr("ramet.platform.inotify.watch_limit", lambda: 8)
    with Worker(project, "w", repo.head) as worker:
        (worker.worktree.path / "a/x").write_text("edited\n")
        assert worker.save("job", keep_commits=False).files == ["a/x"]
        assert not worker._changes.unscanned_since


def test_the_watcher_ends_with_its_repository(repo, project, new):
    watched(project, new()[0])
    pid = watcher_pid(project)
    shutil.rmtree(repo.path)
    wait_until(lambda: not platform.process(pid))


def test_the_watcher_ignores_a_sandboxed_process(project, new):
    require("unshare")
    if subprocess.run(["unshare", "-cm", "true"]).returncode:
        pytest.skip("missing program: an unshare that may make a mount namespace")
    watched(project, new()[0])
    ask = f"""if True:
        import socket
        with socket.socket(socket.AF_UNIX) as it:
            it.connect({touched._address(project)!r})
            it.sendall(b'{{"request": "pid"}}')
            it.shutdown(socket.SHUT_WR)
            print(it.recv(100).decode())
    """
    outside, inside = (
        subprocess.run([*prefix, sys.executable, "-c", ask], capture_output=True).stdout.strip()
        for prefix in ([], ["unshare", "-cm"])
    )
    assert (int(outside), inside) == (watcher_pid(project), b"")


def test_an_idle_watcher_ends(tmp_path, monkeypatch):
    import socket

    from ramet.worktrees.changes import watcher

    monkeypatch.setattr(watcher, "_IDLE_SECONDS_WITHOUT_TREES", 0.01)
    one, other = socket.socketpair()
    with one, other:
        watcher.Watcher(one, tmp_path / "journal").serve()


@pytest.mark.parametrize("mode", ["off", "auto"])
def test_no_watcher_starts_when_off_or_for_a_small_tree(repo, monkeypatch, mode):
    monkeypatch.setenv("RAMET_JOURNAL", mode)
    for command in (["new", "a"], ["ls"], ["rm", "a"]):
        repo.ramet(*command)
    assert watcher_pid(Project(repo.path)) is None
