"""What the API answers, as the OpenAPI document publishes it."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from ramet.server.colours import Spans
from ramet.service.project import Worktree
from ramet.service.runs import Ending, JobStatus, RunStatus
from ramet.service.status import NEEDS_USER, AgentStatus

Time = Annotated[
    datetime, PlainSerializer(lambda it: it.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), str)
]
Count = Annotated[int, BeforeValidator(lambda it: len(it) if isinstance(it, list) else it)]


class Answer(BaseModel):
    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _encodable(cls, fields: Any) -> Any:
        return _valid_unicode(fields)


def _valid_unicode(value: Any) -> Any:
    """A file's name need not be UTF-8, and one such name must not fail a whole answer."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_valid_unicode(key): _valid_unicode(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_valid_unicode(part) for part in value]
    return value


class ErrorResponse(BaseModel):
    """Some codes add fields, such as `details`, `missing_scopes` or `files`."""

    model_config = ConfigDict(extra="allow")
    code: str
    message: str
    hint: str | None = None


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    return {status: {"model": ErrorResponse} for status in statuses}


class WorktreeResponse(Answer):
    id: str = Field(description="The name of its directory.")
    path: str
    run_id: str | None
    task: str | None
    branch: str | None
    head: str | None
    base: str | None
    short_sha: str | None = Field(description="Of the base.")
    locked: bool
    lock_reason: str | None
    detached: bool
    no_checkout: bool
    prunable: bool
    prunable_reason: str | None
    created_at: Time | None

    @classmethod
    def of(cls, worktree: Worktree, **more: Any) -> Self:
        return cls.model_validate(worktree.to_dict() | more)


class WorkStatus(Answer):
    dirty: bool
    staged: Count
    modified: Count
    untracked: Count
    ahead: int
    behind: int
    insertions: int
    deletions: int
    files: int = Field(description="How many differ, binary ones included.")
    conflicts: list[str] = Field(description="The files that conflict with its target.")
    active_at: Time | None = Field(description="When it was last committed to or edited.")
    merged: bool
    operation: str | None = Field(description="An unfinished rebase, merge or the like.")


class AgentResponse(Answer):
    name: str
    state: str
    since: Time
    message: str | None = Field(description="Its question, its last answer, or what went wrong.")
    conversation: str | None
    headless: bool
    running: bool
    queued: int
    needs_user: bool

    @classmethod
    def of(cls, agent: AgentStatus) -> Self:
        return cls(**agent._asdict(), needs_user=agent.state in NEEDS_USER)


class CheckResponse(Answer):
    state: str
    message: str | None


class OperationOutcome(Answer):
    ok: bool
    status: str
    message: str
    hint: str | None = None
    files: list[str] = []
    commit: str | None = None
    target: str | None = None
    removed: bool = False


class OperationResponse(Answer):
    worktree: str
    name: str
    kind: Literal["merge", "check", "sync", "undo"]
    started_at: Time
    finished_at: Time | None
    lines: list[str] = Field(description="Its progress and warnings.")
    outcome: OperationOutcome | None = Field(description="Null while it runs.")


class WorktreeDetails(WorktreeResponse):
    name: str
    target: str | None = Field(description="The branch that a merge lands on.")
    run: str | None = Field(description="The run that made it.")
    status: WorkStatus | None = Field(description="Null when it cannot be read.")
    agent: AgentResponse | None
    check: CheckResponse | None
    operation: OperationResponse | None
    undoable: str | None = Field(description="`landing` or `sync`, if undo would take one back.")


class Overview(Answer):
    repository: str
    limit: int
    worktrees: list[WorktreeDetails]
    agents: list[str] = Field(description="The names of the known agents, the default first.")
    landed: list[OperationResponse] = Field(description="Those of worktrees that are gone.")


class Comparison(Answer):
    """What is left out was not compared, and an empty list of files means no conflict."""

    id: str
    name: str
    targets: dict[str, list[str]] = Field(description="By branch.")
    worktrees: dict[str, list[str]] = Field(description="By id.")


