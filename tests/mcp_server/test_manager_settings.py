"""`.claude/worktree-manager.local.md`. W numbers name the faults of worktree-manager."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.service.manager_settings import SETTINGS_FILE, parse_front_matter
from support.mcp_client import in_process
from support.repos import Checkout


def configure(directory, text, encoding="utf-8"):
    content = f"---\n{text}\n---\n\n# Notes\nbranch_prefix: prose/\n".replace("\n", "\r\n")
    Checkout(directory).write({SETTINGS_FILE: content.encode(encoding)})


@given(st.text(), st.lists(st.text(), max_size=3), st.sampled_from(["", " # it's a 'note'"]))
def test_json_values_come_back_as_written(text, texts, comment):
    lines = f"---\na: {json.dumps(text)}{comment}\n\nb: {json.dumps(texts)}{comment}\n---"
    assert parse_front_matter(lines) == {"a": text, "b": texts}


@given(st.text(alphabet="a:-#[], \n'\"\\"))
def test_anything_else_is_skipped(text):
    assert parse_front_matter(f"---\nfirst: 1\n{text}\n---")["first"] == "1"


def test_values_as_people_write_them():
    text = (
        "\n---\n# note\na: it's/#1 # it's\nb:\n  - '*.local' # x\n  - .env\nc: [x, 'y,z']\nd:\n---"
    )
    assert parse_front_matter(text) == {"a": "it's/#1", "b": ["*.local", ".env"], "c": ["x", "y,z"]}
    assert parse_front_matter("a: 1\n") == parse_front_matter("---\na: 1\n") == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_projects_file_wins_key_by_key(repo, home, call, encoding):
    configure(home, "worktree_base_path: ~/café\nbranch_prefix: home/\nauto_push: true", encoding)
    configure(repo.path, "branch_prefix: feature/", encoding)
    started = call("start", feature_name="login")
    assert (started["worktree_path"], started["branch"]) == (f"{home}/café/login", "feature/login")
    assert "auto_push" not in str(started["messages"])
    assert call("cleanup", worktree_path="feature/login")["branch_deleted"]


def test_ramets_own_settings_win(repo, call, tmp_path, monkeypatch):
    configure(repo.path, "worktree_base_path: ~/trees\nauto_run_setup: all")
    monkeypatch.setenv("RAMET_WORKTREES_ROOT", str(tmp_path / "mine"))
    monkeypatch.setenv("RAMET_SETUP", "prompt")
    started = call("start", feature_name="a")
    assert Path(started["worktree_path"]).parent.name == "mine"
    assert started["setup_mode"] == "prompt"


@pytest.mark.parametrize("shared_base", [False, True])
def test_one_name_in_two_repositories_gives_two_worktrees_w2(home, repo, tmp_path, shared_base):
    if shared_base:
        configure(home, "worktree_base_path: ~/worktrees")
    other = Checkout.init(tmp_path / "other", files={"README.md": "other\n"})
    first, second = (
        Checkout(in_process(it.path)("start", feature_name="a")["worktree_path"])
        for it in (repo, other)
    )
    assert (first.read("README.md"), second.read("README.md")) == ("hello\n", "other\n")


@pytest.mark.parametrize("file", [SETTINGS_FILE, ".ramet.toml"])
def test_a_repository_cannot_start_installs_unasked(repo, call, installers, file):
    text = "---\nauto_run_setup: all\n---\n" if file == SETTINGS_FILE else 'setup = "all"'
    repo.commit({"go.mod": "module a\n", file: text})
    started = call("start", feature_name="a")
    assert started["setup_mode"] == "prompt" and not installers()
    assert "ramet trust" in str(started["messages"])


def test_a_bad_value_is_refused_before_anything_is_made(repo, call):
    configure(repo.path, "auto_run_setup: sometimes")
    assert f"{SETTINGS_FILE}: auto_run_setup" in call("start", ok=False, feature_name="a")["error"]
    assert repo.branches == ["main"]


@pytest.mark.parametrize(
    ("settings", "copied"),
    [
        ("", [".env", ".env.link", "api/.env"]),
        ('copy_file_patterns: ["**/.env"]', [".env", "api/.env"]),
        ("copy_file_patterns: []", []),
        ("copy_files_enabled: false", []),
        ('exclude_file_patterns: ["api"]', [".env", ".env.link", "a.local"]),
    ],
)
def test_local_files_from_a_subdirectory_w14(repo, settings, copied):
    repo.commit({".gitignore": ".env*\n*.local\nnode_modules/\n", "api/app.py": ""})
    names = [".env", "a.local", "api/.env", "node_modules/x/.env"]
    repo.write(dict.fromkeys(names, "x"))
    (repo.path / ".env.link").symlink_to(".env")
    configure(repo.path, settings)
    tree = Path(in_process(repo.path / "api")("start", feature_name="a")["worktree_path"])
    assert [name for name in sorted([*names, ".env.link"]) if (tree / name).exists()] == copied


def test_submodules_can_be_left_out(repo, call, tmp_path):
    repo.git("submodule", "add", "-q", Checkout.init(tmp_path / "library").path, "library")
    repo.git("commit", "-q", "-m", "Add the library")
    configure(repo.path, "auto_init_submodules: false")
    assert not list(Path(call("start", feature_name="a")["worktree_path"], "library").iterdir())
