"""Review comments. They are drafts until they go to the worktree's agent, as one follow-up.

A comment keeps its line's code as the reviewer saw it, so it still makes sense after the file has
changed. A draft is marked as sent only once the follow-up is queued.
"""

import re
import time
from typing import Literal, NamedTuple

from ramet.errors import InvalidInput, NotFound
from ramet.project import Project
from ramet.service import agents, changes
from ramet.service.agents import AgentStatus
from ramet.text import printable
from ramet.worktrees.conversations import storable
from ramet.worktrees.model import Worktree

Side = Literal["old", "new"]
MOST_DRAFTS = 500


class Comment(NamedTuple):
    id: int
    path: str
    side: Side
    """`old` for a line that the work removes."""
    line: int
    code: str
    text: str
    created_at: float
    sent_at: float | None


class CommentRequest(NamedTuple):
    path: str
    line: int
    text: str
    side: Side = "new"
    code: str | None = None
    """By default, that line as the worktree's diff has it now."""


def list_comments(project: Project, worktree: Worktree) -> list[Comment]:
    """Drafts and sent ones, oldest first."""
    query = f"SELECT {', '.join(Comment._fields)} FROM review_comments WHERE worktree = ?"
    return [Comment(*row) for row in project.store.query(f"{query} ORDER BY id", (worktree.uid,))]


def add_comment(project: Project, worktree: Worktree, request: CommentRequest) -> Comment:
    if len(_drafts(project, worktree)) >= MOST_DRAFTS:
        raise InvalidInput(f"There are {MOST_DRAFTS} drafts already.", "Send or delete some.")
    code = _code_at(project, worktree, request) if request.code is None else request.code
    row = request._replace(path=storable(request.path), code=storable(code))._asdict()
    row |= {"text": _text(request.text), "worktree": worktree.uid, "created_at": time.time()}
    number = project.store.insert("review_comments", row).lastrowid or 0
    return _draft(project, worktree, number)


def edit_comment(project: Project, worktree: Worktree, number: int, text: str) -> Comment:
    draft = _draft(project, worktree, number)._replace(text=_text(text))
    project.store.execute("UPDATE review_comments SET text = ? WHERE id = ?", (draft.text, number))
    return draft


def delete_comment(project: Project, worktree: Worktree, number: int) -> None:
    draft = _draft(project, worktree, number)
    project.store.execute("DELETE FROM review_comments WHERE id = ?", (draft.id,))


def send_comments(project: Project, worktree: Worktree, note: str = "") -> AgentStatus:
    """A worktree in which no agent has worked gets the default one."""
    with project.store.lock(f"review-{worktree.uid}").held():
        if not (drafts := _drafts(project, worktree)):
            raise InvalidInput("There are no draft comments to send.", "Comment on a line first.")
        text = follow_up(drafts, note)
        try:
            status = agents.send(project, worktree, text)
        except NotFound:
            from ramet.service.create import NewRequest

            status = agents.start(project, agents.StartRequest(NewRequest(worktree.id), text)).agent
        with project.store.transaction() as db:
            sent = [(time.time(), draft.id) for draft in drafts]
            db.executemany("UPDATE review_comments SET sent_at = ? WHERE id = ?", sent)
    return status


def follow_up(comments: list[Comment], note: str) -> str:
    parts = [
        "Please address these review comments. Each quotes the code as it was when it was"
        " reviewed, so its line may have moved since.",
        note.strip(),
    ]
    for number, it in enumerate(sorted(comments, key=lambda it: (it.path, it.line)), 1):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", it.code))])
        place = f"{printable(it.path)}:{it.line}" + " (a removed line)" * (it.side == "old")
        parts.append(f"{number}. {place}\n{fence}\n{it.code}\n{fence}\n{it.text}")
    return "\n\n".join(filter(None, parts))


def expire_comments(project: Project, before: float) -> None:
    """Forget the old comments of worktrees that are gone."""
    project.store.execute(
        "DELETE FROM review_comments WHERE created_at < ?"
        " AND worktree NOT IN (SELECT uid FROM worktrees)",
        (before,),
    )


def _drafts(project: Project, worktree: Worktree) -> list[Comment]:
    return [it for it in list_comments(project, worktree) if it.sent_at is None]


def _draft(project: Project, worktree: Worktree, number: int) -> Comment:
    for draft in _drafts(project, worktree):
        if draft.id == number:
            return draft
    raise NotFound(f"'{worktree.name}' has no draft comment {number}.", "It may have been sent.")


def _text(text: str) -> str:
    if not text.strip():
        raise InvalidInput("The comment is empty.", "Say what should change.")
    return storable(text.strip())


def _code_at(project: Project, worktree: Worktree, request: CommentRequest) -> str:
    span = changes.of_worktree(project, worktree)
    for file in changes.files_of(project, span):
        blob = file.blob if request.side == "new" else file.old_blob
        if file.path == request.path and blob and not file.binary:
            lines = changes.content_of(project, blob).removesuffix("\n").split("\n")
            if 0 < request.line <= len(lines):
                return lines[request.line - 1].removesuffix("\r")[:2000]
    raise InvalidInput(
        f"The changes of '{worktree.name}' have no line {request.line} in {request.path!r}.",
        "Name a line of a changed text file, or give its `code`.",
    )
