"""The table that compares attempts."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ramet.cli.table import table
from ramet.text import count, format_duration

if TYPE_CHECKING:
    from ramet.service.runs import Rival


def attempt_table(attempts: "Sequence[Rival]", labels: Mapping[int, str] | None = None) -> str:
    """With `labels`, each row begins with that of its item."""
    header = ["ITEM"] * bool(labels) + ["ATTEMPT", "AGENT", "GATE", "SCORE", "SIZE", "TIME", "COST"]
    rows = [([labels[it.job]] if labels else []) + _cells(it) for it in attempts]
    header.append("RESULT")
    # The result says why one is better, so empty columns make room for it.
    empty = [name for at, name in enumerate(header) if all(row[at] == "-" for row in rows)]
    kept = [at for at, name in enumerate(header) if name not in empty or not sys.stdout.isatty()]
    return table([header[at] for at in kept], [[row[at] for at in kept] for row in rows])


def _cells(attempt: "Rival") -> list[str]:
    cost, result = attempt.usage.cost_usd, "chosen" if attempt.chosen else attempt.status
    return [
        str(attempt.rival), attempt.agent or "-", attempt.gate or "-",
        "-" if attempt.score is None else f"{attempt.score:g}",
        f"{count(attempt.files, 'file')} +{attempt.added} -{attempt.removed}",
        format_duration(attempt.seconds), "-" if cost is None else f"${cost:.2f}",
        f"{result}. {attempt.reason}" if attempt.status == "passed" else result,
    ]  # fmt: skip
