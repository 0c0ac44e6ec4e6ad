"""Hooks for one launch of Claude Code or Codex. They run beside the user's, and no file changes."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ramet import files
from ramet.agents.catalogue import Agent
from ramet.agents.clis.claude import Claude
from ramet.agents.clis.codex import Codex
from ramet.agents.warnings import warning_hooks
from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.worktrees.model import Worktree

Hooks = Mapping[str, Sequence[str]]
"""Shell commands by event, such as `PostToolUse`."""

# Codex clamps some hooks to this, and would then not recognise their hashes.
_TIMEOUT_SECONDS = 3


def context_hooks(project: Project, worktree: Worktree) -> Hooks:
    """The hooks that tell a started agent something, whether it is interactive or headless."""
    return warning_hooks(project, worktree.git_dir)


def hook_options(agent: Agent, hooks: Hooks, cwd: Path) -> list[str]:
    """What to add to the agent's command. Nothing for a program without such hooks."""
    if hooks and agent.cli is Claude:
        return ["--settings", json.dumps(_claude_settings(agent.command, hooks, cwd))]
    return _codex_options(hooks) if hooks and agent.cli is Codex else []


def _claude_settings(command: Sequence[str], hooks: Hooks, cwd: Path) -> dict[str, Any]:
    """Only the last `--settings` counts, so the configured command's is merged in."""
    given = "{}"
    for option, following in zip(command, [*command[1:], ""], strict=True):
        name, equals, value = option.partition("=")
        if name == "--settings":
            given = value if equals else following
    try:
        inline = given.lstrip().startswith("{")
        settings = dict(json.loads(given if inline else files.contents(cwd / given)))
        for event, commands in hooks.items():
            handlers = [{"type": "command", "command": it} for it in commands]
            settings.setdefault("hooks", {}).setdefault(event, []).append({"hooks": handlers})
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput(
            f"The --settings of '{command[0]}' are missing or not valid.",
            "Correct its entry under [agents], or the file that it names.",
        ) from None
    return settings


def _codex_options(hooks: Hooks) -> list[str]:
    """Codex runs a hook only if its hash is recorded as trusted, here for this launch alone."""
    options, trusted = [], []
    for event, commands in hooks.items():
        name, groups = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower(), []
        for number, command in enumerate(commands):
            fields = {"command": command, "timeout": _TIMEOUT_SECONDS, "type": "command"}
            identity = {"event_name": name, "hooks": [{"async": False, **fields}]}
            digest = hashlib.sha256(_json(identity).encode()).hexdigest()
            key = f"/<session-flags>/config.toml:{name}:{number}:0"
            trusted.append(f'"{key}"={{trusted_hash="sha256:{digest}"}}')
            table = ",".join(f"{field}={_json(value)}" for field, value in fields.items())
            groups.append(f"{{hooks=[{{{table}}}]}}")
        options += ["-c", f"hooks.{event}=[{','.join(groups)}]"]
    return [*options, "-c", f"hooks.state={{{','.join(trusted)}}}"]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
