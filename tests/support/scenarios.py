"""What the crash sweep interrupts. Each yields its command, and then checks the aftermath."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from unittest import mock

from ramet.agents.live import tmux
from ramet.cli.main import main
from ramet.errors import RametError
from ramet.process.tracking import occupants
from ramet.service import agent_keeper
from ramet.service.project import Project, find_worktree
from ramet.worktrees import conversations, turns
from support.landing import script
from support.repos import Checkout, wait_until
from support.trees import collect_garbage, contents, state


def _names(repo):
    return [worktree["name"] for worktree in repo.ramet_json("ls")]


def _with_commit(repo, name, files):
    tree = Checkout(repo.ramet("new", name))
    tree.commit(files, f"Work of {name}")
    return tree


def _with_users_edits(repo):
    repo.commit({".gitignore": ".env\n", "notes.txt": "one\n"})
    repo.write({"notes.txt": "staged\n", ".env": "SECRET=1\n"})
    repo.git("add", "notes.txt")
    repo.write({"notes.txt": "unstaged\n"})


def _assert_users_edits(repo):
    assert repo.git("status", "--porcelain") == "MM notes.txt"
    assert (repo.git("show", ":notes.txt"), repo.read("notes.txt")) == ("staged", "unstaged\n")
    assert repo.read(".env") == "SECRET=1\n"


def _assert_nothing_left(repo):
    assert repo.ramet_json("ls", "--all")[1:] == []
    assert repo.branches == ["main"]


def _assert_creatable(repo):
    if "a" not in _names(repo):
        assert repo.branches == ["main"]
        repo.ramet("new", "a")
    assert contents(repo.ramet("path", "a")) == contents(repo.path)
    assert Checkout(repo.ramet("path", "a")).git("status", "--porcelain") == ""


def new(repo):
    yield "new", "a"
    _assert_creatable(repo)


def new_from_spare(repo):
    repo.ramet("new", "earlier")
    repo.ramet("rm", "earlier")
    repo.commit({"README.md": "newer\n", "lib/added.py": "pass\n"})
    yield "new", "a"
    _assert_creatable(repo)


def pool_fill(repo):
    repo.commit({"go.mod": ""})
    tools = repo.path.parent / "tools"
    tools.mkdir()
    (tools / "go").symlink_to(shutil.which("true"))
    with mock.patch.dict(os.environ, PATH=f"{tools}:{os.environ['PATH']}"):
        yield "pool", "fill", "1", "--setup", "all"
    _assert_creatable(repo)


def _assert_comes_back(repo, tree, before, command):
    if "a" in _names(repo):
        assert state(tree.path) == before
        repo.ramet(command, "a")
    collect_garbage(repo)
    assert state(repo.ramet("restore", "a")) == before


def rm(repo):
    repo.commit({".gitignore": ".env\n"})
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    tree.write({".env": "SECRET=1\n"})
    before = state(tree.path)
    yield "rm", "a"
    _assert_comes_back(repo, tree, before, "rm")


def discard(repo):
    tree = _with_commit(repo, "a", {"work.txt": "work\n", ".gitignore": ".env\n"})
    tree.write({"work.txt": "staged\n"})
    tree.git("add", "work.txt")
    tree.write({"work.txt": "unstaged\n", "new/file.txt": "new\n", ".env": "SECRET=1\n"})
    before = state(tree.path)
    yield "discard", "a"
    _assert_comes_back(repo, tree, before, "discard")


def restore(repo):
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    tree.write({"work.txt": "edited\n", "new.txt": "new\n"})
    before = state(tree.path)
    repo.ramet("discard", "a")
    yield "restore", "a"
    if "a" not in _names(repo):
        repo.ramet("restore", "a")
    assert state(repo.ramet("path", "a")) == before


def mv(repo):
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    tree.write({"new.txt": "new\n"})
    before = state(tree.path)
    yield "mv", "a", "../moved"
    assert state(repo.ramet("path", "a")) == before


def gc_idle(repo):
    repo.commit({".gitignore": ".env\n"})
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    tree.write({".env": "SECRET=1\n"})
    before = state(tree.path)
    yield "gc", "--older-than", "0"
    _assert_comes_back(repo, tree, before, "rm")


def repair_refs(repo):
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    work = tree.head
    tree.write({"new.txt": "new\n"})
    repo.ramet("discard", "a")
    lost = repo.git("for-each-ref", "--format=%(objectname)", "refs/ramet/snapshots")
    repo.git("update-ref", "-d", f"refs/ramet/snapshots/{lost[:10]}")
    (repo.path / ".git/objects" / lost[:2] / lost[2:]).unlink()
    yield ("repair",)
    repo.ramet("repair")
    collect_garbage(repo)
    assert repo.git("branch", "--contains", work)


def new_with_stale_local_files(repo):
    repo.commit({".gitignore": "node_modules/\n", ".worktreeinclude": "node_modules/\n"})
    repo.write({"node_modules/dep.js": "old\n"})
    repo.ramet("new", "earlier")
    repo.ramet("rm", "earlier")
    repo.write({"node_modules/dep.js": "new\n"})
    yield "new", "a"
    if "a" in _names(repo):
        repo.ramet("rm", "a")
    _assert_creatable(repo)
    assert repo.read("node_modules/dep.js") == "new\n"


def _merging(repo, names, *options):
    _with_users_edits(repo)
    for name in names:
        _with_commit(repo, name, {f"{name}.txt": "work\n"})
    repo.git("commit", "-q", "--allow-empty", "--only", "-m", "Meanwhile")
    yield "merge", *names, *options
    if waiting := _names(repo):
        repo.ramet("merge", *waiting, *options)
    for name in names:
        assert repo.read(f"{name}.txt") == "work\n"
        assert repo.git("log", "--format=%s", "--no-merges", "--", f"{name}.txt").count("\n") == 0
    assert len(repo.git("log", "--first-parent", "--format=%h").split()) == 3 + len(names)
    _assert_users_edits(repo)
    _assert_nothing_left(repo)


def merge(repo):
    yield from _merging(repo, ["a"])


def gated_squash(repo):
    yield from _merging(repo, ["a", "b"], "--squash", "--gate", "test -f README.md")


def refused_landing(repo):
    """A hook keeps the branch from moving after git has written the files, so they go back."""
    repo.commit({"old": "old\n"})
    _with_users_edits(repo)
    tree = _with_commit(repo, "a", {"README.md": "newer\n", "lib/new": "new\n"})
    tree.git("rm", "-q", "old")
    tree.git("commit", "-qm", "Drop a file")
    tip, hook = repo.head, repo.path / ".git/hooks/reference-transaction"
    script(hook, '! grep -q refs/heads/main || test "$1" != prepared')

    def merge_in_vain():
        sys.argv = ["ramet", "merge", "a"]
        return int(main() != 1)

    yield (merge_in_vain,)
    assert repo.head == tip
    _assert_users_edits(repo)
    hook.unlink()
    repo.ramet("merge", "a")
    assert (repo.read("lib/new"), (repo.path / "old").exists()) == ("new\n", False)
    _assert_users_edits(repo)


def merge_by_rule(repo):
    """One file is settled by rule, and another is made again."""
    config = 'generated = {count = "wc -l < list | xargs > count"}\n'
    repo.commit({".ramet.toml": config, "list": "old\n", "count": "1\n"})
    repo.ramet("trust")
    _with_commit(repo, "a", {"list": "old\na\nb\n", "count": "3\n"})
    before = repo.commit({"list": "old\nmain\n", "count": "2\n"})
    _with_users_edits(repo)
    yield (command := ("merge", "a", "--on-conflict", "auto", "--gate", "grep -q 4 count"))
    if _names(repo):
        repo.ramet(*command)
    assert (repo.read("list"), repo.read("count")) == ("old\nmain\na\nb\n", "4\n")
    assert repo.git("rev-parse", "HEAD~2") == before
    _assert_users_edits(repo)
    _assert_nothing_left(repo)


def merge_with_kept_output(repo):
    """The gate's output moves into its tree, and out again for the next gate."""
    repo.write({".git/info/exclude": "out/\n.ramet.toml\n", ".ramet.toml": 'gate_caches = ["out"]'})
    gate = "mkdir -p out && touch out/built"
    _with_commit(repo, "earlier", {"earlier.txt": "work\n"})
    repo.ramet("check", "earlier", "--gate", gate)
    repo.ramet("discard", "earlier")
    yield from _merging(repo, ["a"], "--gate", gate)


