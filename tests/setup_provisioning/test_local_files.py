import os
import sqlite3
from contextlib import closing

import pytest

from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.setup import local_files
from ramet.setup.local_files import copy_local_files, find_local_files
from ramet.worktrees.create import NewRequest, create_worktree
from ramet.worktrees.remove import remove_worktree
from support.projects import linked
from support.repos import Checkout
from support.trees import contents


@pytest.fixture(autouse=True)
def ignoring(repo):
    rules = ".env*\n*.local\ndist/\nsecrets/\n.vscode/\n"
    repo.commit({".gitignore": rules, "api/main.py": "", ".env.example": ""})


def touch(repo, names):
    repo.write(dict.fromkeys(names.split(), "value"))


def provision(project, tree):
    return copy_local_files(project, tree.path, find_local_files(project))


def test_env_files_are_found_at_any_depth_and_from_any_directory(repo):
    touch(repo, ".env .env.local api/.env new/deep/.env a.local dist/.env node_modules/x/.env")
    touch(repo, "api/.env.venv/pyvenv.cfg :odd/.env")
    touch(Checkout.init(repo.path / "inner"), ".env")
    expected = [".env", ".env.local", ":odd/.env", "api/.env", "new/deep/.env"]

    assert find_local_files(Project(repo.path / "api")) == expected
    assert find_local_files(Project(linked(repo).path)) == expected


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("", ""),
        ("# none\n\n", ""),
        ("**/.env", ".env api/.env"),
        ("/.env", ".env"),
        ("./api/.env", "api/.env"),
        ("\ufeff*.local\r\n\r\nnotes.txt\r\n", "é.local"),
        (".vscode/**", ".vscode/a/b.json"),
        ("secrets/\n!prod.key", "secrets/.env secrets/dev.key"),
        ("secrets/dev.key", "secrets/dev.key"),
        ("node_modules/x/.env", "node_modules/x/.env"),
    ],
)
def test_worktreeinclude_names_ignored_files(repo, project, patterns, expected):
    touch(repo, ".env api/.env é.local notes.txt .vscode/a/b.json node_modules/x/.env")
    touch(repo, "secrets/.env secrets/dev.key secrets/prod.key")
    find_local_files(project)
    repo.write({".worktreeinclude": patterns})

    assert find_local_files(project) == find_local_files(project) == expected.split()


def test_the_setting_wins_and_an_empty_list_means_nothing(repo, project):
    touch(repo, ".env a.local")
    repo.write({".worktreeinclude": ".env"})

    assert find_local_files(project.variant(include=("*.local",))) == ["a.local"]
    assert find_local_files(project.variant(include=())) == []


def test_an_ignored_directory_with_tracked_files_is_searched(repo, project):
    repo.commit({"dist/kept": ""})
    touch(repo, "dist/.env")

    assert find_local_files(project) == find_local_files(project) == ["dist/.env"]


def test_a_remembered_search_reads_only_what_changed(repo, project, monkeypatch):
    monkeypatch.setattr(local_files, "_SETTLED_NS", 0)
    touch(repo, "api/.env dist/.env one/two/file")
    find_local_files(project)
    read, entries = [], local_files.entries
    monkeypatch.setattr(local_files, "entries", lambda it: read.append(it.name) or entries(it))

    assert find_local_files(project) == ["api/.env"]
    assert read == []

    touch(repo, "one/two/.env")
    assert find_local_files(project) == ["api/.env", "one/two/.env"]
    assert read == ["two"]

    repo.write({".gitignore": ".env\napi/\none/\n"})
    assert find_local_files(project) == ["api/.env", "dist/.env"]


def test_a_directory_that_changed_just_now_is_read_again(repo, project, monkeypatch):
    monkeypatch.setattr(local_files, "_SETTLED_NS", 10**15)
    find_local_files(project)
    frozen, lstat = os.lstat(repo.path / "api"), os.lstat
    touch(repo, "api/.env")
    monkeypatch.setattr(os, "lstat", lambda it: frozen if str(it).endswith("/api") else lstat(it))

    assert find_local_files(project) == ["api/.env"]


def test_a_damaged_memory_is_ignored(repo, project):
    touch(repo, ".env")
    find_local_files(project)
    (project.state_dir / "local-files.json").write_text('{"key": ')

    assert find_local_files(project) == [".env"]


def test_too_many_files_are_refused(repo, project, monkeypatch):
    monkeypatch.setattr(local_files, "MOST_FILES", 1)
    touch(repo, ".env api/.env")

    with pytest.raises(InvalidInput, match="More than 1 files"):
        find_local_files(project)


def test_copies_keep_their_mode_overwrite_nothing_and_cannot_be_committed(repo, project):
    touch(repo, ".env api/.env")
    (repo.path / ".env").chmod(0o400)
    os.mkfifo(repo.path / ".env.pipe")
    tree = linked(repo)
    tree.write({"api/.env": "the worktree's own"})

    assert provision(project, tree) == [".env"]

    status = (tree.path / ".env").stat()
    assert (status.st_mode & 0o777, status.st_nlink, tree.read(".env")) == (0o400, 1, "value")
    assert tree.read("api/.env") == "the worktree's own"
    tree.git("add", "-A")
    assert tree.git("status", "--porcelain") == ""


