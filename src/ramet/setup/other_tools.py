"""Reading the settings of worktrunk, workmux, Conductor and Cursor, for `ramet init`.

A command is taken over only if it will mean the same in Ramet. Whatever is not taken over is named
with the reason. Nothing is run.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ramet.errors import RametError
from ramet.files import contents
from ramet.text import read_text

_SIZE_LIMIT = 1 << 18
_NO_MATCH = "Ramet has no such setting"
_VARIABLES = {
    "CONDUCTOR_ROOT_PATH": "RAMET_REPO",
    "CONDUCTOR_WORKSPACE_PATH": "RAMET_WORKTREE",
    "CONDUCTOR_WORKSPACE_NAME": "RAMET_WORKTREE_NAME",
    "CONDUCTOR_PORT": "RAMET_PORT",
    "ROOT_WORKTREE_PATH": "RAMET_REPO",
    "WM_PROJECT_ROOT": "RAMET_REPO",
    "WM_WORKTREE_PATH": "RAMET_WORKTREE",
    "WM_HANDLE": "RAMET_WORKTREE_NAME",
    "WM_BRANCH_NAME": "RAMET_BRANCH",
}
_VARIABLE = re.compile(r"(?:(?<=\$)|(?<=\$\{))((?:CONDUCTOR|WM)_\w+|ROOT_WORKTREE_PATH\b)")
_TEMPLATES = {
    "branch": "RAMET_BRANCH",
    "branch|sanitize": "branch_slug",
    "branch|hash_port": "RAMET_PORT",
    "worktree": "RAMET_WORKTREE",
    "worktree_path": "RAMET_WORKTREE",
    "worktree_name": "RAMET_WORKTREE_NAME",
    "primary_worktree_path": "RAMET_REPO",
    "main_worktree_path": "RAMET_REPO",
    "repo_path": "RAMET_REPO",
    "repo_root": "RAMET_REPO",
}
_SET_BRANCH_SLUG = 'branch_slug=$(echo "$RAMET_BRANCH" | tr / -); '
_WORKTRUNK_HOOKS = {
    "pre-start": "post_create",
    "post-create": "post_create",
    "pre-merge": "gate",
    "pre-remove": "pre_remove",
}
# Ramet's hooks run in `sh`, and those of the other tools mostly in bash or zsh.
_NEEDS_BASH = re.compile(r"\[\[|<<<|<\(|&>|\bpipefail\b|(?:^|[\s;&(])(?:source|function|pushd) ")
_CHANGES_ITS_SHELL = re.compile(r"\s*(?:(?:cd|source|export|nvm|\.) |\w+=)[^&;\n]*$")
_AGENTS = ("claude", "codex", "gemini", "opencode", "aider")
_DEPENDENCIES = frozenset({"node_modules", ".venv", "venv", "vendor", "target", "deps", "_build"})


class Unmapped(NamedTuple):
    file: str
    key: str
    reason: str


class Imported(NamedTuple):
    settings: dict[str, str | list[str]]
    sources: dict[str, str]
    """The file that each setting comes from."""
    unmapped: list[Unmapped]


class _Unfit(Exception):
    """This part does not map, for the reason given."""


def read_other_tools(checkout: Path) -> Imported:
    """Where two files give the same setting, the first one wins."""
    result = Imported({}, {}, [])
    for file, read in _READERS.items():
        if (checkout / file).is_file():
            reading = _Reading(checkout, file, result)
            try:
                for key, value in _parse(checkout / file).items():
                    read(reading, str(key), value)
            except _Unfit as unfit:
                reading.skip("the whole file", str(unfit))
    return result


def _parse(file: Path) -> Mapping[Any, Any]:
    import tomllib

    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    parsers: dict[str, Callable[[str], Any]] = {
        ".toml": tomllib.loads,
        ".json": json.loads,
        ".yaml": YAML(typ="safe", pure=True).load,
    }
    try:
        parsed = parsers[file.suffix](read_text(file, _SIZE_LIMIT)) or {}
    except (RametError, ValueError, YAMLError, RecursionError, TypeError) as error:
        raise _Unfit(f"it cannot be read: {' '.join(str(error).split())[:200]}") from None
    if not isinstance(parsed, dict):
        raise _Unfit("it holds no table of settings")
    return parsed


class _Reading:
    """One file's part of the result."""

    def __init__(self, checkout: Path, file: str, result: Imported) -> None:
        self.checkout, self._file, self._result = checkout, file, result

    def skip(self, key: str, reason: str = _NO_MATCH) -> None:
        self._result.unmapped.append(Unmapped(self._file, key, reason))

    def set(self, key: str, setting: str, value: str | list[str]) -> None:
        """A list is added to what this file gave before."""
        settings, sources = self._result.settings, self._result.sources
        if sources.setdefault(setting, self._file) != self._file:
            self.skip(key, f"{sources[setting]} sets {setting} already")
        elif isinstance(value, list):
            settings[setting] = [*settings.get(setting, []), *value]
        else:
            settings[setting] = value

    def add(self, key: str, setting: str, value: object, translate: Callable[[str], str]) -> None:
        """Add one command or pattern, or each of a list."""
        for number, part in enumerate(value if isinstance(value, list) else [value], 1):
            label = f"{key} #{number}" if isinstance(value, list) else key
            if part is None or part == "":
                continue
            try:
                if not isinstance(part, str) or re.search("[\0\ud800-\udfff]|^\\s*$", part):
                    raise _Unfit("it is not text")
                if part == "<global>":
                    raise _Unfit("it stands for your own workmux settings")
                text = translate(part.strip())
            except _Unfit as unfit:
                self.skip(label, str(unfit))
                continue
            # The gate runs in a scratch tree, so a check that names its worktree stays a hook.
            about_tree = setting == "gate" and re.search(r"RAMET_(BRANCH|WORKTREE_NAME)", text)
            self.set(label, "pre_merge" if about_tree else setting, [text])

    def command(self, text: str) -> str:
        """The command with Ramet's variables. The scripts that it calls get the ones they know."""
        words = {word for word in re.findall(r"[\w.][\w./-]*", text) if ".." not in word}
        scripts = "\n".join(contents(self.checkout / it).decode(errors="replace") for it in words)
        if unknown := sorted(set(_VARIABLE.findall(text)) - _VARIABLES.keys()):
            raise _Unfit(f"Ramet has nothing like ${unknown[0]}")
        exports = (f'export {old}="${new}"; ' for old, new in _VARIABLES.items() if old in scripts)
        text = "".join(exports) + _VARIABLE.sub(lambda it: _VARIABLES[it[0]], text)
        return f"bash -c {shlex.quote(text)}" if _NEEDS_BASH.search(text) else text


