"""What one attempt at a map's item does in its worktree: the item's steps, or a repair."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ramet.agents.results import Conversation
from ramet.git.commit import NO_HOOKS
from ramet.jobs.model import Attempt, Control, Place, Progress, Verdict
from ramet.jobs.repair import feedback
from ramet.text import format_duration
from ramet.workflow.engine.sequence import Bookmark, run_sequence
from ramet.workflow.format.step import Step
from ramet.workflow.items import item_id, item_variables
from ramet.workflow.steps.commands import PROMPTS
from ramet.workflow.steps.context import RunEnvironment, StepContext, Turns
from ramet.workflow.steps.frame import Frame


class ItemWork(NamedTuple):
    """A map's steps, as the `Work` that each of its jobs does."""

    steps: list[Step]
    timeout: float | None
    variables: dict[str, Any]
    environment: RunEnvironment
    target: str | None
    agent: str | None
    sandbox: bool
    ecosystems: list[str]
    provided: list[str]
    withheld: Mapping[str, bool] = {}
    """The variables that are not sent to a cluster, each with whether it is a secret."""
    id_field: str | None = None
    reserved: str | None = None
    """A file that only Ramet may change: the plan."""
    gate: str | None = None
    """Its command, to tell an agent what failed."""

    def perform(self, attempt: Attempt, place: Place, control: Control) -> Verdict:
        tree, env = place.worktree, dict(place.env)
        if self.id_field:
            env["RAMET_TASK_ID"] = item_id(attempt.value, self.id_field)
        if attempt.rival:
            env["RAMET_ATTEMPT"] = str(attempt.rival)
        context = StepContext(
            place.project, tree.path, tree.git_dir, tree.branch, env, control.log_dir,
            self.variables | item_variables(attempt.value, attempt.job) | {PROMPTS: []},
            self.environment, base=attempt.base, target=self.target,
            agent=attempt.author.agent or self.agent, sandbox=self.sandbox, cancel=control.cancel,
            remaining_cost=control.remaining_cost, changed_paths=place.changed_paths,
        ).within(self.timeout)  # fmt: skip
        bookmark = Bookmark(place.bookmark, context.mask)
        if attempt.repair:
            verdict = self._repair(attempt, context, bookmark)
        else:
            log_name = f"attempt-{attempt.rival}-step" if attempt.rival else "step"
            verdict = run_sequence(self.steps, context, bookmark, log_name)
        if verdict.error and self.timeout and context.out_of_time:
            limit = format_duration(self.timeout)
            return verdict._replace(error=f"It took more than its {limit}. {verdict.error}")
        if verdict.status == "ok" and self.reserved:
            _put_back(self.reserved, attempt.base, context)
        return verdict._replace(prompt="\n\n".join(context.variables[PROMPTS]))

    def _repair(self, attempt: Attempt, context: StepContext, bookmark: Bookmark) -> Verdict:
        """One agent step, with the surroundings of the item's last one."""
        assert attempt.repair
        news, (_, noted, task) = feedback(attempt.repair, context.tree, self.gate), attempt.author
        if not task:
            labels = (Frame.at_top(context).prose_quietly(step.label) for step in self.steps)
            task = "These steps made the work in this directory:\n" + "\n".join(labels)
        context.variables["repair"] = {"prompt": f"{task}\n\n{news}"}
        prompts = [it for step in self.steps for it in step.walk() if it.claude or it.agent]
        like = prompts[-1] if prompts else None
        name = "Repair ${item.id}" if self.id_field == "id" else "Repair what could not land"
        kind = like.kind if like else "agent"
        step = Step.model_validate({kind: "${repair.prompt}", "name": name, "auto_commit": True})
        if like:
            step = step.model_copy(update={"env": like.env, "timeout": like.timeout})
        turns = Turns(Conversation.from_dict(noted) if noted else None, follow_up=news)
        return run_sequence([step], context, bookmark, f"repair-{attempt.number}", turns)

    def progress(self, bookmark: Path) -> Progress | None:
        position = Bookmark(bookmark).read()
        if not (position.finished or position.command or position.unfinished):
            return None
        is_done = position.finished == len(self.steps)
        paid_for = position.costly or position.command or position.unfinished
        return Progress(position.reached_at, bool(paid_for or is_done))

    def mask(self, text: str) -> str:
        return self.environment.mask(text)

    def on_worker(self, sandbox: bool) -> "ItemWork":
        sent = self.environment
        own = {name: os.environ[name] for name in self.withheld if name in os.environ}
        secrets = sent.secret_names | {name for name in own if self.withheld[name]}
        environment = replace(sent, values={**sent.values, **own}, secret_names=secrets)
        return self._replace(environment=environment, sandbox=self.sandbox or sandbox)


def _put_back(path: str, base: str, context: StepContext) -> None:
    """Agents tick their own boxes, and ticks on neighbouring lines would conflict."""
    git = context.git
    if path in git.changed_paths(base, "HEAD"):
        git.run("restore", f"--source={base}", "--staged", "--worktree", "--", path)
        message = f"Leave {path} as it was"
        git.run("commit", "--quiet", "--message", message, config=NO_HOOKS, finish=True)
