import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.files import parents
from ramet.git.runner import Git
from ramet.worktrees.changes import index as index_module
from ramet.worktrees.changes.index import (
    GITLINK,
    Entry,
    Index,
    NameIndex,
    quickest_index,
    write_entries,
)

# Names that sort on either side of "/", and one that is no UTF-8.
NAMES = st.sampled_from(["a", "a.b", "a0", "a\tb", "é", "\uffff", "\udcf5"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
TREES = st.dictionaries(PATHS, st.sampled_from(["100644", "120000", GITLINK]), max_size=8).map(
    lambda tree: {
        path: mode for path, mode in tree.items() if tree.keys().isdisjoint(parents(path))
    }
)
OID = "1" * 40


def entries(tree):
    return [Entry(mode, OID, "0", path) for path, mode in tree.items()]


@settings(max_examples=40)
@given(TREES, TREES, st.lists(PATHS))
def test_an_index_that_follows_changes_equals_one_read_anew(before, after, others):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        git = Git(Path(folder))
        git.run("init", "-q", "--template=")
        write_entries(git, entries(before))
        followed = Index(git)
        assert set(followed.gitlinks) == {it for it in before if before[it] == GITLINK}
        changes = [*(Entry.removal(it, OID) for it in before if it not in after), *entries(after)]
        write_entries(git, changes)
        followed.follow(changes)
        directories = {"", *(parent for path in after for parent in parents(path))}
        names = [] if GITLINK in after.values() else [NameIndex(git)]
        for index in (followed, Index(git), *names):
            assert {index.entry(path) for path in index} == set(entries(after))
            assert index.directories == directories
            assert set(index.gitlinks) == {it for it in after if after[it] == GITLINK}
            for path in (*before, *after, *directories, *others):
                assert (path in index) == (path in after)
                assert index.has_directory(path) == (path in directories)


def test_a_conflicted_path_is_found_among_its_stages(repo):
    git = Git(repo.path)
    write_entries(git, [Entry("100644", OID, stage, "A") for stage in "123"])
    index = Index(git)
    assert (index.entry("A").stage, "README.md" in index, "B" in index) == ("3", True, False)


@pytest.mark.parametrize("layout", ["plain", "version 4", "split", "sparse"])
def test_names_alone_are_listed_only_where_there_is_no_submodule(repo, monkeypatch, layout):
    monkeypatch.setattr(index_module, "LARGE_INDEX_BYTES", 0)
    git, git_dir = Git(repo.path), repo.path / ".git"
    repo.commit({"assumed": "", "skipped": ""})
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.git("update-index", "--skip-worktree", "skipped")
    index = NameIndex(git)
    assert (index.assume_unchanged, index.skip_worktree) == (["assumed"], ["skipped"])
    write_entries(git, entries({"lib/inner": GITLINK}))
    repo.git("commit", "-qm", "Add a submodule")
    change = {
        "plain": "update-index --index-version 3",
        "version 4": "update-index --index-version 4",
        "split": "update-index --split-index",
        "sparse": "sparse-checkout set --cone --sparse-index",
    }
    repo.git(*change[layout].split())
    assert quickest_index(git, git_dir).gitlinks == ["lib/inner"]
