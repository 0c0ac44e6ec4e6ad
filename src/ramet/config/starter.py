"""The files that `ramet init` writes."""

from pathlib import Path

from ramet.config.loading import REPOSITORY_FILE

WORKFLOW_FILE = "ramet.yml"

_SETTINGS = """\
# Ramet's settings for this repository. The commands here run only after `ramet trust`.

# gate = "make test"        # nothing lands unless this passes on the merged result
# setup = "prompt"          # install dependencies: prompt, auto, all or none
# agent = "claude"          # who runs `agent:` steps: claude, codex, gemini, opencode or aider
# limit = 8                 # worktrees at once
# protected = ["main", "master", "release/*"]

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


def write_starter_files(checkout: Path) -> dict[Path, bool]:
    """Each file, and whether it was written. An existing one is never replaced."""
    written = {}
    for name, content in ((REPOSITORY_FILE, _SETTINGS), (WORKFLOW_FILE, _WORKFLOW)):
        try:
            with (checkout / name).open("x", encoding="utf-8") as file:
                written[checkout / name] = bool(file.write(content))
        except FileExistsError:
            written[checkout / name] = False
    return written
