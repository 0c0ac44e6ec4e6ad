"""Which worktrees exist: Ramet's records, and git's registrations that go with them.

Ramet's record is a row of the `worktrees` table, which only this module touches. A row is either
ready or holds the intent of an operation under way. A copy in the worktree's git directory lets
`repair` rebuild a lost database.

Git's registration is a folder in `<common git directory>/worktrees`. Git reads all of them whenever
it lists, adds or fetches, and fails on a half-written one. So they are made and listed under the
registry lock, and appear and vanish by one rename.
"""

import json
import os
import sqlite3
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from ramet import files, telemetry
from ramet.errors import GitError, WorktreeConflict, WorktreeNotFound
from ramet.git.links import MARKER, admin_of, tree_of
from ramet.process.environment import PROCESS_TAG
from ramet.project import Project
from ramet.text import nearest, printable, some
from ramet.worktrees.model import (
    Creating,
    Intent,
    Moving,
    Removing,
    SpareState,
    Worktree,
    WorktreeRecord,
)
from ramet.worktrees.names import configured_root

_SAME_IN_RECORD = WorktreeRecord.__annotations__.keys() - {"no_checkout", "path", "admin"}
_STATES = {Creating: "creating", Removing: "removing", Moving: "moving"}


class Checkout(NamedTuple):
    """An entry of `git worktree list`."""

    path: Path
    head: str | None
    branch: str | None
    bare: bool
    locked: bool
    lock_reason: str | None
    prunable_reason: str | None


def record_of(worktree: Worktree) -> WorktreeRecord:
    stored = worktree._asdict() | {"path": str(worktree.path), "admin": worktree.git_dir.name}
    return cast(WorktreeRecord, {key: stored[key] for key in WorktreeRecord.__annotations__})


def from_record(project: Project, record: sqlite3.Row | Mapping[str, Any]) -> Worktree:
    return Worktree(
        **{key: record[key] for key in _SAME_IN_RECORD},
        no_checkout=bool(record["no_checkout"]),
        path=Path(record["path"]),
        git_dir=admin_root(project) / record["admin"],
    )


def insert(project: Project, worktree: Worktree, intent: Creating | None = None) -> None:
    project.store.insert("worktrees", {**record_of(worktree), **_intent_columns(intent)})


def begin(project: Project, worktree: Worktree, intent: Intent) -> None:
    """Record an operation before it starts. The caller holds the lease."""
    project.store.execute(
        "UPDATE worktrees SET state = :state, path = :path, intent = :intent WHERE uid = :uid",
        {**record_of(worktree), **_intent_columns(intent)},
    )


def _intent_columns(intent: Intent | None) -> dict[str, str]:
    details = intent._asdict() if intent else {}
    if isinstance(intent, Removing) and intent.creation:
        details["creation"] = intent.creation._asdict()
    return {
        "state": _STATES[type(intent)] if intent else "ready",
        "intent": json.dumps({"process": PROCESS_TAG, **details}, default=os.fspath),
    }


def _parse_intent(state: str, stored: dict[str, Any]) -> Intent | None:
    def creating(it: dict[str, Any]) -> Creating:
        return Creating(Path(it["staging"]), it["head"], it["new_tip"])

    if state == "removing":
        slot, becomes = Path(stored["slot"]), SpareState(stored["becomes"])
        creation = creating(stored["creation"]) if stored["creation"] else None
        return Removing(slot, stored["head"], becomes, stored["doomed_tip"], creation)
    if state == "moving":
        return Moving(Path(stored["destination"]))
    return creating(stored) if state == "creating" else None


def read_intent(project: Project, uid: str) -> tuple[Worktree, Intent | None, str] | None:
    """The worktree, its operation under way, and the tag of the process that wrote the row."""
    for row in project.store.query("SELECT * FROM worktrees WHERE uid = ?", (uid,)):
        stored = json.loads(row["intent"])
        return from_record(project, row), _parse_intent(row["state"], stored), stored["process"]
    return None


def unfinished(project: Project, *, workers_too: bool = False) -> list[Worktree]:
    """The worktrees with an operation under way, creations first."""
    rows = project.store.query(
        "SELECT * FROM worktrees WHERE state != 'ready' OR (? AND kind = 'worker') ORDER BY state",
        (workers_too,),
    )
    return [from_record(project, row) for row in rows]