def _text(*changed):
    return "".join("changed\n" if number in changed else f"{number}\n" for number in range(20))


def _behind_with_edits(repo, *theirs):
    """A worktree with uncommitted work in `text`, where main changes the lines `theirs`."""
    repo.commit({"text": _text(), "old": "old\n"})
    tree = _with_commit(repo, "a", {"work.txt": "work\n"})
    tree.write({"text": _text(1)})
    tree.git("add", "text")
    tree.write({"text": _text(1, 10), "loose": "loose\n"})
    repo.git("rm", "-q", "old")
    repo.commit({"README.md": "newer\n", "lib/new": "new\n", "text": _text(*theirs)})
    return tree


def _assert_edits(tree, *theirs):
    assert tree.git("status", "--porcelain") == "MM text\n?? loose"
    assert tree.git("show", ":text") + "\n" == _text(1, *theirs)
    assert (tree.read("text"), tree.read("work.txt")) == (_text(1, 10, *theirs), "work\n")


def _syncing(repo, options, theirs):
    tree = _behind_with_edits(repo, *theirs)
    before = tree.head
    yield "sync", "a", *options
    _assert_edits(tree, *(theirs if tree.head != before else ()))
    repo.ramet("sync", "a", *options)
    _assert_edits(tree, *theirs)
    repo.ramet("undo")
    assert tree.head == before
    _assert_edits(tree)


