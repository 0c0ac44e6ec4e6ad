"""Asking a person, who may answer at the run's terminal or from another process, or cancel."""

from collections.abc import Callable
from typing import TypeVar, cast

from ramet.events import QuestionChanged
from ramet.workflow.engine.context import RunContext
from ramet.workflow.waiting import Question, answer_to, post_question, withdraw_question

Answer = TypeVar("Answer")


class _AnsweredElsewhere(Exception):
    pass


def ask(ctx: RunContext, question: Question, at_terminal: Callable[[], Answer]) -> Answer:
    """The question is posted only once the front end waits, so an unattended run posts none."""
    posted: Question | None = None

    def while_waiting() -> None:
        nonlocal posted
        if not posted:
            mask = ctx.journal.mask
            warnings = [mask(it) for it in question.warnings]
            masked = question._replace(text=mask(question.text), warnings=warnings)
            posted = post_question(ctx.project, ctx.id, masked)
            ctx.journal.announce(QuestionChanged(masked.text))
        if ctx.cancel.is_set():
            raise ctx.stopped()
        if answer := answer_to(ctx.project, ctx.id, posted):
            raise _AnsweredElsewhere(answer)

    ctx.questions.while_waiting = while_waiting
    try:
        return at_terminal()
    except _AnsweredElsewhere as answer:
        ctx.say(f"Answered from the dashboard: {answer}")
        return cast(Answer, str(answer))
    finally:
        if posted:
            withdraw_question(ctx.project, ctx.id)
            ctx.journal.announce(QuestionChanged(None))
