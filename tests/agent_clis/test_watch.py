"""Changes outside the worktree are reported; work inside it is not."""

import subprocess

import pytest

from ramet.agents import watch as watch_module
from ramet.agents.watch import changes_between, fingerprint, watching_outside
from ramet.project import Project


@pytest.fixture
def changes(repo, tree):
    """What is reported after a script ran in the worktree, beside a checkout with unsaved work."""
    repo.commit({".gitignore": ".env\nbuild/\n.husky/\n", "clean.txt": "a"})
    repo.write({"README.md": "unsaved", "notes.txt": "new", ".env": "A=1", "build/out": ""})
    repo.git("branch", "release/1")

    def run(script):
        project = Project(repo.path)
        before = fingerprint(project)
        subprocess.run(["sh", "-ec", f"M='{repo.path}'; {script}"], cwd=tree.path, check=True)
        return changes_between(before, fingerprint(project))

    return run


def test_ordinary_work_reports_nothing(changes):
    script = """echo a >a; git add a; git commit -qm A; git branch other; git pack-refs --all
        git config submodule.lib.url ../lib; echo b >$M/build/more; touch $M/clean.txt"""
    assert changes(script) == []


@pytest.mark.parametrize(
    ("script", "report"),
    [
        ("git config http.extraHeader s3cret", "The shared git config changed: http.extraheader."),
        ("git config --unset core.filemode", "The shared git config changed: core.filemode."),
        ("git config --global user.name X", "The shared git config changed: user.name."),
        ("echo '*' >>$M/.git/info/exclude", "The shared git config changed: info/exclude."),
        ("echo : >$M/.git/hooks/pre-push", "The git hooks changed: pre-push."),
        ("git branch -f release/1 HEAD", "The protected branch release/1 moved from "),
        ("git branch -qD release/1", "The protected branch release/1 was deleted; it was at "),
        ("git branch master", "The protected branch master was created."),
        ("git update-ref refs/heads/main HEAD", "The protected branch main moved from "),
        ("git -C $M switch -qc other", "Your checkout switched from main to other."),
        ("echo b >$M/clean.txt", "Files in your checkout changed: clean.txt."),
        ("echo more >>$M/README.md", "Files in your checkout changed: README.md."),
        ("git -C $M checkout -q README.md", "Files in your checkout changed: README.md."),
        ("git -C $M add README.md", "Files in your checkout changed: README.md."),
        ("rm $M/notes.txt", "Files in your checkout changed: notes.txt."),
        ("echo B=2 >>$M/.env", "Files in your checkout changed: .env."),
        ('mkdir $M/d; touch "$M/d/a b\nc"', "Files in your checkout changed: d/a b\\nc."),
        ("git config core.bare true", "Git can no longer read your checkout."),
        ("echo '[' >>$M/.git/config", "Git can no longer read your checkout."),
    ],
)
def test_a_change_is_named(changes, script, report):
    reported = changes(script)
    assert any(line.startswith(report) for line in reported), reported
    assert "s3cret" not in str(reported)


def test_a_commit_on_the_users_own_branch_is_named(repo, changes):
    repo.git("switch", "-qc", "feature")
    (report,) = changes("git -C $M commit -q --allow-empty -m X")
    assert report.startswith("Your checkout's branch feature moved from ")


def test_configured_hooks_are_watched_by_content_and_mode(repo, changes):
    repo.git("config", "core.hooksPath", ".husky")
    repo.write({".husky/pre-commit": "lint\n"})
    assert changes("echo lint >$M/.husky/pre-commit") == []
    assert changes("chmod +x $M/.husky/pre-commit") == ["The git hooks changed: pre-commit."]


def test_looking_writes_nothing_and_runs_nothing(repo, changes, tmp_path):
    index = (repo.path / ".git/index").read_bytes()
    changes(
        f"touch -t 200001010000 $M/clean.txt; git config core.fsmonitor 'touch {tmp_path}/ran;'"
    )
    assert (repo.path / ".git/index").read_bytes() == index
    assert not (tmp_path / "ran").exists()


def test_a_bare_repository_has_no_checkout_to_watch(repo, tmp_path):
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare.git")
    project = Project(tmp_path / "bare.git")
    before = fingerprint(project)
    project.repo.git.run("branch", "master")
    assert changes_between(before, fingerprint(project)) == [
        "The protected branch master was created."
    ]


def test_agents_side_by_side_share_a_look_and_miss_nothing(repo, project, monkeypatch):
    looks, first, second, third = [], [], [], []
    monkeypatch.setattr(watch_module, "_RECENT_SECONDS", 600)
    monkeypatch.setattr(watch_module, "fingerprint", lambda it: looks.append(1) or fingerprint(it))
    with watching_outside(project, first.append):
        with watching_outside(project, second.append):
            assert len(looks) == 1
            repo.write({"a": ""})
        repo.write({"b": ""})
    repo.write({"between": ""})
    with watching_outside(project, third.append):
        pass
    changed = "Files in your checkout changed: {}.".format
    assert (first, second, third) == ([changed("a, b")], [changed("a")], [])
