"""Merging commits in the object store, with the result of `git merge` in a clean checkout.

`git merge-tree` reads attributes from the files around it, and runs merge drivers there. So it must
never run in somebody's checkout, and a fresh checkout for every merge would be slow:

1. Merge without any checkout, with the drivers switched off. Git names the files whose content it
   had to merge. Attributes and drivers matter only for those, and often there are none.
2. If "ours" has attributes that may apply to them, merge again in a scratch folder that holds
   those `.gitattributes` files.
3. If a driver applies, first fill that folder with all of "ours". Drivers read other files, as
   npm's reads `package.json`, and may be scripts of the repository.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from ramet.errors import RametError
from ramet.files import parents
from ramet.git.changes import changes_between
from ramet.git.repository import Repository
from ramet.git.runner import ANY_EXIT, Git, line_joined, nul_joined

# The same input then gives the same commit, however often a dashboard looks at it.
FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@4000000000 +0000")

_ABOUT_MERGING = re.compile(rb"merge|binary|conflict-marker-size")


class TreeMerge(NamedTuple):
    tree: str
    """With conflicts, its files hold markers."""
    clean: bool
    conflicts: list[str]
    stages: Sequence[str] = ()
    """The versions of those files, each as "MODE ID STAGE<tab>PATH"."""


class _Draft(NamedTuple):
    merge: TreeMerge
    mentioned: list[str]
    """The files whose content was merged, and those in conflict."""


def merge_commits(repo: Repository, ours: str, theirs: str) -> TreeMerge:
    draft = _merge_tree(_without_checkout(repo), ours, theirs, _drivers_off(repo))
    return _with_attributes(repo, ours, theirs, draft)


def merge_many(repo: Repository, pairs: Sequence[tuple[str, str]]) -> list[TreeMerge] | None:
    """Merge all pairs in one process. None on git 2.38, or if one of them cannot be merged."""
    batch = _without_checkout(repo).run(
        "merge-tree", "--stdin", "--messages",
        stdin=line_joined(map(" ".join, pairs)), config=_drivers_off(repo), ok=ANY_EXIT,
    )  # fmt: skip
    if not batch.ok:
        return None
    fields = iter(batch.fields)
    drafts = [_parse(fields, clean=status == "1") for status in fields]
    return [_with_attributes(repo, *pair, it) for pair, it in zip(pairs, drafts, strict=True)]


def apply_change(repo: Repository, onto: str, old: str, new: str) -> TreeMerge:
    """Make the change from the commit `old` to `new` in `onto`. Those two may be trees."""
    return merge_commits(repo, stand_in(repo, onto, old), stand_in(repo, new, old))


def stand_in(repo: Repository, content: str, *history: str) -> str:
    """A commit or tree, committed with other parents: git 2.38's only way to set a merge base."""
    tree = f"{content}^{{tree}}"
    return repo.commit_tree(tree, history, "Stand-in", private=True, author=FIXED_DATES)


def settled_as(repo: Repository, merged: TreeMerge, winner: str) -> str:
    """The merged tree, in which each file in conflict is as the commit `winner` has it."""
    if merged.clean:
        return merged.tree
    conflicts = set(merged.conflicts)
    wanted = [it for it in changes_between(repo.git, merged.tree, winner) if it.path in conflicts]
    with _without_checkout(repo).temporary_index() as (git, _):
        plain = {"core.sparseCheckout": "false", "core.splitIndex": "false"}
        git.run("read-tree", merged.tree, config=plain)
        entries = nul_joined(f"{it.mode} {it.blob}\t{it.path}" for it in wanted)
        git.run("update-index", "--replace", "-z", "--index-info", stdin=entries, config=plain)
        return git.run("write-tree", config=plain).text


def _without_checkout(repo: Repository) -> Git:
    # With a work tree that holds no attributes, no version of git falls back to those of HEAD.
    git = Git.in_git_dir(repo.common_dir).with_env(GIT_WORK_TREE=str(repo.common_dir))
    return git.without_index()


