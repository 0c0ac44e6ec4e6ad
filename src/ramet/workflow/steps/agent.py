"""Running a prompt, and reporting what changed outside the worktree meanwhile."""

import time

from ramet import telemetry
from ramet.agents.results import AgentUnavailable
from ramet.agents.run import run_agent
from ramet.agents.watch import changes_since, fingerprint
from ramet.telemetry.agent_usage import usage_attributes
from ramet.workflow.format.step import Step
from ramet.workflow.steps.frame import Frame, Outcome
from ramet.workflow.steps.log import TAIL_BYTES


def run_prompt(step: Step, frame: Frame) -> Outcome:
    context, log, project = frame.context, frame.log, frame.context.project
    name = context.agent or ("claude" if step.claude else project.settings.agent)
    prompt = frame.prose(step.claude or step.agent or "")
    budget = context.remaining_cost() if context.remaining_cost else None
    if budget is not None and budget <= 0:
        return Outcome("the cost limit was reached", over_budget=True)
    log.note(f"[ramet] Prompt for {name}: {context.mask(prompt)[:TAIL_BYTES]}")
    before, started = fingerprint(project), time.monotonic()
    try:
        with telemetry.span("ramet.agent") as attributes:
            result = run_agent(
                project, name, prompt, cwd=frame.cwd, git_dir=context.git_dir,
                branch=context.branch, env=frame.process_env,
                timeout=context.seconds_left(step.timeout), cancel=context.cancel,
                on_activity=log.activity, transcript=log.path and log.path.with_suffix(".jsonl"),
                mask=context.mask, sandbox=context.sandbox, max_cost=budget,
            )  # fmt: skip
            attributes.update(usage_attributes(name, result.usage))
    except AgentUnavailable as error:
        log.spend(error.usage)
        error.usage = log.usage
        raise
    finally:
        for change in changes_since(project, before):
            log.warn(f"Outside the worktree, while an agent ran: {change}")
    log.spend(result.usage)
    log.note(result.text)
    return Outcome(
        None if result.ok else result.error or "the agent failed",
        result.exit_code or int(not result.ok),
        stdout=result.text,
        output=(result.text or result.error or "")[-TAIL_BYTES:],
        errors=result.error or "",
        seconds=time.monotonic() - started,
        timed_out=result.timed_out,
        cancelled=result.cancelled,
        over_budget=result.over_budget,
    )
