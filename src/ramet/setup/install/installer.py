"""Installing one ecosystem.

1. Skip it if its stamp matches the inputs and nobody has changed what was installed.
2. Remove the stamp, and outside the main checkout the old dependencies too, since package managers
   trust whatever they find.
3. Run the package manager, and check that the result refers to this tree alone.
4. Write the stamp last, so that a killed install runs again.
"""

import math
import os
import shlex
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ramet.errors import RametError
from ramet.files import contents
from ramet.git.paths import holding_work
from ramet.project import Project
from ramet.setup.detect.node import install_scripts, local_dependencies
from ramet.setup.detect.python import CREATE_VIRTUALENV
from ramet.setup.detect.recipe import Folder, Step
from ramet.setup.detect.scan import Ecosystem
from ramet.setup.install import bundler
from ramet.setup.install.composer import composer_sources
from ramet.setup.install.interpreter import find_python, required_python
from ramet.setup.install.relocate import discard, redirect
from ramet.setup.install.stamp import (
    Stamp,
    find_program,
    fingerprint,
    is_empty,
    is_intact,
    list_contents,
    read_stamp,
    remove_stamp,
    source_digest,
    write_stamp,
)
from ramet.setup.install.tidy import hide_from_git, ignored_paths
from ramet.setup.install.venv import copied_sources, is_virtualenv
from ramet.setup.logs import describe_failure, new_log, plain_lines
from ramet.text import printable, some

