"""`validate`: score the step's work, fix the gaps, and score it again.

A result that cannot be read scores 0, so that work never passes by accident.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from json import JSONDecoder
from pathlib import Path
from typing import Any, NamedTuple

from ramet.errors import InvalidInput
from ramet.text import read_text
from ramet.workflow.format.step import OnFailure, OnIncomplete, Step, Validation
from ramet.workflow.language.values import as_number, as_text, parse_json
from ramet.workflow.steps.frame import Frame, Outcome

MAX_RESULT_BYTES = 4 << 20
_SCORE = "completion_percentage"
_MOST_CANDIDATES = 200


class Score(NamedTuple):
    percentage: float
    result: dict[str, Any]
    problem: str | None = None
    """Why there is no real result."""

    @classmethod
    def zero(cls, problem: str, detail: str = "") -> "Score":
        gap = {"description": f"{problem}\n{detail}".strip(), "severity": "critical"}
        return cls(0, {"status": "failed", "gaps": {"validation": gap}, "missing": []}, problem)

    def variables(self, attempt: int) -> dict[str, Any]:
        """The result's own fields, and those that Prodigy derives."""
        missing = self.result.get("missing") or []
        return {
            "status": "complete" if self.percentage >= 100 else "incomplete",
            "implemented": [],
            "incomplete_specs": missing,
            **self.result,
            "gaps": self.result.get("gaps") or {},
            "missing": missing,
            "missing_count": len(missing) if isinstance(missing, list) else 1,
            "completion": self.percentage,
            "attempt_number": attempt,
        }


def signature(path: Path) -> tuple[int, ...] | None:
    """Changes when the file is written."""
    with suppress(OSError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


def score_of_file(path: Path) -> Score:
    if not path.is_file():
        return Score.zero(f"{path.name} was not written")
    try:
        text = read_text(path, MAX_RESULT_BYTES)
    except InvalidInput as error:
        return Score.zero(error.message)
    return score_in(text) or Score.zero(f"{path.name} holds no JSON object")


def score_in(text: str) -> Score | None:
    """The last result in the text, which may hold prose too. None if it has no JSON object."""
    found = None
    starts = [start.start() for start in re.finditer(r'\{\s*["}]', text)]
    # The outermost object comes first; a result among much else is near the end.
    position = 0
    for start in [*starts[:1], *starts[1:][-_MOST_CANDIDATES:]]:
        if start >= position:
            with suppress(ValueError, RecursionError):
                position = JSONDecoder(strict=False).raw_decode(text, start)[1]
                result = parse_json(text[start:position])
                found = result if _SCORE in result or not found or _SCORE not in found else found
    if found is None:
        return None
    percentage = as_number(as_text(found.get(_SCORE)).removesuffix("%"))
    if percentage is None:
        return Score.zero(f"the result has no number in '{_SCORE}'")
    return Score(percentage, found)


RunSteps = Callable[[Sequence[Step], Frame], Outcome]


def run_fix(fix: OnFailure | OnIncomplete, frame: Frame, run: RunSteps) -> tuple[Outcome, bool]:
    """Run a handler. Also says whether it left out a commit that it had to make."""
    before = frame.context.git.head() if fix.commit_required else None
    outcome = run(fix.steps, frame.within(fix.timeout))
    return outcome, before is not None and frame.context.git.head() == before


class Validator:
    """Make it before the step's command runs, so that it can tell an old result from a new one."""

    def __init__(self, spec: Validation, frame: Frame, run: RunSteps) -> None:
        self._spec = spec
        self._frame = frame
        self._run = run
        self._old = None
        if spec.result_file and spec.steps:
            # The path may name what the command has yet to capture.
            self._old = signature(frame.cwd / frame.prose_quietly(spec.result_file))

    def enforce(self, run_command_again: Callable[[], Outcome]) -> Outcome:
        spec, fix, frame = self._spec, self._spec.on_incomplete, self._frame
        attempt, reason = 1, ""
        while isinstance(score := self._score(), Score):
            frame.context.variables["validation"] = score.variables(attempt)
            problem = f" ({score.problem})" if score.problem else ""
            verdict = f"validation reached {score.percentage:g}% of {spec.threshold:g}%{problem}"
            if score.percentage >= spec.threshold:
                frame.log.activity(f"Passed: {verdict}")
                return Outcome()
            if fix and fix.steps and attempt <= fix.max_attempts:
                frame.log.activity(f"Incomplete: {verdict}; fix {attempt} of {fix.max_attempts}")
                before = self._signature()
                outcome, uncommitted = run_fix(fix, frame, self._run)
                if outcome.ok and not uncommitted and not spec.steps:
                    # Without a validator of its own, the command is what writes the result.
                    outcome = run_command_again() if self._signature() == before else outcome
                if not outcome.ok:
                    return replace(outcome, error=f"on_incomplete failed: {outcome.error}")
                if not uncommitted:
                    attempt += 1
                    continue
                reason = ", and on_incomplete made no commit"
            if fix and fix.fail_workflow:
                return Outcome(verdict + reason)
            frame.log.warn(f"Going on, though {verdict}{reason}.")
            return Outcome()
        return score

    def _signature(self) -> tuple[int, ...] | None:
        template = self._spec.result_file
        return signature(self._frame.path(template)) if template else None

    def _score(self) -> Score | Outcome:
        """An outcome is a failure of the validation itself."""
        spec, steps = self._spec, self._spec.steps
        frame = self._frame.exporting(PRODIGY_VALIDATION="true").within(spec.timeout)
        steps = [step.model_copy(update={"auto_commit": bool(step.auto_commit)}) for step in steps]
        if not spec.result_file:
            steps[-1] = steps[-1].model_copy(update={"keeps_output": True})
        outcome = self._run(steps, frame)
        if not outcome.ok:
            only_shell = spec.shell and len(steps) == 1 and outcome.exit_code is not None
            if not only_shell or self._frame.halts(outcome):
                return replace(outcome, error=f"validation failed: {outcome.error}")
            reported = None if spec.result_file else score_in(outcome.stdout)
            zero = Score.zero(f"the validator failed with {outcome.error}", outcome.output)
            return zero._replace(result=reported.result) if reported else zero
        if spec.result_file:
            path = self._frame.path(spec.result_file)
            if self._old and signature(path) == self._old:
                return Score.zero(f"{path.name} is left from before this step")
            return score_of_file(path)
        if found := score_in(outcome.stdout):
            return found
        if steps[-1].shell:  # A plain check, such as `make test`.
            return Score(100, {})
        return Score.zero("the validator gave no JSON result", outcome.output)
