"""`ramet init`, `trust` and `doctor`."""

import click

from ramet.cli.invocation import Invocation, command, say
from ramet.text import printable


@command("init", "ramet init && ramet run ramet.yml")
def init(call: Invocation) -> None:
    """Write a starter workflow and a commented .ramet.toml."""
    from ramet.service.repository import WORKFLOW_FILE, write_starter_files

    written = write_starter_files(call.project.home)
    for path, is_new in written.items():
        say(f"Wrote {path}." if is_new else f"Kept {path}, which is there already.")
    say(f"Try it with: ramet run {WORKFLOW_FILE}")
    call.result({"created": [str(path) for path, is_new in written.items() if is_new]})


@command("trust", "ramet trust", "ramet trust --revoke")
@click.option("--revoke", is_flag=True, help="Stop trusting them.")
def trust(call: Invocation, revoke: bool) -> None:
    """Allow the commands in .ramet.toml, as they are now."""
    from ramet.service import repository

    commands = repository.trust(call.project, revoke=revoke)
    lines = [f"  {key} = {printable(str(value))}" for key, value in commands.items()]
    heading = "No longer trusted:" if revoke else "Trusted until they change:"
    text = "\n".join([heading, *lines]) if lines else ".ramet.toml holds no commands."
    call.result({"trusted": not revoke, "commands": commands}, text)


@command("doctor", "ramet doctor")
def doctor(call: Invocation) -> int:
    """Check git, the settings and every worktree."""
    from ramet.service.repository import examine

    findings = list(examine(call.project))
    lines = [
        f"{it.level:<8}{it.message}" + (f"\n{'':8}{it.hint}" if it.hint else "") for it in findings
    ]
    healthy = all(finding.level != "problem" for finding in findings)
    call.result({"ok": healthy, "findings": [it._asdict() for it in findings]}, "\n".join(lines))
    return 0 if healthy else 1
