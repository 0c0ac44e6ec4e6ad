"""Measure Ramet beside its baselines, in one run: `python -m benchmarks`."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench, Result, empty_trash
from benchmarks.report import chart, table

NAMES = (
    "worktrees",
    "agents",
    "maps",
    "plans",
    "setup",
    "forecast",
    "hooks",
    "sync",
    "landing",
    "prompt",
    "cluster",
    "server",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=NAMES)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "ramet-benchmarks"),
        help="keeps the repositories between runs; needs 20 GB, and is quicker with 60",
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups as an SVG file")
    options = parser.parse_args()
    repeats = 1 if options.quick else options.repeats
    folder = options.folder.resolve()
    results: list[Result] = []
    failed = []
    for name in options.only or NAMES:
        started, bench = time.monotonic(), Bench(folder, repeats=repeats, quick=options.quick)
        try:
            for result in import_module(f"benchmarks.{name}").measure(bench):
                print(table([result]).splitlines()[-1], flush=True)
                results.append(result)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        outcome = "failed after" if name in failed else "took"
        print(f"The part {name} {outcome} {time.monotonic() - started:.0f} s.", file=sys.stderr)
        bench.discard(folder / "scratch")
        if options.json:
            options.json.write_text(json.dumps([it._asdict() for it in results], indent=1))
    print(f"\n{table(results)}", flush=True)
    if options.chart:
        options.chart.write_text(chart(results), encoding="utf-8")
    print(f"All is measured. Deleting {folder / 'trash'} can take minutes.", file=sys.stderr)
    empty_trash(folder)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}. Run one again with --only NAME.")


main()
