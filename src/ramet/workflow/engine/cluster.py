"""Sending a map to a cluster. Workers get only the secrets and local files that `--send` names."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from ramet.errors import InvalidInput
from ramet.jobs.cluster.client.executor import ClusterExecutor
from ramet.jobs.model import Owner
from ramet.masking import Masker
from ramet.setup.local_files import find_local_files
from ramet.text import nearest, printable, some
from ramet.workflow.engine.context import RunContext
from ramet.workflow.engine.item_work import ItemWork
from ramet.workflow.engine.options import named_agents
from ramet.workflow.format.step import Step
from ramet.workflow.steps.environment import read_env_file
from ramet.worktrees.model import Worktree

# An env file's shorter values, such as `1` or `true`, turn up in other texts by chance.
_TELLING_LENGTH = 8


def cluster_executor(
    ctx: RunContext, owner: Owner, work: ItemWork, slots: int, address: str
) -> ClusterExecutor:
    def agents_of(steps: list[Step]) -> set[str]:
        usual = {"claude" if it.kind == "claude" else owner.project.settings.agent for it in steps}
        return set(named_agents(ctx.options) or usual) if steps else set()

    prompts = [it for step in work.steps for it in step.walk() if it.kind in ("claude", "agent")]
    # As in a local run, an agent that only a handler or a condition may call can be missing.
    certain = [
        step
        for step in prompts
        if step in work.steps
        and step.when is None
        and "PATH" not in {*step.env, *work.environment.values}
    ]
    sent = SendFilter(ctx, owner.worktree, work)
    executor = ClusterExecutor(
        owner, sent.work(), slots, address, agents=agents_of(certain),
        optional_agents={*agents_of(prompts), *named_agents(ctx.options)},
        variables=sent.mentioned(),
        local_files=sent.files, conceal=lambda value: sent.masked(value, "an item"),
    )  # fmt: skip
    sent.announce()
    return executor


class SendFilter:
    def __init__(self, ctx: RunContext, parent: Worktree, work: ItemWork) -> None:
        self._ctx, self._parent, self._work = ctx, parent, work
        environment, named = work.environment, set(ctx.options.send)
        values = environment.values
        self._local = find_local_files(ctx.project)
        self.files = sorted({self._file(name) for name in named - values.keys()} - {""})
        """Paths in the user's checkout."""
        private = (environment.secret_names | self._from_private_files()) - named
        sent = {values[name] for name in named & values.keys()}
        self._mask = Masker(
            {
                name: values[name]
                for name in private
                if values[name] not in sent
                and (name in environment.secret_names or len(values[name]) >= _TELLING_LENGTH)
            }
        )
        derived = {name for name, value in values.items() if self._mask(value) != value}
        self.withheld = sorted(private | (derived - named - environment.literal_names))
        """The variables that stay here: the private ones, and those that contain one."""

    def work(self) -> ItemWork:
        environment = self._work.environment
        values = {key: it for key, it in environment.values.items() if key not in self.withheld}
        secrets = environment.secret_names & values.keys()
        return self._work._replace(
            environment=replace(environment, values=values, secret_names=frozenset(secrets)),
            variables=self.masked(self._work.variables, "a variable that setup captured"),
            withheld={name: name in environment.secret_names for name in self.withheld},
        )

    def masked(self, value: Any, what: str) -> Any:
        if (safe := self._mask.item(value)) != value:
            self._ctx.project.notify(
                f"Warning: {what} holds a secret that --send does not name. Workers see ***."
            )
        return safe

    def mentioned(self) -> list[str]:
        """The withheld variables that the items' steps refer to."""
        text = " ".join(step.model_dump_json() for step in self._work.steps)
        used = set(re.findall(r"\$\{?(?:env\.)?(\w+)", text))
        return [name for name in self.withheld if name in used]

    def announce(self) -> None:
        inside = tuple(f"{path}/" for path in self.files)
        kept = [it for it in self._local if not f"{it}/".startswith(inside)]
        if staying := [*self.withheld, *kept]:
            self._ctx.say(f"Not sent to workers, since --send does not name it: {some(staying)}")

    def _file(self, name: str) -> str:
        """Empty for what need not be copied: a tracked file, or an env file from elsewhere."""
        home, path = self._ctx.project.home, os.path.normpath(name)
        if os.path.isabs(path):
            path = os.path.relpath(path, home)
        top = path.split("/")[0]
        if top not in (".", "..", ".git") and os.path.exists(home / path):
            return "" if self._is_tracked(path) and (home / path).is_file() else path
        if self._is_env_file(name):
            return ""
        guess = nearest(name, [*self._work.environment.values, *self._local])
        raise InvalidInput(
            f"--send {printable(name)} is neither a variable of the workflow nor a file in {home}.",
            f"Did you mean '{guess}'?" if guess else "Give a path from the top of the repository.",
        )

    def _from_private_files(self) -> set[str]:
        workflow, values = self._ctx.workflow, self._work.environment.values
        profile = workflow.profiles.get(self._ctx.options.profile or "default", {})
        public = {pair for file in self._public_env_files() for pair in file.items()}
        from_files = values.keys() - {*workflow.env, *workflow.secrets, *profile}
        return {name for name in from_files if (name, values[name]) not in public}

    def _public_env_files(self) -> Iterator[dict[str, str]]:
        """Those that are committed, or named."""
        ctx = self._ctx
        tracked = filter(self._is_tracked, ctx.workflow.env_files)
        for name in (*tracked, *filter(self._is_env_file, ctx.options.send)):
            for folder in (self._parent.path, ctx.project.home):
                if (file := folder / os.path.expanduser(name)).is_file():
                    yield read_env_file(file)
                    break

    def _is_env_file(self, name: str) -> bool:
        def spelled(path: str) -> str:
            return os.path.normpath(self._ctx.project.home / os.path.expanduser(path))

        templates = (re.sub(r"\$\{[^}]*\}|\$\w+", "*", it) for it in self._ctx.workflow.env_files)
        return any(
            spelled(name) == it or fnmatchcase(spelled(name), it) for it in map(spelled, templates)
        )

    def _is_tracked(self, path: str) -> bool:
        wanted = f"HEAD:{os.path.normpath(path)}"
        return self._parent.git.run("cat-file", "-e", wanted, ok=(0, 1, 128)).ok