def retarget(project: Project, old: str, new: str) -> None:
    project.store.execute("UPDATE worktrees SET target = ? WHERE target = ?", (new, old))


def set_target(project: Project, worktree: Worktree, target: str) -> None:
    project.store.execute("UPDATE worktrees SET target = ? WHERE uid = ?", (target, worktree.uid))
    if is_registered(worktree):
        write_marker(worktree._replace(target=target))


def mark_ready(project: Project, worktree: Worktree) -> None:
    write_marker(worktree)
    project.store.execute(
        "UPDATE worktrees SET state = 'ready', path = :path, own_branch = :own_branch,"
        " target = :target WHERE uid = :uid",
        record_of(worktree),
    )


def set_owner(project: Project, worktree: Worktree, pid: int) -> None:
    """Hand an agent's worktree to another agent process, for which `gc` then waits."""
    project.store.execute(
        "UPDATE worktrees SET owner_pid = ?, created_at = ? WHERE uid = ?",
        (pid, time.time(), worktree.uid),
    )


def forget(project: Project, worktree: Worktree) -> None:
    project.store.execute("DELETE FROM worktrees WHERE uid = ?", (worktree.uid,))


def recorded(project: Project, *, ready_only: bool = True) -> list[Worktree]:
    """The stored worktrees, without asking git about them."""
    rows = project.store.query("SELECT * FROM worktrees ORDER BY created_at")
    return [from_record(project, row) for row in rows if row["state"] == "ready" or not ready_only]


def is_registered(worktree: Worktree) -> bool:
    """False once git has dropped it, even if another worktree's registration has its name now."""
    return marked_record(worktree.git_dir).get("uid") == worktree.uid


def list_worktrees(project: Project, all: bool = False) -> list[Worktree]:
    """With `all`, also map workers, the main checkout and trees that Ramet did not make."""
    places = {"worktree.root": configured_root(project), "worktree.repo_root": project.repo.root}
    with telemetry.span("git.worktree.list", places) as span:
        found = _current(project, all)
        span["worktree.list.count"] = len(found)
    return found


def _current(project: Project, all: bool) -> list[Worktree]:
    with registry_lock(project):
        ready, changing = recorded(project), unfinished(project)
        live = {checkout.path: checkout for checkout in checkouts(project)}
    found = []
    for worktree in ready:
        # Use the path that git has, since the user may have run `git worktree move`.
        path = tree_of(worktree.git_dir) if is_registered(worktree) else None
        if path in live:
            found.append(_with_checkout(worktree, live.pop(path)))
        elif worktree.path.exists() and worktree.path not in live:
            found.append(worktree._replace(prunable_reason="git no longer knows it"))
    if not all:
        return [worktree for worktree in found if worktree.kind != "worker"]
    busy = {tree_of(worktree.git_dir) for worktree in changing}
    others = [it for it in live.values() if not it.bare and it.path not in busy]
    return [*(_foreign(project, checkout) for checkout in others), *found]


def _with_checkout(worktree: Worktree, checkout: Checkout) -> Worktree:
    missing = None if checkout.path.exists() else "its folder is missing"
    return worktree._replace(
        path=checkout.path,
        head=checkout.head,
        branch=checkout.branch,
        locked=checkout.locked,
        lock_reason=checkout.lock_reason,
        prunable_reason=missing or checkout.prunable_reason,
    )


def _foreign(project: Project, checkout: Checkout) -> Worktree:
    git_dir = admin_of(checkout.path) or project.repo.common_dir
    blank = Worktree(
        "", checkout.path.name, "", "foreign", checkout.path, git_dir, None, "", "", None
    )
    return _with_checkout(blank, checkout)


def find_worktree(project: Project, handle: str | Path, foreign: bool = False) -> Worktree:
    """By exact name, id, branch or path; never by prefix."""
    handle = str(handle)
    everything = _current(project, all=True)
    path = None
    if ("/" in handle or handle in (".", "..")) and "\0" not in handle:
        path = project.repo.checkout if handle == "." else Path(handle).resolve()
    matches = [it for it in everything if handle in _handles(it) or it.path == path]
    managed = [it for it in matches if it.kind != "foreign"]
    matches = managed or matches
    if len(matches) > 1:
        raise WorktreeConflict(
            f"'{handle}' matches several worktrees: {some([it.id for it in matches], 20)}.",
            "Name one of them by that id.",
        )
    if managed or (matches and foreign):
        return matches[0]
    if matches:
        is_main = matches[0].path == project.repo.main_checkout
        raise WorktreeNotFound(
            f"{matches[0].path} is {'the main checkout' if is_main else 'not managed by Ramet'}.",
            "See `ramet ls` for the worktrees." if is_main else "Take it over with `ramet adopt`.",
        )
    raise WorktreeNotFound(
        f"No worktree is named '{printable(handle)}'.", _advice(project, handle, everything)
    )