def _drivers(repo: Repository) -> set[str]:
    return {key[6:-7] for key in repo.config if re.fullmatch(r"merge\..+\.driver", key)}


def _drivers_off(repo: Repository) -> dict[str, str]:
    return {f"merge.{name}.driver": "false" for name in _drivers(repo)}


def _merge_tree(git: Git, ours: str, theirs: str, config: dict[str, str]) -> _Draft:
    done = git.run(
        "merge-tree", "--write-tree", "-z", "--messages", ours, theirs, ok=(0, 1), config=config
    )
    if not done.fields:
        raise RametError(f"Cannot merge {theirs}: {done.stderr}", "Check the revision.")
    return _parse(iter(done.fields), clean=done.ok)


def _parse(fields: Iterator[str], *, clean: bool) -> _Draft:
    """A tree, the conflicts, and messages: each a count, that many paths, a type and a text."""
    tree, stages = next(fields), list(takewhile(bool, fields))
    conflicts = list(dict.fromkeys(entry.partition("\t")[2] for entry in stages))
    merge = TreeMerge(tree, clean, conflicts, stages)
    mentioned: list[str] = []
    # After a submodule's conflict, git adds advice in plain text.
    for count in takewhile(str.isdigit, fields):
        mentioned += list(islice(fields, int(count) + 2))[:-2]
    return _Draft(merge, mentioned)


def _with_attributes(repo: Repository, ours: str, theirs: str, draft: _Draft) -> TreeMerge:
    if not draft.mentioned:
        return draft.merge
    attributes, drivers = _attribute_files(repo.git, ours, draft.mentioned), _drivers(repo)
    matter = repo.is_true("merge.renormalize") or any(
        map(_ABOUT_MERGING.search, attributes.values())
    )
    if not matter and not drivers:
        return draft.merge
    from tempfile import TemporaryDirectory

    # Settings that the repository gets through `includeIf "gitdir:..."` would not reach the folder.
    config = {key: it for key, it in repo.config.items() if key.startswith(("merge.", "filter."))}
    with TemporaryDirectory(prefix="ramet-", ignore_cleanup_errors=True) as folder:
        git = _scratch_checkout(repo, Path(folder), ours, attributes)
        if drivers and _needs_driver(repo, git, draft.mentioned):
            git.run("read-tree", ours, config={"core.sparseCheckout": "false"})
            git.run("checkout-index", "--all", "--force", "--index", config=config)
        elif not matter:
            return draft.merge
        return _merge_tree(git, ours, theirs, config).merge


def _attribute_files(git: Git, commit: str, paths: list[str]) -> dict[str, bytes]:
    """The commit's `.gitattributes` files in the folders above the paths."""
    folders = {"", *(f"{folder}/" for path in paths for folder in parents(path))}
    # A crafted tree can name `..`, and these files are written to disk.
    names = [f"{it}.gitattributes" for it in folders if "\n" not in it and "/../" not in f"/{it}"]
    asked = line_joined(f"{commit}:{name}" for name in names)
    rest, found = git.run("cat-file", "--batch", stdin=asked).stdout, {}
    for name in names:
        header, _, rest = rest.partition(b"\n")
        if not header.endswith(b" missing"):
            size = int(header.split()[2])
            found[name], rest = rest[:size], rest[size + 1 :]
    return found


def _scratch_checkout(repo: Repository, folder: Path, head: str, files: dict[str, bytes]) -> Git:
    """A linked worktree that git does not list, so a kill leaves nothing to unregister."""
    tree = folder / "tree"
    (tree / ".git").mkdir(parents=True)
    (tree / ".git/commondir").write_bytes(line_joined([str(repo.common_dir)]))
    (tree / ".git/HEAD").write_text(f"{head}\n")
    for name, content in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(content)
    return Git.at_root(tree)


def _needs_driver(repo: Repository, git: Git, paths: list[str]) -> bool:
    found = git.run("check-attr", "-z", "--stdin", "merge", stdin=nul_joined(paths)).fields
    return not _drivers(repo).isdisjoint([*found[2::3], repo.config.get("merge.default")])
