"""Checking one setting's value, whether it comes from TOML or from a variable."""

import re
from collections.abc import Callable
from typing import Any, get_args

from ramet.config.settings import OnConflict, parse_setup_mode
from ramet.errors import InvalidInput
from ramet.text import parse_duration


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        hint = "Give it a value, or remove it." if value == "" else "Put the text in quotes."
        raise InvalidInput(f"{value!r} is not a non-empty string.", hint)
    return value


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    if not isinstance(value, list):
        raise InvalidInput(f"{value!r} is not a list.", 'Write it like ["a", "b"].')
    return tuple(map(_text, value))


def _folders(value: object) -> tuple[str, ...]:
    folders = tuple(text.removeprefix("./").strip("/") for text in _texts(value))
    for folder in folders:
        parts = folder.split("/")
        if {"", ".", ".."} & set(parts) or any("**" in it and it != "**" for it in parts):
            raise InvalidInput(f"{folder!r} is not a folder in the tree.", "Write it like 'build'.")
    return folders


def _whole_number(value: object) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidInput(f"{value!r} is not a whole number.", "Write it like 8.")
    return int(text)


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise InvalidInput(f"{value!r} is not a switch.", "Use true or false.")
    return word in ("1", "true", "yes", "on")


def _duration(value: object) -> float:
    return parse_duration(str(value))


def _template(*fields: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        rest = template = _text(value)
        for field in fields:
            rest = rest.replace(f"{{{field}}}", "")
        if "{" in rest or "}" in rest:
            known = ", ".join(f"{{{field}}}" for field in fields)
            raise InvalidInput(f"{value!r} has an unknown placeholder.", f"Use {known}.")
        return template

    return parse


def _on_conflict(value: object) -> object:
    words = value if isinstance(value, list) else str(value).split(",")
    policy = ",".join(str(word).strip().lower() for word in words)
    if policy not in get_args(OnConflict):
        hint = "Use keep, retry, agent, auto or 'auto,agent'."
        raise InvalidInput(f"{value!r} is not a conflict policy.", hint)
    return policy


def _generated(value: object) -> dict[str, str]:
    from pathspec import GitIgnoreSpec

    hint = 'Write it like: [generated] "api/*.pb.go" = "make proto"'
    if not isinstance(value, dict) or any(isinstance(it, dict) for it in value.values()):
        raise InvalidInput(f"{value!r} is not a table of patterns and commands.", hint)
    commands = {_text(it).removeprefix("./"): _command(command) for it, command in value.items()}
    try:
        GitIgnoreSpec.from_lines(commands)
    except (ValueError, re.error):
        raise InvalidInput("One of its patterns is not valid as in .gitignore.", hint) from None
    return commands


def _strategy(value: object) -> str:
    if (word := str(value).strip().lower()) not in ("merge", "squash", "rebase"):
        raise InvalidInput(f"{value!r} is not a strategy.", "Use merge, squash or rebase.")
    return word


def _journal(value: object) -> str:
    if (word := str(value).strip().lower()) in ("auto", "always"):
        return word
    try:
        return "auto" if _switch(value) else "off"
    except InvalidInput:
        raise InvalidInput(f"{value!r} is no journal mode.", "Use auto, always or off.") from None


def _ports(value: object) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(_texts(value)))
    for name in names:
        # A repository must not set variables such as PATH or BASH_ENV in the user's shell.
        plain = name.isascii() and name.isidentifier() and not name.startswith("RAMET_")
        if not plain or "PORT" not in name.upper():
            raise InvalidInput(
                f"{name!r} is not a variable of the project with PORT in its name.",
                'Write it like ["PORT", "API_PORT"].',
            )
    if len(names) > 10:
        raise InvalidInput("A worktree has only 10 ports.", "Name at most 10 variables.")
    return names


def _command(value: object) -> str:
    """A list of commands runs in order and stops at the first failure."""
    if isinstance(value, list):
        return " && ".join(f"({part}\n)" for part in _texts(value))
    return _text(value)


def _agents(value: object) -> dict[str, tuple[str, ...]]:
    import shlex

    hint = 'Write it like: [agents] mine = ["my-agent", "--yes"]'
    if not isinstance(value, dict):
        raise InvalidInput(f"{value!r} is not a table.", hint)
    agents = {}
    for name, entry in value.items():
        command = entry.get("command") if isinstance(entry, dict) else entry
        try:
            agents[name] = _texts(shlex.split(command) if isinstance(command, str) else command)
        except (ValueError, InvalidInput):
            agents[name] = ()
        if not agents[name]:
            raise InvalidInput(f"The agent '{name}' has no valid command.", hint)
    return agents


_NAME_FIELDS = ("name", "task", "sha", "repo", "date")

PARSERS: dict[str, Callable[[object], Any]] = {
    "root": _template("repo"),
    "path_template": _template(*_NAME_FIELDS),
    "branch_template": _template(*_NAME_FIELDS),
    "limit": _whole_number,
    "ttl": _duration,
    "protected": _texts,
    "allow_force": _switch,
    "snapshot_limit_mb": _whole_number,
    "caches": _texts,
    "spares": _whole_number,
    "spare_ttl": _duration,
    "prefill": _whole_number,
    "journal": _journal,
    "setup": parse_setup_mode,
    "setup_timeout": _duration,
    "submodules": _switch,
    "include": _texts,
    "also_include": _texts,
    "link": _texts,
    "ports": _ports,
    "gate": _command,
    "gate_timeout": _duration,
    "gate_caches": _folders,
    "gate_slots": _whole_number,
    "check_ttl": _duration,
    "auto_check": _switch,
    "protect": _texts,
    "strategy": _strategy,
    "on_conflict": _on_conflict,
    "generated": _generated,
    "warn_agents": _switch,
    "post_create": _command,
    "pre_merge": _command,
    "pre_remove": _command,
    "agent": _text,
    "agents": _agents,
    "sandbox": _switch,
    "notify": _command,
    "mcp_agents": _switch,
}
