"""After every landing, whatever came before it:

1. The target gained exactly the change that `ramet diff` showed, or the landing was refused with
   its cause.
2. A fresh clone of the target passes the gate.
3. No other branch moved, and the user's index and files match their branch plus their own edits.

`--landing-sequences N` and `--landing-seed S` run the sequences S to S + N - 1.
"""

import shutil
from collections import Counter

from support.landing_model import run_sequence


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--landing-seed")
    metafunc.parametrize(
        "seed", range(first, first + metafunc.config.getoption("--landing-sequences"))
    )


def test_exactly_what_was_shown_lands(seed, tmp_path, record_property):
    outcomes = Counter()
    run_sequence(seed, tmp_path / "sequence", outcomes)
    record_property("outcomes", dict(outcomes))
    shutil.rmtree(tmp_path / "sequence", ignore_errors=True)
