"""Jobs wait for what they need, and those that conflict never race each other without end."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.jobs.model import Job
from ramet.jobs.schedule import Schedule

FILES = st.frozensets(st.sampled_from("abcd"), min_size=1)


@given(st.lists(FILES, min_size=1, max_size=25), st.integers(1, 8), st.randoms())
def test_every_item_lands_whatever_it_touches_and_whenever_it_ends(touched, slots, chance):
    schedule = Schedule([Job(number) for number in range(len(touched))])
    landed, began_after = [], {}
    while schedule.waiting or schedule.active:
        while len(schedule.active) < slots and (number := schedule.take()) is not None:
            began_after[number] = len(landed)
        number = chance.choice(sorted(schedule.active))
        schedule.active.remove(number)
        meanwhile = {file for other in landed[began_after[number] :] for file in touched[other]}
        if conflicts := touched[number] & meanwhile:
            assert schedule.retry_conflict(number, conflicts)
        else:
            landed.append(number)

    assert sorted(landed) == list(range(len(touched)))


def test_conflicts_in_different_files_run_again_side_by_side():
    schedule = Schedule([])
    for number, file in enumerate("aab"):
        schedule.retry_conflict(number, [file])

    assert [schedule.take() for _ in range(3)] == [0, 2, None]


def test_the_job_with_the_longest_chain_behind_it_starts_first():
    schedule = Schedule([Job(0), Job(1), Job(2), Job(3, needs=(2,)), Job(4, needs=(3, 1))])
    assert [schedule.take() for _ in range(3)] == [2, 1, 0]


@st.composite
def graphs(draw):
    """Jobs without a circle, numbered in any order. An earlier process may have run some."""
    jobs = []
    statuses = st.sampled_from(
        ["pending"] * 8 + ["running", "landing", "landed", "empty", "failed"]
    )
    for number in draw(st.permutations(range(draw(st.integers(1, 20))))):
        needs = (
            draw(st.sets(st.sampled_from([it.number for it in jobs]), max_size=3)) if jobs else ()
        )
        soft = tuple(need for need in needs if draw(st.integers(0, 3)) == 0)
        hard = tuple(need for need in needs if need not in soft)
        jobs.append(Job(number, status=draw(statuses), needs=hard, after=soft))
    return jobs


@seed(1)
@given(graphs(), st.integers(1, 6), st.randoms())
def test_a_job_waits_for_its_needs_and_a_failure_holds_back_no_others(jobs, slots, chance):
    schedule = Schedule(sorted(jobs))
    needs = {job.number: set(job.needs) for job in jobs}
    after = {job.number: job.after for job in jobs if job.status != "landing"}
    collected = {job.number for job in jobs if job.status in ("landed", "empty")}
    failed = {job.number for job in jobs if job.status == "failed"}
    while schedule.waiting or schedule.active:
        while len(schedule.active) < slots and (number := schedule.take()) is not None:
            assert needs[number] <= collected
            assert number not in collected | failed
            assert set(after.get(number, ())) <= collected | failed | schedule.held_back()
        number = chance.choice(sorted(schedule.active))
        ending = chance.choice(["collected", "collected", "failed", "retry", "conflict"])
        if ending == "retry" and needs[number] <= collected:
            schedule.retry_after(number, 0)
        elif ending == "conflict" and needs[number] <= collected:
            if not schedule.retry_conflict(number, ["a"]):
                schedule.settle(number, collected=False)
                failed.add(number)
        else:
            schedule.settle(number, collected=ending == "collected")
            (collected if ending == "collected" else failed).add(number)

    left = needs.keys() - collected - failed
    assert all(needs[number] - collected for number in left)
    assert schedule.held_back() == left


@pytest.mark.parametrize(
    ("needs", "message"),
    [([(0,)], "need each other"), ([(1,), (0,)], "need each other"), ([(7,)], "no job 7")],
)
def test_a_circle_or_an_unknown_need_is_refused(needs, message):
    with pytest.raises(InvalidInput, match=message):
        Schedule([Job(number, needs=it) for number, it in enumerate(needs)])
