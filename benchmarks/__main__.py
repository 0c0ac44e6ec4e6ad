"""Measure Ramet beside its baselines, in one run: `python -m benchmarks`."""

import argparse
import json
import shutil
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Bench, Result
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
    "server",
    "cluster",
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
        help="keeps the repositories between runs; needs about 20 GB",
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups as an SVG file")
    options = parser.parse_args()
    repeats = 1 if options.quick else options.repeats
    results: list[Result] = []
    for name in options.only or NAMES:
        bench = Bench(options.folder.resolve(), repeats=repeats, quick=options.quick)
        for result in import_module(f"benchmarks.{name}").measure(bench):
            print(table([result]).splitlines()[-1], flush=True)
            results.append(result)
        shutil.rmtree(bench.folder / "scratch", ignore_errors=True)
    print(f"\n{table(results)}")
    if options.json:
        options.json.write_text(json.dumps([result._asdict() for result in results], indent=1))
    if options.chart:
        options.chart.write_text(chart(results), encoding="utf-8")


main()
