"""The shell commands that a rendered prompt hands to the agent.

Every script is one `&&` chain for sh, bash and zsh, so it stops at the first failure without
ending the agent's shell. None relies on a variable from an earlier script, since many agents start
a shell for each command. The worktree's name is settled only when `create` runs, so that one
rendered prompt serves any number of runs; the later scripts read it from the current directory,
and refuse to run anywhere else.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from ramet.prompt.detection import Capable

_WRONG_PLACE = "Run this inside your worktree, on its branch."


def chain(*commands: str) -> str:
    return " &&\n".join(filter(None, commands))


def _fail(message: str) -> str:
    return f"{{ echo {quote(message)} >&2; false; }}"


def remove_tree(git: Capable, tree: str, *, force: bool = False) -> str:
    """Remove the worktree that the shell word `tree` names; unforced, only if it is clean."""
    root = f"git -C {quote(str(git.root))}"
    if force:
        remove = f"{root} worktree remove --force {tree}"
    else:
        remove = f"{root} -c status.showUntrackedFiles=normal worktree remove {tree}"
    if git.recent_git:
        return remove
    # `worktree remove` came with git 2.17. `prune` would also drop other people's entries.
    by_hand = [f"entry=$(git -C {tree} rev-parse --git-dir)", '[ ! -e "$entry/locked" ]']
    if not force:
        by_hand.append(f'[ -z "$(git -C {tree} status --porcelain -unormal)" ]')
    by_hand += ['[ -f "$entry/commondir" ]', f'rm -rf {tree} "$entry"']
    return (
        f"if {root} worktree -h 2>&1 | grep -q remove; then {remove}\n"
        f"else {' && '.join(by_hand)}; fi"
    )


@dataclass(frozen=True)
class Scripts(ABC):
    git: Capable
    folder: str
    """The branch name up to its last slash."""
    run_id: str

    @abstractmethod
    def create(self) -> str: ...

    @abstractmethod
    def merge(self, *, squash: bool) -> str: ...

    @abstractmethod
    def pull_request(self) -> str: ...

    @abstractmethod
    def discard(self) -> str: ...

    def commit(self) -> str:
        return chain(
            self._locate(),
            f'{{ [ -z "$(git ls-files -u)" ] || {_fail("Resolve the conflicts first.")}; }}',
            "git add -A",
            "{ git diff --cached --quiet || git commit -m 'Describe the change'; }",
        )

    @property
    def branch(self) -> str:
        return f"{self.folder}/{self.run_id}"

    @property
    def _root(self) -> str:
        return quote(str(self.git.root))

    def _locate(self) -> str:
        """Sets $tree and $branch. Fails in the user's checkout, even if it is on such a branch."""
        return chain(
            "tree=$(git rev-parse --show-toplevel)",
            "branch=$(git symbolic-ref -q HEAD | sed 's,^refs/heads/,,')",
            f'{{ [ "$tree" != {self._root} ] && case $branch in {quote(self.branch)}*) ;;'
            f" *) false ;; esac ||\n  {_fail(_WRONG_PLACE)}; }}",
        )

    def _choose_target(self) -> str:
        if self.git.branch:
            return f"target={quote(self.git.branch)}"
        missing = _fail("No target branch is set, so the work stays in the worktree.")
        return chain("target=''", f'{{ [ -n "$target" ] || {missing}; }}')


