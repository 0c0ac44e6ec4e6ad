"""Prodigy's own files, unchanged, run to the end by `ramet run` against scripted programs.

They are not part of this repository. `test_whole_workflows.py` covers the same syntax everywhere.
"""

import json

import pytest

from support.repos import SHARED

REAL = SHARED / "workflows"
pytestmark = pytest.mark.skipif(not REAL.is_dir(), reason="no real workflow files here")

HELPERS = """
after() { rest=${prompt##*"$1" }; echo "${rest%% *}"; }
score() {
  mkdir -p .prodigy
  echo '{"completion_percentage": '$1', "status": "incomplete", "gaps": {"docs": {}}}' \
    > "$(after --output)"
}
"""


def commands(programs):
    return [prompt.split()[0].removeprefix("/prodigy-") for prompt in programs.prompts]


def test_implement(repo, programs):
    repo.commit({".gitignore": ".prodigy/\n"})
    programs.add("just", '[ "$1" != test ] || [ -e fix ] || { echo "2 tests failed"; exit 1; }')
    programs.claude(f"""{HELPERS}
        case $prompt in
          /prodigy-implement-spec*) echo "$PRODIGY_ARG" > code; commit code;;
          /prodigy-validate-spec*) if [ -e docs ]; then score 100; else score 60; fi;;
          /prodigy-complete-spec*) touch docs; commit docs;;
          /prodigy-debug-test-failure*) touch fix; commit fix;;
          /prodigy-merge-worktree*) set -- $prompt; git -C '{repo.path}' merge -q "$2";;
        esac
    """)
    run = repo.ramet_json("run", REAL / "implement.yml", "--args", "it's 42", "-y")
    assert run["merged"]
    assert commands(programs) == [
        *("implement-spec", "validate-spec", "complete-spec", "validate-spec"),
        *("debug-test-failure", "merge-master", "ci", "merge-worktree"),
    ]
    assert programs.prompts[2] == '/prodigy-complete-spec it\'s 42 --gaps {"docs":{}}'
    assert programs.prompts[4].endswith("--spec it's 42 --output 2 tests failed")
    assert programs.prompts[-1] == f"/prodigy-merge-worktree {run['branch']} main"
    assert repo.read("code") == "it's 42\n"
    assert repo.git("ls-files").split() == [".gitignore", "README.md", "code", "docs", "fix"]


DEBT = [
    {"Function": {"name": "it's $(slow)", "unified_score": {"final_score": 50}}},
    {"File": {"path": "small.rs", "score": 3}},
    {"File": {"path": "big file.rs", "score": 20}},
]


@pytest.mark.parametrize("ignored", [".prodigy/\ntarget/\n", "target/\n"])
def test_debtmap_reduce(repo, programs, ignored):
    repo.commit({".gitignore": ignored, "debt.json": json.dumps({"items": DEBT})})
    programs.add("just", "mkdir -p target/coverage; touch target/coverage/lcov.info")
    programs.add(
        "debtmap",
        """
        set -e; mkdir -p .prodigy
        while [ $# -gt 1 ]; do
          case $1 in --before|--after|--plan|--lcov) test -e "$2";; --output) out=$2;; esac; shift
        done
        cp debt.json "$out"
        """,
    )
    programs.claude(f"""{HELPERS}
        case $prompt in
          /prodigy-debtmap-plan*) mkdir -p .prodigy; echo "$item_json" > "$(after --output)";;
          /prodigy-validate-debtmap-plan*) score 80;;
          /prodigy-debtmap-implement*) cp "$(after --plan)" $item_id; commit $item_id;;
          /prodigy-validate-debtmap-imp*) if [ -e $item_id.more ]; then score 90; else score 9; fi;;
          /prodigy-complete-debtmap-fix*) after --attempt > $item_id.more; commit $item_id.more;;
          /prodigy-compare-debt-results*) cp .prodigy/map-results.json report; commit report;;
        esac
    """)
    run = repo.ramet_json("run", REAL / "debtmap-reduce.yml", "-y")
    assert (run["merged"], run["items"]["successful"], run["items"]["failed"]) == (True, 2, 0)
    assert [json.loads(repo.read(f"item_{n}")) for n in (0, 1)] == [DEBT[2], DEBT[0]]
    assert repo.read("item_0.more") == "1\n"
    assert [row["status"] for row in json.loads(repo.read("report"))] == ["Success"] * 2
    assert "--successful 2 \\\n  --failed 0 \\\n  --total 2" in programs.prompts[-1]


def test_json_captures(repo):
    repo.commit({"package.json": json.dumps({"name": "it's", "version": "1.10"})})
    run = repo.ramet_json("run", REAL / "examples-capture-json-processing.yml")
    logs = repo.ramet("runs", "logs", run["id"]).stdout
    assert "Package: Package: it's v1.10" in logs
    assert f"Git Branch: {run['branch']}" in logs
    assert "Has Changes: false" in logs
