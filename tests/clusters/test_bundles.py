"""A bundle holds only what is lacking, and a bad one leaves no trace."""

import os

import pytest

from ramet.git.repository import Repository
from ramet.jobs.cluster.bundles import BadBundle, take_bundle, write_bundle
from support.repos import Checkout
from support.runs import files_under

# Small bundles are unpacked and large ones kept whole, by different git commands.
sizes = pytest.mark.parametrize("size", [100, 2 << 20], ids=["small", "large"])


class Pair:
    """A repository, and a clone that falls behind it."""

    def __init__(self, source, folder):
        self.source, self.base, self.file = source, source.head, folder / "a.bundle"
        source.git("clone", "-q", "--no-local", source.path, folder / "copy")
        self.copy = Checkout(folder / "copy")

    def write(self, commit, *haves):
        write_bundle(
            Repository.discover(self.source.path), self.file, [commit], haves or [self.base]
        )

    def take(self, commit):
        take_bundle(Repository.discover(self.copy.path), self.file, [commit], [self.base])

    def refusal(self, commit):
        before = files_under(self.copy.path / ".git/objects")
        with pytest.raises(BadBundle) as caught:
            self.take(commit)
        assert files_under(self.copy.path / ".git/objects") == before
        return caught.value.message

    def literal(self, kind, content):
        (self.file.parent / "object").write_bytes(content)
        return self.source.git(
            "hash-object", "-w", "--literally", "-t", kind, self.file.parent / "object"
        )


@pytest.fixture
def pair(repo, tmp_path):
    return Pair(repo, tmp_path)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_an_edit_travels_as_a_difference(tmp_path, algorithm):
    content = os.urandom(1 << 20)
    source = Checkout.init(tmp_path / "repo", f"--object-format={algorithm}", files={"a": content})
    pair = Pair(source, tmp_path)
    head = source.commit({"a": content + b"more"})
    pair.write(head, pair.base, "1" * len(head))
    assert pair.file.stat().st_size < 2000
    pair.copy.git("bundle", "verify", pair.file)
    pair.take(head)
    pair.copy.git("merge", "--ff-only", head)
    assert (pair.copy.path / "a").read_bytes() == content + b"more"


@sizes
def test_damage_is_refused(pair, size):
    head = pair.source.commit({"a": os.urandom(size)})
    pair.write(head)
    whole = pair.file.read_bytes()
    for damaged in (whole[:-30], whole[:-60] + bytes(10) + whole[-50:], b""):
        pair.file.write_bytes(damaged)
        pair.refusal(head)


@sizes
def test_a_gap_in_the_history_is_refused(pair, size):
    skipped = pair.source.commit({"a": "1"})
    head = pair.source.commit({"b": os.urandom(size)})
    pair.write(head, skipped)
    pair.refusal(head)
    pair.write(skipped)
    pair.refusal(head)


@sizes
def test_a_tree_that_fsck_rejects_is_refused(pair, size):
    parent = pair.source.commit({"a": os.urandom(size)})
    inner = bytes.fromhex(pair.source.git("rev-parse", "HEAD^{tree}"))
    tree = pair.literal("tree", b"40000 .git\0" + inner)
    head = pair.source.git("commit-tree", "-p", parent, "-m", "Bad", tree)
    pair.write(head)
    assert "hasDotgit" in pair.refusal(head)
    pair.write(head, "1" * 40)  # The whole history.
    assert "hasDotgit" in pair.refusal(head)


@sizes
def test_the_blemishes_of_old_histories_pass(pair, size):
    parent = pair.source.commit({"a": os.urandom(size)})
    tree, person = pair.source.git("rev-parse", "HEAD^{tree}"), "A <a@b> 1313584730 +051800"
    text = f"tree {tree}\nparent {parent}\nauthor {person}\ncommitter {person}\n\nOld\n"
    head = pair.literal("commit", text.encode())
    pair.write(head)
    pair.take(head)
    assert pair.copy.git("cat-file", "-s", f"{head}:a") == str(size)
