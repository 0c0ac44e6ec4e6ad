"""The scheduler's threads on random graphs, with a queue that answers at random."""

import random
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ramet.jobs.model import Job, Owner, Result
from ramet.jobs.scheduler import Scheduler
from ramet.landing.model import Outcome


class World:
    """The executor, collector, recorder and policy. A commit is the set of jobs that it holds."""

    failed_status, uncommitted_status, on_conflict = "failed", "uncommitted", "retry"

    def __init__(self, slots, is_slow, at_end, chance):
        self.slots, self.is_slow, self.at_end = slots, is_slow or at_end, at_end
        self.chance, self.tip = chance, "root"
        self.starts, self.collected, self.statuses = [], [], {}

    def run(self, attempt, listener):
        self.starts.append((attempt.job, attempt.base.split()))
        time.sleep(self.chance.random() / 1000)
        return Result("failed" if self.chance.random() < 0.1 else "ok", f"work of {attempt.job}")

    def land(self, jobs):
        answers = self.chance.choices(["landed", "conflict", "rejected"], [7, 2, 1], k=len(jobs))
        self.collected += [
            it.number for it, how in zip(jobs, answers, strict=True) if how == "landed"
        ]
        self.tip = " ".join(["root", *map(str, self.collected)])
        return [Outcome("job", how, "", files=("file",)) for how in answers]

    def update(self, job, status, **fields):
        self.statuses[job] = status

    def listening(self, job):
        return nullcontext(lambda event: None)

    def may_start(self):
        return True

    def retry_delay(self, failures):
        return 0 if failures < 2 else None

    pin = unpin_later = set_aside = value = counted = settled = gave_up = lambda *arguments: None


@seed(1)
@settings(max_examples=60, deadline=None)
@given(st.integers(1, 30), st.integers(1, 6), st.booleans(), st.booleans(), st.integers())
def test_no_job_starts_early_or_is_collected_twice(size, slots, is_slow, at_end, luck):
    chance = random.Random(luck)
    order = chance.sample(range(size), size)
    needs = {
        it: chance.sample(order[:at], min(at, chance.randint(0, 3))) for at, it in enumerate(order)
    }
    jobs = [Job(number, needs=tuple(needs[number])) for number in range(size)]
    world = World(slots, is_slow, at_end, chance)
    owner = Owner(
        None, "1", SimpleNamespace(name="run"), None, False, Path(), Path(), threading.Event(),
        lambda text: None, lambda: None,
    )  # fmt: skip

    assert Scheduler(owner, jobs, world, world, world, world).run()

    assert all(str(need) in seen for job, seen in world.starts for need in needs[job])
    assert not any(str(job) in seen for job, seen in world.starts)
    landed = [job for job, status in world.statuses.items() if status == "landed"]
    assert sorted(world.collected) == sorted(landed)
    assert world.statuses.keys() == {it for it in needs if set(needs[it]) <= set(landed)}
