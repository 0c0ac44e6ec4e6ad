"""Calls `run_agent` in a worktree and prints the result, so that it can run under `run_offline`."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from ramet.agents.backoff import Backoff
from ramet.agents.results import AgentUnavailable, Conversation
from ramet.agents.run import run_agent
from ramet.project import Project


def main(name, options):
    activity, messages = [], []
    project = Project(".", messages.append)
    if earlier := options.get("conversation"):
        options["conversation"] = Conversation.from_dict(earlier)
    try:
        result = run_agent(
            project,
            name,
            sys.stdin.read(),
            cwd=Path.cwd(),
            git_dir=Path(project.repo.here.text("rev-parse", "--absolute-git-dir")),
            branch=project.repo.current_branch(),
            env=os.environ,
            on_activity=activity.append,
            transcript=Path(os.environ["HOME"], "transcript.jsonl"),
            backoff=Backoff(initial_delay=0),
            **options,
        )
        report = asdict(result)
    except AgentUnavailable as error:
        report = {"ok": False, "unavailable": error.message, **error.details}
    print(json.dumps({**report, "activity": activity, "messages": messages}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
