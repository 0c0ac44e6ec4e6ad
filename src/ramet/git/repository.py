"""One repository, anchored on its common git directory."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ramet.errors import GitError, RametError
from ramet.git.changes import Change, changes_between
from ramet.git.links import admin_of
from ramet.git.runner import ANY_EXIT, WAIT_FOR_PACKED_REFS, Git, GitResult, line_joined
from ramet.process.threads import Pending

if TYPE_CHECKING:
    from ramet.git.batch import Batches

MINIMUM_GIT = (2, 38)
# Nothing in it is git's syntax for revisions, and that includes the `-g1a2b` of `git describe`.
_PLAIN_NAME = re.compile(r"(?!.*-g[0-9a-f]{4,}$)\w[\w/-]*", re.ASCII | re.IGNORECASE)
# Where git looks for a name, in this order.
_SEARCHED = ("", "refs/", "refs/tags/", "refs/heads/", "refs/remotes/")


class Repository:
    """`git` runs in the common directory's checkout; `here` runs where the user stands."""

    def __init__(self, common_dir: Path, start: Path, checkout: Path | None) -> None:
        self.common_dir = common_dir
        self.checkout = checkout
        """The top of the checkout that the user stands in, if any."""
        self.here = Git(start)
        self._batches: Batches | None = None
        self._keepers, self._counting = 0, threading.Lock()

    @classmethod
    def discover(cls, start: Path) -> "Repository":
        try:
            start = start.resolve()
        except FileNotFoundError:
            raise RametError(
                "The current directory no longer exists.", "Change to the repository first."
            ) from None
        git = Git(start)
        asking = Pending(lambda: git.text("version"))
        # Outside a checkout this prints the first path and then fails.
        found = git.run(
            "rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel",
            ok=ANY_EXIT,
        )  # fmt: skip
        version = asking.result()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_GIT:
            raise RametError(f"{version} is too old.", "Install git 2.38 or newer.")
        if not found.lines:
            if "not a git repository (or any" not in found.stderr:
                raise RametError(
                    f"Git cannot open the repository at {start}: {found.stderr}",
                    "If a folder was moved, run `ramet repair` in the main checkout.",
                )
            raise RametError(
                f"{start} is not in a git repository.",
                "Change to a repository, or name one with --path.",
            )
        checkout = Path(found.lines[1]) if found.ok else None
        return cls(Path(found.lines[0]).resolve(), start, checkout)

    @cached_property
    def main_checkout(self) -> Path | None:
        """None for a bare repository."""
        if self.checkout and self.checkout / ".git" == self.common_dir:
            return self.checkout
        if self.is_true("core.bare"):
            return None
        if recorded := self.config.get("core.worktree"):
            return (self.common_dir / recorded).resolve()
        if self.common_dir.name == ".git":
            return self.common_dir.parent
        # With --separate-git-dir, only the checkout itself knows that it is the main one.
        if self.here.git_dir() == self.common_dir:
            return self.checkout
        return None

    @property
    def root(self) -> Path:
        """The main checkout, or the bare repository."""
        return self.main_checkout or self.common_dir

    @property
    def entrance(self) -> Path:
        """A lasting folder from which another process finds this repository."""
        beside = self.common_dir.parent
        return (
            beside if not self.main_checkout and admin_of(beside) == self.common_dir else self.root
        )

    @cached_property
    def git(self) -> Git:
        if self.main_checkout:
            return Git.at_root(self.main_checkout)
        # With safe.bareRepository=explicit, git uses a bare repository only where it is named.
        return Git.in_git_dir(self.common_dir)

    @cached_property
    def config(self) -> dict[str, str]:
        """Git's settings; section and key names are in lower case."""
        git = Git.in_git_dir(self.common_dir)
        entries = (entry.partition("\n") for entry in git.run("config", "-z", "--list").fields)
        return {key: value if separator else "true" for key, separator, value in entries}

    @cached_property
    def identity_fallback(self) -> dict[str, str]:
        """Variables that let git commit for a user who has told it no name; otherwise none."""
        if self.config.get("user.name") and self.config.get("user.email"):
            return {}
        roles = ("GIT_AUTHOR", "GIT_COMMITTER")
        unknown = tuple(
            it for it in roles if not self.git.run("var", f"{it}_IDENT", ok=ANY_EXIT).ok
        )
        return {key: value for key, value in PRIVATE_IDENTITY.items() if key.startswith(unknown)}

    @contextmanager
    def keep_git_running(self) -> Iterator[None]:
        """Meanwhile, look-ups, comparisons and moves of refs share processes (`batch.py`)."""
        from ramet.git.batch import Batches

        with self._counting:
            self._keepers += 1
            batches = self._batches = self._batches or Batches(self.common_dir)
        try:
            yield
        finally:
            with self._counting:
                self._keepers -= 1
                if not self._keepers:
                    self._batches = None
                    batches.close()

    def object_ids(self, names: Sequence[str]) -> list[str]:
        """The id of each name, such as `main^{tree}`; empty where there is no such object."""
        if batches := self._batches:
            return [batches.look_up(name)[0] for name in names]
        return self.git.object_ids(names)

    def object_types(self, names: Sequence[str]) -> list[str]:
        """Such as "tree"; empty where there is no such object."""
        if batches := self._batches:
            return [batches.look_up(name)[1] for name in names]
        asked = line_joined(name.replace("\n", " ") for name in names)
        found = self.git.run("cat-file", "--batch-check=%(objecttype)", stdin=asked)
        return [line if line.isalpha() else "" for line in found.lines]

    def changes(self, old: str, new: str) -> list[Change]:
        """What differs between two commits or trees, which are given by id."""
        batches = self._batches
        return batches.changes(old, new) if batches else changes_between(self.git, old, new)

    def is_true(self, key: str) -> bool:
        return self.config.get(key, "").lower() in ("true", "yes", "on", "1")

    def may_have_hook(self, name: str) -> bool:
        configured = any(key.startswith(("hook.", "core.hookspath")) for key in self.config)
        return configured or (self.common_dir / "hooks" / name).exists()

    def resolve(self, revision: str, git: Git | None = None) -> str | None:
        """The commit that a revision names. Pass branches as `refs/heads/...`: tags shadow them."""
        if not git and self._batches and _PLAIN_NAME.fullmatch(revision):
            return self.object_ids([f"{revision}^{{commit}}"])[0] or None
        found = (git or self.git).run(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}",
            ok=ANY_EXIT,
        )  # fmt: skip
        return found.text if found.ok and not found.text.startswith("^") else None

    def head_of(self, git_dir: Path) -> str | None:
        """The commit of a linked worktree, by its git directory."""
        return self.resolve(f"worktrees/{git_dir.name}/HEAD")

    def branch_tip(self, branch: str) -> str | None:
        if self._batches and _PLAIN_NAME.fullmatch(branch):
            tip, *namesakes = self.object_ids([it + f"refs/heads/{branch}" for it in _SEARCHED])
            if not any(namesakes):
                return tip or None
        found = self.git.run("show-ref", "--verify", "--hash", f"refs/heads/{branch}", ok=ANY_EXIT)
        return found.text if found.ok else None

    def current_branch(self, git: Git | None = None) -> str | None:
        """The branch where the user stands, or in `git`'s checkout; None when detached."""
        found = (git or self.here).run("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
        return found.text.removeprefix("refs/heads/") or None

    def refs(self, *filters: str) -> dict[str, str]:
        return self.git.refs(*filters)

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        if ancestor == descendant:
            return True
        return self.git.run("merge-base", "--is-ancestor", ancestor, descendant, ok=(0, 1)).ok

    def merge_base(self, one: str, other: str) -> str | None:
        """None when the histories are unrelated, or a shallow clone hides where they meet."""
        return self.git.run("merge-base", one, other, ok=(0, 1)).text or None

    def commit_tree(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        *,
        private: bool = False,
        author: Mapping[str, str] | None = None,
    ) -> str:
        """Commit as the user, signed if their config says so; `private` is for bookkeeping.

        `author` holds GIT_AUTHOR_* variables.
        """
        identity = PRIVATE_IDENTITY if private else self.identity_fallback
        git = self.git.with_env(**{**identity, **(author or {})})
        signing = (
            "--gpg-sign" if not private and self.is_true("commit.gpgsign") else "--no-gpg-sign"
        )
        parent_options = [part for parent in parents for part in ("-p", parent)]
        return git.text("commit-tree", signing, *parent_options, tree, stdin=os.fsencode(message))

    def set_ref(self, ref: str, new: str, *, expected: str | None = None, why: str = "") -> None:
        """Point a ref at a commit; with `expected`, only from that value ("" means absent)."""
        if not (done := self.try_to_set_ref(ref, new, expected=expected, why=why)).ok:
            cause = done.stderr or f"exit code {done.exit_code}"
            raise GitError(f"git update-ref failed: {cause}", "Fix what git reports and try again.")

    def try_to_set_ref(
        self, ref: str, new: str, *, expected: str | None = None, why: str = ""
    ) -> GitResult:
        # The running process has one reflog message for all, and no checkout to run a hook in.
        plain = not why or ref.startswith("refs/ramet/")
        if (batches := self._batches) and plain and not self.may_have_hook("reference-transaction"):
            return batches.move_ref(ref, new, expected)
        old, message = () if expected is None else (expected,), f"ramet: {why or 'update'}"
        return self.git.run("update-ref", "-m", message, ref, new, *old, ok=ANY_EXIT, finish=True)

    def delete_ref(self, ref: str, *, expected: str | None = None) -> None:
        old = () if expected is None else (expected,)
        self.git.run("update-ref", "-d", ref, *old, config=WAIT_FOR_PACKED_REFS)


PRIVATE_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Ramet"), ("EMAIL", "ramet@localhost"))
}
