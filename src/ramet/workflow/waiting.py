"""A question that a run asks at its terminal, which any other process can see and answer.

The question and its answer are two files in the run's folder. Only the run's own process acts on
the answer, so the first one wins, wherever it was given.
"""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ramet import files
from ramet.errors import InvalidInput, WorktreeConflict
from ramet.project import Project
from ramet.workflow.runs import Run, run_directory


class Question(NamedTuple):
    kind: Literal["decide", "pick"]
    text: str
    choices: Sequence[str]
    """`merge`, `squash`, `keep` and `discard`, or the names of attempts."""
    warnings: Sequence[str] = ()
    id: str = ""
    asked_at: float = 0


def open_question(project: Project, run: Run) -> Question | None:
    if run.status == "running":
        with suppress(FileNotFoundError):
            return Question(*json.loads(_question_file(project, run.id).read_bytes()))
    return None


def answer_question(project: Project, run: Run, question_id: str, choice: str) -> None:
    """The id keeps an answer from reaching a later question than the one that was read."""
    question = open_question(project, run)
    if not question or question.id != question_id:
        raise WorktreeConflict(f"Run {run.id} is not asking that any more.", "Look at it again.")
    if choice not in question.choices:
        raise InvalidInput(f"{choice!r} is no answer.", f"Choose {', '.join(question.choices)}.")
    _write(_answer_file(project, run.id, question), choice)


def post_question(project: Project, run_id: str, question: Question) -> Question:
    question = question._replace(id=os.urandom(4).hex(), asked_at=time.time())
    _write(_question_file(project, run_id), question)
    return question


def answer_to(project: Project, run_id: str, question: Question) -> str | None:
    answer = files.contents(_answer_file(project, run_id, question))
    return json.loads(answer) if answer else None


def withdraw_question(project: Project, run_id: str) -> None:
    for path in run_directory(project, run_id).glob("question*"):
        path.unlink(missing_ok=True)


def _question_file(project: Project, run_id: str) -> Path:
    return run_directory(project, run_id) / "question"


def _answer_file(project: Project, run_id: str, question: Question) -> Path:
    return run_directory(project, run_id) / f"question-{question.id}-answer"


def _write(path: Path, value: object) -> None:
    draft = path.with_name(f"draft-{os.urandom(4).hex()}")
    draft.write_text(json.dumps(value), encoding="ascii")
    draft.replace(path)
