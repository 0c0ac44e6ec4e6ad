"""Real package managers, each through an install, recycling and a gate.

Those marked `toolchain` take minutes or large downloads. `.ci/test-toolchains` runs them.
"""

import os
import zipfile
from pathlib import Path

import pytest

from ramet.landing.gate import Gate
from ramet.setup.detect.scan import detect
from ramet.setup.install.activate import activated
from ramet.setup.install.bundler import only_adds_platform
from ramet.worktrees.remove import remove_worktree
from support import ecosystems
from support.ecosystems import BUNDLER, DEBIAN_MAVEN_REPOSITORY
from support.landing import worktree
from support.projects import installed, linked, lock, output, set_up
from support.repos import require

toolchain = pytest.mark.toolchain


@pytest.fixture(autouse=True)
def sealed_toolchains(monkeypatch, home):
    """The JVM takes its home from the user database, and several tools report on their use."""
    for name, value in {
        "JAVA_TOOL_OPTIONS": f"-Duser.home={home} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "BUNDLE_PATH": str(home / "gems"),
        "COMPOSER_ALLOW_SUPERUSER": "1",
        "COMPOSER_DISABLE_NETWORK": "1",
        "CONDA_PKGS_DIRS": str(home / "conda-packages"),
        "CONDA_NUMBER_CHANNEL_NOTICES": "0",
        "CONDA_NOTIFY_OUTDATED_CONDA": "false",
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
        "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
        "DOTNET_NOLOGO": "1",
        "MSBUILDDISABLENODEREUSE": "1",
        "DASH__SUPPRESS_ANALYTICS": "true",
        "DENO_NO_UPDATE_CHECK": "1",
    }.items():
        monkeypatch.setenv(name, value)


def start(repo, sample):
    require(*sample.programs)
    repo.commit(sample.files | sample.saying("main"))
    if sample.lock:
        lock(repo, *sample.lock)
    assert [it.label for it in detect(repo.path)] == [sample.label]


def said(tree, sample):
    return output(tree, "sh", "-c", sample.run, env=activated(tree.path, os.environ)).split()[-1]


def gate_failure(project, command, commit):
    with Gate(project, command) as gate:
        verdict = gate.check(commit)
    return verdict.reason and f"{verdict.reason}\n{verdict.log.read_text()}"


def installs_recycles_and_passes_a_gate(repo, project, sample, first_only=()):
    """The words have one length, so that a file's size gives no change away."""
    start(repo, sample)
    made, first = worktree(project, "first", sample.saying("mine") | dict.fromkeys(first_only, ""))
    assert installed(project, first) == [sample.label]
    assert said(first, sample) == "mine"
    commit, identity = first.head, (first.path / "README.md").stat().st_ino
    remove_worktree(project, made, discard=True)

    _, second = worktree(project, "second")
    assert (second.path / "README.md").stat().st_ino == identity, "it was not recycled"
    installed(project, second)
    assert said(second, sample) == "main"

    assert gate_failure(project, f"({sample.run}) | grep 'mine$'", commit) is None
    return second


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(BUNDLER, id="bundler"),
        pytest.param(ecosystems.composer(symlink=True), id="composer-links"),
        pytest.param(ecosystems.composer(symlink=False), id="composer-copies"),
        pytest.param(ecosystems.MIX, id="mix", marks=toolchain),
        pytest.param(ecosystems.GRADLE, id="gradle", marks=toolchain),
        pytest.param(ecosystems.DOTNET, id="dotnet", marks=toolchain),
        pytest.param(ecosystems.DART, id="dart", marks=toolchain),
        pytest.param(ecosystems.DENO, id="deno", marks=toolchain),
    ],
)
def test_a_project_of_several_modules(repo, project, sample):
    installs_recycles_and_passes_a_gate(repo, project, sample)


