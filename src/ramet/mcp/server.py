"""The MCP server: which tools there are, and what each may do."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import ValidationError

from ramet.errors import InvalidInput, RametError
from ramet.mcp.calls import StartDirectory, as_handler, to_tool_result
from ramet.mcp.results import Result
from ramet.mcp.tools.agents import agent_send, agent_start, agent_stop, agent_wait
from ramet.mcp.tools.create import worktree_detect_ecosystems, worktree_run_setup, worktree_start
from ramet.mcp.tools.land import worktree_check, worktree_cleanup, worktree_merge, worktree_restore
from ramet.mcp.tools.manage import (
    worktree_delete_branch,
    worktree_lock,
    worktree_move,
    worktree_prune,
    worktree_rename_branch,
    worktree_repair,
    worktree_unlock,
)
from ramet.mcp.tools.status import worktree_conflicts, worktree_diff, worktree_list, worktree_status
from ramet.mcp.tools.sync import worktree_sync, worktree_undo
from ramet.service.project import Project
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
    worktree_start: _hints(network=True),
    worktree_detect_ecosystems: _READS,
    worktree_run_setup: _hints(network=True),
    worktree_list: _READS,
    worktree_status: _READS,
    worktree_diff: _READS,
    worktree_conflicts: _READS,
    worktree_check: _hints(network=True),
    worktree_merge: _hints(destroys=True, network=True),
    worktree_sync: _hints(network=True),
    worktree_undo: _hints(destroys=True, network=True),
    worktree_cleanup: _hints(destroys=True, network=True),
    worktree_restore: _hints(),
    worktree_move: _hints(),
    worktree_lock: _hints(),
    worktree_unlock: _hints(),
    worktree_repair: _hints(),
    worktree_prune: _hints(destroys=True),
    worktree_rename_branch: _hints(),
    worktree_delete_branch: _hints(destroys=True, network=True),
}
_AGENT_TOOLS: dict[Callable[..., Result], ToolAnnotations] = {
    agent_start: _hints(network=True),
    agent_send: _hints(network=True),
    agent_wait: _READS,
    agent_stop: _hints(),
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
        return to_tool_result(Result().failing(InvalidInput(problem, hint)))


def _may_lead_agents(start: StartDirectory) -> bool:
    try:
        return Project(start.path).settings.mcp_agents
    except RametError:
        return False  # Each call reports what is wrong.


def serve(path: Path) -> None:
    """Answer on stdin and stdout until the client closes them."""
    start = StartDirectory(path)
    # A worktree in which a process sits counts as in use.
    os.chdir("/")
    server = _Server("ramet", version=__version__, instructions=_INSTRUCTIONS, log_level="WARNING")
    for tool, annotations in (TOOLS | _AGENT_TOOLS if _may_lead_agents(start) else TOOLS).items():
        server.add_tool(as_handler(tool, start), annotations=annotations)
    server.run()
