"""The docs stay true: generated pages are current, links lead somewhere, examples run."""

import itertools
import json
import re
import shlex
import subprocess
import sys

import click
import pytest

import generate
import ramet
from ramet.cli.main import cli
from ramet.config.settings import Settings
from ramet.workflow.format.schema import workflow_schema
from ramet.worktrees.changes import inventory
from support.repos import SOURCE_ROOT, require

PAGES = sorted([*SOURCE_ROOT.glob("*.md"), *SOURCE_ROOT.glob("docs/*.md")])


def page(name):
    return (SOURCE_ROOT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_generated_files_are_current():
    assert generate.COMMANDS.read_text() == generate.command_reference(), "run scripts/generate.py"
    assert json.loads(generate.SCHEMA.read_text()) == workflow_schema(), "run scripts/generate.py"


def calls_of_ramet(line):
    """The arguments of each `ramet` in a line of shell, also inside "$(...)"."""
    for inner in re.findall(r"\$\((.*?)\)", line):
        yield from calls_of_ramet(inner)
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for is_operator, group in itertools.groupby(words, lambda it: it in ("|", "&&", ";", ">", "<")):
        if not is_operator and "ramet" in (call := list(group)):
            yield call[call.index("ramet") + 1 :]


def parse(arguments):
    """Check the arguments as the command would, without running it."""
    context = cli.make_context("ramet", list(arguments))
    while isinstance(context.command, click.Group):
        # Click has no public name for the word that selects the subcommand.
        if not (rest := [*context._protected_args, *context.args]):
            return
        name, command, rest = context.command.resolve_command(context, rest)
        context = command.make_context(name, rest, parent=context)


@pytest.fixture
def any_path_exists(monkeypatch):
    for kind in (click.Path, click.File):
        monkeypatch.setattr(kind, "convert", lambda self, value, *_: value)


@pytest.mark.usefixtures("any_path_exists")
def test_every_help_has_examples_that_parse():
    for context in (click.Context(cli, info_name="ramet"), *generate.all_commands()):
        lines = context.get_help().partition("Example:\n")[2].strip().splitlines()
        assert lines, f"{context.command_path} has no example"
        for line in lines:
            calls = list(calls_of_ramet(line))
            assert calls, f"{context.command_path}: {line}"
            for arguments in calls:
                try:
                    parse(arguments)
                except click.UsageError as error:
                    pytest.fail(f"{context.command_path}: {line}: {error.format_message()}")


@pytest.mark.parametrize(
    "line",
    [
        'cd "$(ramet new a --bass main)"',
        "ramet init && ramet mv a",
        "ramet pool fill many",
        "echo | ramet runs shw 3fa85f64",
        "ramet path a b > file",
    ],
)
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises(click.UsageError):
        for arguments in calls_of_ramet(line):
            parse(arguments)


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_shown_have_the_flags_shown(path):
    text = path.read_text()
    shown = re.findall(r"(?:^ *(?:\$ )?|`|\$\()ramet ([a-z][^`\n|&;)#>]*)", text, re.MULTILINE)
    for line in shown:
        command, words = cli, shlex.split(re.sub(r"[\"'].*|\\$", "", line.partition(" -- ")[0]))
        while (
            isinstance(command, click.Group)
            and words
            and words[0].isascii()
            and words[0].islower()
            and words[0][0] != "-"
        ):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {"--help", *(flag for it in command.params for flag in it.opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_every_setting_cache_and_public_name_is_documented():
    for text, names in (
        (page("settings.md"), set(Settings._fields) - {"untrusted", "lingering"}),
        (page("safety.md"), {*inventory._KEPT, *inventory._KEPT_WITH, *inventory._DROPPED}),
        (page("python.md"), ramet.__all__),
    ):
        assert [name for name in names if f"`{name}" not in text] == []


# Notes each prompt in a file that is named after its task or its worktree.
STAND_IN = ["sh", "-c", 'echo "$0" >> "${RAMET_TASK_ID:-$RAMET_WORKTREE_NAME}.txt"', "{prompt}"]


@pytest.fixture
def stand_ins(home):
    config = home / ".config/ramet/config.toml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(f"[agents]\nclaude = {json.dumps(STAND_IN)}\ncodex = {json.dumps(STAND_IN)}")


@pytest.mark.slow
@pytest.mark.usefixtures("stand_ins")
def test_the_quick_start_runs(repo, home):
    """Its `sh` blocks, in order. Its `console` blocks wait for a person, so they are left out."""
    require("make")
    repo.commit({"Makefile": "test:\n\t@pwd >> ~/tested\n"})
    text = page("quickstart.md")
    repo.commit({"tasks.md": blocks(text, "markdown")[0]})
    done = subprocess.run(
        ["bash", "-exc", "\n".join(blocks(text, "sh"))],
        cwd=repo.path,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stderr
    assert repo.read("login.txt") == "Fix the login form\nAlso add a test\n"
    assert not (repo.path / "docs.txt").exists(), "its landing was undone"
    assert repo.read("tasks.md").count("[x]") == 3
    assert "Speed up the parser" in repo.git("grep", "-h", "parser")
    assert len(set((home / "tested").read_text().splitlines())) > 1, "`in` and the gate both ran it"
    assert repo.ramet_json("ls") == []


def test_the_python_example_runs(repo):
    script = blocks(page("python.md"), "python")[0]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=repo.path, capture_output=True, text=True
    )
    assert done.stdout.split()[:2] == ["landed", "worktree.create"], done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("stand_ins")
def test_the_python_example_of_runs_and_plans_runs(repo):
    repo.commit({"fix.yml": "- shell: test $ARG = 123\n", "tasks.md": "- [ ] T001 Add a report\n"})
    script = blocks(page("python.md"), "python")[1]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=repo.path, capture_output=True, text=True
    )
    assert "completed" in done.stdout and done.stdout.count(", True)") == 1, done.stderr
    assert "[x]" in repo.read("tasks.md")


def test_init_writes_a_workflow_that_runs_and_replaces_nothing(repo):
    repo.write({".ramet.toml": "limit = 3\n", "a b/c": ""})
    assert repo.ramet_json("init")["created"] == [str(repo.path / "ramet.yml")]
    assert repo.read(".ramet.toml") == "limit = 3\n"
    assert repo.ramet_json("run", "ramet.yml")["items"]["successful"] == 1