def _read_worktrunk(reading: _Reading, key: str, value: object) -> None:
    if setting := _WORKTRUNK_HOOKS.get(key):
        for label, command in _worktrunk_commands(key, value):
            reading.add(label, setting, command, lambda it: reading.command(_without_templates(it)))
    elif key in ("post-start", "post-switch", "post-remove"):
        reading.skip(key, "it runs in the background, and Ramet waits for its hooks")
    else:
        reading.skip(key)


def _worktrunk_commands(key: str, value: object) -> Iterator[tuple[str, object]]:
    """A hook is a command, a table of named ones, or a list of either."""
    for step in value if isinstance(value, list) else [value]:
        if isinstance(step, dict):
            yield from ((f"{key}.{name}", command) for name, command in step.items())
        else:
            yield key, step


def _without_templates(command: str) -> str:
    if "wt step copy-ignored" in command:
        raise _Unfit("Ramet copies local files itself, and reads .worktreeinclude")
    if re.search(r"(?:^|[\s;&(|])wt\s", command):
        raise _Unfit("it calls worktrunk")
    if "{%" in command:
        raise _Unfit("Ramet has no {% %} templates")
    quote = ""

    def replace(found: re.Match[str]) -> str:
        nonlocal quote
        if found[1] is None:
            if found[0] in "'\"" and quote in ("", found[0]):
                quote = "" if quote else found[0]
            return found[0]
        variable = _TEMPLATES.get("".join(found[1].split()))
        if not variable:
            raise _Unfit(f"Ramet has nothing like {found[0]}")
        if "<<" in command:
            raise _Unfit(f"{found[0]} may be in a here-document")
        return {"": '"${}"', '"': "${{{}}}", "'": "'\"${}\"'"}[quote].format(variable)

    command = re.sub(r"""\{\{([^{}]*)\}\}|\\.|['"]""", replace, command)
    return _SET_BRANCH_SLUG * ("branch_slug" in command) + command


