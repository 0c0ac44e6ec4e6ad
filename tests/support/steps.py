"""Running workflow steps in a plain linked worktree, with scripted programs on PATH."""

import os
import textwrap
from dataclasses import replace

from ramet.workflow.format.loading import parse_workflow
from ramet.workflow.steps.context import StepContext
from ramet.workflow.steps.environment import resolve_environment
from ramet.workflow.steps.executor import run_step
from support.repos import Checkout

# Claude Code as far as Ramet sees it: a prompt on stdin, and a result event on stdout.
_CLAUDE = """\
prompt=$(cat)
answer=done
printf '%s\\0' "$prompt" >> "$HOME/prompts"
commit() { git add -A -- "$@" && git commit -q -m "Work on $1"; }
{
BODY
} >&2 || exit 1
printf '{"type":"result","subtype":"success","total_cost_usd":0.25,"result":"%s",' "$answer"
echo '"usage":{"input_tokens":10,"output_tokens":2}}'
"""


class Programs:
    """Stand-ins, first on PATH."""

    def __init__(self, home, monkeypatch):
        self._home = home
        (home / "bin").mkdir()
        monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
        self.claude(":")

    def add(self, name, script):
        file = self._home / "bin" / name
        file.write_text(f"#!/bin/sh\n{textwrap.dedent(script)}\n")
        file.chmod(0o755)

    def claude(self, script):
        """The script reads $prompt, may set $answer, and may call `commit PATH...`."""
        self.add("claude", _CLAUDE.replace("BODY", textwrap.dedent(script)))

    @property
    def prompts(self):
        file = self._home / "prompts"
        return file.read_text().split("\0")[:-1] if file.exists() else []


class Bench(Checkout):
    """A worktree and the context for steps in it."""

    def __init__(self, repo, project, scratch):
        super().__init__(scratch / "tree")
        repo.git("worktree", "add", "-q", "-b", "wt/a/work", self.path)
        git_dir = repo.path / ".git/worktrees/tree"
        self.context = StepContext(
            project, self.path, git_dir, "wt/a/work", os.environ, scratch / "logs", base=repo.head
        )
        self.variables = self.context.variables

    def run(self, text, ok=True, profile=None, **settings):
        """Run a workflow's steps until one fails, and return the last result."""
        workflow = parse_workflow(textwrap.dedent(text))
        assert not [it for it in workflow.warnings if "unknown key" in it]
        context = replace(self.context, **settings)
        context.environment = resolve_environment(workflow, context, profile)
        for number, step in enumerate(workflow.steps or workflow.setup.steps, 1):
            if not (result := run_step(step, context, f"step-{number}")).ok:
                break
        assert result.ok is ok, (result.error, result.output)
        return result

    def lines(self, name):
        return self.read(name).splitlines()

    def has(self, name):
        return (self.path / name).exists()
