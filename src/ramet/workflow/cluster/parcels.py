"""The files that wait on the client for workers to fetch."""

import hashlib
import tarfile
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ramet import files
from ramet.git.repository import Repository
from ramet.workflow.cluster.brief import CHUNK_BYTES, Parcel
from ramet.workflow.cluster.bundles import write_bundle


class Parcels:
    """A large one is made once, however many workers ask for it."""

    def __init__(self, repo: Repository, folder: Path) -> None:
        self._repo = repo
        self.folder = folder
        self._making: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        self.sent = self.received = 0
        """Bytes of bundles and files."""
        files.delete(folder)  # A killed client's.
        folder.mkdir(mode=0o700)

    def bundle(self, wants: Sequence[str], haves: Sequence[str]) -> Parcel:
        name = hashlib.sha256(repr((sorted(wants), sorted(haves))).encode()).hexdigest()
        return self._offer(name, lambda file: write_bundle(self._repo, file, wants, haves))

    def archive(
        self, tree: Path, provided: Sequence[str], home: Path, local: Sequence[str]
    ) -> Parcel:
        def write(file: Path) -> None:
            with tarfile.open(file, "w:gz", compresslevel=1) as archive:
                for path in provided:
                    if files.lstat(tree / path):
                        archive.add(tree / path, path)
                archive.dereference = True  # A local file's link leads nowhere on a worker.
                for path in local:
                    archive.add(home / path, path)

        return self._offer("files", write)

    def read(self, name: str, offset: int) -> bytes:
        with (self.folder / Path(name).name).open("rb") as file:
            file.seek(offset)
            chunk = file.read(CHUNK_BYTES)
        with self._lock:
            self.sent += len(chunk)
        return chunk

    def append(self, file: Path, chunk: bytes) -> None:
        with file.open("ab") as incoming:
            incoming.write(chunk)
        with self._lock:
            self.received += len(chunk)

    def close(self) -> None:
        files.delete(self.folder)

    def _offer(self, name: str, write: Callable[[Path], None]) -> Parcel:
        file = self.folder / name
        with self._lock:
            making = self._making[name]
        with making:
            if not file.exists():
                write(draft := file.with_suffix(".draft"))
                draft.rename(file)
            parcel = Parcel(name, file.stat().st_size, self.read(name, 0))
            if parcel.size == len(parcel.start):
                file.unlink()
        return parcel
