"""One run of a step's action, whatever its kind."""

import os
from contextlib import ExitStack

from ramet.workflow.format.step import Step
from ramet.workflow.steps.agent import run_prompt
from ramet.workflow.steps.captures import capture_names
from ramet.workflow.steps.files import open_for_step, write_file
from ramet.workflow.steps.frame import Frame, Outcome
from ramet.workflow.steps.loop import run_loop
from ramet.workflow.steps.shell import MAX_CAPTURE_BYTES, run_program, run_script
from ramet.workflow.steps.validation import RunSteps


def act(step: Step, frame: Frame, run: RunSteps) -> Outcome:
    if step.write_file:
        return write_file(step.write_file, frame)
    if step.foreach:
        return run_loop(step.foreach, frame.within(step.timeout), run)
    if step.claude or step.agent:
        outcome = run_prompt(step, frame)
        if step.output_file:
            with open_for_step(step.output_file, frame) as file:
                file.write(os.fsencode(outcome.stdout))
        return outcome
    keep = MAX_CAPTURE_BYTES if step.keeps_output or capture_names(step) else 0
    with ExitStack() as stack:
        copy = None
        if step.output_file:
            copy = stack.enter_context(open_for_step(step.output_file, frame))
        if step.argv:
            return run_program(step.argv, frame, step.timeout, keep, copy)
        return run_script(step.shell or "", frame, step.timeout, keep, copy)
