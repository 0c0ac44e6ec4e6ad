"""Writing workflows, running them, and checking that a run leaves nothing behind."""

import gc
import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ramet.api import resume_run, run_workflow
from ramet.project import Project
from ramet.service.project import open_project
from ramet.service.workflows import StartRequest, start_run
from ramet.workflow.engine.options import RunOptions
from ramet.workflow.format.loading import load_workflow
from ramet.workflow.runs import list_runs, run_items
from support.repos import RAMET, wait_until

COMMIT = "git add -A && git commit -q -m"
WRITE_ITEM = f'echo "${{item}}" > "${{item}}.txt" && {COMMIT} "Add ${{item}}"'

# Speaks Claude Code's event stream. It runs its prompt as a shell script, for a dollar.
_AGENT = """\
import json, subprocess, sys

script = ALWAYS or sys.stdin.read()
done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
print(json.dumps({
    "type": "result", "subtype": "success", "is_error": done.returncode != 0,
    "result": done.stdout + done.stderr, "total_cost_usd": 1.0,
    "usage": {"input_tokens": 100, "output_tokens": 10},
}))
"""


class Runner:
    """Runs workflows in one repository. `$MARKS` names a folder outside it, for steps to use."""

    def __init__(self, repo, scratch, monkeypatch):
        self.repo, self.scratch, self.messages = repo, scratch, []
        self.marks = scratch / "marks"
        self.marks.mkdir()
        (scratch / "bin").mkdir()
        monkeypatch.setenv("MARKS", str(self.marks))
        monkeypatch.setenv("PATH", f"{scratch / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def file(self, workflow, name="workflow.yml"):
        """A step that is given as text is a shell step."""
        text = workflow if isinstance(workflow, str) else json.dumps(_with_shell_steps(workflow))
        (self.scratch / name).write_text(text)
        return self.scratch / name

    def map_over(self, items, *steps, setup=(), reduce=(), policy=None, **spec):
        (self.scratch / "items.json").write_text(json.dumps(list(items)))
        spec = {"input": str(self.scratch / "items.json"), "agent_template": list(steps), **spec}
        phases = {"setup": list(setup), "map": spec, "reduce": list(reduce)}
        return {"name": "test", "mode": "mapreduce", **phases, "error_policy": policy or {}}

    def run(self, workflow, *, merge=True, questions=None, listener=None, cancel=None, **options):
        file, options, notify = self.file(workflow), RunOptions(**options), self.messages.append
        if questions or listener:
            request = StartRequest(load_workflow(file), options, file, accept=merge)
            project = open_project(self.repo.path, notify)
            project = project.heard_by(listener) if listener else project
            return start_run(project, request, questions, cancel)
        return run_workflow(
            file, self.repo.path, options, merge=merge, notify=notify, cancel=cancel
        )

    def resume(self, run=None, *, merge=True, **options):
        return resume_run(
            run and run.id, self.repo.path, merge=merge, notify=self.messages.append, **options
        )

    @contextmanager
    def started(self, *args):
        """The command, running in the background with its output in a file."""
        with (self.scratch / "output").open("ab") as output:
            child = subprocess.Popen(
                [*RAMET, *map(str, args)], cwd=self.repo.path, stdin=subprocess.DEVNULL,
                stdout=output, stderr=output, start_new_session=True,
            )  # fmt: skip
        try:
            yield child
        finally:
            child.kill()
            child.wait()
        assert "Traceback" not in (self.scratch / "output").read_text()

    def program(self, name, text):
        file = self.scratch / "bin" / name
        file.write_text(text)
        file.chmod(0o755)

    def install_agent(self, always=None):
        """With `always`, it runs that script whatever it is asked."""
        self.program("claude", f"#!{sys.executable}\nALWAYS = {always!r}\n{_AGENT}")

    def marked(self, name):
        """The words that steps have appended to `$MARKS/name`."""
        return (self.marks / name).read_text().split() if (self.marks / name).exists() else []

    def wait_for(self, name, words=1):
        wait_until(lambda: len(self.marked(name)) >= words)
        return self.marked(name)

    @property
    def said(self):
        return "\n".join(self.messages)

    @property
    def latest(self):
        return list_runs(Project(self.repo.path))[0]

    def items(self, run):
        return {item.label: item for item in run_items(Project(self.repo.path), run)}

    def statuses(self, run):
        return {label: item.status for label, item in self.items(run).items()}

    @property
    def files(self):
        return set(self.repo.git("ls-files", "-z").split("\0")) - {"", "README.md"}

    def assert_tidy(self):
        assert self.repo.branches == ["main"]
        assert self.repo.git("worktree", "list", "--porcelain").count("worktree ") == 1
        assert self.repo.git("for-each-ref", "refs/ramet/runs") == ""
        assert self.repo.git("status", "--porcelain") == ""


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def until(name):
    """Shell code that waits for a file in `$MARKS`, or for the test's folder to go."""
    return f'while [ ! -e "$MARKS/{name}" ] && [ -d "$MARKS" ]; do sleep 0.02; done'


def files_under(directory):
    gc.collect()  # A database that is closed later would take its journal files with it.
    return [path for path in Path(directory).rglob("*") if path.is_file()]


def _with_shell_steps(value, steps=True):
    if isinstance(value, list):
        return [{"shell": it} if steps and isinstance(it, str) else it for it in value]
    if isinstance(value, dict):
        phases = ("commands", "setup", "agent_template", "reduce", "merge")
        return {key: _with_shell_steps(it, key in phases) for key, it in value.items()}
    return value
