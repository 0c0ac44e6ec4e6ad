"""Checks before and after a sandboxed step, for what mounts alone cannot protect."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ramet.agents.git_access import branch_directories, uses_reftable
from ramet.errors import RametError, WorktreeForbidden
from ramet.git.runner import ANY_EXIT
from ramet.project import Project
from ramet.text import printable, some

_LAYOUT_HINT = 'Use a branch_template like "wt/{name}/{task}", or run without the sandbox.'

_packed: set[tuple[Path, str]] = set()
_packing = threading.Lock()


def check_layout(project: Project) -> None:
    """Refuse settings under which no branch can be opened to a step by itself."""
    _refuse_reftable(project)
    template = project.settings.branch_template
    if "{name}" not in template.rpartition("/")[0]:
        raise RametError(
            f"The sandbox needs a directory for each branch, which '{template}' does not give.",
            _LAYOUT_HINT,
        )


def check_branch(project: Project, branch: str) -> None:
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


def pack_history(project: Project, run: str) -> None:
    """Pack loose objects, once per run: in the sandbox they are writable, and packs are not."""
    with _packing:
        if (key := (project.repo.common_dir, run)) in _packed:
            return
        done = project.repo.git.run("repack", "-q", "-n", "--no-write-bitmap-index", ok=ANY_EXIT)
        if not done.ok:
            project.notify(f"The sandbox cannot protect recent commits: {done.stderr}")
        _packed.add(key)


@contextmanager
def tampering_undone(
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
