"""`foreach`: the same steps for each item, all in the step's own worktree."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ramet import telemetry
from ramet.process.threads import affordable
from ramet.workflow.format.step import Foreach
from ramet.workflow.items import item_label, item_variables, read_items
from ramet.workflow.steps.frame import Frame, Outcome
from ramet.workflow.steps.validation import RunSteps


def run_loop(loop: Foreach, frame: Frame, run: RunSteps) -> Outcome:
    if isinstance(loop.foreach, str):
        items = read_items(loop.foreach, frame)
    else:
        items = [frame.prose(it) if isinstance(it, str) else it for it in loop.foreach]
    items = items[: loop.max_items]
    failures: list[Outcome] = []
    stop, trace = threading.Event(), telemetry.current_trace()

    def run_one(index: int, item: Any) -> None:
        if stop.is_set():
            return
        own = item_variables(item, index) | {"index": index, "total": len(items)}
        context = replace(frame.context, variables=frame.context.variables | own)
        with telemetry.continue_trace(trace):
            outcome = run(loop.do, replace(frame, context=context))
        if outcome.ok:
            return
        cause = f"item {item_label(context.mask.item(item))}: {outcome.error}"
        if loop.continue_on_error and not frame.halts(outcome):
            frame.log.warn(f"Going on after a failure in foreach, {cause}")
        else:
            failures.append(replace(outcome, error=cause))
            stop.set()

    if loop.parallel == 1:
        for index, item in enumerate(items):
            run_one(index, item)
    else:
        at_once = affordable(min(loop.parallel, len(items) or 1), frame.context.project.notify)
        with ThreadPoolExecutor(at_once, "ramet-foreach") as pool:
            try:
                list(pool.map(run_one, range(len(items)), items))
            except BaseException as error:
                stop.set()
                if not isinstance(error, Exception):  # Ctrl-C reaches only this thread.
                    frame.context.cancel.set()
                raise
    return failures[0] if failures else Outcome(exit_code=0)
