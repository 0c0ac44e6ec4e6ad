"""From a user's name for a worktree to its folder and branch."""

import os
import re
import time
import unicodedata
import zlib
from pathlib import Path

from ramet.config.settings import Settings
from ramet.errors import InvalidInput
from ramet.files import read
from ramet.project import Project
from ramet.worktrees.model import short_sha

_LONGEST_NAME = 200
_LONGEST_SLUG_BYTES = 80
_OWN_FOLDER = ".ramet"


def check_name(name: str, what: str) -> None:
    if not name.strip():
        raise InvalidInput(f"The {what} is empty.", "Give one, such as fix-login.")
    if len(name) > _LONGEST_NAME:
        raise InvalidInput(f"The {what} is over {_LONGEST_NAME} characters.", "Shorten it.")
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        raise InvalidInput(f"The {what} {name!r} has a control character.", "Remove it.")


def slug(name: str, *, distinct: bool = False) -> str:
    """A part of a branch or folder name. With `distinct`, look-alike names get different ones."""
    kept = "".join(
        char if char in "._" or unicodedata.category(char)[0] in "LNM" else "-"
        for char in unicodedata.normalize("NFC", name).lower()
    )
    text = re.sub(r"([.-])\1+", r"\1", kept).strip("-._") or "x"
    short = text.encode()[:_LONGEST_SLUG_BYTES].decode(errors="ignore")
    if distinct or short != text:
        short += f"-{zlib.crc32(name.encode()):08x}"
    return re.sub(r"\.lock$", "-lock", short)


def fill(project: Project, template: str, name_slug: str, task: str, commit: str) -> str:
    return template.format(
        name=name_slug,
        task=slug(task),
        sha=short_sha(commit),
        repo=slug(project.repo.root.name),
        date=time.strftime("%Y-%m-%d"),
    )


def configured_root(project: Project) -> Path:
    root = project.repo.root
    # A bare repository kept as `project/.bare` or `project/.git` goes by its project's name.
    anchor = root.parent if root.name in (".bare", ".git") else root
    template = os.path.expanduser(project.settings.root)
    name = anchor.name
    if project.settings.root == Settings().root and (outer := _superproject(project)):
        # Beside a submodule are the working files of its superproject.
        anchor, name = outer, f"{outer.name}-{name}"
    return (anchor / template.replace("{repo}", name)).resolve()


def _superproject(project: Project) -> Path | None:
    """The outermost checkout that has this repository as a submodule."""
    around = [it for it in project.repo.root.parents if (it / ".gitmodules").is_file()]
    outer = None
    inner = project.repo.root
    for checkout in around:
        declared = re.findall(r"(?m)^\s*path\s*=\s*(.*?)\s*$", read(checkout / ".gitmodules") or "")
        if inner in (checkout / path.strip('"') for path in declared):
            outer = inner = checkout
    return outer


def prepare_root(project: Project) -> Path:
    """The folder for new worktrees: the configured one or, failing that, in the data directory."""
    root = configured_root(project)
    try:
        _make_root(project, root)
    except OSError as error:
        from ramet.config.loading import user_data_dir

        folder = f"{project.repo.root.name}-{zlib.crc32(bytes(project.repo.common_dir)):08x}"
        wanted, root = root, (user_data_dir() / "worktrees" / folder).resolve()
        _make_root(project, root)
        project.notify(f"Cannot write to {wanted} ({error.strerror}); using {root}.")
    return root


def own_folder(root: Path) -> Path:
    """Where spares wait and removed trees are deleted."""
    return root / _OWN_FOLDER


def _make_root(project: Project, root: Path) -> None:
    own = own_folder(root)
    is_new = not root.exists()
    own.mkdir(parents=True, exist_ok=True)
    if not (os.access(root, os.W_OK) and os.access(own, os.W_OK)):
        raise PermissionError(13, "Permission denied")
    if any(os.path.exists(place / ".git") for place in (root, *root.parents)):
        # Keeps `git add -A` from staging worktrees in this checkout, or in one around it.
        ((root if is_new else own) / ".gitignore").write_text("*\n")
