"""Running items on a Dask cluster: one task an item, placed by Dask's scheduler.

A task carries no work, only a ticket. Once it has started, it asks the client for the item, and
for whatever its machine lacks. The client listens to one task for each item at a time, and only
the result that `run` returns is ever landed, so an item lands once however often it has run.
"""

from contextlib import ExitStack

from ramet.errors import from_os_error
from ramet.text import count, format_size
from ramet.workflow.cluster import origin
from ramet.workflow.cluster.attendant import Attendant, Handlers, WorkerLost
from ramet.workflow.cluster.brief import Brief, Needs
from ramet.workflow.cluster.connection import Cluster
from ramet.workflow.cluster.disclosure import Disclosure
from ramet.workflow.cluster.parcels import Parcels
from ramet.workflow.engine.context import Session
from ramet.workflow.engine.executor import ItemResult, ItemTask, MapJob
from ramet.workflow.engine.sequence import Reporter
from ramet.workflow.format.step import Step
from ramet.workflow.runs import item_id
from ramet.worktrees.model import Worktree

# An item may be what kills its workers, by using up their memory.
_MOST_WORKERS_LOST = 3
_TRAVELLING_SETTINGS = (
    *("agent", "caches", "post_create", "pre_remove", "setup_timeout", "snapshot_limit_mb"),
    *("submodules", "untrusted"),
)


class ClusterExecutor:
    def __init__(self, session: Session, parent: Worktree, job: MapJob, slots: int) -> None:
        assert session.options.cluster is not None
        project = session.project
        self.slots = slots
        """Not lowered to the cluster's size: waiting tasks are work for workers that join later."""
        self._session = session
        origin.require_portable(project, parent)
        self._disclosure = Disclosure(session, parent, job)
        brief = self._brief(parent)
        with ExitStack() as stack:
            self._parcels = parcels = Parcels(project.repo, session.directory / "parcels")
            stack.callback(parcels.close)
            self._cluster = Cluster(session.options.cluster, slots, session.cancel, stack)
            self._cluster.admit(brief.needs, session.say)
            self._resources = stack.pop_all()
        self._handlers: Handlers = {
            "brief": lambda: brief,
            "bundle": parcels.bundle,
            "files": lambda: parcels.archive(
                parent.path, job.provided, project.home, brief.local_files
            ),
            "read": parcels.read,
            "notice": project.notify,
        }
        workers = self._cluster.workers.values()
        threads = count(sum(worker["nthreads"] for worker in workers), "thread")
        session.say(f"Cluster {self._cluster.address}: {count(len(workers), 'worker')}, {threads}.")
        self._disclosure.announce()
        origin.warn_of_what_stays(project)

    def run(self, task: ItemTask, reporter: Reporter) -> ItemResult:
        session = self._session
        task = task._replace(value=self._disclosure.masked(task.value, "an item"))
        for losses in range(1, _MOST_WORKERS_LOST + 1):
            attendant = Attendant(
                session, self._cluster, self._parcels, self._handlers, task, reporter
            )
            try:
                return attendant.attend()
            except OSError as error:
                raise from_os_error(error) from None
            except WorkerLost:
                if session.cancel.is_set():
                    return ItemResult("stopped", task.base)
                self._cluster.refresh()  # Raises if it is the scheduler that has gone.
            if losses < _MOST_WORKERS_LOST:
                session.say(f"{item_id(task.number)} lost {attendant.worker}. It will run again.")
        cause = f"It lost its worker {_MOST_WORKERS_LOST} times. Does it use up their memory?"
        return ItemResult("failed", task.base, error=cause)

    def close(self) -> None:
        self._resources.close()
        sent, received = map(format_size, (self._parcels.sent, self._parcels.received))
        self._session.say(f"Bundles and files: {sent} to workers, {received} back.")

    def _brief(self, parent: Worktree) -> Brief:
        session, disclosure = self._session, self._disclosure
        project, job = session.project, disclosure.job()
        settings = project.settings

        def agent_of(step: Step) -> str:
            return job.agent or ("claude" if step.kind == "claude" else settings.agent)

        nested = [it for step in job.steps for it in step.walk()]
        prompts = [step for step in nested if step.kind in ("claude", "agent")]
        # As in a local run, an agent that only a handler or a condition may call can be missing.
        certain = [
            step
            for step in prompts
            if step in job.steps
            and step.when is None
            and "PATH" not in {*step.env, *job.environment.values}
        ]
        agents = {it: settings.agents[it] for it in map(agent_of, prompts) if it in settings.agents}
        needs = Needs(
            {name: getattr(settings, name) for name in _TRAVELLING_SETTINGS} | {"agents": agents},
            sorted(set(map(agent_of, certain))),
            disclosure.mentioned(),
            origin.filters_in_use(project, parent),
            job.sandbox,
        )
        return Brief(
            job,
            needs,
            origin.describe_origin(project, parent, job.run, job.target),
            disclosure.withheld,
            disclosure.secrets,
            disclosure.files,
            limits_cost=session.options.max_cost is not None,
        )
