"""Detection and wording. P numbers name the faults of pupt's design."""

import asyncio
import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.prompt import naming
from ramet.prompt.components import GitWorktree, GitWorktreeCleanup, GitWorktreeDiff
from ramet.prompt.detection import detect
from ramet.prompt.expansion import expand_prompt
from support.prompts import Agent, blocks, files_under, wrap_program
from support.repos import Checkout


def add_tree(repo, path, *options):
    repo.git("worktree", "add", "-q", *options, path)
    return Checkout(path)


def test_defaults_apply_p1(repo):
    text = asyncio.run(GitWorktree().render(repo.path))
    assert f"tree={repo.path.parent}/.pupt-worktrees/20" in text and "branch=pupt/20" in text
    assert list(blocks(text)) == [
        *("Create the worktree", "Commit", "Merge", "Squash merge", "Discard")
    ]
    assert "### Keep" in text and "### If the merge fails" in text
    assert "on branch `main`" in text and "other worktrees" not in text
    assert text.endswith("\n")


@pytest.mark.parametrize("on_complete", ["merge", "squash"])
def test_every_merge_comes_with_conflict_guidance_p8(repo, on_complete):
    assert "which files conflict" in GitWorktree(on_complete=on_complete).render_sync(repo.path)


def test_prompt_mode_waits_for_an_answer_p13(repo):
    opening = GitWorktree(mode="prompt").render_sync(repo.path).split("\n\n")[1]
    assert "wait for the answer" in opening and "Silence is not a yes" in opening
    assert "Silence" not in GitWorktree().render_sync(repo.path)


@pytest.fixture(params=["no-git", "no-repository", "no-commits", "no-worktree-support"])
def unavailable(request, repo, tmp_path, monkeypatch):
    """A place without worktrees. It also lacks all that detection would check later."""
    place = tmp_path / "place"
    place.mkdir()
    if request.param == "no-commits":
        Checkout(place).git("init", "-q")
        (place / "HEAD").touch()
    if request.param == "no-worktree-support":
        place = repo.path
    wrap_program(monkeypatch, tmp_path / "bin", "git", '[ "$1" = worktree ] && exit 1')
    if request.param == "no-git":
        monkeypatch.setenv("PATH", str(place))
    return request.param, place


def test_detection_order_and_modes_p10_p11(unavailable):
    kind, place = unavailable
    assert detect(place).kind == kind
    for component in (GitWorktree, GitWorktreeCleanup, GitWorktreeDiff):
        for mode in ("auto", "prompt", "never"):
            assert component(mode=mode).render_sync(place) == ""
        warning = component(mode="always").render_sync(place)
        assert warning.startswith("**Warning:**") and detect(place).reason in warning