def sync(repo):
    yield from _syncing(repo, [], [])


def sync_into_edits(repo):
    yield from _syncing(repo, ["--rebase"], [18])


def sync_into_hidden_edits(repo):
    repo.commit({"in/text": _text(), "out/other": "old\n"})
    tree = Checkout(repo.ramet("new", "a", "--sparse", "in"))
    tree.git("update-index", "--assume-unchanged", "in/text")
    tree.write({"in/text": _text(1)})
    repo.commit({"in/text": _text(18), "out/other": "new\n", "out/added": "new\n"})
    yield "sync", "a"
    assert tree.git("status", "--porcelain") == ""
    repo.ramet("sync", "a")
    assert (tree.read("in/text"), tree.git("status", "--porcelain")) == (_text(1, 18), "")
    assert not (tree.path / "out").exists()


def undo_sync(repo):
    tree = _behind_with_edits(repo, 18)
    before = tree.head
    repo.ramet("sync", "a")
    yield ("undo",)
    if tree.head != before:
        _assert_edits(tree, 18)
        repo.ramet("undo")
    _assert_edits(tree)


def undo_landing(repo):
    _with_users_edits(repo)
    _with_commit(repo, "a", {"a.txt": "work\n"})
    repo.ramet("merge", "a")
    yield "undo", "a"
    repo.ramet("undo", "a", code=None)  # There is nothing left to undo if the first one ended.
    assert (_names(repo), (repo.path / "a.txt").exists()) == (["a"], False)
    assert repo.git("log", "--format=%s").count("Revert") == 1
    repo.ramet("merge", "a")
    assert repo.read("a.txt") == "work\n"
    _assert_users_edits(repo)


_MAP = """\
name: small
mode: mapreduce
setup:
  - shell: echo '["a", "b"]' > items.json
map:
  input: items.json
  max_parallel: 1
  agent_template:
    - shell: echo "${item}" >> "${item}.txt"
      auto_commit: true
reduce:
  - shell: cat a.txt b.txt > all.txt && git add all.txt && git commit -qm Gather --allow-empty
"""


def map_run(repo):
    _with_users_edits(repo)
    workflow = repo.path.parent / "small.yml"
    workflow.write_text(_MAP)
    yield "run", workflow, "-y"
    runs = repo.ramet_json("runs", "ls")
    if not runs:
        repo.ramet("run", workflow, "-y")
    elif _names(repo) or not runs[0]["merged"]:
        repo.ramet("resume", "-y", "--retry-failed")
    assert [repo.read(f"{name}.txt") for name in ("a", "b", "all")] == ["a\n", "b\n", "a\nb\n"]
    _assert_users_edits(repo)
    _assert_nothing_left(repo)


