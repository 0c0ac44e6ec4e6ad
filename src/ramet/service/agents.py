"""`start`, `attach`, `send`, `peek`, `stop` and `wait`. An agent's words come back as raw text."""

import threading
from typing import TYPE_CHECKING, NamedTuple

from ramet.agents.live import control, tmux
from ramet.agents.live.control import LONGEST_PROMPT, WaitTimedOut, wait
from ramet.agents.live.tmux import LEAVE
from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput, NotFound, WorktreeNotFound
from ramet.project import Project
from ramet.worktrees import conversations, registry
from ramet.worktrees.conversations import AgentStatus, agent_of, all_agents
from ramet.worktrees.model import Worktree

if TYPE_CHECKING:
    from ramet.service.create import Created, NewRequest
    from ramet.setup.detect.choose import Ask
    from ramet.worktrees.turns import Turn

__all__ = [
    "LEAVE",
    "LONGEST_PROMPT",
    "AgentStatus",
    "WaitTimedOut",
    "agent_of",
    "all_agents",
    "peek",
    "wait",
]


class StartRequest(NamedTuple):
    worktree: "NewRequest"
    """Only its name counts if that worktree exists."""
    prompt: str | None = None
    agent: str | None = None
    """Defaults to the worktree's last agent, and then to the setting."""
    headless: bool = False
    sandbox: bool = False
    setup: SetupMode | None = None


class Started(NamedTuple):
    worktree: Worktree
    agent: AgentStatus
    created: "Created | None"
    """None if the worktree was there already."""


def start(
    project: Project,
    request: StartRequest,
    *,
    ask: "Ask | None" = None,
    cancel: threading.Event | None = None,
) -> Started:
    """Start an agent in the background. All that can be refused is, before a worktree is made."""
    from ramet.service.create import new

    prompt = None if request.prompt is None else control.clean_prompt(request.prompt)
    worktree = _existing(project, request.worktree)
    former = worktree and agent_of(project, worktree)
    agent = request.agent or (former.name if former else project.settings.agent)
    sandbox = request.sandbox or project.settings.sandbox or bool(former and former.sandbox)
    control.check_can_run(project, agent, sandbox=sandbox)
    headless = request.headless or not tmux.is_installed()
    if headless and not request.headless:
        project.notify("tmux is not installed, so the agent runs headless and asks no permission.")
    if "notify" in project.settings.untrusted:
        project.notify("The notify command of .ramet.toml will not run before: ramet trust")
    created = None
    if not worktree:
        created = new(project, request.worktree, request.setup, ask=ask, cancel=cancel)
        worktree = created.worktree
    status = control.start(project, worktree, agent, prompt, headless=headless, sandbox=sandbox)
    return Started(worktree, status, created)


def _existing(project: Project, request: "NewRequest") -> Worktree | None:
    if request.task != "work":
        same = (it for it in registry.list_worktrees(project) if it.name == request.name)
        found = next((it for it in same if it.task == request.task), None)
    else:
        try:
            found = registry.find_worktree(project, request.name)
        except WorktreeNotFound:
            if request.name in (".", ".."):
                raise
            found = None
    if found and request != type(request)(request.name, request.task):
        raise InvalidInput(
            f"The worktree '{found.name}' exists, so the options for making one do not apply.",
            "Leave them out, or choose another name.",
        )
    return found


def send(project: Project, worktree: Worktree, text: str) -> AgentStatus:
    """Queue the next turn of the conversation, and resume the agent if it is not running."""
    _take_over_from_killed_run(project, worktree)
    return control.send(project, worktree, text)


def peek(project: Project, worktree: Worktree) -> str:
    """Its screen, or else what it is doing or last said."""
    _take_over_from_killed_run(project, worktree)
    return control.peek(project, worktree)


def require_agent(project: Project, worktree: Worktree) -> AgentStatus:
    _take_over_from_killed_run(project, worktree)
    return control.require_agent(project, worktree)


def _take_over_from_killed_run(project: Project, worktree: Worktree) -> None:
    """A run hands its conversation to its worktree as it ends, which a killed one never did."""
    agent = worktree.run and agent_of(project, worktree)
    if not worktree.run or (agent and agent.message != conversations.WITH_ITS_RUN):
        return
    from ramet.workflow.runs import conversation_to_keep, run_lock
    from ramet.workflow.terms import run_terms
    from ramet.worktrees.environment import stop_processes

    found = conversation_to_keep(project, worktree.run)
    if found and not run_lock(project, worktree.run).is_held():
        stop_processes(worktree)  # Its agent may have outlived it, in that same conversation.
        sandbox = run_terms(project, worktree).sandbox or project.settings.sandbox
        conversations.record_conversation(
            project, worktree, found.agent, found.id, sandbox=sandbox, state="stopped",
            moved_from=found.directory,
        )  # fmt: skip


def attach(project: Project, worktree: Worktree) -> AgentStatus:
    """Hand the terminal to the agent until the user leaves. A stopped agent is resumed."""
    from ramet.service.agent_keeper import after_turn

    _take_over_from_killed_run(project, worktree)
    return control.attach(project, worktree, after_turn)


def stop(project: Project, worktree: Worktree) -> AgentStatus:
    """End the agent's program and all that it started. Its conversation and its queue stay."""
    require_agent(project, worktree)
    conversations.stop_agent(project, worktree)
    return require_agent(project, worktree)


def has_program(project: Project, worktree: Worktree) -> bool:
    """Whether `stop` would end anything."""
    agent = agent_of(project, worktree)
    return bool(agent and (agent.running or conversations.is_orphaned(project, worktree.uid)))


def longest_waiting(project: Project) -> Worktree:
    """The agent with the oldest question; else the one that has been failed or done longest."""
    agents = all_agents(project)
    order = ["waiting", "failed", "done", "working", "starting", "stopped"]
    candidates = [it for it in registry.list_worktrees(project) if it.uid in agents]
    if not candidates:
        raise NotFound("There is no agent.", 'Start one with: ramet start NAME "PROMPT"')
    return min(candidates, key=lambda it: (order.index(agents[it.uid].state), agents[it.uid].since))


def latest_turns(project: Project, worktree: Worktree, count: int = 20) -> "list[Turn]":
    """Oldest first."""
    from ramet.worktrees import turns

    return turns.latest_turns(project, worktree, count)