def test_places_without_a_checkout_or_a_commit(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare.git")
    assert detect(tmp_path / "bare.git").kind == detect(repo.path / ".git").kind == "no-repository"
    repo.git("checkout", "-q", "--orphan", "fresh")
    assert detect(repo.path).kind == "no-commits"


def test_three_git_calls_at_most_and_nothing_written(repo, tmp_path, monkeypatch):
    add_tree(repo, tmp_path / ".pupt-worktrees/a")
    os.utime(repo.path / "README.md")
    log = tmp_path / "home/calls"
    log.touch()
    wrap_program(monkeypatch, tmp_path / "bin", "git", f"echo >>{log}")
    before = files_under(repo.path), files_under(tmp_path / ".pupt-worktrees")

    assert GitWorktree(mode="never").render_sync(repo.path) == log.read_text() == ""
    tags = b"<GitWorktree /><GitWorktree commands='ramet' /><GitWorktreeCleanup />"
    assert expand_prompt(tags, "a.prompt", repo.path).count(b"## Git Worktree ") == 3
    assert 0 < log.read_text().count("\n") <= 3
    GitWorktreeDiff().render_sync(repo.path)
    repo.ramet("prompt")
    assert (files_under(repo.path), files_under(tmp_path / ".pupt-worktrees")) == before


@pytest.mark.parametrize("worktree_dir", ["../.pupt-worktrees", "inside/trees", "~/trees"])
def test_inside_a_prompts_worktree_p9(repo, worktree_dir):
    component = GitWorktree(worktree_dir=worktree_dir)
    agent = Agent(component.render_sync(repo.path), repo.path).start({"src/a": "a"})
    text = component.render_sync(agent.tree.path / "src")
    assert "already in a worktree" in text and not blocks(text)
    assert "already has other worktrees" in component.render_sync(repo.path)


def test_a_ramet_worktree_is_known_by_its_mark_and_any_other_is_a_checkout(repo, tmp_path):
    tree = add_tree(repo, tmp_path / "far/away")
    text = GitWorktree().render_sync(tree.path)
    assert f"tree={tmp_path}/.pupt-worktrees/" in text and "on branch `away`" in text
    Agent(text, tree.path).start().run("Merge")
    assert tree.read("agent.txt") == "agent\n" and not (repo.path / "agent.txt").exists()

    (repo.path / ".git/worktrees/away/ramet-id").touch()
    assert "already in a worktree" in GitWorktree().render_sync(tree.path)


def test_the_main_checkout_is_not_a_worktree_even_under_the_directory(repo):
    assert blocks(GitWorktree(worktree_dir="..").render_sync(repo.path))


@pytest.mark.parametrize("name", ["line\nbreak", "separate"])
def test_unusual_checkouts(tmp_path, name):
    options = ["--separate-git-dir", tmp_path / "store"] if name == "separate" else []
    repo = Checkout.init(tmp_path / "projects" / name, *options)
    agent = Agent(GitWorktree().render_sync(repo.path), repo.path).start()
    assert agent.tree.path.parent == tmp_path / "projects/.pupt-worktrees"
    assert "already in a worktree" in GitWorktree().render_sync(agent.tree.path)
    agent.run("Squash merge")
    assert repo.read("agent.txt") == "agent\n"


@pytest.mark.parametrize(
    "props",
    [
        {"mode": "sometimes"},
        {"on_complete": "push"},
        {"commands": "svn"},
        {"worktree_dir": ""},
        {"worktree_dir": "a\0b"},
        {"branch_prefix": "a b"},
        {"branch_prefix": "-x"},
        {"branch_prefix": 7},
        {"branch_prefix": "x" * 500},
    ],
)
def test_bad_props_are_refused_with_a_hint(props):
    with pytest.raises(InvalidInput) as refusal:
        GitWorktree(**props)
    assert refusal.value.hint


@given(
    st.lists(st.sampled_from([*"a/.-@{ ~é*\\", ".lock"]), max_size=5).map("".join),
    st.none() | st.text(max_size=80),
)
def test_prefixes_are_judged_as_git_judges_them(prefix, name):
    branch = f"{naming.branch_folder(prefix, name)}/{naming.new_id()}"
    valid = subprocess.run(["git", "check-ref-format", f"refs/heads/{branch}"]).returncode == 0
    try:
        naming.check_prefix(prefix)
    except InvalidInput:
        assert not valid or prefix.startswith("-")
    else:
        assert valid


def test_a_name_that_the_prefix_already_has_is_not_repeated():
    assert naming.branch_folder("pupt/debug/", "Debug") == "pupt/debug"
    assert naming.branch_folder("pupt", "修正 bug") == "pupt/修正-bug"


def test_cleanup_lists_only_idle_worktrees_of_prompts(repo, tmp_path):
    assert GitWorktreeCleanup().render_sync(repo.path) == ""
    add_tree(repo, tmp_path / "mine")
    add_tree(repo, tmp_path / "moved", "-b", "pupt/moved")
    add_tree(repo, tmp_path / ".pupt-worktrees/loose", "--detach")
    here = add_tree(repo, tmp_path / ".pupt-worktrees/here")
    text = GitWorktreeCleanup().render_sync(here.path)
    assert list(blocks(text)) == [f"`{tmp_path}/moved`"]
    assert "loose" in text and "detached" in text and f"{tmp_path}/mine" not in text

    idle = GitWorktreeCleanup(older_than="2d")
    assert idle.render_sync(repo.path) == ""
    for file in (repo.path / ".git/worktrees/moved").rglob("*"):
        os.utime(file, (0, 0))
    assert list(blocks(idle.render_sync(repo.path))) == [f"`{tmp_path}/moved`"]


def test_diff_summarises_other_worktrees(repo, tmp_path):
    add_tree(repo, tmp_path / "idle")
    assert GitWorktreeDiff().render_sync(repo.path) == ""
    tree = add_tree(repo, tmp_path / "busy")
    tree.commit({"README.md": "a\nb\n", "logo.png": b"\0\1", "old": "x\n"})
    tree.git("mv", "old", "new")
    tree.write({"draft `1`": "x"})
    repo.commit({"newer.txt": "not theirs\n"})
    shutil.rmtree(add_tree(repo, tmp_path / "missing").path)
    assert GitWorktreeDiff().render_sync(repo.path).split("\n\n", 2)[2].splitlines() == [
        f"### `{tree.path}` (branch `busy`)",
        "",
        "- `README.md`: +2 -1",
        "- `logo.png`: binary",
        "- `old`: +1 -0",
        "- `new`: uncommitted changes",
        "- `` draft `1` ``: untracked",
    ]
    tree.write({f"file-{number}": "x" for number in range(40)})
    assert GitWorktreeDiff().render_sync(repo.path).endswith("(15 more files not shown.)\n")
