"""A block of ports and a Compose project name for each worktree."""

import errno
import os
import re
import zlib

from ramet.errors import RametError
from ramet.project import Project

BLOCK_SIZE = 10
# Below the ports that Linux and macOS hand to outgoing connections.
BLOCKS = range(20_000, 32_000, BLOCK_SIZE)


def lease_ports(project: Project, owner: str, label: str) -> dict[str, str]:
    """The owner's variables. It gets the same ones until `release_ports`."""
    lookup = "SELECT first_port, compose_project FROM port_leases WHERE owner = ?"
    if not (rows := project.store.query(lookup, (owner,))):
        with project.store.transaction():
            if not project.store.query(lookup, (owner,)):
                _lease(project, owner, label)
            rows = project.store.query(lookup, (owner,))
    first, compose_project = rows[0]
    return {
        "RAMET_PORT": str(first),
        **{f"RAMET_PORT_{offset}": str(first + offset) for offset in range(BLOCK_SIZE)},
        **{name: str(first + offset) for offset, name in enumerate(project.settings.ports)},
        "COMPOSE_PROJECT_NAME": compose_project,
    }


def release_ports(project: Project, owner: str) -> None:
    project.store.execute("DELETE FROM port_leases WHERE owner = ?", (owner,))


def _lease(project: Project, owner: str, label: str) -> None:
    taken = {row[0] for row in project.store.query("SELECT first_port FROM port_leases")}
    # Repositories cannot see each other's leases, so each search starts somewhere else.
    seed = zlib.crc32(os.fsencode(f"{project.repo.common_dir}\0{owner}"))
    start = seed % len(BLOCKS)
    for first in (*BLOCKS[start:], *BLOCKS[:start]):
        if first not in taken and all(map(_is_free, range(first, first + BLOCK_SIZE))):
            words = re.findall("[a-z0-9]+", f"{project.repo.root.name} {label}".lower())
            name = f"{'-'.join(words)[:40]}-{seed:08x}".lstrip("-")
            row = {"owner": owner, "first_port": first, "compose_project": name}
            project.store.insert("port_leases", row)
            return
    raise RametError(
        f"No block of {BLOCK_SIZE} ports from {BLOCKS.start} to {BLOCKS.stop} is free.",
        "Remove some worktrees, or stop the programs that listen there.",
    )


def _is_free(port: int) -> bool:
    import socket

    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            with socket.socket(family) as probe:
                probe.bind((address, port))
        except OSError as error:
            # Any other error means that the machine lacks this kind of address.
            if error.errno == errno.EADDRINUSE:
                return False
    return True
