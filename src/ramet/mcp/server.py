"""The MCP server: which tools there are, and what each may do."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import ValidationError

from ramet.errors import InvalidInput
from ramet.mcp.calls import Origin, as_handler, on_the_wire
from ramet.mcp.results import Result
from ramet.mcp.tools import finishing, looking, maintaining, starting
from ramet.text import some
from ramet.version import __version__

_INSTRUCTIONS = (
    "Git worktrees of the current repository. Start one with worktree_start, commit changes"
    " under its worktree_path, then land them with worktree_merge or remove it with"
    " worktree_cleanup. A failure has `error` and `hint`. A refusal protects the user's work:"
    " report it, and do not get around it with git."
)


def _hints(*, destroys: bool = False, network: bool = False) -> ToolAnnotations:
    return ToolAnnotations(read_only_hint=False, destructive_hint=destroys, open_world_hint=network)


_READS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)

TOOLS: dict[Callable[..., Result], ToolAnnotations] = {
    starting.worktree_start: _hints(network=True),
    starting.worktree_detect_ecosystems: _READS,
    starting.worktree_run_setup: _hints(network=True),
    looking.worktree_list: _READS,
    looking.worktree_status: _READS,
    looking.worktree_diff: _READS,
    looking.worktree_conflicts: _READS,
    finishing.worktree_merge: _hints(destroys=True, network=True),
    finishing.worktree_cleanup: _hints(destroys=True, network=True),
    finishing.worktree_restore: _hints(),
    maintaining.worktree_move: _hints(),
    maintaining.worktree_lock: _hints(),
    maintaining.worktree_unlock: _hints(),
    maintaining.worktree_repair: _hints(),
    maintaining.worktree_prune: _hints(destroys=True),
    maintaining.worktree_rename_branch: _hints(),
    maintaining.worktree_delete_branch: _hints(destroys=True, network=True),
}


class _Server(MCPServer[Any]):
    """Bad arguments fail like everything else. The SDK would drop a misspelt one in silence."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        schemas = {tool.name: tool.input_schema for tool in await self.list_tools()}
        known = list(schemas[name]["properties"] if name in schemas else arguments)
        if unknown := [key[:100] for key in arguments if key not in known]:
            problem = f"{name} has no argument {some(unknown)}."
        else:
            try:
                return await super().call_tool(name, arguments, context)
            except ToolError as error:
                if not isinstance(error.__cause__, ValidationError):
                    raise
                faults = error.__cause__.errors()
                problem = some([f"{fault['loc'][0]}: {fault['msg']}" for fault in faults]) + "."
        hint = f"Its arguments are: {', '.join(known) or 'none'}."
        return on_the_wire(Result().failing(InvalidInput(problem, hint)))


def serve(path: Path) -> None:
    """Answer on stdin and stdout until the client closes them."""
    origin = Origin(path)
    # A worktree in which a process sits counts as in use.
    os.chdir("/")
    server = _Server("ramet", version=__version__, instructions=_INSTRUCTIONS, log_level="WARNING")
    for tool, annotations in TOOLS.items():
        server.add_tool(as_handler(tool, origin), annotations=annotations)
    server.run()
