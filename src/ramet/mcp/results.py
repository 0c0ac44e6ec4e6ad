"""What the tools return. The first thirteen keep worktree-manager's field names."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ramet.config.settings import SetupMode
from ramet.errors import RametError


def _only_success_is_certain(schema: dict[str, Any]) -> None:
    # Clients check failures against the tool's schema too.
    schema["required"] = ["success"]


class Result(BaseModel):
    model_config = ConfigDict(json_schema_extra=_only_success_is_certain)

    success: bool = True
    error: str | None = None
    code: str | None = None
    hint: str | None = None
    messages: list[str] = []

    def failing(self, error: RametError) -> Self:
        """This result as a failure, which still tells what had been done by then."""
        why = {"error": error.message, "code": error.code, "hint": error.hint}
        return self.model_copy(update={"success": False, **why})


class OfWorktree(Result):
    worktree_path: str


class Started(OfWorktree):
    name: str
    branch: str | None
    setup_mode: SetupMode
    auto_run_setup: Literal["prompt", "auto", "all", False]
    setup_complete: bool = Field(description="Set-up ran and succeeded, or none is needed.")
    setup_messages: list[str]
    next_steps: list[str]
    ports: dict[str, str] = Field(description="Variables with ports that are this worktree's own.")


class Counts(BaseModel):
    uncommitted_changes: int
    untracked_files: int
    ahead: int
    behind: int


class Listed(BaseModel):
    name: str
    path: str
    branch: str = Field(description="`unknown` if HEAD is detached.")
    is_main: bool
    managed: bool = Field(description="Whether Ramet made or adopted it.")
    exists: bool
    commit: str | None
    locked: bool
    lock_reason: str | None
    status: Counts | None


class Listing(Result):
    worktrees: list[Listed]


class Status(OfWorktree):
    branch: str
    is_main: bool
    exists: bool
    status: Counts | None
    summary: list[str]


class CleanedUp(OfWorktree):
    branch: str | None
    merged: bool = False
    removed: bool = False
    branch_deleted: bool = False
    next_steps: list[str] = []


class Moved(Result):
    current_path: str
    new_path: str


class Locked(OfWorktree):
    locked: bool
    reason: str | None


class Unlocked(OfWorktree):
    unlocked: bool


class Repaired(OfWorktree):
    repaired: bool


class Pruned(Result):
    pruned: list[str]
    errors: list[str]


class Renamed(OfWorktree):
    old_name: str
    new_name: str


class BranchDeleted(Result):
    branch_name: str
    deleted_local: bool
    deleted_remote: bool
    warnings: list[str]


class Ecosystem(BaseModel):
    id: str = Field(description="Selects exactly this one in worktree_run_setup.")
    name: str
    package_manager: str
    command: str
    description: str
    directory: str


class Detected(Result):
    count: int
    ecosystems: list[Ecosystem]


class SetUp(Result):
    ran: list[str]
    skipped: list[str]
    failed: list[str]


class Diff(OfWorktree):
    diff: str
    truncated: bool


class Merged(OfWorktree):
    status: str = Field(description="landed, empty, conflict, rejected or blocked.")
    merged: bool
    gated: bool = Field(description="Whether a gate was set.")
    target_branch: str | None
    commit: str | None
    files: list[str] = Field(description="The files that conflict.")
    log: str | None = Field(description="The path of the gate's output.")
    removed: bool
    branch_deleted: bool


class Synced(BaseModel):
    name: str
    status: str = Field(description="synced, current, skipped, conflict or blocked.")
    target: str | None
    commit: str | None
    files: list[str] = Field(description="The files that conflict.")


class SyncResults(Result):
    worktrees: list[Synced]


class Undone(BaseModel):
    name: str
    kind: str = Field(description="landing or sync.")
    status: str = Field(description="undone, conflict, rejected or blocked.")
    commit: str | None
    path: str | None = Field(description="Of the worktree.")
    files: list[str]
    log: str | None = Field(description="The path of the gate's output.")


class UndoResults(Result):
    undone: list[Undone]


class Checked(OfWorktree):
    status: str = Field(description="passed, failed, conflict, blocked or empty.")
    passed: bool
    reused: bool = Field(description="Whether the same tree had already passed.")
    target_branch: str | None
    files: list[str] = Field(description="The files that conflict, or are protected.")
    log: str | None = Field(description="The path of the gate's output.")


class Collision(BaseModel):
    a: str
    b: str = Field(description="Another worktree, or the target branch.")
    files: list[str]
    auto: bool = Field(False, description="Whether on_conflict = 'auto' has an answer.")


class Conflicts(Result):
    conflicts: list[Collision]
    order: list[str] = Field(description="A good order in which to merge.")


class Snapshot(BaseModel):
    id: str
    name: str
    reason: str
    created_at: str


class Restored(Result):
    worktree_path: str | None = None
    branch: str | None = None
    snapshots: list[Snapshot] = []