def _read_workmux(reading: _Reading, key: str, value: object) -> None:
    hooks = {"post_create": "post_create", "pre_merge": "gate", "pre_remove": "pre_remove"}
    if key in hooks:
        reading.add(key, hooks[key], value, reading.command)
    elif key == "files" and isinstance(value, dict):
        for kind, patterns in value.items():
            if kind in ("copy", "symlink"):
                setting = "also_include" if kind == "copy" else "link"
                reading.add(f"files.{kind}", setting, patterns, _as_pattern)
            else:
                reading.skip(f"files.{kind}")
    elif key == "agent" and isinstance(value, str):
        if value in _AGENTS:
            reading.set(key, "agent", value)
        else:
            reading.skip(key, "declare its command under [agents]")
    elif key == "merge_strategy" and value in ("merge", "squash", "rebase"):
        reading.set(key, "strategy", str(value))
    elif key == "worktree_dir" and isinstance(value, str) and _is_plain_path(value):
        reading.set(key, "root", value.replace("{project}", "{repo}"))
    else:
        reading.skip(key)


def _is_plain_path(text: str) -> bool:
    return text.isprintable() and bool(re.fullmatch(r"(?:\{project\}|[^{}])+", text.strip()))


def _as_pattern(glob: str) -> str:
    """Their globs start at the top of the checkout."""
    path = os.path.normpath(glob)
    if path.startswith(("/", "..", "~")) or path == ".":
        raise _Unfit(f"{glob} is not inside the checkout")
    if os.path.basename(path) in _DEPENDENCIES:
        raise _Unfit(f"Ramet installs and recycles {glob}, so that each worktree runs its own code")
    return f"/{path}"


def _read_conductor(reading: _Reading, key: str, value: object) -> None:
    if key != "scripts" or not isinstance(value, dict):
        reading.skip(key)
        return
    hooks = {"setup": "post_create", "archive": "pre_remove"}
    for name, command in value.items():
        if name in hooks:
            reading.add(f"scripts.{name}", hooks[name], command, reading.command)
        else:
            reading.skip(f"scripts.{name}")


def _read_cursor(reading: _Reading, key: str, value: object) -> None:
    if key not in ("setup-worktree", "setup-worktree-unix"):
        reading.skip(key)
    elif key == "setup-worktree" and "setup-worktree-unix" in _parse(reading.checkout / _CURSOR):
        reading.skip(key, "setup-worktree-unix takes its place")
    elif isinstance(value, str) and os.path.isfile(reading.checkout / ".cursor" / value):
        script = os.path.normpath(f".cursor/{value}")
        runner = "./" if os.access(reading.checkout / script, os.X_OK) else "bash "
        reading.add(key, "post_create", runner + shlex.quote(script), reading.command)
    elif isinstance(value, list) and any(_CHANGES_ITS_SHELL.match(str(it)) for it in value):
        # Each command of a list has a shell of its own in Ramet, where a `cd` would be lost.
        reading.add(key, "post_create", "\n".join(["set -e", *map(str, value)]), reading.command)
    else:
        reading.add(key, "post_create", value, reading.command)


_CURSOR = ".cursor/worktrees.json"
_READERS = {
    ".config/wt.toml": _read_worktrunk,
    ".workmux.yaml": _read_workmux,
    "conductor.json": _read_conductor,
    _CURSOR: _read_cursor,
}