def _handles(worktree: Worktree) -> tuple[str | None, ...]:
    return worktree.name, worktree.id, worktree.branch, worktree.own_branch


def _advice(project: Project, handle: str, worktrees: list[Worktree]) -> str:
    from ramet.worktrees.snapshots.catalogue import list_snapshots

    if any(snapshot.name == printable(handle) for snapshot in list_snapshots(project)):
        return f"It was removed. To get it back: ramet restore {shell_word(handle)}"
    guess = nearest(handle, (it.name for it in worktrees if it.kind != "foreign"))
    return f"Did you mean '{guess}'?" if guess else "See `ramet ls` for the names."


def shell_word(text: str | Path) -> str:
    """A name as it must be typed in a suggested command."""
    import shlex

    return shlex.quote(str(text))


def refreshed(project: Project, worktree: Worktree) -> Worktree:
    for current in _current(project, all=True):
        if current.uid == worktree.uid:
            return current
    raise WorktreeNotFound(f"The worktree '{worktree.name}' is gone.", "See `ramet restore`.")


def require_present(worktree: Worktree) -> None:
    if worktree.prunable:
        name = shell_word(worktree.name)
        raise WorktreeConflict(
            f"The worktree '{worktree.name}' cannot be used: {worktree.prunable_reason}.",
            f"If it was moved, run `ramet repair NEW_PATH`. Otherwise run `ramet rm {name}`,"
            f" and `ramet restore {name}` to get its commits back.",
        )


def registry_lock(project: Project) -> AbstractContextManager[bool]:
    return project.store.lock("registry").held()


def admin_root(project: Project) -> Path:
    return project.repo.common_dir / "worktrees"


def checkouts(project: Project) -> list[Checkout]:
    """Every checkout that git knows, the main one first."""
    try:
        with registry_lock(project):
            listing = project.repo.git.text("worktree", "list", "--porcelain", "-z")
    except GitError as error:
        raise GitError(error.message, "Run: ramet repair") from None
    found = []
    for block in filter(None, listing.split("\0\0")):
        fields = dict(line.partition(" ")[::2] for line in block.split("\0"))
        found.append(
            Checkout(
                Path(fields["worktree"]),
                fields["HEAD"] if fields.get("HEAD", "").strip("0") else None,
                fields.get("branch", "").removeprefix("refs/heads/") or None,
                "bare" in fields,
                "locked" in fields,
                fields.get("locked") or None,
                fields.get("prunable"),
            )
        )
    if project.repo.main_checkout:  # With --separate-git-dir, git names the wrong folder.
        found[0] = found[0]._replace(path=project.repo.main_checkout)
    return found


def register(project: Project, worktree: Worktree, staging: Path, branch: str | None) -> None:
    """Tell git of an empty tree in `staging`, at its `head`: on this branch, or detached."""
    assert worktree.head
    # Git names a registration after the tree's folder, so the tree starts under that name.
    tree = staging / worktree.git_dir.name
    with registry_lock(project):
        if project.repo.config.get("extensions.refstorage", "files") == "files":
            if branch:
                _require_not_checked_out(project, branch)
            _write_registration(project, worktree.git_dir, tree, branch, worktree.head)
        else:
            project.repo.git.run(
                "worktree", "add", "--quiet", "--no-checkout", *([] if branch else ["--detach"]),
                "--", tree, branch or worktree.head, config={"worktree.useRelativePaths": "false"},
            )  # fmt: skip
    # git-crypt looks for its keys in each worktree's own git directory.
    if (project.repo.common_dir / "git-crypt").is_dir():
        (worktree.git_dir / "git-crypt").symlink_to("../../git-crypt")


