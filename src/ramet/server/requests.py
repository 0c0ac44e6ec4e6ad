"""What callers send."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ramet.service.merge import Strategy

_WITHOUT_NUL = r"^[^\x00]*$"

Name = Annotated[str, Field(min_length=1, max_length=1024, pattern=_WITHOUT_NUL)]
Prose = Annotated[str, Field(max_length=4096, pattern=_WITHOUT_NUL)]
# `OriginCheck` leaves `/` and `%` escaped, so that routing sees one segment.
Handle = Annotated[str, AfterValidator(unquote), Path(description="Matched exactly.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class CreateRequest(Body):
    run_id: Name = Field(description="The worktree's name.", examples=["job-1"])
    task: Name = Field(examples=["fix-login"])
    base: Name = Field(description="A branch, tag or commit.", examples=["main"])
    detach: bool = False
    no_checkout: bool = False
    lock: bool = False
    lock_reason: Prose | None = Field(default=None, description="Any string implies `lock`.")


class SetupRequest(Body):
    only: list[Name] | None = Field(
        default=None, max_length=1000, description="Ecosystems or directories. Default: all."
    )


class LockRequest(Body):
    reason: Prose | None = None


class PruneRequest(Body):
    expire: Name | None = Field(default=None, description="An age.", examples=["14d"])


class MergeRequest(Body):
    strategy: Strategy | None = Field(default=None, description="By default, the setting.")
    into: Name | None = Field(
        default=None, description="A branch, in place of the recorded target."
    )
    commit: bool = Field(default=False, description="Commit uncommitted changes first.")
    keep: bool = Field(default=False, description="Keep the worktree afterwards.")
    message: Prose | None = Field(default=None, description="Of the merge or squash commit.")
