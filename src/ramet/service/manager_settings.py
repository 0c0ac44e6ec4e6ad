"""worktree-manager's `.claude/worktree-manager.local.md`, read as settings for new worktrees.

Only the keys named here have any effect, so the file can never loosen force or trust policy.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ramet.config.settings import Settings, parse_setup_mode
from ramet.config.values import PARSERS
from ramet.errors import InvalidInput
from ramet.git.runner import Git
from ramet.project import Project
from ramet.setup.local_files import INCLUDE_FILE
from ramet.text import nearest, printable, read_text

SETTINGS_FILE = ".claude/worktree-manager.local.md"
_SIZE_LIMIT = 1 << 18

_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_DEFAULT_PATTERNS = (".env", ".env.*", ".vscode/**", "*.local")
# worktree-manager never used these either.
_UNUSED = ("auto_commit", "auto_push", "spec_directory", "default_max_iterations")
_switch = PARSERS["submodules"]
_READERS: dict[str, Callable[[Any], Any]] = {
    "worktree_base_path": PARSERS["root"],
    "branch_prefix": lambda value: PARSERS["branch_template"](f"{value or ''}{{name}}"),
    "auto_run_setup": parse_setup_mode,
    "auto_init_submodules": _switch,
    "copy_files_enabled": _switch,
    "create_learnings_file": _switch,
    "copy_file_patterns": PARSERS["include"],
    "exclude_file_patterns": PARSERS["include"],
}


class Configured(NamedTuple):
    project: Project
    base_path: str | None
    learnings_file: bool


def with_manager_settings(project: Project) -> Configured:
    """The file's values stand in for whichever of Ramet's own settings are at their defaults."""
    users_file, projects_file = Path.home() / SETTINGS_FILE, project.home / SETTINGS_FILE
    values = _read(projects_file, project.notify)
    if values.get("auto_run_setup") in ("auto", "all") and _came_with_repository(project):
        del values["auto_run_setup"]
        project.notify(
            f"Ignoring auto_run_setup in {SETTINGS_FILE}: the file is committed, and a repository"
            " cannot start installs unasked. Set `setup` in .ramet.toml, and run `ramet trust`."
        )
    if users_file != projects_file:
        values = _read(users_file, project.notify) | values

    own, defaults = project.settings._asdict(), Settings()._asdict()
    translated = _translate(project, values)
    changes = {key: value for key, value in translated.items() if own[key] == defaults[key]}
    base_path = values.get("worktree_base_path") if own["root"] == defaults["root"] else None
    learnings_file = values.get("create_learnings_file", False)
    return Configured(project.variant(**changes), base_path, learnings_file)


def _came_with_repository(project: Project) -> bool:
    # `.claude` itself is listed when it is a link or a submodule.
    tracked = Git(project.home).run("ls-files", "-z", "--", ".claude", ok=(0, 128)).fields
    return not {SETTINGS_FILE, ".claude"}.isdisjoint(tracked)


def _translate(project: Project, values: dict[str, Any]) -> dict[str, Any]:
    names = {
        "branch_prefix": "branch_template",
        "auto_run_setup": "setup",
        "auto_init_submodules": "submodules",
    }
    settings = {name: values[key] for key, name in names.items() if key in values}
    has_patterns = "copy_file_patterns" in values or "exclude_file_patterns" in values
    if values.get("copy_files_enabled") is False:
        settings["include"] = ()
    elif has_patterns and not (project.home / INCLUDE_FILE).is_file():
        excluded = (f"!{pattern}" for pattern in values.get("exclude_file_patterns", ()))
        settings["include"] = (*values.get("copy_file_patterns", _DEFAULT_PATTERNS), *excluded)
    return settings


def _read(path: Path, notify: Callable[[str], None]) -> dict[str, Any]:
    if not path.is_file():
        return {}
    values = {}
    for key, value in parse_front_matter(read_text(path, _SIZE_LIMIT)).items():
        if key in _READERS:
            try:
                values[key] = _READERS[key](value)
            except InvalidInput as error:
                raise InvalidInput(f"{path}: {key}: {error.message}", error.hint) from None
        elif key not in _UNUSED:
            guess = nearest(key, _READERS)
            hint = f" Did you mean '{guess}'?" if guess else ""
            notify(f"{path}: ignoring '{printable(key)}'.{hint}")
    return values


def parse_front_matter(text: str) -> dict[str, str | list[str]]:
    """One `key: value` a line. A YAML parser would refuse files that worktree-manager accepts."""
    values: dict[str, str | list[str]] = {}
    found, open_list = _FRONT_MATTER.match(text), None
    for line in map(_without_comment, found[1].split("\n") if found else ()):
        if line.startswith("- ") and open_list:
            values[open_list] = [*values.get(open_list, ()), _unquote(line[2:])]
        elif entry := re.fullmatch(r"([\w-]++)\s*+:\s*+(.*)", line):
            key, value = entry.groups()
            open_list = None if value else key
            if value.startswith("[") and value.endswith("]"):
                items = re.findall(rf"{_QUOTED}|[^,\s][^,]*", value[1:-1])
                values[key] = list(map(_unquote, items))
            elif value:
                values[key] = _unquote(value)
    return values


def _without_comment(line: str) -> str:
    for token in re.finditer(rf"(?<![^\s:\[,])(?:{_QUOTED})|(?<!\S)#", line):
        if token[0] == "#":
            return line[: token.start()].strip()
    return line.strip()


def _unquote(word: str) -> str:
    word = word.strip()
    if not re.fullmatch(_QUOTED, word):
        return word
    try:
        return str(json.loads(word))
    except ValueError:
        return word[1:-1]