def test_a_file_that_the_worktree_does_not_ignore_stays_behind(repo, project, messages):
    touch(repo, ".env")
    tree = linked(repo)
    tree.commit({".gitignore": ""})

    assert provision(project, tree) == []
    assert not (tree.path / ".env").exists()
    assert ".env" in messages[0]


def test_a_directory_that_ignores_itself_is_copied(repo, project):
    repo.write(
        {".husky/_/.gitignore": "*", ".husky/_/pre-commit": "", ".worktreeinclude": ".husky/_"}
    )
    tree = linked(repo)

    assert provision(project, tree) == [".husky/_/.gitignore", ".husky/_/pre-commit"]
    assert tree.git("status", "--porcelain") == ""


def test_links_work_and_never_lead_back_into_the_main_checkout(repo, project, tmp_path):
    touch(repo, ".env secrets/key")
    (tmp_path / "shared").write_text("shared")
    (repo.path / "api/.env").symlink_to(repo.path / ".env")
    (repo.path / ".env.key").symlink_to("secrets/key")
    (repo.path / ".env.shared").symlink_to("../shared")
    tree = linked(repo, "deep/er")

    provision(project, tree)

    assert os.readlink(tree.path / "api/.env") == "../.env"
    assert tree.read(".env.shared") == "shared"
    assert tree.read(".env.key") == "value"
    assert not (tree.path / ".env.key").is_symlink()


def test_nothing_is_written_through_a_link_in_the_worktree(repo, project, tmp_path):
    touch(repo, "config/.env")
    tree = linked(repo)
    (tmp_path / "outside").mkdir()
    (tree.path / "config").symlink_to(tmp_path / "outside")

    assert provision(project, tree) == []
    assert list((tmp_path / "outside").iterdir()) == []


def test_a_bare_repository_has_no_local_files(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare")
    assert find_local_files(Project(tmp_path / "bare")) == []


def test_the_defaults_cover_the_settings_of_tools_and_agents(repo, project):
    wanted = (
        ".claude/commands/go.md .claude/settings.local.json .envrc .tool-versions CLAUDE.local.md"
        " api/.npmrc mise.local.toml"
    )
    repo.commit({".gitignore": "*\n"})
    touch(repo, f"{wanted} .claude/worktrees/x/file .claude/tasks.lock my.npmrc")

    assert provision(project, linked(repo)) == wanted.split()


def test_a_linked_file_is_shared_and_outlives_the_worktree(repo, project):
    touch(repo, ".env a.local")
    project = project.variant(link=("a.local",))
    worktree = create_worktree(project, NewRequest("a"))
    (worktree.path / "a.local").write_text("shared")

    assert not (worktree.path / ".env").is_symlink()
    remove_worktree(project, worktree)
    assert repo.read("a.local") == "shared"


@pytest.mark.parametrize("pattern", ["dev.local", "dev.local*"])
def test_a_live_database_arrives_with_all_its_commits(repo, project, pattern):
    repo.commit({".gitignore": "dev.local*\n"})
    tree = linked(repo)
    with closing(sqlite3.connect(repo.path / "dev.local")) as live:
        live.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1);")
        live.execute("insert into t values (2)")
        assert provision(project.variant(include=(pattern,)), tree) == ["dev.local"]

    with closing(sqlite3.connect(tree.path / "dev.local")) as copy:
        assert copy.execute("select x from t").fetchall() == [(1,)]


def test_a_named_directory_equals_the_original_in_a_recycled_tree(repo, project):
    repo.commit({".gitignore": "node_modules/\n", ".worktreeinclude": "node_modules/\n"})
    touch(repo, "node_modules/dep/index.js node_modules/old/index.js")
    first = create_worktree(project, NewRequest("a"))
    inode = first.path.stat().st_ino
    remove_worktree(project, first)
    (repo.path / "node_modules/old/index.js").unlink()
    (repo.path / "node_modules/old").rename(repo.path / "node_modules/empty")
    repo.write({"node_modules/dep/index.js": "newer", "node_modules/dep/added.js": ""})

    tree = create_worktree(project, NewRequest("b")).path
    assert tree.stat().st_ino == inode
    assert contents(tree / "node_modules") == contents(repo.path / "node_modules")


def test_what_cannot_arrive_is_named_with_the_reason(repo, project, messages):
    touch(repo, "dist/file notes.txt")
    Checkout.init(repo.path / "secrets/clone")
    (repo.path / "secrets/link").symlink_to("../dist")
    os.mkfifo(repo.path / "secrets/pipe")

    assert provision(project.variant(include=("secrets/", "notes.txt")), linked(repo)) == []
    assert [it.removeprefix("Not copied, since ") for it in messages] == [
        "git does not ignore it: notes.txt",
        "it is a repository of its own: secrets/clone/",
        "it links to a part of your checkout that no pattern names: secrets/link",
        "it is a pipe or a socket: secrets/pipe",
    ]
