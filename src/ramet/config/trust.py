"""A repository's commands run only while they equal those that the user last trusted."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from ramet.config.settings import CommandSetting

_FILE = "trusted.json"


def commands_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that make Ramet run something."""
    commands = {
        key: values[key]
        for key in (*get_args(CommandSetting), "agents", "generated")
        if key in values
    }
    # An unasked install runs the repository's install scripts.
    if values.get("setup") in ("auto", "all"):
        commands["setup"] = values["setup"]
    return commands


def is_trusted(state_dir: Path, commands: Mapping[str, Any]) -> bool:
    try:
        return not commands or (state_dir / _FILE).read_bytes() == _pin(commands)
    except FileNotFoundError:
        return False


def lingering_checks(state_dir: Path, commands: Mapping[str, Any]) -> dict[str, Any]:
    """The trusted gate and `pre_merge`, if the file has lost them.

    Landed work or a switch of branches can take them out of it, which must not switch them off.
    """
    try:
        trusted = json.loads((state_dir / _FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return {key: trusted[key] for key in ("gate", "pre_merge") if key in trusted.keys() - commands}


def grant(state_dir: Path, commands: Mapping[str, Any]) -> None:
    draft = state_dir / f"{_FILE}.{os.getpid()}"
    draft.write_bytes(_pin(commands))
    draft.replace(state_dir / _FILE)


def _pin(commands: Mapping[str, Any]) -> bytes:
    return json.dumps(commands, sort_keys=True).encode()
