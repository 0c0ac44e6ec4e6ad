"""The gate sees the commit, the local files and verified dependencies, and nothing else."""

import pytest

from ramet.landing.gate import Gate
from ramet.worktrees.remove import remove_worktree
from support.landing import adding, branch, gated, script, statuses, worktree


def passes(project, command, commit):
    with Gate(project, command) as gate:
        verdict = gate.check(commit)
    return verdict.passed


@pytest.mark.parametrize("folder", ["build", "target", ".tox", "node_modules", "mine"])
def test_output_of_a_worktree_or_an_earlier_run_is_gone(repo, project, folder):
    repo.commit({".gitignore": f"{folder}/\n"})
    project = project.variant(caches=("mine",))
    made, tree = worktree(project, "builder")
    tree.write({f"{folder}/old": "x\n"})
    remove_worktree(project, made)
    command = f"test ! -e {folder} && mkdir {folder} && touch {folder}/new && ! test -e bad"
    outcomes, _ = gated(project, adding(repo, "a", "bad"), command)
    assert statuses(outcomes) == ["landed", "rejected"]


@pytest.mark.parametrize("folder", ["target", "out"])
def test_cargo_and_named_output_survives_but_only_from_gates(repo, project, folder):
    head = repo.commit({".gitignore": "target/\nout/\n", "Cargo.toml": ""})
    project = project.variant(gate_caches=("out",), setup="none")
    assert passes(project, f"mkdir {folder} && touch {folder}/gate", head)
    made, tree = worktree(project, "builder")
    assert not (made.path / folder).exists()
    tree.write({f"{folder}/user": "x\n"})
    remove_worktree(project, made)
    seen = f"test $(ls {folder}) = gate && ! test {folder}/gate -nt README.md"
    assert passes(project, seen, head)


def test_post_create_runs_for_each_commit(repo, project):
    repo.commit({".gitignore": "generated\n", "schema": "good\n"})
    work = [branch(repo, "spoilt", {"schema": "bad\n"}), *adding(repo, "a")]
    hooked = project.variant(post_create="cp schema generated")
    assert statuses(gated(hooked, work, "grep good generated")[0]) == ["rejected", "landed"]


def test_dependencies_and_what_their_scripts_build_are_there(repo, project, tmp_path, monkeypatch):
    installing = f'[ "$1" = run ] || {{ echo >> {tmp_path}/installs; mkdir -p node_modules/a; }}'
    npm = script(tmp_path / "bin/npm", f"{installing}; mkdir -p build; touch build/made")
    monkeypatch.setenv("PATH", str(npm.parent), prepend=":")
    manifest = '{"dependencies": {"a": "1"}, "scripts": {"prepare": "make"}}'
    repo.commit({"package.json": manifest, ".gitignore": "node_modules/\nbuild/\n"})
    command = (
        "test -e build/made && ! test -e node_modules/.cache && mkdir node_modules/.cache"
        " && ! test -e bad"
    )
    assert statuses(gated(project, adding(repo, "a", "bad"), command)[0]) == ["landed", "rejected"]
    assert (tmp_path / "installs").read_text() == "\n"
