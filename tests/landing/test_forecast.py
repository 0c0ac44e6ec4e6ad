import os
import shutil
from itertools import combinations

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ramet.landing.forecast import forecast, simulate
from ramet.landing.merge import MergeRequest, merge_worktrees
from ramet.project import Project
from support.landing import branch, statuses, worktree
from support.repos import Checkout


def text(name, **edits):
    return "".join(f"{edits.get(f'l{n}', f'{name} line {n}')}\n" for n in range(12))


def collisions(project):
    return {(it.a, it.b): it.files for it in forecast(project).collisions}


def test_uncommitted_and_untracked_work_counts_and_nothing_is_touched(repo, project, tmp_path):
    trees = [worktree(project, name) for name in "abc"]
    (_, a), (_, b), (_, c) = trees
    a.commit({"README.md": "a\n"})
    a.write({"new é": "a\n"})
    b.write({"new é": "b\n"})
    c.write({"README.md": "c\n", "late": "c\n"})
    c.git("add", "late")
    repo.commit({"late": "main\n"})

    def state():
        files = [
            file for tree, _ in trees for file in (tree.git_dir / "index", *tree.path.iterdir())
        ]
        return [(file, file.stat().st_mtime_ns) for file in files], repo.git("for-each-ref")

    before = state()
    assert [(it["a"], it["b"], it["files"]) for it in repo.ramet_json("conflicts")] == [
        ("c", "main", ["late"]),
        ("a", "b", ["new é"]),
        ("a", "c", ["README.md"]),
    ]
    assert repo.ramet("conflicts").stdout.splitlines()[:4] == [
        "       target  [1]  [2]  [3]",
        "[1] a  .       -    1    1",
        "[2] b  .       1    -    .",
        "[3] c  1       1    .    -",
    ]
    assert state() == before


def test_the_suggested_order_lands_the_most(repo, project):
    work = {"hub": {"x": "hub\n", "y": "hub\n"}, "x": {"x": "x\n"}, "y": {"y": "y\n"}, "idle": None}
    trees = {name: worktree(project, name, files)[0] for name, files in work.items()}
    result = forecast(project)
    assert (result.order, result.clean, result.names) == (["x", "y", "hub"], ["x", "y"], list(work))
    outcomes = merge_worktrees(project, MergeRequest([trees[name] for name in result.order]))
    assert statuses(outcomes) == ["landed", "landed", "conflict"]


def test_only_overlapping_pairs_are_simulated(repo, project, tmp_path, monkeypatch):
    repo.commit({"src/shared": text("shared")})
    worktree(project, "a", {"src/shared": text("shared", l0="a")})
    worktree(project, "b", {"src/shared": text("shared", l11="b")})
    worktree(project, "c", {"src/own": "c\n"})
    asked = []
    monkeypatch.setattr(
        "ramet.landing.forecast.simulate",
        lambda project, pairs: asked.extend(pairs) or simulate(project, pairs),
    )
    assert (collisions(project), len(asked)) == ({}, 1)


def test_a_younger_worktree_is_not_blamed_for_the_target(repo, project):
    worktree(project, "old", {"README.md": "old\n", "both": "same\n"})
    repo.commit({"README.md": "main\n"})
    worktree(project, "young", {"both": "same\n"})
    assert collisions(project) == {("old", "main"): ["README.md"]}


def test_a_rename_on_the_target_brings_two_worktrees_together(repo, project):
    repo.commit({"before": text("file")})
    worktree(project, "old", {"before": text("file", l3="old")})
    repo.git("mv", "before", "after")
    repo.git("commit", "-qm", "Rename")
    worktree(project, "young", {"after": text("file", l3="young")})
    assert collisions(project) == {("old", "young"): ["after"]}


def test_undoing_a_commit_that_another_builds_on_collides(repo, project):
    _, a = worktree(project, "a", {"README.md": "shared\n"})
    _, b = worktree(project, "b")
    b.git("merge", "-q", "--ff-only", a.head)
    b.commit({"README.md": "further\n"})
    a.commit({"README.md": "hello\n"})
    assert collisions(project) == {("a", "b"): ["README.md"]}


