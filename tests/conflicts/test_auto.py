"""`on_conflict = "auto"` in the queue, with real git and real gates."""

from pathlib import Path

import pytest

from ramet.errors import InvalidInput
from ramet.landing.queue import land
from ramet.service.project import open_project
from support.landing import MAIN, STRATEGIES, adding, branch, gated, script, statuses


@pytest.fixture
def rivals(repo):
    repo.commit({"steps.py": "start()\n"}, "Start")
    return [branch(repo, name, {"steps.py": f"start()\n{name}()\n"}) for name in "abc"]


def auto(project, work, gate="true", **options):
    return gated(project, work, gate, **{"on_conflict": "auto", **options})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_additions_land_and_each_resolution_is_shown(repo, project, rivals, strategy):
    outcomes, _ = auto(project, [*rivals, *adding(repo, "d")], strategy=strategy)
    assert statuses(outcomes) == ["landed"] * 4
    assert repo.read("steps.py") == "start()\na()\nb()\nc()\n"
    assert ["Settled by rule: steps.py." in it.message for it in outcomes] == [0, 1, 1, 0]
    assert repo.git("log", "-1", "--format=%(trailers)").strip() == "Settled-by-rule: steps.py"
    shown = Path(outcomes[2].message.partition("See how: ")[2]).read_text()
    assert "\n-<<<<<<<" in shown and "\n c()\n" in shown
    assert statuses(land(project, rivals, MAIN, strategy=strategy)) == ["landed"] * 3


def test_without_a_gate_it_is_refused(repo, project, rivals):
    tip = repo.head
    for mode in ("auto", "auto,agent"):
        with pytest.raises(InvalidInput, match="needs a gate"):
            land(project, rivals, MAIN, on_conflict=mode)
    assert repo.head == tip


def test_the_other_order_is_tried_if_the_gate_fails(repo, project, rivals):
    outcomes, _ = auto(project, rivals[:2], "test $(tail -n 1 steps.py) != 'b()'")
    assert statuses(outcomes) == ["landed"] * 2
    assert repo.read("steps.py") == "start()\nb()\na()\n"


def test_a_wrong_guess_is_set_aside_as_a_conflict(repo, project, rivals):
    outcomes, runs = auto(project, rivals[:2], "echo too long; test $(wc -l <steps.py) -lt 3")
    assert (statuses(outcomes), runs) == (["landed", "conflict"], 3)
    assert outcomes[1].files == ("steps.py",)
    assert "found 2 ways" in outcomes[1].message and "too long" in outcomes[1].log.read_text()
    assert repo.read("steps.py") == "start()\na()\n"
    assert repo.git("rev-parse", "b") == rivals[1].commit


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "why"),
    [
        ("x = 1\n", "x = 2\n", "x = 3\n", "both sides changed the same thing"),
        ("x = 1\n", None, "x = 3\n", "deleted or moved"),
        ("f(a)\n", "f(a=1)\n", "f(a, b)\n", "would not parse"),
        ("-> a\n", "-> b\n", "-> c\n", "link"),
    ],
)
def test_no_gate_run_is_spent_without_an_answer(repo, project, base, ours, theirs, why):
    repo.git("merge", "--quiet", branch(repo, "base", {"a.py": base}).commit)
    work = [branch(repo, name, {"a.py": it}) for name, it in (("a", ours), ("b", theirs))]
    outcomes, runs = auto(project, work)
    assert (statuses(outcomes), runs) == (["landed", "conflict"], 1)
    assert why in outcomes[1].message
    assert "can resolve it" not in land(project, work[1:], MAIN)[0].message


def test_a_file_that_git_is_told_not_to_merge_is_left_alone(repo, project):
    repo.commit({".gitattributes": "*.md -merge\n"}, "Protect")
    work = [branch(repo, name, {"README.md": f"hello\n{name}\n"}) for name in "ab"]
    assert statuses(auto(project, work)[0]) == ["landed", "conflict"]


def test_files_that_git_merges_stay_as_git_merged_them(repo, project):
    lines = "".join(f"{n},\r\n" for n in range(9))
    repo.commit({"clean.json": lines, "é\t.txt": "x\n"}, "Start")
    a = branch(repo, "a", {"clean.json": f"a\n{lines}", "é\t.txt": "x\na\n"})
    b = branch(repo, "b", {"clean.json": f"{lines}b", "é\t.txt": "x\nb\n"})
    assert statuses(auto(project, [a, b])[0]) == ["landed"] * 2
    assert (repo.path / "clean.json").read_bytes() == f"a\n{lines}b".encode()
    assert repo.read("é\t.txt") == "x\na\nb\n"


def test_keep_says_when_auto_has_an_answer(project, rivals):
    outcomes = land(project, rivals[:2], MAIN)
    assert statuses(outcomes) == ["landed", "conflict"]
    assert "`--on-conflict auto` can resolve it" in outcomes[1].message


def test_the_agent_gets_only_what_the_rules_could_not_prove(repo, project, rivals, tmp_path):
    agent = script(tmp_path / "agent", f"echo x >> {tmp_path}/calls; echo 'all()' > steps.py")
    project = project.variant(agent="scripted", agents={"scripted": (str(agent), "{prompt}")})
    outcomes, _ = auto(project, rivals, "test $(wc -l <steps.py) -lt 4", on_conflict="auto,agent")
    assert statuses(outcomes) == ["landed"] * 3
    assert ["Settled by rule" in it.message for it in outcomes] == [False, True, False]
    assert (repo.read("steps.py"), (tmp_path / "calls").read_text()) == ("all()\n", "x\n")


@pytest.fixture
def generating(repo):
    repo.commit({"names": "a\n", "out/count": "a \n"}, "Start")
    return [branch(repo, it, {"names": f"a\n{it}\n", "out/count": f"a {it} \n"}) for it in "bc"]


def test_a_generated_file_is_made_again_and_nothing_else_is_kept(repo, project, generating):
    command = "xargs <names >out/count; echo new >out/more; echo x >litter; echo x >README.md"
    outcomes, _ = auto(project.variant(generated={"out/": command}), generating)
    assert "Settled by rule: names. Made again: out/count, out/more." in outcomes[1].message
    assert (repo.read("out/count"), repo.read("README.md")) == ("a b c\n", "hello\n")
    assert not (repo.path / "litter").exists()


def test_a_failing_generator_leaves_a_conflict(project, generating):
    outcomes, _ = auto(project.variant(generated={"count": "echo broken; exit 3"}), generating)
    assert statuses(outcomes) == ["landed", "conflict"]
    assert "exited with 3" in outcomes[1].message and outcomes[1].log.read_text() == "broken\n"


def test_an_untrusted_generator_does_not_run(repo, generating, tmp_path):
    repo.write({".ramet.toml": f'[generated]\ncount = "touch {tmp_path}/ran"\n'})
    outcomes, _ = auto(open_project(repo.path), generating)
    assert statuses(outcomes) == ["landed", "conflict"]
    assert "ramet trust" in outcomes[1].message and not (tmp_path / "ran").exists()
