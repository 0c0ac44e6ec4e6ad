"""The versions of conflicting files, and trees with other versions in their place."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ramet.git.merging import TreeMerge
from ramet.git.runner import Git, nul_joined


class Blob(NamedTuple):
    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class Conflict(NamedTuple):
    base: Blob | None
    ours: Blob | None
    theirs: Blob | None


def conflicts_of(merged: TreeMerge) -> dict[str, Conflict]:
    stages: dict[str, list[Blob | None]] = {}
    for entry in merged.stages:
        header, _, path = entry.partition("\t")
        mode, blob, stage = header.split()
        stages.setdefault(path, [None] * 3)[int(stage) - 1] = Blob(mode, blob)
    return {path: Conflict(*versions) for path, versions in stages.items()}


def read_blobs(git: Git, names: Sequence[str], most_bytes: int) -> list[bytes] | None:
    """None if one of them is missing or larger than `most_bytes`."""
    request = nul_joined(names)
    sizes = git.run("cat-file", "-z", "--batch-check=%(objectsize)", stdin=request).lines
    if not all(size.isdigit() and int(size) <= most_bytes for size in sizes):
        return None
    output, contents, at = git.run("cat-file", "-z", "--batch", stdin=request).stdout, [], 0
    for size in map(int, sizes):
        at = output.index(b"\n", at) + 1
        contents.append(output[at : at + size])
        at += size + 1
    return contents


def write_blob(git: Git, content: bytes) -> str:
    return git.text("hash-object", "-w", "--stdin", "--no-filters", stdin=content)


def with_blobs(git: Git, tree: str, blobs: Mapping[str, Blob | None]) -> str:
    """The tree with these files replaced. None deletes one."""
    if not blobs:
        return tree
    absent = Blob("0", "0" * len(tree))
    entries = (f"{' '.join(blob or absent)}\t{path}" for path, blob in blobs.items())
    with git.temporary_index() as (scratch, _):
        plain = {"core.sparseCheckout": "false", "core.splitIndex": "false"}
        scratch.run("read-tree", tree, config=plain)
        scratch.run("update-index", "-z", "--index-info", stdin=nul_joined(entries), config=plain)
        return scratch.run("write-tree", config=plain).text
