import json

import pytest

from ramet.config.loading import read_settings_file
from ramet.errors import WorktreeForbidden
from ramet.project import Project
from ramet.service.repository import init, trust
from ramet.setup.other_tools import read_other_tools
from ramet.worktrees.create import NewRequest, create_worktree


@pytest.mark.parametrize(
    ("files", "gate"),
    [
        ({"Makefile": "test: build\n\ttrue\n", "go.mod": "module x"}, ["make test"]),
        ({"Makefile": "test := 1\n", "go.mod": "module x"}, ["go test ./..."]),
        (
            {"package.json": '{"scripts": {"test": "jest"}}', "yarn.lock": ""},
            ["CI=true yarn run test"],
        ),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        (
            {"Cargo.toml": "[package]", "my api/requirements.txt": "pytest"},
            ["cargo test", "cd './my api' && .venv/bin/python -m pytest"],
        ),
    ],
)
def test_the_gate_is_the_projects_own_test_command(repo, project, files, gate):
    repo.commit(files)
    assert init(project).proposal.settings.get("gate") == gate
    assert ("gate" in read_settings_file(repo.path / ".ramet.toml", pytest.fail)) == bool(gate)


def test_local_files_are_listed_and_likely_ones_proposed(repo):
    repo.commit({".gitignore": ".env\n*.key\n*.log\n", "config/app.yml": ""})
    repo.write({".env": "", "config/[m].key": "secret", "debug.log": ""})
    said = repo.ramet("init").stderr
    assert "local files: .env" in said
    assert "debug.log" not in said
    tree = create_worktree(Project(repo.path), NewRequest("a")).path
    assert (tree / "config/[m].key").read_text() == "secret"
    assert (tree / ".env").exists()


WORKTRUNK = """\ufeff
[[pre-start]]
copy = "wt step copy-ignored"
[[pre-start]]
note = '''echo {{ branch }} "on {{ branch | hash_port }}" 'in {{repo_path}}' > note'''
slug = "echo {{ branch | sanitize }} >> note"
db = "createdb {{ branch | sanitize_db }}"
[post-start]
server = "serve"
[pre-merge]
test = "test -f README.md"
lint = "[[ -d . ]]"
"""


def test_imported_commands_run_only_once_trusted_and_mean_the_same(repo, project):
    repo.commit({".config/wt.toml": WORKTRUNK.replace("\n", "\r\n")})
    unmapped = {it.key for it in init(project).proposal.unmapped}
    assert unmapped == {"pre-start.copy", "pre-start.db", "post-start"}
    assert not (create_worktree(Project(repo.path), NewRequest("a")).path / "note").exists()
    with pytest.raises(WorktreeForbidden):
        Project(repo.path).settings.command("gate")

    assert "bash -c" in trust(Project(repo.path))["gate"]
    note = (create_worktree(Project(repo.path), NewRequest("b")).path / "note").read_text().split()
    assert note == ["wt/b/work", "on", str(int(note[2])), "in", str(repo.path), "wt-b-work"]


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("conductor.json", {"scripts": {"setup": "sh .cursor/setup.sh", "run": "serve"}}),
        (
            ".cursor/worktrees.json",
            {"setup-worktree": ["false"], "setup-worktree-unix": "setup.sh"},
        ),
    ],
)
def test_a_called_script_gets_the_variables_that_it_knows(repo, project, file, settings):
    script = 'echo "$CONDUCTOR_ROOT_PATH $ROOT_WORKTREE_PATH" > note\n'
    repo.commit({file: json.dumps(settings), ".cursor/setup.sh": script})
    assert len(init(project).proposal.unmapped) == 1
    trust(Project(repo.path))
    tree = create_worktree(Project(repo.path), NewRequest("a")).path
    assert (tree / "note").read_text() == f"{repo.path} {repo.path}\n"


def test_cursors_commands_share_one_shell(repo, project):
    commands = ["cd app", "source vars", 'NOTE="$WORD up"', 'echo "$NOTE" > note']
    repo.commit({".cursor/worktrees.json": json.dumps({"setup-worktree": commands})})
    repo.commit({"app/vars": "WORD=set\n"})
    init(project)
    trust(Project(repo.path))
    tree = create_worktree(Project(repo.path), NewRequest("a")).path
    assert (tree / "app/note").read_text() == "set up\n"


WORKMUX = """
agent: codex
merge_strategy: rebase
worktree_dir: ../trees/{project}
panes: [{command: top}]
post_create: ["<global>", 'ls "$WM_PROJECT_ROOT"', "git log $WM_TARGET_BRANCH"]
pre_merge: [make check]
files: {copy: [./a.key], symlink: [node_modules, notes.md, ../outside]}
"""


def test_workmux_maps_and_wins_over_a_later_file(repo):
    repo.write({".workmux.yaml": WORKMUX, "conductor.json": '{"scripts": {"setup": "x"}}'})
    settings, _, unmapped = read_other_tools(repo.path)
    assert settings == {
        "agent": "codex",
        "strategy": "rebase",
        "root": "../trees/{repo}",
        "post_create": ['ls "$RAMET_REPO"'],
        "gate": ["make check"],
        "also_include": ["/a.key"],
        "link": ["/notes.md"],
    }
    assert [it.key for it in unmapped] == [
        *("panes", "post_create #1", "post_create #3", "files.symlink #1", "files.symlink #3"),
        "scripts.setup",
    ]


@pytest.mark.parametrize("text", ["{", "[1]", "[" * 9999, '{"scripts": {"setup": {"a": 1}}}'])
def test_a_file_that_makes_no_sense_is_named(repo, text):
    repo.write({"conductor.json": text, ".config/wt.toml": text})
    settings, _, unmapped = read_other_tools(repo.path)
    assert (settings, len(unmapped)) == ({}, 2)


def test_existing_settings_stay_and_the_proposal_is_shown(repo):
    repo.commit({"go.mod": "module x", ".ramet.toml": "limit = 3\n"})
    assert 'gate = "go test ./..."' in repo.ramet("init").stderr
    assert repo.read(".ramet.toml") == "limit = 3\n"
