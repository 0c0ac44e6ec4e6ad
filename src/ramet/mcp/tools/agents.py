"""Leading other agents. These tools exist only where the user's own config sets `mcp_agents`."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from ramet.errors import WorktreeForbidden
from ramet.mcp.calls import Call, Text, WorktreePath
from ramet.mcp.results import Result
from ramet.service import agents
from ramet.service.create import NewRequest
from ramet.service.project import Project, Worktree
from ramet.service.setup import reporting_installs

_Prompt = Annotated[str, Field(min_length=1, max_length=agents.LONGEST_PROMPT)]


class Agent(BaseModel):
    name: str = Field(description="Such as claude.")
    state: str = Field(description="starting, working, waiting, done, failed or stopped.")
    since: str
    message: str | None = Field(description="Its question, its last answer, or the error.")
    conversation: str | None
    queued: int


class WithAgent(BaseModel):
    name: str = Field(description="The worktree's.")
    worktree_path: str
    agent: Agent


class OfAgent(Result, WithAgent):
    pass


class Waited(Result):
    agents: list[WithAgent]
    timed_out: bool


def agent_start(
    call: Call,
    name: Annotated[Text, Field(description="A new or existing worktree, such as fix-login.")],
    prompt: _Prompt,
    agent: Annotated[Text | None, Field(description="Default: the user's setting.")] = None,
    base_branch: Annotated[Text | None, Field(description="Default: the current HEAD.")] = None,
    headless: Annotated[bool, Field(description="Run without permission questions.")] = False,
) -> OfAgent:
    """Start another coding agent in a worktree of its own, and return at once."""
    project = reporting_installs(_allowed(call), call.report)
    request = agents.StartRequest(NewRequest(name, base=base_branch), prompt, agent, headless)
    started = agents.start(project, request, ask=lambda found: [], cancel=call.cancel)
    return OfAgent(**_fields(started.worktree, started.agent))


def agent_send(call: Call, worktree_path: WorktreePath, text: _Prompt) -> OfAgent:
    """Queue an agent's next prompt. It never answers a permission question: only the user can."""
    project, worktree = _allowed(call), call.worktree(worktree_path)
    return OfAgent(**_fields(worktree, agents.send(project, worktree, text)))


def agent_wait(
    call: Call,
    worktree_paths: Annotated[list[WorktreePath], Field(min_length=1, max_length=1000)],
    any: Annotated[bool, Field(description="Return as soon as one is no longer working.")] = False,
    timeout: Annotated[float, Field(ge=0, le=86400, description="In seconds.")] = 600,
) -> Waited:
    """Wait until agents are done, have failed or wait for the user, and return what each said."""
    project, worktrees = _allowed(call), [call.worktree(it) for it in worktree_paths]
    timed_out = False
    try:
        agents.wait(project, worktrees, first=any, timeout=timeout, cancel=call.cancel)
    except agents.WaitTimedOut:
        timed_out = True
    found = [WithAgent(**_fields(it, agents.require_agent(project, it))) for it in worktrees]
    return Waited(agents=found, timed_out=timed_out)


def agent_stop(call: Call, worktree_path: WorktreePath) -> OfAgent:
    """End an agent's program. Its work stays, and agent_send resumes its conversation."""
    project, worktree = _allowed(call), call.worktree(worktree_path)
    return OfAgent(**_fields(worktree, agents.stop(project, worktree)))


def _allowed(call: Call) -> Project:
    """The setting may have changed since the server started."""
    if not call.project.settings.mcp_agents:
        raise WorktreeForbidden(
            "Leading agents over MCP is switched off.",
            "Only the user can allow it, with `mcp_agents = true` in their own config.",
        )
    return call.project


def _fields(worktree: Worktree, status: agents.AgentStatus) -> dict[str, Any]:
    return {"name": worktree.name, "worktree_path": str(worktree.path), "agent": status.to_dict()}
