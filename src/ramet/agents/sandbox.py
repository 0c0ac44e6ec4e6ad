"""Confining a step with bubblewrap.

1. Check that the step's branch has a directory to itself, since the step can write all of that.
2. Pack recent commits, because loose objects must stay writable.
3. Mount everything read-only but the worktree and what a commit there needs. Inside those, the
   files that control git are read-only again. Later mounts cover earlier ones, so order matters.
4. Afterwards, undo what mounts cannot prevent: a switched HEAD, a redirected branch, and links in
   place of git's files.
"""

import os
import re
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ramet.agents.git_access import branch_directories, commit_paths, uses_reftable
from ramet.errors import RametError, WorktreeForbidden
from ramet.git.runner import ANY_EXIT
from ramet.process.command import run_command
from ramet.process.environment import with_git_config
from ramet.project import Project
from ramet.text import printable, some

SCRATCH_PREFIX = "ramet-agent-"
"""Of an agent's temporary directory inside a worktree's git directory."""
_ISOLATION = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL"),
)
_OWN_DIRECTORY = "ramet-sandbox"
_TMP = Path("/tmp")
_IN_TMP = re.compile(r"(?<![\w.])/tmp/[^/\s:;'\"]+")
_VARIABLES = {"TMPDIR": "/tmp", "XDG_CACHE_HOME": "/tmp/.cache", "npm_config_cache": "/tmp/.npm"}
# Each of these writes to the shared git directory in passing.
_GIT_SETTINGS = {"gc.auto": "0", "maintenance.auto": "false", "rerere.enabled": "false"}
_LAYOUT_HINT = 'Use a branch_template like "wt/{name}/{task}", or run without the sandbox.'
_packed: set[tuple[Path, str]] = set()
_packing = threading.Lock()


class SandboxUnavailable(RametError):
    """A sandbox was asked for and there is none. Nothing runs without it."""


class Access(NamedTuple):
    """What a step needs beyond its worktree."""

    writable: Sequence[Path] = ()
    """Directories, which are created if need be."""
    read_only: Sequence[Path] = ()
    """Exceptions inside those, and files in /tmp that must be visible."""


def require_sandbox(project: Project | None = None) -> str:
    """The path of a bubblewrap that works here, and for this project's branches."""
    if not sys.platform.startswith("linux"):
        raise SandboxUnavailable(
            "The sandbox needs Linux.", "Run without the sandbox, or in a Linux virtual machine."
        )
    if not (program := shutil.which("bwrap")):
        raise SandboxUnavailable(
            "The sandbox needs bubblewrap (bwrap), which is not installed.",
            "Install the 'bubblewrap' package, or run without the sandbox.",
        )
    _probe(program)
    if project:
        _check_layout(project)
    return program


@cache
def _probe(program: str) -> None:
    done = run_command([program, *_ISOLATION, "/bin/sh", "-c", ":"], cwd=Path("/"), env={})
    if not done.ok:
        raise SandboxUnavailable(
            f"The sandbox (bubblewrap) cannot start here: {done.output.strip()}",
            "Allow unprivileged user namespaces, which containers and AppArmor often forbid, "
            "or run without the sandbox.",
        )


def _check_layout(project: Project) -> None:
    """Refuse settings under which no branch can be opened to a step by itself."""
    _refuse_reftable(project)
    template = project.settings.branch_template
    if "{name}" not in template.rpartition("/")[0]:
        raise RametError(
            f"The sandbox needs a directory for each branch, which '{template}' does not give.",
            _LAYOUT_HINT,
        )