# Its first try at T2 fails the gate, and the second attempt at T1 is the larger one.
_PLAN_AGENT = """\
[agents]
mine = ['sh', '-c', '''
if grep -q 'could not land'; then echo right > T2.txt
elif [ $RAMET_TASK_ID = T2 ]; then echo wrong > T2.txt
else seq $RAMET_ATTEMPT > T1.txt; fi''']
"""


def plan_run(repo):
    repo.commit({"tasks.md": "- [ ] T1 One\n- [ ] T2 Two\n", ".ramet.toml": _PLAN_AGENT})
    repo.ramet("trust")
    _with_users_edits(repo)
    tries = ("--attempts", "2", "--parallel", "1", "--repairs", "1", "--gate", "! grep wrong *.txt")
    yield (command := ("plan", "tasks.md", "--agent", "mine", *tries, "-y"))
    runs = repo.ramet_json("runs", "ls")
    if not runs:
        repo.ramet(*command)
    elif _names(repo) or not runs[0]["merged"]:
        repo.ramet("resume", "-y", "--retry-failed")
    assert [repo.read(f"T{number}.txt") for number in (1, 2)] in (
        ["1\n", "right\n"],
        ["1\n2\n", "right\n"],  # The first attempt failed, for lack of space.
    )
    assert repo.read("tasks.md") == "- [x] T1 One\n- [x] T2 Two\n"
    _assert_users_edits(repo)
    _assert_nothing_left(repo)


def final_repair(repo):
    """The gate fails only on the merged result, so the run's worktree takes in the target."""
    agent = "agents.mine = ['sh', '-c', 'test ! -e theirs || cat theirs > a.txt']"
    repo.commit({".ramet.toml": agent})
    repo.ramet("trust")
    workflow = repo.path.parent / "flow.yml"
    work = "echo wrong > a.txt && git add a.txt && git commit -qm Work"
    workflow.write_text(f"- shell: {work}\n")
    gate = ("--gate", "test ! -e theirs || ! grep wrong a.txt")
    repo.ramet("run", workflow, "--agent", "mine", "--repairs", "1", *gate, code=None)
    repo.commit({"theirs": "right\n"})
    _with_users_edits(repo)
    yield "resume", "-y"
    if _names(repo):
        repo.ramet("resume", "-y")
    assert repo.read("a.txt") == "right\n"
    _assert_users_edits(repo)
    _assert_nothing_left(repo)


def _with_checkpoint(repo):
    """A worktree whose agent, a shell, has had one turn."""
    repo.commit({".ramet.toml": "agents.mine = ['sh']"})
    repo.ramet("trust")
    tree = Checkout(repo.ramet("new", "a"))

    def first_turn():
        project = Project(repo.path)
        worktree = find_worktree(project, "a")
        conversations.record_conversation(project, worktree, "mine", None)
        turns.begin(project, worktree, "Begin", turns.files_now(project, worktree))
        tree.write({"work.txt": "first\n"})
        turns.end(project, worktree, "done", None)
        return 0

    repo.ramet(first_turn)
    return tree


def _queue(repo, prompt):
    def queue():
        project = Project(repo.path)
        conversations.enqueue(project, find_worktree(project, "a").uid, prompt, literal=True)
        return 0

    repo.ramet(queue)


def _keep(repo, mode):
    """Be the keeper, whose next checkpoint replaces the oldest one."""
    turns.KEPT = 1
    try:
        project = Project(repo.path)
        worktree = find_worktree(project, "a")
        agent_keeper.main(str(repo.path), worktree.uid, mode)
        return int(conversations.agent_of(project, worktree).state != "done")
    except (RametError, OSError):
        return 1  # Nobody reads what a keeper prints.


def _assert_checkpoints(repo):
    collect_garbage(repo)
    kept = [it["name"] for it in repo.ramet_json("restore")]
    assert kept
    for name in kept:
        assert Checkout(repo.ramet("restore", name)).read("work.txt").startswith("first\n")


def agent_turn(repo):
    tree = _with_checkpoint(repo)
    _queue(repo, "echo second >> work.txt")
    yield (keep := partial(_keep, repo, "headless"),)
    assert repo.ramet_json("status", "a")["agent"]["state"] in ("done", "failed", "stopped")
    repo.ramet(keep)
    lines = tree.read("work.txt").split()
    assert lines[0] == "first" and set(lines[1:]) == {"second"}
    _assert_checkpoints(repo)