@dataclass(frozen=True)
class GitScripts(Scripts):
    """Plain git. A merge is made in the worktree, and the target only ever fast-forwards to it."""

    directory: Path

    def create(self) -> str:
        directory = quote(str(self.directory))
        prepare = f"mkdir -p {directory}"
        if self.directory.is_relative_to(self.git.main_root):
            prepare = (
                f"{{ [ -d {directory} ] || {{ {prepare} && echo '*' >{directory}/.gitignore; }}; }}"
            )
        # Naming a commit, not the branch, keeps git from setting an upstream.
        base = f"refs/heads/{self.git.branch}^0" if self.git.branch else self.git.head
        return chain(
            f"tree={quote(str(self.directory / self.run_id))} branch={quote(self.branch)}",
            prepare,
            f'if git -C {self._root} show-ref -q --verify "refs/heads/$branch" ||'
            ' ! mkdir "$tree" 2>/dev/null\n'
            'then tree=$(mktemp -d "$tree-XXXXXX") && branch=$branch-${tree##*-}; fi',
            f'git -C {self._root} worktree add -b "$branch" "$tree" {quote(base)}',
            'cd "$tree" && pwd',
        )

    def merge(self, *, squash: bool) -> str:
        combine = 'git merge --ff -m "Merge $branch into $target" "refs/heads/$branch"'
        if squash:
            combine = (
                'git merge --ff --squash "refs/heads/$branch" &&\n'
                "  { git diff --cached --quiet ||\n"
                '    git log --reverse --no-merges --format=%B "HEAD..refs/heads/$branch" |'
                " git commit -F -; }"
            )
        return chain(
            self._choose_target(),
            self._locate(),
            self._require_commits(),
            'git checkout -q --detach "refs/heads/$target"',
            f"if {combine} &&\n"
            "  result=$(git rev-parse HEAD) &&\n"
            f'  if [ "$(git -C {self._root} symbolic-ref -q HEAD)" = "refs/heads/$target" ]\n'
            f"  then git -C {self._root} -c merge.autoStash=false"
            ' merge --ff-only --no-overwrite-ignore "$result"\n'
            # Git refuses this checkout while any other worktree holds the target.
            '  else git checkout -q "$target" -- && git merge --ff-only "$result"; fi\n'
            'then git checkout -q "$branch" --\n'
            'else git reset -q --merge; git checkout -q "$branch" --; false; fi',
            self._remove(force=False),
        )

    def pull_request(self) -> str:
        base = f" --base {quote(self.git.branch)}" if self.git.branch else ""
        return chain(
            self._locate(),
            self._require_commits(),
            'git push -u "$(git config remote.pushDefault || echo origin)" "refs/heads/$branch"',
            f'gh pr create --fill --head "$branch"{base}',
        )

    def discard(self) -> str:
        return chain(self._locate(), self._remove(force=True))

    def _require_commits(self) -> str:
        return f'{{ [ -z "$(git status --porcelain -unormal)" ] || {_fail("Commit first.")}; }}'

    def _remove(self, *, force: bool) -> str:
        return chain(
            f"cd {self._root}",
            remove_tree(self.git, '"$tree"', force=force),
            'git branch -D "$branch"',
        )


@dataclass(frozen=True)
class RametScripts(Scripts):
    """Ramet's commands, which add spares, local files, snapshots and the gate."""

    directory: Path | None
    """None leaves the place to Ramet's settings."""

    def create(self) -> str:
        place = f"RAMET_WORKTREES_ROOT={quote(str(self.directory))} " if self.directory else ""
        base = quote(self.git.branch or self.git.head)
        return chain(
            f"name={self.run_id}-$(od -An -N3 -tx1 /dev/urandom | tr -d ' \\n')",
            f'tree=$({place}ramet -p {self._root} new "$name"'
            f' --branch {quote(self.folder)}/"$name" --base {base} </dev/null)',
            'cd "$tree" && pwd',
        )

    def merge(self, *, squash: bool) -> str:
        options = " --squash" if squash else ""
        merge = self._from_outside(f'merge "$tree" --into "$target"{options}')
        return chain(self._choose_target(), merge)

    def pull_request(self) -> str:
        return chain(
            self._choose_target(), self._locate(), 'ramet merge "$tree" --into "$target" --pr'
        )

    def discard(self) -> str:
        return self._from_outside('discard "$tree"')

    def _from_outside(self, arguments: str) -> str:
        """Ramet keeps a worktree in which a shell still sits."""
        return chain(
            self._locate(),
            f"cd {self._root}",
            f'{{ ramet {arguments} || {{ cd "$tree"; false; }}; }}',
        )
