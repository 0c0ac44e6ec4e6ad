"""The files that `ramet init` writes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from ramet.config.loading import REPOSITORY_FILE

WORKFLOW_FILE = "ramet.yml"

_SETTINGS = """\
# Ramet's settings for this repository. The commands here run only after `ramet trust`.

{proposed}# gate = "make test"        # nothing lands unless this passes on the merged result
# setup = "prompt"          # install dependencies: prompt, auto, all or none
# agent = "claude"          # the default agent: claude, codex, gemini, opencode or aider
# ports = ["PORT"]          # variables that get a free port in each worktree, for dev servers
# limit = 8                 # worktrees at once
# protected = ["main", "master", "release/*"]

# also_include = ["config/master.key"]     # ignored files to copy, besides .env and the like
# link = [".claude/settings.local.json"]   # ignored files to share with this checkout

# post_create = "make generate"
# pre_merge = "make lint"
# pre_remove = "docker compose down"
"""

_WORKFLOW = """\
# Run this with: ramet run ramet.yml
# Each item gets a worktree. Your checkout changes only if you accept the merge at the end.
name: starter
mode: mapreduce

map:
  # A command or a file that lists the items: here, the top of the repository.
  input: git -c core.quotePath=false ls-tree --name-only HEAD
  max_items: 20
  max_parallel: 4
  agent_template:
    - shell: echo "${item} has $(git ls-files -- "${item}" | wc -l) file(s)"
    # Give each item to an agent. What it changes is committed and merged.
    # - agent: Fix the spelling mistakes in ${item}

reduce:
  - shell: echo "Looked at ${map.successful} of ${map.total}"
"""


def as_toml(settings: Mapping[str, str | list[str]], sources: Mapping[str, str]) -> str:
    """Each setting below a comment that says where it comes from."""

    def quoted(text: str) -> str:
        plain = '"' in text and "'" not in text and text.isprintable()
        escaped = json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
        return f"'{text}'" if plain else escaped

    lines = []
    for key, value in settings.items():
        is_one_command = len(value) == 1 and key not in ("also_include", "link")
        if isinstance(value, str) or is_one_command:
            written = quoted(value if isinstance(value, str) else value[0])
        else:
            written = "[\n" + "".join(f"    {quoted(part)},\n" for part in value) + "]"
        lines.append(f"# From {sources[key]}\n{key} = {written}\n\n")
    return "".join(lines)


def write_starter_files(checkout: Path, proposed: str) -> dict[Path, bool]:
    """Each file, and whether it was written. An existing one is never replaced."""
    template = _SETTINGS
    for key in re.findall(r"(?m)^(\w+) = ", proposed):
        template = re.sub(rf"(?m)^(\{{proposed\}})?# {key} = .*\n", r"\1", template)
    settings = template.replace("{proposed}", proposed)
    written = {}
    for name, content in ((REPOSITORY_FILE, settings), (WORKFLOW_FILE, _WORKFLOW)):
        try:
            with (checkout / name).open("x", encoding="utf-8") as file:
                written[checkout / name] = bool(file.write(content))
        except FileExistsError:
            written[checkout / name] = False
    return written