def turn_in_tmux(repo):
    """The keeper types its prompt. It borrows a pane, since it must be a fork of the sweep."""
    tree = _with_checkpoint(repo)
    _queue(repo, "echo second >> work.txt; exit")
    socket = tmux.start_server(["sleep", "600"], os.environ, "sweep", hidden=False)

    def keep():
        ask = ["tmux", "-S", socket, "display-message", "-p", "#{pane_tty}"]
        pane = os.open(subprocess.check_output(ask).strip(), os.O_RDWR | os.O_NOCTTY)
        os.dup2(pane, 0), os.dup2(pane, 1)
        os.environ["TMUX"] = f"{socket},0,0"
        return _keep(repo, "terminal")

    try:
        yield (keep,)
    finally:
        tmux.Terminal(socket).close()  # A real keeper's server ends with it.
    agent = repo.ramet_json("status", "a")["agent"]
    assert agent["state"] in ("done", "failed", "stopped")
    wait_until(lambda: not occupants(tree.path))
    had = tree.read("work.txt").split()
    assert agent["queued"] or had == ["first", "second"] or agent["state"] != "done"
    repo.ramet("send", "a", "echo third >> work.txt", "--wait")
    repo.ramet("stop", "a")  # Its keeper ends a moment after its turn.
    assert tree.read("work.txt").split() == [*had, *["second"] * agent["queued"], "third"]
    _assert_checkpoints(repo)


def _with_shell_agent(repo):
    repo.commit({".ramet.toml": "agent = 'mine'\nagents.mine = ['sh', '-c', '{prompt}']"})
    repo.ramet("trust")
    return Checkout(repo.ramet("new", "a"))


def _prompting(repo, tree, command, *options):
    """The prompt runs at most once, and before the next. Only a refused one may be dropped."""
    try:
        yield command, "a", "echo first >> said", *options
        owed = repo.interrupted_exit_code == 0
        if agent := repo.ramet_json("status", "a")["agent"]:
            owed = owed or agent["queued"] > 0
            repo.ramet("send", "a", "echo second >> said")
        else:
            repo.ramet("start", "a", "echo second >> said", *options)
        repo.ramet("wait", "a")
        assert tree.read("said") in ("first\nsecond\n", *([] if owed else ["second\n"]))
    finally:
        repo.ramet("stop", "--all")
    wait_until(lambda: not occupants(tree.path))


def start_headless(repo):
    yield from _prompting(repo, _with_shell_agent(repo), "start", "--headless")


def start_in_tmux(repo):
    yield from _prompting(repo, _with_shell_agent(repo), "start")


def resume_in_tmux(repo):
    """The keeper was killed in a turn, and its agent lives on."""
    tree = _with_shell_agent(repo)
    repo.ramet("start", "a", "trap '' HUP; touch began; exec sleep 600")

    def kill_keeper():
        project = Project(repo.path)
        uid = find_worktree(project, "a").uid
        wait_until((tree.path / "began").exists)
        wait_until(lambda: not conversations.next_prompt(project, uid))
        conversations.signal_keeper(project, uid, signal.SIGKILL)
        wait_until(lambda: not conversations.keeper_lock(project, uid).is_held())
        return 0

    repo.ramet(kill_keeper)
    yield from _prompting(repo, tree, "send")


def gc_checkpoints(repo):
    tree = _with_checkpoint(repo)
    before = state(tree.path)
    yield (command := ("gc", "--expire", "0"))
    repo.ramet(*command)
    assert repo.git("for-each-ref", "refs/ramet") == "" and state(tree.path) == before
    assert repo.ramet_json("status", "a")["agent"]["name"] == "mine"


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        new,
        new_from_spare,
        pool_fill,
        rm,
        discard,
        restore,
        mv,
        merge,
        gated_squash,
        sync,
        sync_into_edits,
        sync_into_hidden_edits,
        undo_sync,
        undo_landing,
        refused_landing,
        merge_by_rule,
        merge_with_kept_output,
        map_run,
        plan_run,
        final_repair,
        gc_idle,
        agent_turn,
        turn_in_tmux,
        start_headless,
        start_in_tmux,
        resume_in_tmux,
        gc_checkpoints,
        repair_refs,
        new_with_stale_local_files,
    )
}
