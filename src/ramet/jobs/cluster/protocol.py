"""What the client and the workers tell each other."""

from typing import Any, NamedTuple

from ramet.config.settings import Settings
from ramet.jobs.model import Work

TOPIC = "ramet"
"""The Dask event by which a task says where it has started."""

CHUNK_BYTES = 2 << 20
"""Files travel in pieces, so the scheduler holds at most one for each running item."""


class Ticket(NamedTuple):
    """A Dask task's only argument. The scheduler keeps it, so it holds nothing of the user's."""

    key: str
    client: str
    patience: float
    """How many seconds of silence mean that the client is gone."""


class Requirements(NamedTuple):
    """What a worker must have of its own."""

    settings: dict[str, Any]
    """The fields of `Settings` that travel."""
    agents: list[str]
    variables: list[str]
    """The private ones that the work mentions, and that the user did not send."""
    filters: list[str]
    sandbox: bool

    def applied_to(self, own: Settings) -> Settings:
        """A worker's own definition of an agent wins, since programs lie in different places."""
        agents = {**self.settings["agents"], **own.agents}
        return own._replace(**self.settings)._replace(agents=agents)


class RepositoryInfo(NamedTuple):
    """The user's repository, as far as its copies must resemble it."""

    name: str
    """The name of the copy's folder, which is the same for every run of one clone."""
    object_format: str
    config: dict[str, str]
    files: dict[str, str]
    """Texts by path in the git directory."""
    refs: dict[str, str]


class Download(NamedTuple):
    """A file that a worker has asked for. `start` is its first chunk, and often all of it."""

    name: str
    size: int
    start: bytes


class RunSpec(NamedTuple):
    """What a worker process learns once for each run."""

    run: str
    name: str
    """The name of the run's worktree. Worktrees on a worker are named after it."""
    work: Work
    """Without the secrets that the user did not send."""
    requirements: Requirements
    repository: RepositoryInfo
    local_files: list[str]
    limits_cost: bool


class Message(NamedTuple):
    """From a worker. It awaits an answer if it has a number."""

    number: int | None
    subject: str
    arguments: tuple[Any, ...]