@contextmanager
def sandboxed(
    project: Project,
    argv: Sequence[str],
    *,
    tree: Path,
    git_dir: Path,
    branch: str | None,
    env: Mapping[str, str],
    access: Access | None = None,
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The command and environment that run `argv` confined, for use within the block.

    Leaving the block raises if the step pointed its worktree at another branch.
    """
    program, access = require_sandbox(), access or Access()
    tree, git_dir = tree.resolve(), git_dir.resolve()
    if git_dir == project.repo.common_dir:
        raise RametError(f"{tree} is not a linked worktree.", "Run the step in one.")
    if branch:
        _check_branch(project, branch)
    _pack_history(project, env.get("RAMET_RUN_ID", ""))

    # The steps of one worktree share a /tmp, which goes when the worktree does.
    own = git_dir / _OWN_DIRECTORY
    # A relative path is meant from within the worktree, not from where Ramet runs.
    writable = [directory for directory in access.writable if directory.is_absolute()]
    for directory in (own / "tmp", *writable):
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
    # A file that does not exist cannot be made read-only.
    if not (git_dir / "config.worktree").exists():
        (git_dir / "config.worktree").touch()
    objects, repository = (
        project.repo.common_dir / "objects",
        [project.home, project.repo.common_dir],
    )
    with (
        commit_paths(project, git_dir, branch) as git_paths,
        _tampering_undone(project, git_dir, branch, skip=own),
    ):
        mentioned = _mentioned_in_tmp([*argv, *env.values(), *map(str, repository)])
        mounts = [
            *("--bind", str(own / "tmp"), str(_TMP)),
            *_binds("--ro-bind", mentioned),
            *_binds("--bind", writable),
            *_binds("--ro-bind", [*access.read_only, *repository]),
            *_binds("--bind", [tree, *git_paths]),
            *_binds("--ro-bind", [tree / ".git", objects / "pack", objects / "info"]),
            *_binds("--ro-bind", _control_files(git_dir)),
        ]
        confined = with_git_config({**env, **_VARIABLES}, _GIT_SETTINGS)
        yield [program, *_ISOLATION, *mounts, "--", *argv], confined


def _check_branch(project: Project, branch: str) -> None:
    """A step can write the whole directory of its branch, so no other branch may be in it."""
    _refuse_reftable(project)
    directory = branch.rpartition("/")[0]
    inside = project.repo.refs(f"refs/heads/{directory}")
    others = sorted({ref.removeprefix("refs/heads/") for ref in inside} - {branch})
    if others or not directory:
        raise RametError(
            f"The sandbox cannot open the branch {branch} without opening "
            f"{some(others) or 'all branches'} too.",
            _LAYOUT_HINT,
        )


def _refuse_reftable(project: Project) -> None:
    if uses_reftable(project):
        raise RametError(
            "The sandbox cannot confine a step to one branch, since this repository keeps all "
            "refs in one reftable.",
            "Run without the sandbox, or convert it with: git refs migrate --ref-format=files",
        )


def _pack_history(project: Project, run: str) -> None:
    """Pack loose objects, once per run: in the sandbox they are writable, and packs are not."""
    with _packing:
        if (key := (project.repo.common_dir, run)) in _packed:
            return
        done = project.repo.git.run("repack", "-q", "-n", "--no-write-bitmap-index", ok=ANY_EXIT)
        if not done.ok:
            project.notify(f"The sandbox cannot protect recent commits: {done.stderr}")
        _packed.add(key)


def _binds(option: str, paths: Iterable[Path]) -> list[str]:
    real = dict.fromkeys(os.path.realpath(path) for path in paths)
    return [part for path in real for part in (f"{option}-try", path, path)]


def _mentioned_in_tmp(texts: Iterable[str]) -> list[Path]:
    """The real /tmp is hidden, apart from what the command or its environment needs of it."""
    found: list[Path] = []
    for text in texts:
        found += filter(os.path.isdir, map(Path, set(_IN_TMP.findall(text))))
        if text.startswith("/tmp/") and os.path.exists(text):
            found.append(Path(*Path(text).parts[:3]))
    return [path for path in found if path != _TMP and not path.is_symlink() and path.name != ".."]


def _control_files(git_dir: Path) -> Iterator[Path]:
    """What tells git where the repository is and which programs to run, and Ramet's records."""
    yield from (it for it in git_dir.glob("ramet-*") if not it.name.startswith(SCRATCH_PREFIX))
    yield from (git_dir / name for name in ("commondir", "gitdir", "config.worktree", "locked"))
    for directory, children, files in os.walk(git_dir / "modules"):
        if "HEAD" in files and "config" in files:
            yield from (Path(directory, "config"), Path(directory, "hooks"))
            children[:] = {"modules"}.intersection(children)


@contextmanager
def _tampering_undone(
    project: Project, git_dir: Path, branch: str | None, *, skip: Path
) -> Iterator[None]:
    """Undo changes that would make Ramet's next, unconfined commit write somewhere else."""
    head = git_dir / "HEAD"
    own_head = f"ref: refs/heads/{branch}\n".encode() if branch else _content(head)
    directories = [git_dir, *(branch_directories(project, branch) if branch else ())]
    tip = project.repo.branch_tip(branch) if branch else None
    try:
        yield
    finally:
        undone = [f"made {link} a link" for top in directories for link in _unlink_links(top, skip)]
        now = _content(head)
        if now != own_head and (not now or now.startswith(b"ref:")):
            _replace(head, own_head)
            undone.append(f"switched to {os.fsdecode(now).rpartition('refs/heads/')[2].strip()}")
        if branch and tip:
            ref = project.repo.common_dir / "refs/heads" / branch
            if _content(ref).startswith(b"ref:") or not project.repo.branch_tip(branch):
                _replace(ref, f"{tip}\n".encode())
                undone.append(f"redirected or broke its branch {branch}")
    if undone:
        raise WorktreeForbidden(
            f"The sandboxed step {printable(' and '.join(undone))}. Ramet has undone that.",
            "Under the sandbox, a step must stay on the branch that it starts on.",
        )


def _unlink_links(top: Path, skip: Path) -> Iterator[Path]:
    """Git writes through a link that stands in for one of its files, such as COMMIT_EDITMSG."""
    for directory, children, files in os.walk(top):
        for path in (Path(directory, name) for name in (*children, *files)):
            if path.is_symlink():
                path.unlink()
                yield path
        # A submodule's hooks are read-only, and may rightly be links.
        children[:] = [name for name in children if name not in (skip.name, "hooks")]


def _content(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f"ramet-{os.urandom(6).hex()}.lock")
    draft.write_bytes(content)
    draft.replace(path)