def test_squashed_missing_and_unrelated_worktrees_are_left_out(repo, project, messages):
    kept, _ = worktree(project, "kept", {"README.md": "kept\n"})
    merge_worktrees(project, MergeRequest([kept], strategy="squash", keep=True))
    repo.commit({"README.md": "later\n"})
    shutil.rmtree(worktree(project, "missing", {"README.md": "x\n"})[0].path)
    _, orphan = worktree(project, "orphan")
    orphan.git("switch", "-q", "--orphan", "new-root")
    orphan.commit({"README.md": "y\n"})
    assert forecast(project)[:2] == ([], [])
    assert "orphan" in messages[-1]


def test_one_pair_that_git_cannot_merge_spoils_no_other(repo, project):
    a, b = (branch(repo, name, {"README.md": name}).commit for name in "ab")
    root = repo.git("commit-tree", "-m", "Other", "HEAD^{tree}")
    together = simulate(project, [(a, b), (a, repo.head)])
    assert simulate(project, [(a, b), (a, root), (a, repo.head)]) == [
        together[0],
        None,
        together[1],
    ]
    assert [merged.conflicts for merged in together] == [["README.md"], []]


FILES = ["top", "one/a", "one/b", "two/c"]
PLACES = ["new", "one/new", "two/new", "three/a", "top/in"]
operations = st.one_of(
    st.tuples(st.just("edit"), st.sampled_from(FILES), st.sampled_from([0, 1, 9])),
    st.tuples(st.just("add"), st.sampled_from([*PLACES, "three"]), st.booleans()),
    st.tuples(st.just("delete"), st.sampled_from(FILES), st.none()),
    st.tuples(st.just("move"), st.sampled_from(FILES), st.sampled_from(PLACES)),
    st.tuples(st.just("move"), st.sampled_from(["one", "two"]), st.sampled_from(["three", "new"])),
)


def apply(top, side, kind, name, argument):
    """An operation that earlier ones have made impossible is skipped."""
    path = top / name
    try:
        if kind == "edit":
            lines = path.read_text().splitlines(keepends=True)
            lines[argument] = f"edited by {side}\n"
            path.write_text("".join(lines))
        elif kind == "add":
            path.parent.mkdir(exist_ok=True)
            path.write_text(text(side if argument else "anybody"))
        elif kind == "delete":
            path.unlink()
        else:
            os.renames(path, top / argument)
    except OSError:
        pass


def test_the_forecast_agrees_with_git_merge(tmp_path):
    repo = Checkout.init(tmp_path / "repo", files={name: text(name) for name in FILES})
    project, start = Project(repo.path), repo.head
    sides = {"a": worktree(project, "a")[1], "b": worktree(project, "b")[1], "main": repo}
    repo.git("worktree", "add", "-q", "--detach", "../oracle")
    oracle, seen = Checkout(tmp_path / "oracle"), set()

    def commit(checkout):
        checkout.git("add", "-A")
        checkout.git("commit", "-q", "--allow-empty", "-m", checkout.path.name)
        return checkout.head

    def really_merged(ours, theirs):
        oracle.git("reset", "-q", "--hard", ours)
        oracle.git("merge", "--no-edit", theirs, check=False)
        stopped = oracle.git("rev-parse", "-q", "--verify", "MERGE_HEAD", check=False)
        files = oracle.git("diff", "--name-only", "--diff-filter=U").splitlines()
        return plain(files) if stopped else None

    def plain(files):
        """Git names a file that it sets aside after the side that it came from."""
        return {file.partition("~")[0] for file in files}

    @settings(max_examples=50)
    @given(st.tuples(*[st.lists(operations, min_size=1, max_size=3)] * 3), st.booleans())
    @example(([("move", "one", "three")], [("add", "one/new", True)], []), False)
    @example(([("add", "three", True)], [("add", "three/a", True)], []), True)
    @example(([("move", "top", "new")], [("delete", "top", None)], [("edit", "top", 0)]), False)
    def check(work, committed):
        for (side, checkout), steps in zip(sides.items(), work, strict=True):
            checkout.git("reset", "-q", "--hard", start)
            for step in steps:
                apply(checkout.path, side, *step)
            if side == "main" or (side == "a" and committed):
                commit(checkout)
        foreseen = {pair: plain(files) for pair, files in collisions(project).items()}
        heads = {side: commit(checkout) for side, checkout in sides.items()}
        for one, other in combinations(sides, 2):
            actual = really_merged(heads[one], heads[other])
            assert foreseen.get((one, other)) == actual
            seen.add(actual is None)

    check()
    assert seen == {True, False}
