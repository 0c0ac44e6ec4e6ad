"""Jobs that need each other, run in real worktrees without any workflow."""

import subprocess
import threading
from contextlib import closing, nullcontext

from ramet.jobs.collect import Collector
from ramet.jobs.model import Job, Owner, Verdict
from ramet.jobs.pool import LocalExecutor
from ramet.jobs.scheduler import Scheduler
from ramet.project import Project
from ramet.worktrees.create import NewRequest, create_worktree
from support.runs import COMMIT


class Scripts:
    """The work, the recorder and the policy in one. Each job is a shell script."""

    ecosystems = provided = ()
    failed_status, uncommitted_status = "failed", "uncommitted"

    def __init__(self, *scripts):
        self.value, self.statuses = scripts.__getitem__, {}

    def perform(self, attempt, place, control):
        done = subprocess.run(["sh", "-ec", attempt.value], cwd=place.worktree.path, env=place.env)
        return Verdict("failed" if done.returncode else "ok")

    def update(self, job, status, **fields):
        self.statuses[job] = status

    def listening(self, job):
        return nullcontext(lambda event: None)

    def may_start(self):
        return True

    progress = counted = settled = retry_delay = gave_up = lambda *arguments: None


def test_a_job_sees_what_it_needs_and_never_starts_without_it(repo, tmp_path):
    project = Project(repo.path)
    tree = create_worktree(project, NewRequest("plan", kind="run", run="1"))
    owner = Owner(
        project, "1", tree, None, False, tmp_path, tmp_path,
        threading.Event(), print, lambda: None,
    )  # fmt: skip
    scripts = Scripts(
        f"cat one two > both; {COMMIT} Both",
        f"echo 1 > one; {COMMIT} One",
        f"echo 2 > two; {COMMIT} Two",
        "false",
        "echo forgotten > file",
        *["true"] * 3,
    )
    needs = {0: (1, 2), 5: (1, 3), 6: (4,), 7: (5,)}
    jobs = [Job(number, str(number), needs=needs.get(number, ())) for number in range(8)]
    collector = Collector(owner, None, "retry", None)
    collector.open()
    with closing(LocalExecutor(owner, scripts, 3)) as executor:
        assert Scheduler(owner, jobs, executor, collector, scripts, scripts).run()
    collector.catch_up([])

    assert scripts.statuses == {
        0: "landed",
        1: "landed",
        2: "landed",
        3: "failed",
        4: "uncommitted",
    }
    assert (tree.path / "both").read_text() == "1\n2\n"
