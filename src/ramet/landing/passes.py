"""Passes of the gate that `ramet check` recorded, so that a landing need not run it again.

A pass stands for one tree, under everything else that Ramet gives a gate:

| What | How it is compared |
|---|---|
| The tree, with its manifests and lockfiles | By its id |
| The command, a run's variables, the sandbox, `post_create` | By a digest |
| The local files | By a digest of their content |
| Which ecosystems were installed | By their labels |
| The installers, runtimes and programs that the command names | By their files' size and time |

The rest of the machine, such as a database that the tests use, is covered only by `check_ttl`.
"""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ramet.project import Project
from ramet.setup.detect.scan import Ecosystem
from ramet.setup.local_files import find_local_files

MOST_PASSES = 200
_SCRIPTS = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".mk")


class Pass(NamedTuple):
    passed_at: float
    detected: list[str]
    """The labels of the tree's ecosystems, of which `installed` were."""
    installed: list[str]
    programs: list[str]
    machine: str
    """What `machine_digest` gave for those programs before the gate ran."""


def pass_key(*conditions: object) -> str:
    return hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()


def programs_of(command: str, ecosystems: Sequence[Ecosystem]) -> list[str]:
    """The names and paths outside the tree that may be programs on which the gate depends."""
    words = re.findall(r"[\w./+~${}-]+", command.replace('"', ""))
    for recipe in (it.recipe for it in ecosystems):
        words += filter(None, (recipe.manager, recipe.runtime))
    return sorted({word for word in words if "/" not in word or word.startswith(("/", "~", "$"))})


def machine_digest(project: Project, programs: Iterable[str]) -> str:
    """Covers the local files and the programs."""
    digest = hashlib.sha256()
    for path in find_local_files(project):
        digest.update(os.fsencode(path) + b"\0")
        with suppress(OSError), (project.home / path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    for name in programs:
        path = os.path.expanduser(os.path.expandvars(name))
        # Not any file that it names, since the gate may write to that.
        is_script = os.path.isabs(path) and path.endswith(_SCRIPTS) and os.path.isfile(path)
        if found := path if is_script else shutil.which(path):
            status = os.stat(found)
            digest.update(ascii((name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def any_recorded(project: Project) -> bool:
    return bool(project.store.query("SELECT 1 FROM gate_passes LIMIT 1"))


def find_pass(project: Project, key: str) -> Pass | None:
    """None if there is none, or it has expired, or the local files or programs have changed."""
    now = time.time()
    for passed_at, details in project.store.query(
        "SELECT passed_at, details FROM gate_passes WHERE key = ? AND passed_at BETWEEN ? AND ?",
        (key, now - project.settings.check_ttl, now),
    ):
        found = Pass(passed_at, *json.loads(details))
        return found if found.machine == machine_digest(project, found.programs) else None
    return None


def record_pass(project: Project, key: str, passed: Pass) -> None:
    with project.store.transaction():
        project.store.execute(
            "INSERT OR REPLACE INTO gate_passes VALUES (?, ?, ?)",
            (key, passed.passed_at, json.dumps(passed[1:])),
        )
        project.store.execute(
            "DELETE FROM gate_passes WHERE passed_at < ? OR key NOT IN"
            " (SELECT key FROM gate_passes ORDER BY passed_at DESC LIMIT ?)",
            (time.time() - project.settings.check_ttl, MOST_PASSES),
        )


def forget_pass(project: Project, key: str) -> None:
    project.store.execute("DELETE FROM gate_passes WHERE key = ?", (key,))
