"""What `ramet init` proposes for a project, from its files alone: the gate and the local files."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from ramet.git.runner import Git
from ramet.project import Project
from ramet.setup.detect.recipe import Folder
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.setup.local_files import find_local_files, read_patterns
from ramet.setup.other_tools import Unmapped, read_other_tools

_TASK_RUNNERS = {
    "make": (("Makefile", "makefile", "GNUmakefile"), r"(?m)^{}\s*:(?!=)"),
    "just": (("justfile", "Justfile", ".justfile"), r"(?m)^@?{}(?: +\*\w+)?\s*:(?!=)"),
    "task": (("Taskfile.yml", "Taskfile.yaml"), r"(?m)^  {}:"),
}
# By the program that installs.
_TEST_COMMANDS = {
    "cargo": "cargo test",
    "go": "go test ./...",
    "mvn": "mvn -B verify",
    "./mvnw": "./mvnw -B verify",
    "gradle": "gradle check",
    "./gradlew": "./gradlew check",
    "mix": "mix test",
    "dotnet": "dotnet test",
    "sbt": "sbt test",
    "flutter": "flutter test",
    "dart": "dart test",
    "swift": "swift test",
    "deno": "deno test",
    "cmake": "cmake --build build && ctest --test-dir build",
}
_PYTHON_SETTINGS = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "Pipfile")
# Ignored files that projects often cannot run without, but that are not copied unasked.
_LIKELY_LOCAL = re.compile(
    r"(?i).*\.(local(\.\w+)?|env|key|pem|tfvars)|local[._]settings\.\w+|secrets?\.\w+|\.dev\.vars"
    r"|database\.yml|(docker-)?compose\.override\.ya?ml|appsettings\.development\.json"
    r"|google-services\.json|googleservice-info\.plist"
)
_MOST_PROPOSED_FILES = 50


class Proposal(NamedTuple):
    settings: dict[str, str | list[str]]
    sources: dict[str, str]
    """Where each setting comes from."""
    local_files: list[str]
    """Those that a worktree gets without any of these settings."""
    unmapped: list[Unmapped]


def propose(project: Project) -> Proposal:
    home = project.home
    settings, sources, unmapped = read_other_tools(home)
    if "gate" not in settings and (gate := _find_gate(home)):
        settings["gate"], sources["gate"] = gate, "the project's files"
    found = find_local_files(project)
    chosen = "also_include" in settings or read_patterns(project) is not None
    if not chosen and (likely := _likely_local_files(home, found)):
        settings["also_include"], sources["also_include"] = likely, "the files that git ignores"
    return Proposal(settings, sources, found, unmapped)


def _find_gate(home: Path) -> list[str]:
    """A task runner's own `test` or `check`, or else the usual test command of each project."""
    top = Folder(home, ".")
    for target in ("test", "check"):
        for program, (names, pattern) in _TASK_RUNNERS.items():
            if any(re.search(pattern.format(target), top.text(name)) for name in names):
                return [f"{program} {target}"]
    commands = []
    for ecosystem in detect(home):
        if command := _test_command(Folder(home, ecosystem.directory), ecosystem):
            inside = f"cd {shlex.quote(f'./{ecosystem.directory}')} && "
            commands.append(command if ecosystem.directory == "." else inside + command)
    return commands


def _test_command(folder: Folder, ecosystem: Ecosystem) -> str | None:
    recipe = ecosystem.recipe
    program = recipe.steps[0][0] if recipe.steps else ""
    if ecosystem.name == "Node.js":
        for name in ("test", "check", "typecheck", "build", "lint"):
            script = folder.value("package.json", "scripts", name)
            if isinstance(script, str) and script and "no test specified" not in script:
                # Without CI, several test runners watch for changes and never end.
                return f"CI=true {recipe.manager} run {name}"
        return None
    if recipe.home == ".venv":
        python = "python" if folder.directory == "." else ".venv/bin/python"
        manifests = (*_PYTHON_SETTINGS, *folder.ending(".txt"))
        if folder.has("pytest.ini") or any("pytest" in folder.text(it) for it in manifests):
            return f"{python} -m pytest"
        if folder.has("manage.py"):
            return f"{python} manage.py test"
        return f"{python} -m unittest discover -s tests" if folder.has("tests") else None
    if ecosystem.name == "Ruby":
        if folder.has("spec"):
            return "bundle exec rspec"
        return "bundle exec rake test" if folder.has("test") and folder.has("Rakefile") else None
    if ecosystem.name == "PHP":
        if folder.value("composer.json", "scripts", "test"):
            return "composer test"
        return "vendor/bin/phpunit" if folder.has("phpunit.xml", "phpunit.xml.dist") else None
    return _TEST_COMMANDS.get(program)


def _likely_local_files(home: Path, copied: list[str]) -> list[str]:
    ignored = ("--others", "--ignored", "--exclude-standard", "--directory")
    paths = set(Git.at_root(home).run("ls-files", "-z", *ignored).fields) - set(copied)
    likely = (it for it in paths if it.isprintable() and _LIKELY_LOCAL.fullmatch(it.split("/")[-1]))
    return ["/" + re.sub(r"([][*?\\])", r"\\\1", it) for it in sorted(likely)][
        :_MOST_PROPOSED_FILES
    ]
