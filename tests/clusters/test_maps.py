"""A map gives the same result on a cluster as on this machine."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from ramet.project import Project
from ramet.workflow.logs import run_logs
from ramet.worktrees.restore import restore_worktree
from support.repos import Checkout, wait_until
from support.runs import COMMIT, WRITE_ITEM, files_under, until

# Holds an item until both workers have had one.
ON_BOTH = f'touch "$MARKS/$WORKER"; {until("a")}; {until("b")}'


def sent_bytes(runner):
    amount, unit = re.findall(r"files: ([\d.]+) (\w+) to workers", runner.said)[-1]
    return float(amount) * 1024 ** ["B", "KiB", "MiB"].index(unit)


def test_the_final_tree_is_that_of_a_local_run(runner, cluster, repo, home):
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("*.swp\n")
    repo.git("config", "user.name", 'Zoë "Z" O\\Neil')
    repo.git("tag", "-a", "-m", "One", "v1")
    start = repo.head
    workflow = runner.map_over(
        ["one", "two", "it's $three", "vier ü"],
        f'if [ -n "$WORKER" ]; then test ! -e {repo.path} || exit 1; {ON_BOTH}; fi',
        'cat made/by-setup > "${item}.txt"; echo "${captured}" >> "${item}.txt"; touch x.swp',
        f'git describe --abbrev=0 main >> "${{item}}.txt" && {COMMIT} "Add ${{item}}"',
        setup=[
            "mkdir made; echo plan > made/by-setup",
            {"shell": "echo 42", "capture": "captured"},
        ],
        reduce=[f"rm -r made; echo ${{map.successful}} > total && {COMMIT} Total"],
    )

    def outcome(**options):
        run = runner.run(workflow, **options)
        assert (run.status, run.items.successful) == ("completed", 4), runner.said
        runner.assert_tidy()
        return repo.git("rev-parse", "HEAD^{tree}"), set(
            repo.git("log", "--format=%an %cn %ae").split("\n")
        )

    remote = outcome(cluster=cluster.address)
    assert repo.read("one.txt") == "plan\n42\nv1\n"
    assert "2 workers, 2 threads" in runner.said
    repo.git("fsck", "--strict")
    repo.git("reset", "--hard", start)
    assert outcome() == remote
    assert "ramet_exchange" not in cluster.log("a")


def test_a_second_run_sends_only_what_is_new_and_finds_its_dependencies(runner, cluster, repo):
    repo.commit({"large": os.urandom(3 << 20), ".gitignore": "node_modules/\n"})
    warm = 'ls -d node_modules >> "$MARKS/warm"; mkdir -p node_modules/x; touch node_modules/x/y'
    runner.run(runner.map_over("ab", ON_BOTH, warm, WRITE_ITEM), cluster=cluster.address)
    first = sent_bytes(runner)
    repo.git("commit", "--amend", "-m", "Reworded")
    for name in ("a", "b"):
        (cluster.marks / name).unlink()
    runner.run(runner.map_over("cd", ON_BOTH, warm, WRITE_ITEM), cluster=cluster.address)
    assert first >= 6 << 20
    assert sent_bytes(runner) < first / 100
    assert runner.marked("warm") == ["node_modules"] * 2
    assert {"a.txt", "b.txt", "c.txt", "d.txt"} <= runner.files


def test_workers_of_one_machine_share_one_copy(runner, cluster, repo):
    repo.commit({"large": os.urandom(1 << 20)})
    four = 'while [ $(wc -l < "$MARKS/held") -lt 4 ] && [ ! -e "$MARKS/go" ]; do sleep 0.02; done'
    workflow = runner.map_over("12345678", f'pwd >> "$MARKS/held"; {four}', WRITE_ITEM)
    cluster.start_workers("c", threads=2, home=cluster.home("a"))
    try:
        run = runner.run(workflow, cluster=cluster.address)
    finally:
        cluster.kill("c")
    assert set(runner.statuses(run).values()) == {"landed"}
    assert len({*runner.marked("held")}) == 4
    assert 2 << 20 <= sent_bytes(runner) < 3 << 20


def test_leftovers_failures_and_large_results_come_back(runner, cluster, repo):
    steps = f"""case ${{item}} in
        large) head -c 3000000 /dev/urandom > large.bin; {COMMIT} Large; echo note > left.txt;;
        failing) echo half > half.txt; {COMMIT} Half; echo why; exit 3;;
        orphan) git checkout -q --orphan other; {COMMIT} Other;;
        dotgit) git update-ref HEAD $(git commit-tree -p HEAD -m Bad $(
            git hash-object -w -t tree --literally "$MARKS/tree"));;
    esac"""
    inner = bytes.fromhex(repo.git("rev-parse", "HEAD^{tree}"))
    (cluster.marks / "tree").write_bytes(b"40000 .git\0" + inner)
    workflow = runner.map_over(["large", "failing", "orphan", "dotgit"], steps)
    items = runner.items(runner.run(workflow, cluster=cluster.address))
    project = Project(repo.path)
    assert runner.files == {"large.bin"}
    assert (repo.path / "large.bin").stat().st_size == 3_000_000
    assert items["large"].leftovers == ["left.txt"]
    assert (
        Checkout(restore_worktree(project, items["large"].snapshot).path).read("left.txt")
        == "note\n"
    )
    assert items["failing"].status == "failed"
    assert (
        Checkout(restore_worktree(project, items["failing"].snapshot).path).read("half.txt")
        == "half\n"
    )
    assert "share no history" in items["orphan"].error
    assert items["orphan"].snapshot
    assert "hasDotgit" in items["dotgit"].error
    repo.git("fsck", "--strict")


def test_logs_arrive_while_the_step_runs(runner, cluster, repo):
    workflow = runner.map_over("a", f"echo ear''ly; {until('go')}; seq 500000")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run, workflow, cluster=cluster.address)
        try:
            logs = repo.path / ".git/ramet"
            wait_until(lambda: any("early" in it.read_text() for it in logs.rglob("step-1.log")))
        finally:
            (cluster.marks / "go").touch()
    log = run_logs(Project(repo.path), running.result())["item_0/step-1.log"].read_text()
    assert "early\n" + "".join(f"{n}\n" for n in range(1, 500001)) in log


def test_cost_is_counted_and_limited(runner, cluster):
    runner.install_agent()
    shutil.move(runner.scratch / "bin/claude", cluster.bin)
    prompts = [{"claude": "echo 1 > ${item}.txt"}, {"agent": "echo 2 >> ${item}.txt"}]
    workflow = runner.map_over("ab", *prompts, max_parallel=1)
    run = runner.run(workflow, cluster=cluster.address, max_cost=3)
    assert (run.status, run.usage.cost_usd) == ("paused", 3)
    assert runner.statuses(run) == {"a": "landed", "b": "pending"}
    run = runner.resume(run)
    assert (run.status, run.usage.cost_usd) == ("completed", 5)
    assert runner.repo.read("b.txt") == "1\n2\n"


def test_named_agents_and_trusted_hooks_travel(runner, cluster, repo):
    settings = 'post_create = "cp .env hook.out"\nagent = "mine"\n[agents]\nmine = ["sh"]\n'
    repo.commit({".ramet.toml": settings, ".gitignore": "hook.out\n.env\n"})
    repo.write({".env": "hooked\n"})
    repo.commit({"hooks/commit-msg": '#!/bin/sh\necho "Checked on $WORKER" >> "$1"\n'})
    (repo.path / "hooks/commit-msg").chmod(0o755)
    repo.git("commit", "-qam", "Executable")
    repo.git("config", "core.hooksPath", "hooks")
    repo.ramet("trust")
    workflow = runner.map_over("a", {"agent": "cp hook.out a.txt"})
    runner.run(workflow, cluster=cluster.address, send=(".env",))
    assert repo.read("a.txt") == "hooked\n"
    assert re.search("Checked on [ab]", repo.git("log"))


def test_secrets_and_local_files_travel_only_when_named(runner, cluster, repo, monkeypatch):
    repo.commit({".gitignore": ".env*\n", "public.env": "PUBLIC=for-everybody\n"})
    repo.write({".env": "FROM_FILE=file-secret-1\n", ".env.sent": "sent-file-2"})
    monkeypatch.setenv("KEPT", "kept-secret-3")
    monkeypatch.setenv("SENT", "sent-secret-4")
    step = (
        'env > "$MARKS/env"; cat .env* > "$MARKS/files"; echo "${seen} $SENT" | tee "$MARKS/seen"'
    )
    setup = [{"shell": "echo $KEPT", "capture": "seen"}]
    workflow = runner.map_over("a", step, WRITE_ITEM, setup=setup) | {
        "secrets": {name: {"provider": "env", "key": name} for name in ("KEPT", "SENT")},
        "env": {"URL": "https://${KEPT}@example.invalid", "PLAIN": "plain"},
        "env_files": [".env", "public.env"],
    }
    run = runner.run(workflow, cluster=cluster.address, send=("SENT", ".env.sent"))
    assert {"SENT=sent-secret-4", "PLAIN=plain", "PUBLIC=for-everybody"} <= {*runner.marked("env")}
    assert runner.marked("files") == ["sent-file-2"]
    assert runner.marked("seen") == ["***", "sent-secret-4"]
    assert "does not name it: FROM_FILE, KEPT, URL, .env\n" in runner.said
    assert runner.files == {"a.txt", ".gitignore", "public.env"}
    logs = run_logs(Project(repo.path), run).values()
    assert not any("sent-secret-4" in log.read_text() for log in logs)
    for file in files_under(cluster.folder):
        unwanted = [b"kept-secret-3", b"file-secret-1"]
        unwanted += [b"sent-secret-4", b"sent-file-2"] * (file.parent != cluster.marks)
        assert not any(secret in file.read_bytes() for secret in unwanted), file


def test_a_shallow_clone_travels(runner, cluster, repo, tmp_path):
    repo.commit({"second": "2"})
    repo.git("clone", "-q", "--depth=1", f"file://{repo.path}", tmp_path / "shallow")
    runner.repo = Checkout(tmp_path / "shallow")
    count = f"git rev-list --count main > ${{item}}.txt && {COMMIT} Count"
    runner.run(runner.map_over("a", count), cluster=cluster.address)
    assert runner.repo.read("a.txt") == "1\n"
    runner.repo.git("fetch", "-q", "--unshallow")
    commits = runner.repo.git("rev-list", "--count", "main")
    runner.run(runner.map_over("b", count), cluster=cluster.address)
    assert runner.repo.read("b.txt") == f"{commits}\n"
