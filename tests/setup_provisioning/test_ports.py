import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ramet.errors import RametError
from ramet.project import Project
from ramet.setup import ports
from ramet.setup.ports import lease_ports, release_ports


def test_owners_get_their_own_ports_and_keep_them(repo, project):
    def lease(number):
        return lease_ports(Project(repo.path), f"owner-{number % 8}", "Fix: Ünïcode/Login")

    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lease, range(16)))

    assert leases[:8] == leases[8:]
    assert len({it[f"RAMET_PORT_{n}"] for it in leases for n in range(10)}) == 80
    names = {it["COMPOSE_PROJECT_NAME"] for it in leases}
    assert len(names) == 8
    assert all(re.fullmatch("[a-z0-9][a-z0-9-]*", name) for name in names)


def test_a_block_is_free_again_after_its_release_unless_something_listens(project, monkeypatch):
    first = int(lease_ports(project, "a", "a")["RAMET_PORT"])
    monkeypatch.setattr(ports, "BLOCKS", range(first, first + 1))
    with pytest.raises(RametError, match="No block"):
        lease_ports(project, "b", "b")
    release_ports(project, "a")

    with (
        socket.create_server(("127.0.0.1", first + 3)),
        pytest.raises(RametError, match="No block"),
    ):
        lease_ports(project, "b", "b")

    assert lease_ports(project, "b", "b")["RAMET_PORT"] == str(first)
