"""Named work that needs other work: the checks that a plan's tasks and a map's items share."""

import heapq
from collections.abc import Callable, Collection, Sequence
from graphlib import CycleError, TopologicalSorter

from ramet.errors import InvalidInput
from ramet.text import nearest

Refuse = Callable[[int, str, str], InvalidInput]
"""Makes the error for the entry at a position, from a cause and a hint."""


def link(ids: Sequence[str], needs: Sequence[Collection[str]], refuse: Refuse) -> list[list[int]]:
    """The positions that each entry needs. Refuses a duplicate, an unknown id and a cycle."""
    positions: dict[str, int] = {}
    for position, name in enumerate(ids):
        if positions.setdefault(name, position) != position:
            raise refuse(position, f"{name} is a duplicate id.", "Give each an id of its own.")
    for position, names in enumerate(needs):
        for name in (it for it in names if it not in positions):
            guess = nearest(name, positions.keys() - {ids[position]})
            raise refuse(
                position,
                f"{ids[position]} needs {name}, which is an unknown id.",
                f"Did you mean {guess}?" if guess else "Correct the id, or remove that need.",
            )
    linked = [sorted({positions[name] for name in names}) for names in needs]
    try:
        TopologicalSorter(dict(enumerate(linked))).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        chain = " needs ".join(ids[position] for position in cycle)
        raise refuse(cycle[0], f"There is a cycle: {chain}.", "Remove one need.") from None
    return linked


def levels(needs: Sequence[Collection[int]]) -> list[list[int]]:
    """What would run together if all took equally long, from the first round to the last."""
    graph, found = TopologicalSorter(dict(enumerate(needs))), []
    graph.prepare()
    while ready := graph.get_ready():
        found.append(sorted(ready))
        graph.done(*ready)
    return found


def earliest_first(needs: Sequence[Collection[int]]) -> list[int]:
    """The given order, except that an entry is moved behind all that it needs."""
    graph, order = TopologicalSorter(dict(enumerate(needs))), []
    graph.prepare()
    ready = sorted(graph.get_ready())
    while ready:
        order.append(heapq.heappop(ready))
        graph.done(order[-1])
        for position in graph.get_ready():
            heapq.heappush(ready, position)
    return order
