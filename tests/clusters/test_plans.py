"""Plans, attempts and repairs on a cluster."""

from ramet import RunOptions, run_plan
from support.repos import Checkout

# T2 needs T1's file. All its attempts fail the gate, so the smaller one is repaired.
AGENT = """\
test -n "$WORKER" || exit 1
if grep -q 'could not land'; then cp T1.txt T2.txt
elif [ $RAMET_TASK_ID = T2 ]; then (echo wrong; seq $RAMET_ATTEMPT) > T2.txt
else seq $RAMET_ATTEMPT > T1.txt; fi"""


def test_a_plan_with_attempts_and_repairs(runner, cluster, repo, home):
    config = f"[agents]\nmine = ['sh', '-c', '''{AGENT}''']\n"
    Checkout(home).write({".config/ramet/config.toml": config})
    repo.commit({"tasks.md": "- [ ] T1 One\n- [ ] T2 Two\n"})
    options = RunOptions(
        agent="mine", attempts=2, repairs=1, gate="! grep wrong *.txt", cluster=cluster.address
    )
    run = run_plan(repo.path / "tasks.md", repo.path, options, merge=True)

    assert (run.status, repo.read("T1.txt"), repo.read("T2.txt")) == ("completed", "1\n", "1\n")
    assert repo.read("tasks.md") == "- [x] T1 One\n- [x] T2 Two\n"
    runner.assert_tidy()
