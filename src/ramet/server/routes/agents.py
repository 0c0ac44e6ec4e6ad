"""Starting agents, talking to them, and sending them review comments."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from ramet.server.colours import Spans, terminal_lines
from ramet.server.guard import GuardedRoute, needs
from ramet.server.markdown import Nodes, formatted
from ramet.server.requests import Body, Handle, Name
from ramet.server.responses import AgentResponse, Answer, Time, WorktreeDetails, failures
from ramet.server.routes.status import details
from ramet.server.state import CurrentServer, ProjectToChange, ProjectToRead
from ramet.service import agents, review
from ramet.service.create import NewRequest
from ramet.service.project import find_worktree
from ramet.service.review import Side

router = APIRouter(tags=["agents"], route_class=GuardedRoute, responses=failures(404, 409))

_READ, _WRITE = needs("worktrees:read"), needs("agents:write")
Prompt = Annotated[str, Field(min_length=1, max_length=agents.LONGEST_PROMPT)]
Remark = Annotated[str, Field(max_length=20_000)]


class StartRequest(Body):
    name: Name = Field(description="Of the worktree, which is made unless it exists.")
    prompt: Prompt | None = None
    agent: Name | None = Field(default=None, description="A built-in or configured agent's name.")
    headless: bool = False
    sandbox: bool = Field(default=False, description="Confine it, whatever the setting says.")
    base: Name | None = Field(default=None, description="Where a new worktree starts.")


class MessageRequest(Body):
    text: Prompt


class CommentRequest(Body):
    path: Annotated[str, Field(min_length=1, max_length=4096)]
    line: int = Field(ge=1, le=1 << 31)
    text: Remark
    side: Side = Field(default="new", description="`old` for a removed line.")
    code: Remark | None = Field(default=None, description="By default, that line as it is now.")


class EditRequest(Body):
    text: Remark


class ReviewRequest(Body):
    note: Remark = Field(default="", description="Goes before the comments.")


class TurnResponse(Answer):
    number: int
    prompt: str
    answer: str | None
    formatted: Nodes = Field(description="The answer's Markdown: texts, and `[tag, *nodes]`.")
    state: str | None = Field(description="How it ended; null while it runs or if it was cut off.")
    started_at: Time
    ended_at: Time | None


class Conversation(Answer):
    agent: AgentResponse
    turns: list[TurnResponse] = Field(description="The latest 20, oldest first.")
    screen: list[Spans] = Field(description="What it shows, while it is in a turn.")


class CommentResponse(Answer):
    id: int
    path: str
    side: Side
    line: int
    code: str
    text: str
    created_at: Time
    sent_at: Time | None = Field(description="Null for a draft.")


@router.post("/agents", status_code=201, openapi_extra=_WRITE)
def start_agent(
    body: StartRequest, project: ProjectToChange, server: CurrentServer
) -> WorktreeDetails:
    """Answers once the worktree is set up and its agent is starting."""
    worktree = NewRequest(body.name, base=body.base)
    request = agents.StartRequest(worktree, body.prompt, body.agent, body.headless, body.sandbox)
    return details(project, [agents.start(project, request, cancel=server.stopping).worktree])[0]


@router.get("/agents/{id}", openapi_extra=_READ)
def get_conversation(id: Handle, project: ProjectToRead) -> Conversation:
    """The agent of that worktree, and its latest turns."""
    worktree = find_worktree(project, id)
    agent, turns = agents.require_agent(project, worktree), agents.latest_turns(project, worktree)
    return Conversation(
        agent=AgentResponse.of(agent),
        turns=[TurnResponse(**it._asdict(), formatted=formatted(it.answer or "")) for it in turns],
        screen=terminal_lines(agents.peek(project, worktree)) if agent.mid_turn else [],
    )


@router.post("/agents/{id}/send", status_code=202, openapi_extra=_WRITE)
def send_message(id: Handle, body: MessageRequest, project: ProjectToChange) -> AgentResponse:
    """Queue its next turn. An agent that is not running is resumed."""
    return AgentResponse.of(agents.send(project, find_worktree(project, id), body.text))


@router.post("/agents/{id}/stop", openapi_extra=_WRITE)
def stop_agent(id: Handle, project: ProjectToChange) -> AgentResponse:
    """End its program. Its files and its conversation stay."""
    return AgentResponse.of(agents.stop(project, find_worktree(project, id)))


@router.get("/worktrees/{id}/comments", openapi_extra=_READ)
def list_comments(id: Handle, project: ProjectToRead) -> list[CommentResponse]:
    """Drafts and sent comments, oldest first."""
    found = review.list_comments(project, find_worktree(project, id))
    return [CommentResponse(**it._asdict()) for it in found]


# A draft is the text of a later prompt, so writing one needs the same scope as sending it.
@router.post("/worktrees/{id}/comments", status_code=201, openapi_extra=_WRITE)
def add_comment(id: Handle, body: CommentRequest, project: ProjectToRead) -> CommentResponse:
    """Draft a comment on one line."""
    request = review.CommentRequest(**body.model_dump())
    comment = review.add_comment(project, find_worktree(project, id), request)
    return CommentResponse(**comment._asdict())


@router.patch("/worktrees/{id}/comments/{number}", openapi_extra=_WRITE)
def edit_comment(
    id: Handle, number: int, body: EditRequest, project: ProjectToRead
) -> CommentResponse:
    """Reword a draft."""
    comment = review.edit_comment(project, find_worktree(project, id), number, body.text)
    return CommentResponse(**comment._asdict())


@router.delete("/worktrees/{id}/comments/{number}", status_code=204, openapi_extra=_WRITE)
def delete_comment(id: Handle, number: int, project: ProjectToRead) -> None:
    """Drop a draft."""
    review.delete_comment(project, find_worktree(project, id), number)


@router.post("/worktrees/{id}/review", status_code=202, openapi_extra=_WRITE)
def send_review(
    id: Handle, project: ProjectToChange, body: ReviewRequest | None = None
) -> AgentResponse:
    """Send all drafts to its agent as one follow-up. Without an agent, the default one starts."""
    worktree = find_worktree(project, id)
    return AgentResponse.of(review.send_comments(project, worktree, body.note if body else ""))
