"""Items that run again after a conflict never race each other without end."""

from hypothesis import given
from hypothesis import strategies as st

from ramet.jobs.scheduler import Schedule
from ramet.workflow.format.models import ErrorPolicy

FILES = st.frozensets(st.sampled_from("abcd"), min_size=1)


@given(st.lists(FILES, min_size=1, max_size=25), st.integers(1, 8), st.randoms())
def test_every_item_lands_whatever_it_touches_and_whenever_it_ends(touched, slots, chance):
    schedule = Schedule(range(len(touched)), len(touched), ErrorPolicy())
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
    schedule = Schedule([], 3, ErrorPolicy())
    for number, file in enumerate("aab"):
        schedule.retry_conflict(number, [file])

    assert [schedule.take() for _ in range(3)] == [0, 2, None]
