"""What the client and the workers tell each other."""

from typing import Any, NamedTuple

from ramet.config.settings import Settings
from ramet.jobs.model import MapJob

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


class Needs(NamedTuple):
    """What a worker must have of its own."""

    settings: dict[str, Any]
    """The fields of `Settings` that travel."""
    agents: list[str]
    variables: list[str]
    """Those that the steps mention, and that the user did not send."""
    filters: list[str]
    sandbox: bool

    def applied_to(self, own: Settings) -> Settings:
        """A worker's own definition of an agent wins, since programs lie in different places."""
        agents = {**self.settings["agents"], **own.agents}
        return own._replace(**self.settings)._replace(agents=agents)


class Origin(NamedTuple):
    """The user's repository, as far as its copies must resemble it."""

    name: str
    """Of the copy's folder: the same for every run of one clone."""
    object_format: str
    config: dict[str, str]
    files: dict[str, str]
    """Texts by path in the git directory."""
    refs: dict[str, str]


class Parcel(NamedTuple):
    """A file that waits on the client. A small one needs no further request."""

    name: str
    size: int
    start: bytes


class Brief(NamedTuple):
    """What a worker process learns once for each map."""

    job: MapJob
    """Without what the user did not send."""
    needs: Needs
    origin: Origin
    withheld: list[str]
    """Variables for which a worker's own value stands in."""
    withheld_secrets: frozenset[str]
    local_files: list[str]
    limits_cost: bool


class Message(NamedTuple):
    """From a worker. It awaits an answer if it has a number."""

    number: int | None
    subject: str
    arguments: tuple[Any, ...]
