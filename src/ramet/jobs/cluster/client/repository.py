"""What of the user's repository can travel, and what cannot."""

import hashlib
import os
import re
from pathlib import Path

from ramet import files
from ramet.errors import RametError
from ramet.jobs.cluster.protocol import RepositoryInfo
from ramet.project import Project
from ramet.text import some
from ramet.worktrees.changes.index import Index
from ramet.worktrees.model import Worktree
from ramet.worktrees.names import slug

_WITHOUT_CLUSTER = "Run it on this machine: start it again without --cluster."
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
# These decide what a commit holds.
_CONTENT_SETTINGS = ("core.autocrlf", "core.eol", "core.safecrlf", "i18n.commitencoding")


def require_portable(project: Project, parent: Worktree) -> None:
    """Refuse a repository that a bundle cannot bring to a worker whole."""
    if stored := _filtered(parent, "lfs"):
        raise RametError(
            f"Git LFS files cannot travel to a cluster: {some(stored, 3)}.", _WITHOUT_CLUSTER
        )
    has_submodules = project.settings.submodules and (parent.path / ".gitmodules").exists()
    if has_submodules and (paths := sorted(Index(parent.git).gitlinks)):
        raise RametError(
            f"Submodules cannot travel to a cluster: {some(paths, 3)}.",
            "If the items can do without them, set `submodules = false` in .ramet.toml.",
        )
    if any(re.fullmatch(r"remote\..*\.promisor", key) for key in project.repo.config):
        listed = parent.git.run("rev-list", "--objects", "--quiet", "--missing=print", "HEAD")
        if listed.lines:
            raise RametError(
                "A partial clone cannot travel to a cluster, since it lacks part of its history.",
                "Use a full or a shallow clone (--depth), made without --filter.",
            )


def filters_in_use(project: Project, parent: Worktree) -> list[str]:
    """Without one of these, such as git-crypt, a worker would commit other content."""
    keys = (re.fullmatch(r"filter\.([\w-]+)\.(clean|process)", key) for key in project.repo.config)
    return [name for name in sorted({key[1] for key in keys if key}) if _filtered(parent, name)]


def warn_of_what_stays(project: Project) -> None:
    repo = project.repo
    folder = repo.config.get("core.hookspath")
    if not _is_relative(folder):
        hooks = Path(os.path.expanduser(folder or repo.common_dir / "hooks"))
        if active := [name for name in _COMMIT_HOOKS if os.access(hooks / name, os.X_OK)]:
            project.notify(
                f"Warning: the git hooks in {hooks} do not run on workers: {some(active)}."
            )
    if repo.is_true("commit.gpgsign"):
        project.notify(
            "Warning: your signing key stays here. Items' commits are signed only where a "
            "worker's own git config says so."
        )


def describe_repository(
    project: Project, parent: Worktree, run: str, target: str | None
) -> RepositoryInfo:
    repo = project.repo
    head = parent.git.head()
    refs = repo.refs(f"--merged={head}", "refs/tags") | {f"refs/ramet/received/{run}-start": head}
    if target and (tip := repo.branch_tip(target)):
        refs[f"refs/heads/{target}"] = tip
    texts = {
        "info/exclude": _with_global(project, "core.excludesfile", "ignore", "info/exclude"),
        "info/attributes": files.read(repo.common_dir / "info/attributes") or "",
    }
    if boundary := files.read(repo.common_dir / "shallow"):
        texts["shallow"] = boundary
    # A copy cannot be deepened, so a clone with another boundary gets another copy.
    digest = hashlib.sha256(f"{_clone_id(project)} {boundary}".encode()).hexdigest()
    name = f"{slug(repo.root.name)}-{digest[:16]}"
    return RepositoryInfo(
        name, "sha1" if len(head) == 40 else "sha256", _config(project), texts, refs
    )


def _config(project: Project) -> dict[str, str]:
    repo = project.repo
    config = {key: repo.config[key] for key in _CONTENT_SETTINGS if key in repo.config}
    if _is_relative(hooks := repo.config.get("core.hookspath")):
        config["core.hookspath"] = str(hooks)
    git = repo.git.with_env(**repo.identity_fallback)
    for role in ("committer", "author"):
        name, _, rest = git.text("var", f"GIT_{role.upper()}_IDENT").partition(" <")
        for section in (role, "user"):
            config |= {f"{section}.name": name, f"{section}.email": rest.partition(">")[0]}
    return config


def _with_global(project: Project, setting: str, default: str, own: str) -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    users = os.path.expanduser(project.repo.config.get(setting, f"{folder}/git/{default}"))
    parts = (files.read(project.repo.root / users), files.read(project.repo.common_dir / own))
    return "\n".join(filter(None, parts))


def _clone_id(project: Project) -> str:
    file = project.state_dir / "cluster-id"
    with project.store.lock("cluster-id").held():
        if not file.exists():
            files.write_atomically(file, os.urandom(16).hex())
    return file.read_text()


def _filtered(parent: Worktree, name: str) -> list[str]:
    git = parent.git.with_env(GIT_LITERAL_PATHSPECS="0")
    return git.run("ls-files", "-z", "--", f":(attr:filter={name})").fields


def _is_relative(hooks: str | None) -> bool:
    return bool(hooks) and not str(hooks).startswith(("/", "~"))
