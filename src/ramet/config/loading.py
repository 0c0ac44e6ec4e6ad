"""Settings from variables, then `.ramet.toml`, then the user's config."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ramet.config import trust
from ramet.config.settings import Settings
from ramet.config.values import PARSERS
from ramet.errors import InvalidInput
from ramet.text import nearest, printable, read_text

REPOSITORY_FILE = ".ramet.toml"
_SIZE_LIMIT = 1 << 20

# These four also answer to MAGSAG's prefix.
_SHARED_VARIABLES = {
    "root": "WORKTREES_ROOT",
    "limit": "WT_MAX_CONCURRENCY",
    "ttl": "WT_TTL",
    "allow_force": "WT_ALLOW_FORCE",
}


def user_config_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "ramet/config.toml"


def user_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "ramet"


def load_settings(checkout: Path, state_dir: Path, notify: Callable[[str], None]) -> Settings:
    return layer_settings(read_settings_file(checkout / REPOSITORY_FILE, notify), state_dir, notify)


def layer_settings(
    repository: dict[str, Any], state_dir: Path, notify: Callable[[str], None]
) -> Settings:
    """`repository` holds the values of `.ramet.toml`."""
    for key, loose in (("allow_force", True), ("mcp_agents", True), ("sandbox", False)):
        if repository.get(key) == loose:
            del repository[key]
            notify(f"Ignoring '{key}' in {REPOSITORY_FILE}: a repository cannot loosen policy.")
    commands = trust.commands_in(repository)
    withheld = set() if trust.is_trusted(state_dir, commands) else set(commands)
    variables, lingering = _read_variables(), trust.lingering_checks(state_dir, commands)
    values = {
        **read_settings_file(user_config_path(), notify),
        **lingering,
        **{key: value for key, value in repository.items() if key not in withheld},
        **variables,
    }
    return Settings(
        **values,
        untrusted=frozenset(withheld - variables.keys()),
        lingering=frozenset(lingering.keys() - variables.keys()),
    )


def read_settings_file(path: Path, notify: Callable[[str], None]) -> dict[str, Any]:
    return parse_settings(read_text(path, _SIZE_LIMIT), str(path), notify) if path.is_file() else {}


def parse_settings(text: str, path: str, notify: Callable[[str], None]) -> dict[str, Any]:
    import tomllib

    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "Correct the file."
        if at := re.search(r"at line ([0-9]+)", str(error)):
            # Escaped, so that a no-break space from a web page shows.
            line = text.split("\n")[int(at[1]) - 1]
            hint = f"Correct this line: {printable(line[:100])}"
        raise InvalidInput(f"{path} is not valid TOML: {error}.", hint) from None
    if isinstance(table.get("hooks"), dict):
        table.update(table.pop("hooks"))
    values = {}
    for key, value in table.items():
        if key in PARSERS:
            values[key] = _parse(key, value, f"{path}: {key}")
        else:
            guess = nearest(key, PARSERS)
            notify(
                f"{path}: unknown setting '{key}'." + (f" Did you mean '{guess}'?" * bool(guess))
            )
    return values


def _read_variables() -> dict[str, Any]:
    values = {}
    for key in PARSERS:
        names = [f"RAMET_{key.upper()}"]
        if shared := _SHARED_VARIABLES.get(key):
            names = [f"RAMET_{shared}", f"MAGSAG_{shared}"]
        if name := next((name for name in names if os.environ.get(name)), None):
            values[key] = _parse(key, os.environ[name], name)
    return values


def _parse(key: str, value: object, source: str) -> Any:
    try:
        return PARSERS[key](value)
    except InvalidInput as error:
        raise InvalidInput(f"{source}: {error.message}", error.hint) from None
