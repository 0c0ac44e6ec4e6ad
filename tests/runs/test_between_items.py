"""Each item finds its worktree as it was set up, and loses nothing when the next one begins."""

import pytest

from support.repos import Checkout
from support.runs import COMMIT, WRITE_ITEM


@pytest.fixture
def hook(repo, home):
    repo.commit({".gitignore": "dist/\n*.o\n.env\n__pycache__/\n", "conf": "unset\n"})

    def hook(command):
        setting = f"post_create = 'echo ran >> $MARKS/hook; {command}'"
        Checkout(home).write({".config/ramet/config.toml": setting})

    return hook


@pytest.mark.parametrize(
    ("command", "check"),
    [
        ("mkdir -p dist; touch dist/app.js", "test -e dist/app.js"),
        ("touch lib.o", "test -e lib.o"),
        ("mkdir -p logs", "test -d logs"),
        ("echo filled > conf", "grep filled conf"),
        ("echo filled > conf; git update-index --skip-worktree conf", "grep filled conf"),
    ],
)
def test_every_item_gets_what_the_hook_made(runner, hook, command, check):
    hook(command)
    write = {"shell": 'touch "${item}.txt"', "auto_commit": True}
    run = runner.run(runner.map_over("ab", check, write, max_parallel=1))
    assert run.merged and runner.statuses(run) == {"a": "landed", "b": "landed"}


def test_a_hook_whose_files_stay_runs_once_in_each_worktree(runner, hook):
    hook("mkdir -p __pycache__; touch .env __pycache__/a.pyc")
    assert runner.run(runner.map_over("abc", "test -e .env", WRITE_ITEM, max_parallel=1)).merged
    assert len(runner.marked("hook")) == 2


def test_a_folder_that_an_item_swapped_is_provided_again(runner, repo):
    repo.commit({".gitignore": "data/\n"})
    setup = "mkdir -p data/now data/next; echo old > data/now/db; echo new > data/next/db"
    swap = 'cat data/now/db >> "$MARKS/seen"; rm -r data/now; mv data/next data/now'
    runner.run(runner.map_over("ab", swap, setup=[setup], max_parallel=1))
    assert runner.marked("seen") == ["old", "old"]


def test_what_a_filter_keeps_out_of_an_items_commit_is_saved(runner, repo):
    repo.git("config", "filter.strip.clean", "sed /^OUT/d")
    repo.commit({".gitattributes": "*.nb filter=strip\n", "a.nb": "", "b.nb": ""})
    step = f'printf "code\\nOUT\\n" > "${{item}}.nb" && {COMMIT} Run'
    run = runner.run(runner.map_over("ab", step, max_parallel=1))
    assert run.merged and repo.read("a.nb") == "code\n"
    for name, item in runner.items(run).items():
        assert list(item.leftovers) == [f"{name}.nb"]
        restored = Checkout(repo.ramet("restore", item.snapshot).stdout.strip())
        assert restored.read(f"{name}.nb") == "code\nOUT\n"
