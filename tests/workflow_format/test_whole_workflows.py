"""Whole workflows in the syntax that Prodigy's users write, run against scripted programs."""

import json
from pathlib import Path

import pytest

from ramet.workflow.format.loading import load_workflow
from ramet.workflow.format.models import Workflow

WORKFLOWS = Path(__file__).with_name("workflows")
HELPERS = """
after() { rest=${prompt##*"$1" }; echo "${rest%% *}"; }
score() {
  mkdir -p .notes
  echo '{"completion_percentage": '$1', "gaps": {"footer": {}}}' > "$(after --into)"
}
"""


@pytest.mark.parametrize("name", ["translate.yml", "slim-assets.yml", "colophon.yml"])
def test_they_load_without_warnings_and_survive_the_store(name):
    workflow = load_workflow(WORKFLOWS / name)
    assert workflow.warnings == []
    assert Workflow.model_validate_json(workflow.model_dump_json()) == workflow


def test_steps_with_validation_handlers_and_a_merge_of_their_own(repo, programs):
    repo.commit({".gitignore": ".notes/\n"})
    programs.add("site", '[ "$1" != links ] || [ -e links ] || { echo "3 dead links"; exit 1; }')
    programs.claude(f"""{HELPERS}
        case $prompt in
          /translate*) echo "$PRODIGY_ARG" > page; commit page;;
          /proofread*) if [ -e footer ]; then score 100; else score 70; fi;;
          /fill-in*) touch footer; commit footer;;
          /mend-links*) touch links; commit links;;
          /publish*) set -- $prompt; git -C '{repo.path}' merge -q "$2";;
        esac
    """)
    run = repo.ramet_json("run", WORKFLOWS / "translate.yml", "--args", "l'été 2", "-y")
    assert run["merged"]
    proofread = "/proofread l'été 2 --into .notes/proof.json"
    assert programs.prompts == [
        "/translate l'été 2",
        proofread,
        '/fill-in l\'été 2 --todo {"footer":{}}',
        proofread,
        "/mend-links --page l'été 2 --report 3 dead links",
        "/announce",
        f"/publish {run['branch']} main",
    ]
    assert repo.read("page") == "l'été 2\n"
    assert repo.git("ls-files").split() == [".gitignore", "README.md", "footer", "links", "page"]


ASSETS = [
    {"Script": {"name": "it's $(slow)", "size": {"zipped": 90}}},
    {"Image": {"path": "dot.png", "kb": 1}},
    {"Image": {"path": "front page.png", "kb": 400}},
]


@pytest.mark.parametrize("ignored", [".notes/\nout/\n", "out/\n"])
def test_a_map_with_setup_selection_nested_validation_and_reduce(repo, programs, ignored):
    repo.commit({".gitignore": ignored, "assets.json": json.dumps({"assets": ASSETS})})
    programs.add(
        "site",
        """
        set -e; mkdir -p out .notes
        case $1 in
          build) touch out/index.html;;
          weigh) test -e out/index.html; cp assets.json "$2";;
          compare) test -e "$2"; test -e "$3";;
        esac
        """,
    )
    programs.claude(f"""{HELPERS}
        case $prompt in
          /propose*) mkdir -p .notes; echo "$item_json" > "$(after --into)";;
          /weigh-up*) score 80;;
          /shrink*) cp "$(after --idea)" $item_id; commit $item_id;;
          /grade*) if [ -e $item_id.again ]; then score 95; else score 5; fi;;
          /squeeze*) after --round > $item_id.again; commit $item_id.again;;
          /sum-up*) cp .notes/reports/items.json report; commit report;;
        esac
    """)
    run = repo.ramet_json("run", WORKFLOWS / "slim-assets.yml", "-y")
    assert (run["merged"], run["items"]["successful"], run["items"]["failed"]) == (True, 2, 0)
    assert [json.loads(repo.read(f"item_{n}")) for n in (0, 1)] == [ASSETS[2], ASSETS[0]]
    assert repo.read("item_0.again") == "1\n"
    assert [row["status"] for row in json.loads(repo.read("report"))] == ["Success"] * 2
    assert programs.prompts[-1].strip() == "/sum-up \\\n  --good 2 \\\n  --bad 0 \\\n  --of 2"


def test_json_captures_in_quotes_and_here_documents(repo):
    repo.commit({"book.json": json.dumps({"title": "Emma's", "edition": "2.10"})})
    run = repo.ramet_json("run", WORKFLOWS / "colophon.yml")
    logs = repo.ramet("runs", "logs", run["id"]).stdout
    assert "Title: Emma's, edition 2.10" in logs
    assert f"Set from {run['branch']}, draft: false" in logs
    assert f"Printed Emma's from {run['branch']}" in logs
