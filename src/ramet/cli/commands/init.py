"""`ramet init`, `trust` and `doctor`."""

import json

import click

from ramet.cli.invocation import Invocation, command, say
from ramet.text import printable, some


@command("init", "ramet init && ramet trust", "ramet run ramet.yml")
def init(call: Invocation) -> None:
    """Write .ramet.toml for this project, and a starter workflow.

    It proposes a gate and the local files, and reads the settings of worktrunk, workmux, Conductor
    and Cursor. No command runs before `ramet trust`.
    """
    from ramet.service import repository

    written, proposal, toml, needs_trust = repository.init(call.project)
    for path, is_new in written.items():
        say(f"Wrote {path}." if is_new else f"Kept {path}, which is there already.")
    if toml:
        is_new = written[call.project.home / ".ramet.toml"]
        say("The settings are:" if is_new else "You could add these to .ramet.toml:")
        for line in filter(None, toml.split("\n")):
            say(f"  {printable(line)}")
    if "gate" not in proposal.sources and written[call.project.home / ".ramet.toml"]:
        say("No test command was found. Set `gate` in .ramet.toml, so that only green work lands.")
    if proposal.local_files:
        say(f"Each worktree gets these local files: {some(proposal.local_files, 20)}")
    for file, key, reason in proposal.unmapped:
        say(printable(f"Not taken from {file}: {key} ({reason})."))
    if needs_trust:
        say("Read the commands, then allow them with: ramet trust")
    if any(written.values()):
        say("Commit the new files, to share them with your team.")
    say('To start an agent: ramet start NAME "PROMPT"')
    say(f"To try the starter workflow: ramet run {repository.WORKFLOW_FILE}")
    call.result(
        {
            "created": [str(path) for path, is_new in written.items() if is_new],
            "proposed": proposal.settings,
            "local_files": proposal.local_files,
            "unmapped": [it._asdict() for it in proposal.unmapped],
        }
    )


@command("trust", "ramet trust", "ramet trust --revoke")
@click.option("--revoke", is_flag=True, help="Stop trusting them.")
def trust(call: Invocation, revoke: bool) -> None:
    """Allow the commands in .ramet.toml, as they are now."""
    from ramet.service import repository

    commands = repository.trust(call.project, revoke=revoke)
    lines = [
        f"  {key} = {printable(it if isinstance(it, str) else json.dumps(it))}"
        for key, it in commands.items()
    ]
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
