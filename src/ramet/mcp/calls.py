"""One tool call: its repository, its progress and cancellation, and the shape of its answer."""

import asyncio
import inspect
import json
import os
import threading
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from ramet.errors import RametError, from_os_error
from ramet.mcp.results import Result
from ramet.service.project import Project, Worktree, find_worktree, open_project

# Clients that wait as long as progress arrives would otherwise give up on a quiet install.
_HEARTBEAT_SECONDS = 10

Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
WorktreePath = Annotated[Text, Field(description="A worktree's path, or its name or branch.")]


class StartDirectory:
    """Where the server was started. That may be a worktree, which may later be removed."""

    def __init__(self, start: Path) -> None:
        self._start = start.resolve()
        try:
            self._fallback = Project(start).repo.root
        except RametError:
            self._fallback = self._start  # Each call reports it; the user may yet run `git init`.

    @property
    def path(self) -> Path:
        return self._start if self._start.is_dir() else self._fallback


class Call:
    """The first argument of every tool."""

    def __init__(self, directory: Path, report: Callable[[str], object]) -> None:
        self.directory = directory
        self.report = report
        """Sends a line of progress, from any thread."""
        self.cancel = threading.Event()
        self.notices: list[str] = []

    @cached_property
    def project(self) -> Project:
        """Opened anew for each call, so that changed settings and trust apply at once."""
        return open_project(self.directory, self._notice)

    def path(self, text: str) -> Path:
        return Path(os.path.realpath(self.directory / os.path.expanduser(text)))

    def worktree(self, text: str, *, foreign: bool = False) -> Worktree:
        """A worktree of this repository. With `foreign`, also one that Ramet does not manage."""
        # A branch such as `feature/x` looks like a relative path, so there the disk decides.
        is_path = text.startswith(("/", "~", "../")) or (
            "/" in text and (self.path(text) / ".git").exists()
        )
        return find_worktree(self.project, self.path(text) if is_path else text, foreign=foreign)

    def _notice(self, message: str) -> None:
        self.notices.append(message)
        self.report(message)

    def answer(self, tool: Callable[..., Result], arguments: dict[str, Any]) -> CallToolResult:
        try:
            result = tool(self, **arguments)
        except RametError as error:
            result = Result().failing(error)
        except OSError as error:
            result = Result().failing(from_os_error(error))
        finally:
            if "project" in vars(self):
                self.project.store.close()
        result.messages = list(dict.fromkeys([*result.messages, *self.notices]))
        return to_tool_result(result)


def to_tool_result(result: Result) -> CallToolResult:
    data = result.model_dump(exclude={"error", "code", "hint"} if result.success else None)
    # A file name that is not UTF-8 cannot travel in JSON.
    text = json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()
    return CallToolResult(
        content=[TextContent(type="text", text=text)],
        structured_content=json.loads(text),
        is_error=not result.success,
    )


def as_handler(
    tool: Callable[..., Result], start: StartDirectory
) -> Callable[..., Awaitable[CallToolResult]]:
    """Run a blocking tool in a thread, under the signature from which the SDK makes its schemas."""

    async def handler(context: Context[Any, Any], **arguments: Any) -> CallToolResult:
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[str | None] = asyncio.Queue()
        call = Call(start.path, lambda it: loop.call_soon_threadsafe(lines.put_nowait, it))
        work = loop.run_in_executor(None, call.answer, tool, arguments)
        work.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            await _relay(lines, context)
        finally:
            # A cancelled call's thread lives on: installs and gates stop, git finishes its step.
            call.cancel.set()
        return work.result()

    signature = inspect.signature(tool)
    first, *rest = signature.parameters.values()
    parameters = [first.replace(name="context", annotation=Context), *rest]
    returns = Annotated[CallToolResult, signature.return_annotation]
    vars(handler)["__signature__"] = inspect.Signature(parameters, return_annotation=returns)
    handler.__annotations__ = {it.name: it.annotation for it in parameters} | {"return": returns}
    handler.__name__, handler.__doc__ = tool.__name__, inspect.getdoc(tool)
    return handler


async def _relay(lines: asyncio.Queue[str | None], context: Context[Any, Any]) -> None:
    sent = 0
    while True:
        try:
            line = await asyncio.wait_for(lines.get(), _HEARTBEAT_SECONDS)
        except TimeoutError:
            line = "Still working."
        if line is None:
            return
        sent += 1
        await context.report_progress(sent, message=line.encode(errors="replace").decode())