def _write_registration(
    project: Project, git_dir: Path, tree: Path, branch: str | None, commit: str
) -> None:
    """What `git worktree add --no-checkout` writes, but put in place by one rename.

    Git's own way shows a null HEAD for a moment, on which a parallel fetch or gc fails.
    """
    repo, draft = project.repo, _aside(project, git_dir)
    files.delete(draft)
    (draft / "logs").mkdir(parents=True)
    (draft / "refs").mkdir()
    head = f"ref: refs/heads/{branch}" if branch else commit
    when = f"{int(time.time())} {time.strftime('%z')}"
    (draft / "logs/HEAD").write_text(
        f"{'0' * len(commit)} {commit} Ramet <ramet@localhost> {when}\n"
    )
    (draft / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
    (draft / "commondir").write_text("../..\n")
    point_at_tree(draft, tree)
    # Like git, hand on the main checkout's sparse patterns and its own settings.
    patterns, config = repo.common_dir / "info/sparse-checkout", repo.common_dir / "config.worktree"
    if repo.is_true("core.sparsecheckout") and patterns.exists():
        (draft / "info").mkdir()
        (draft / "info/sparse-checkout").write_bytes(patterns.read_bytes())
    if repo.is_true("extensions.worktreeconfig") and config.exists():
        (draft / config.name).write_bytes(config.read_bytes())
        for key in ("core.bare", "core.worktree"):
            repo.git.run("config", "--file", draft / config.name, "--unset-all", key, ok=(0, 5))
    tree.mkdir(parents=True, exist_ok=True)
    point_at_admin(tree, git_dir)
    git_dir.parent.mkdir(exist_ok=True)
    try:
        draft.rename(git_dir)
    except FileNotFoundError:  # `git worktree prune` deletes the folder while it is empty.
        git_dir.parent.mkdir(exist_ok=True)
        draft.rename(git_dir)


def _require_not_checked_out(project: Project, branch: str) -> None:
    if place := checked_out_at(project, branch):
        raise WorktreeConflict(
            f"The branch '{branch}' is checked out at {place}.",
            f"Work there, or branch from it: --base {shell_word(branch)}",
        )


def checked_out_at(project: Project, branch: str) -> Path | None:
    """As for git, a branch that is being rebased or bisected counts as checked out."""
    repo = project.repo
    if (repo.common_dir / "reftable").is_dir():  # There, HEAD is no file that can be read.
        return next((it.path for it in checkouts(project) if it.branch == branch), None)
    linked = [Path(entry) for entry in files.entries(admin_root(project))]
    notes = ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
    spellings = (f"ref: refs/heads/{branch}", f"refs/heads/{branch}", branch)
    for git_dir in [*linked, *([] if repo.is_true("core.bare") else [repo.common_dir])]:
        if any(files.read(git_dir / note) in spellings for note in notes):
            return tree_of(git_dir) or repo.root
    return None


def _aside(project: Project, git_dir: Path) -> Path:
    """Where a registration is while git must not see it."""
    return project.store.directory / f"unregistered-{git_dir.name}"


def write_marker(worktree: Worktree) -> None:
    files.write_atomically(worktree.git_dir / MARKER, json.dumps(record_of(worktree)))


def marked_record(git_dir: Path) -> dict[str, Any]:
    with suppress(ValueError):
        return dict(json.loads(files.read(git_dir / MARKER) or ""))
    return {}


def point_at_admin(tree: Path, git_dir: Path) -> None:
    files.write_atomically(tree / ".git", f"gitdir: {git_dir}\n")


def point_at_tree(git_dir: Path, tree: Path) -> None:
    files.write_atomically(git_dir / "gitdir", f"{tree}/.git\n")


def verify_identity(worktree: Worktree) -> None:
    """Refuse a folder that now belongs to another repository, as after `cp -r` of this one."""
    actual = admin_of(worktree.path)
    elsewhere = actual is not None and actual != worktree.git_dir.resolve() and actual.exists()
    if elsewhere or (worktree.path / ".git").is_dir() or worktree.path.is_symlink():
        raise WorktreeConflict(
            f"{worktree.path} is no longer this repository's worktree '{worktree.name}'.",
            "Ramet leaves it alone. Use Ramet from the repository that it belongs to.",
        )


def unregister(project: Project, git_dir: Path) -> None:
    aside = _aside(project, git_dir)
    if git_dir.exists():
        files.delete(aside)
        with registry_lock(project):
            git_dir.rename(aside)
    files.delete(aside)