# Each of these would send a Python install somewhere else.
_REDIRECTING_VARIABLES = frozenset(
    {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH", "PIP_TARGET", "PIP_PREFIX"}
    | {"PIP_PYTHON", "PIP_ROOT", "PDM_PYTHON", "HATCH_ENV_ACTIVE", "PIPENV_PIPFILE", "UV_PROJECT"}
)
_PYTHON_OUTPUTS = (".py", ".so", ".dylib")
_BYPRODUCTS = (".lock", "-lock.json", "-lock.yaml", ".sum", ".resolved", ".pdm-python")
_SHOWN_LINES = 15


class InstallFailed(RametError):
    """A package manager is missing, failed, or left something unusable."""


class Installer:
    def __init__(
        self, project: Project, tree: Path, ecosystem: Ecosystem, env: Mapping[str, str]
    ) -> None:
        self.ecosystem = ecosystem
        self._project = project
        self._tree = tree
        self._in_main_checkout = tree == project.repo.main_checkout
        self._recipe = recipe = ecosystem.recipe
        self._folders = [Folder(tree, it) for it in (ecosystem.directory, *ecosystem.members)]
        self._cwd = self._folders[0].path
        # Members of a Node.js workspace get a `node_modules` of their own.
        holders = self._folders if recipe.home == "node_modules" else self._folders[:1]
        self._directories = [it.resolve(recipe.home) for it in holders] if recipe.home else []
        self._home = tree / self._directories[0] if recipe.home else None
        self._env = self._environment(env)
        self._log: Path | None = None
        self._deadline = 0.0
        self._inputs = ""
        self._outputs: set[str] = set()
        self._only_outputs_missing = False

    def is_current(self) -> bool:
        """Whether a finished install of the same inputs is there, and nobody has changed it."""
        if self._home is None:
            return False
        self._relocate()
        self._inputs = fingerprint(self._tree, self.ecosystem, self._env)
        stamp = None if self._home.is_symlink() else read_stamp(self._home)
        if stamp is None:
            return False
        self._outputs = set(stamp.outputs)
        same_inputs = stamp.inputs == self._inputs + source_digest(self._tree, stamp.sources)
        if not same_inputs or not all(self._is_intact(it, stamp) for it in self._directories):
            return False
        # Recycling keeps dependency directories, but not what install scripts put beside them.
        self._only_outputs_missing = len(self._existing(self._outputs)) < len(self._outputs)
        return not self._only_outputs_missing

    def install(self, cancel: threading.Event) -> None:
        """Call `is_current` first, and `mark_done` afterwards. Raises InstallFailed."""
        self._deadline = time.monotonic() + (self._project.settings.setup_timeout or math.inf)
        self._require_program()
        if self._home is None:
            self._run_steps(cancel)
            return
        remove_stamp(self._home)
        ignored_before = self._possible_outputs()
        if not (self._only_outputs_missing and self._run_own_scripts(cancel)):
            if not self._in_main_checkout:
                discard(self._tree, self._directories)
            self._run_steps(cancel)
        self._outputs |= self._possible_outputs() - ignored_before
        if self._relocate() or (self._home.name == ".venv" and not self._home.is_dir()):
            raise InstallFailed(
                f"`{self.ecosystem.command}` left no usable {self._directories[0]} here.",
                "Check whether the package manager is configured to install elsewhere.",
            )

    def mark_done(self) -> None:
        if self._home is None:
            return
        # Yarn's Plug'n'Play keeps nothing in `node_modules`, so there is nothing to stamp.
        if self._recipe.manager != "yarn" and not os.path.lexists(self._home):
            self._home.mkdir()
        own = [it for it in self._existing(self._directories) if not (self._tree / it).is_symlink()]
        if self._directories[0] not in own or holding_work(self._tree, own):
            return
        sources = self._copied_sources(self._home)
        inputs = self._inputs + source_digest(self._tree, sources)
        for name in reversed(own):
            directory = self._tree / name
            hide_from_git(directory)
            checksum = list_contents(directory)
            stamp = Stamp(
                str(self._tree), inputs, checksum, own, sources, self._existing(self._outputs)
            )
            write_stamp(directory, stamp)

    def _is_intact(self, name: str, stamp: Stamp) -> bool:
        check = is_intact if name in stamp.directories else is_empty
        return check(self._tree / name)

    def _relocate(self) -> list[str]:
        """Repair or delete what points elsewhere. Returns what was deleted."""
        broken = redirect(self._tree, self._directories)
        if broken and self._in_main_checkout:
            raise InstallFailed(
                f"{some(broken)} was made for another path or interpreter, and cannot be repaired.",
                "Ramet deletes nothing in your main checkout. Delete it, and set up again.",
            )
        return discard(self._tree, broken)

    def _existing(self, paths: Iterable[str]) -> list[str]:
        return sorted(path for path in paths if os.path.lexists(self._tree / path))

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        result = {name: value for name, value in env.items() if name not in _REDIRECTING_VARIABLES}
        # The tree's own programs go last: they are about to be replaced.
        path = sorted(os.get_exec_path(env), key=lambda it: it.startswith(f"{self._tree}/"))
        result["PATH"] = os.pathsep.join(path)
        for name, value in self._recipe.env.items():
            result[name] = value.replace("{home}", str(self._home))
        return result

    def _require_program(self) -> None:
        program = self._recipe.steps[0][0]
        if find_program(program, self._cwd, self._env) is None:
            corepack = " (`corepack enable` does that)" * (program in ("pnpm", "yarn"))
            raise InstallFailed(
                f"'{program}' is not installed.", f"Install it{corepack}, or put it on PATH."
            )

    def _possible_outputs(self) -> set[str]:
        """Ignored files that this install may have made, going by name: others run meanwhile."""
        is_python = self._recipe.home == ".venv"
        if not is_python and not (self._recipe.home == "node_modules" and self._own_scripts()):
            return set()
        return {
            path
            for path in ignored_paths(self._tree, self.ecosystem.directory)
            if path.endswith(_PYTHON_OUTPUTS) == is_python and not path.endswith(_BYPRODUCTS)
        }

    def _own_scripts(self) -> list[tuple[Folder, str]]:
        folders = [*self._folders[1:], self._folders[0]]
        return [(it, name) for it in folders for name in install_scripts(it)]

    def _run_own_scripts(self, cancel: threading.Event) -> bool:
        """Whether the project's install scripts brought back all that was missing."""
        if self._recipe.home != "node_modules":
            return False
        try:
            for folder, script in self._own_scripts():
                self._run((self._recipe.manager, "run", script), folder.path, cancel)
        except InstallFailed:
            return False
        return len(self._existing(self._outputs)) == len(self._outputs)

    def _run_steps(self, cancel: threading.Event) -> None:
        for step in self._recipe.steps:
            if step == CREATE_VIRTUALENV:
                if not is_virtualenv(self._cwd / ".venv"):
                    self._run((self._python(), *step[1:]), self._cwd, cancel)
            elif step[0] == "conda" and (self._cwd / ".venv/conda-meta").is_dir():
                # The main checkout keeps its environment, and `create` refuses one that exists.
                self._run(("conda", "env", "update", *step[3:]), self._cwd, cancel)
            elif step[0] == "bundle":
                self._run_bundler(step, cancel)
            else:
                self._run(step, self._cwd, cancel)
        if self._home and self._recipe.manager == "uv":
            # uv reuses its last build of a local package until that package's manifest changes.
            sources = copied_sources(self._home).items()
            if again := [f"--reinstall-package={name}" for name, path in sources if path.is_dir()]:
                self._run((*self._recipe.steps[-1], *again), self._cwd, cancel)

    def _python(self) -> str:
        if program := find_python(self._folders[0], self._env):
            return program
        raise InstallFailed(
            f"pyproject.toml requires Python {printable(required_python(self._folders[0]))}, "
            "and no python3 or python3.N on PATH is such a version.",
            "Install one, or select it in your version manager.",
        )

    def _run_bundler(self, step: Step, cancel: threading.Event) -> None:
        try:
            self._run(step, self._cwd, cancel)
            return
        except InstallFailed as error:
            if not bundler.refused_this_platform(error.message):
                raise
        lockfile = self._cwd / bundler.LOCKFILE
        before = lockfile.read_bytes()
        try:
            self._run(step, self._cwd, cancel, BUNDLE_FROZEN="false")
        finally:
            if (after := contents(lockfile)) != before:
                lockfile.write_bytes(before)
        if after != before and not bundler.only_adds_platform(before, after):
            raise InstallFailed(
                f"{bundler.LOCKFILE} does not match the Gemfile on this platform.",
                "Run `bundle install`, and commit the lockfile.",
            )

    def _run(self, step: Step, cwd: Path, cancel: threading.Event, **variables: str) -> None:
        from ramet.process.command import run_command

        self._log = self._log or new_log(self._project, self._tree, self.ecosystem.label)
        with self._log.open("ab") as log:
            log.write(os.fsencode(f"$ {shlex.join(step)}\n"))
        timeout = self._deadline - time.monotonic()
        result = run_command(
            step, cwd=cwd, env=self._env | variables, timeout=timeout, cancel=cancel, log=self._log
        )
        if not result.ok:
            what = describe_failure(result, self._project.settings.setup_timeout)
            tail = "".join(f"\n  {line}" for line in plain_lines(result.output)[-_SHOWN_LINES:])
            raise InstallFailed(f"`{shlex.join(step)}` {what}.{tail}", f"Log: {self._log}")

    def _copied_sources(self, home: Path) -> list[str]:
        """Parts of the checkout that were installed as copies, so that editing them counts."""
        paths = [os.path.relpath(it, self._tree) for it in copied_sources(home).values()]
        if home.name == "vendor":
            paths += composer_sources(Folder(self._tree, self.ecosystem.directory))
        if home.name == "node_modules":
            for folder in self._folders:
                paths += local_dependencies(folder, "file:")
            # npm links to a directory, and copies only archives.
            if self._recipe.manager == "npm" and "install-links" not in self._folders[0].text(
                ".npmrc"
            ):
                paths = [path for path in paths if (self._tree / path).is_file()]
        return sorted({path for path in paths if not f"{path}/".startswith(("../", "/"))})
