"""A linked worktree to run agents in, and stand-ins for their programs."""

import json
import os
from pathlib import Path

from ramet.agents.backoff import Backoff
from ramet.agents.run import run_agent
from ramet.agents.sandbox import sandboxed
from ramet.process.command import run_command
from support.repos import Checkout

CLAUDE_DONE = {"type": "result", "subtype": "success", "is_error": False, "result": "Done"}


class AgentTree(Checkout):
    def __init__(self, project, path, branch):
        super().__init__(path)
        self.project, self.branch = project, branch
        Checkout(project.home).git("worktree", "add", *(["-b", branch] if branch else ["-d"]), path)
        self.git_dir = Path(self.git("rev-parse", "--absolute-git-dir"))

    def agent(self, command, prompt="Do it", **options):
        """Run a command as a configured agent, and retry rate limits without a pause."""
        defaults = {"cwd": self.path, "env": os.environ, "backoff": Backoff(initial_delay=0)}
        project = self.project.variant(agents={"mine": tuple(map(str, command))})
        return run_agent(
            project, "mine", prompt, git_dir=self.git_dir, branch=self.branch, **defaults | options
        )

    def confined(self, script, **options):
        """Run a shell script in the sandbox."""
        with sandboxed(
            self.project,
            ["sh", "-ec", script],
            tree=self.path,
            git_dir=self.git_dir,
            branch=self.branch,
            env={**os.environ, "MAIN": str(self.project.home), "OWN": str(self.git_dir)},
        ) as (argv, env):
            return run_command(argv, cwd=self.path, env=env, **options)


def stand_in(directory, name, *attempts):
    """A program whose nth call runs the nth script, the last one again after that.

    Each call leaves its arguments and its stdin beside it, in `args` and `stdin`.
    """
    directory.mkdir(exist_ok=True)
    cases = "".join(
        f"{number if number < len(attempts) else '*'})\n{script}\n;;\n"
        for number, script in enumerate(attempts, 1)
    )
    program = directory / name
    program.write_text(
        f'#!/bin/sh\nhere=$(dirname "$0")\nprintf "%s\\n" "$@" >"$here/args"\ncat >"$here/stdin"\n'
        f'echo >>"$here/calls"\ncase $(($(wc -l <"$here/calls"))) in\n{cases}esac\n'
    )
    program.chmod(0o755)
    return program


def prints(*events, then="exit 0"):
    """A stand-in's script. An event that is text is printed as it is."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "cat <<'END'\n" + "".join(f"{line}\n" for line in lines) + f"END\n{then}"


def calls(program):
    return len(program.with_name("calls").read_text())