@toolchain
def test_maven(repo, project, home):
    plugins = Path(DEBIAN_MAVEN_REPOSITORY, "org/apache/maven/plugins")
    versions = {it.parts[-3]: it.parts[-2] for it in plugins.glob("*/*/*.jar")}
    (home / ".m2").mkdir()
    (home / ".m2/settings.xml").write_text(
        "<settings><mirrors><mirror><id>debian</id><mirrorOf>*</mirrorOf>"
        f"<url>file://{DEBIAN_MAVEN_REPOSITORY}</url></mirror></mirrors></settings>"
    )

    sample, resource = ecosystems.maven(versions), "core/src/main/resources/stale"

    tree = installs_recycles_and_passes_a_gate(repo, project, sample, [resource])

    assert "stale" not in zipfile.ZipFile(tree.path / "core/target/core-1.jar").namelist()
    assert (home / ".m2/repository/org").is_dir()
    assert not list(home.glob(".m2/repository/demo/**/*.jar"))


@toolchain
def test_conda(repo, project, tmp_path, home, monkeypatch):
    # Its offline mode would not read a local channel, so every name leads to that one.
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", tmp_path.as_uri())
    (home / ".condarc").write_text("channels: [local] #!final\ndefault_channels: [local]\n")
    tree = installs_recycles_and_passes_a_gate(repo, project, ecosystems.conda(tmp_path / "local"))
    assert installed(project, tree) == []

    # The main checkout's environment is updated where it is.
    installed(project, repo)
    repo.write({".venv/mine": "", "environment.yml": repo.read("environment.yml") + "# More\n"})
    repo.git("commit", "-qam", "Change the environment")
    assert installed(project, repo) == ["Python (Conda)"]
    assert (repo.path / ".venv/mine").exists()


def test_composer_lists_a_new_class_and_otherwise_skips(repo, project):
    sample = ecosystems.composer(symlink=True)
    start(repo, sample)
    tree = linked(repo)
    installed(project, tree)
    tree.commit(sample.saying("mine"))
    assert installed(project, tree) == []

    tree.commit({"legacy/Added.php": "<?php class Added {}\n"})

    assert installed(project, tree) == ["PHP"]
    output(tree, "php", "-r", "require 'vendor/autoload.php'; new Added;")


def test_a_gemfile_lock_from_another_platform(repo, project):
    start(repo, BUNDLER)
    before, _, rest = repo.read("Gemfile.lock").partition("PLATFORMS\n")
    foreign = f"{before}PLATFORMS\n  x64-mingw-ucrt\n{rest[rest.index(chr(10) * 2) + 1 :]}"
    commit = repo.commit({"Gemfile.lock": foreign})
    tree = linked(repo)

    assert installed(project, tree) == ["Ruby"]
    assert gate_failure(project, BUNDLER.run, commit) is None

    tree.commit({"Gemfile": 'gem "core", path: "gems/core"\n'})
    assert "Ruby: Gemfile.lock does not match" in set_up(project, tree).messages[0]
    assert tree.read("Gemfile.lock") == foreign


LOCKED = b"GEM\n  specs:\n    a (1.0-java)\n\nPLATFORMS\n  java\n\nDEPENDENCIES\n  a\n"
WIDER = LOCKED.replace(b"  java\n", b"  java\n  ruby\n").replace(b":\n", b":\n    a (1.0)\n")


@pytest.mark.parametrize(
    ("after", "harmless"),
    [
        (WIDER, True),
        (WIDER + b"\nBUNDLED WITH\n   2.5.0\n", True),
        (WIDER.replace(b"1.0", b"1.1"), False),
        (WIDER + b"  b\n", False),
        (LOCKED.replace(b":\n", b":\n    b (1.0)\n"), False),
        (b"", False),
    ],
)
def test_only_a_new_platform_is_no_edit_of_a_gemfile_lock(after, harmless):
    assert only_adds_platform(LOCKED, after) == harmless
    assert only_adds_platform(LOCKED.replace(b"\n", b"\r\n"), after) == harmless