class NotSaved(Answer):
    folders: list[str]


class Diff(Answer):
    diff: str
    truncated: bool


class SetUp(Answer):
    success: bool
    ran: list[str]
    skipped: list[str]
    failed: list[str]
    messages: list[str]


class Pruned(Answer):
    status: Literal["pruned"]


class Repaired(Answer):
    status: Literal["repaired"]


class SnapshotResponse(Answer):
    id: str
    name: str
    commit: str
    head: str | None
    files: list[str] = Field(description="The first hundred that no commit holds.")
    file_count: int
    reason: str
    created_at: Time


class Discarded(Answer):
    snapshot: SnapshotResponse | None
    branch_deleted: bool


class Merged(Answer):
    name: str
    status: Literal["landed", "empty"]
    message: str
    target: str | None
    commit: str | None
    removed: bool
    branch_deleted: bool


class Checked(Answer):
    name: str
    status: Literal["passed", "failed", "conflict", "blocked", "empty"]
    message: str
    hint: str | None
    target: str | None
    files: list[str]
    reused: bool
    log: str | None
    """The end of the gate's output, after a failure."""


class Conflict(Answer):
    """`a` and `b` are worktrees' names, or a target branch."""

    a: str
    b: str
    files: list[str]
    auto: bool = Field(False, description="Whether on_conflict = 'auto' has an answer.")


class Usage(Answer):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None


class ItemCounts(Answer):
    total: int
    successful: int
    failed: int
    running: int
    not_landed: int


class QuestionResponse(Answer):
    id: str
    kind: Literal["decide", "pick"]
    text: str
    choices: list[str]
    warnings: list[str]
    asked_at: Time


class AttemptResponse(Answer):
    name: str
    item: str
    rival: int = Field(description="Its number among the attempts at its item.")
    agent: str | None
    status: str
    chosen: bool
    reason: str | None
    gate: str | None
    gate_log: str | None
    score: float | None
    files: int
    added: int
    removed: int
    seconds: float
    usage: Usage
    head: str | None
    snapshot: str | None


class RunResponse(Answer):
    id: str
    name: str
    mode: str
    status: RunStatus
    phase: str | None
    error: str | None
    hint: str | None
    worktree: str | None
    worktree_name: str = Field(description="Its `{id}` in the worktree routes.")
    branch: str | None
    target: str | None
    ending: Ending | None
    merged: bool
    items: ItemCounts
    usage: Usage
    created_at: Time
    finished_at: Time | None
    resets_at: Time | None = Field(description="When its agent's used-up plan resets.")
    active_seconds: float = Field(description="Without the waits for a resume or an answer.")
    question: QuestionResponse | None = Field(description="What it waits for at its terminal.")
    commit: str | None = Field(description="Where it landed. Not given in the list of runs.")
    attempts: list[AttemptResponse]


class ItemResponse(Answer):
    id: str
    label: str
    value: Any
    status: JobStatus
    attempts: int
    head: str | None
    snapshot: str | None
    leftovers: list[str]
    error: str | None
    reason: str | None = Field(description="The error, without the path of `gate_log`.")
    gate_log: str | None = Field(description="The name of the log of the gate that rejected it.")
    task: str | None
    needs: list[str]
    after: list[str]
    repairs: int
    usage: Usage
    started_at: Time | None
    finished_at: Time | None


class StepResponse(Answer):
    phase: str
    item: str | None
    number: int
    label: str
    status: str
    error: str | None
    usage: Usage
    started_at: Time
    finished_at: Time


class LogFile(Answer):
    name: str
    size: int


class LogPart(Answer):
    text: str
    offset: int
    next_offset: int = Field(description="Ask for this offset to read on.")
    size: int


class Screen(Answer):
    lines: list[Spans] = Field(description="Each in pieces, with the names of their styles.")
    cut: bool = Field(description="Whether the log has more before this.")


class TokenResponse(Answer):
    name: str
    scopes: list[str]
    expires_at: Time | None


class Health(Answer):
    status: Literal["ok"]
