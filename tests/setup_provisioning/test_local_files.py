import os

import pytest

from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.setup import local_files
from ramet.setup.local_files import copy_local_files, find_local_files
from support.projects import linked
from support.repos import Checkout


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
