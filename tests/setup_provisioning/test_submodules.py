import shutil

import pytest

from ramet.setup.submodules import init_submodules
from support.projects import linked
from support.repos import Checkout


@pytest.fixture
def upstream(repo, tmp_path):
    inner = Checkout.init(tmp_path / "inner", files={"inner.txt": "inner"})
    upstream = Checkout.init(tmp_path / "upstream", files={"lib.txt": "first"})
    upstream.git("submodule", "add", inner.path, "nested")
    upstream.git("commit", "-qm", "Add a submodule")
    repo.git("submodule", "add", upstream.path, "libs/my lib")
    repo.git("commit", "-qm", "Add a submodule")
    return upstream


def test_nested_submodules_are_checked_out(repo, project, upstream, messages):
    tree = linked(repo)

    init_submodules(project, tree.path)

    assert tree.read("libs/my lib/nested/inner.txt") == "inner"
    assert (tree.git("status", "--porcelain"), messages) == ("", [])


def test_an_unpushed_commit_comes_from_the_main_checkout_without_the_remote(
    repo, project, upstream
):
    pushed = upstream.head
    Checkout(repo.path / "libs/my lib").commit({"lib.txt": "unpushed"})
    repo.git("commit", "-qam", "Move the submodule")
    shutil.rmtree(upstream.path)
    tree = linked(repo)

    init_submodules(project, tree.path)

    submodule = Checkout(tree.path / "libs/my lib")
    assert submodule.read("lib.txt") == "unpushed"
    assert submodule.git("remote", "get-url", "origin") == str(upstream.path)
    assert submodule.git("rev-parse", "origin/main") == pushed


def test_a_commit_that_the_main_checkout_lacks_comes_from_the_remote(repo, project, upstream):
    newer = upstream.commit({"lib.txt": "newer"})
    repo.git("update-index", "--cacheinfo", f"160000,{newer},libs/my lib")
    repo.git("commit", "-qm", "Move the submodule")
    tree = linked(repo)

    init_submodules(project, tree.path)

    assert tree.read("libs/my lib/lib.txt") == "newer"
    assert tree.git("status", "--porcelain") == ""


def test_work_in_a_checked_out_submodule_is_left_alone(repo, project, upstream):
    tree = linked(repo)
    init_submodules(project, tree.path)
    submodule = Checkout(tree.path / "libs/my lib")
    work = submodule.commit({"lib.txt": "work"})

    init_submodules(project, tree.path)

    assert submodule.head == work


def test_an_unreachable_submodule_is_a_warning(repo, project, upstream, messages, tmp_path):
    shutil.rmtree(tmp_path / "inner")
    tree = linked(repo)

    init_submodules(project, tree.path)

    assert tree.read("libs/my lib/lib.txt") == "first"
    assert "The submodule nested is not checked out" in messages[0]


def test_the_setting_turns_it_off(repo, project, upstream):
    tree = linked(repo)
    init_submodules(project.variant(submodules=False), tree.path)
    assert list((tree.path / "libs/my lib").iterdir()) == []
