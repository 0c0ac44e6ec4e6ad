"""Checks that refuse a run before anything is created."""

import math
import os
from importlib.util import find_spec

from ramet.agents.catalogue import check_agent, find_agent
from ramet.agents.sandbox import require_sandbox
from ramet.errors import InvalidInput, missing_extra
from ramet.project import Project
from ramet.workflow.engine.ending import CUSTOM_MERGE_WARNING
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.models import MAX_PARALLEL, Workflow
from ramet.workflow.steps.environment import check_environment

MOST_ITERATIONS = 10_000


def check_options(workflow: Workflow, options: RunOptions) -> None:
    """What can be checked without a repository."""
    if not 1 <= options.iterations <= MOST_ITERATIONS:
        raise InvalidInput("-n is out of range.", f"Give 1 to {MOST_ITERATIONS:,} iterations.")
    if options.parallel is not None and not 1 <= options.parallel <= MAX_PARALLEL:
        raise InvalidInput("--parallel is out of range.", f"Give 1 to {MAX_PARALLEL:,}.")
    if options.max_cost is not None and not 0 < options.max_cost < math.inf:
        raise InvalidInput("--max-cost must be above zero.", "Give dollars, such as 2.50.")
    if options.gate is not None and not options.gate.strip():
        raise InvalidInput("--gate is empty.", "Give a command, such as 'make test'.")
    if workflow.map and options.iterations > 1:
        raise InvalidInput("-n does not apply to a map/reduce workflow.", "Leave it out.")
    if options.cluster is not None and not workflow.map:
        raise InvalidInput("--cluster spreads a map, and this workflow has none.", "Leave it out.")
    if options.send and options.cluster is None:
        raise InvalidInput("--send names what a cluster may receive.", "Add --cluster ADDRESS.")


def preflight(project: Project, workflow: Workflow, options: RunOptions) -> None:
    settings = project.settings
    check_options(workflow, options)
    check_environment(workflow, options.profile)
    if options.cluster is not None and not find_spec("distributed"):
        raise missing_extra("cluster", "--cluster")
    sandbox = options.sandbox or settings.sandbox
    untrusted = settings.untrusted & ({"pre_merge"} if options.gate else {"pre_merge", "gate"})
    for name in sorted(untrusted):
        project.notify(f"Warning: .ramet.toml sets '{name}', so nothing lands until: ramet trust")
    if workflow.merge:
        gates = (options.gate, settings.gate, workflow.map and workflow.map.gate)
        gated = any(gates) or "gate" in untrusted
        clashes = {"a gate": gated, "the sandbox": sandbox, "--squash": options.squash}
        if clash := next((name for name, given in clashes.items() if given), None):
            raise InvalidInput(
                f"The workflow's own `merge:` steps cannot be combined with {clash}.",
                "They merge by themselves. Remove the `merge:` block, and Ramet does the merge.",
            )
        project.notify(CUSTOM_MERGE_WARNING)
    if sandbox:
        require_sandbox(project)
    _check_agents(project, workflow, options)


def _check_agents(project: Project, workflow: Workflow, options: RunOptions) -> None:
    """An agent that only a handler or a condition may call need not be installed."""
    settings = project.settings
    configured = options.agent or settings.agent
    if options.agent or any(step.kind == "agent" for step in workflow.walk()):
        if not options.agent:
            settings.require_trust("agent")
        find_agent(settings, configured)
    # The workflow may put the program on PATH itself, and a cluster's workers have their own.
    if "PATH" in workflow.env or workflow.env_files or not os.environ.get("PATH"):
        return
    local = [workflow, workflow.setup, workflow.reduce, None if options.cluster else workflow.map]
    for step in (step for phase in local if phase for step in phase.steps):
        if step.kind in ("claude", "agent") and step.when is None and "PATH" not in step.env:
            check_agent(settings, options.agent or (configured if step.agent else "claude"))
