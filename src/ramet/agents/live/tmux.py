"""A terminal that outlives Ramet: one tmux server for each launch of an agent.

A server of its own inherits the caller's variables, so no key passes through an argument or a
file. It reads no configuration, and has nothing to do with the user's tmux.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.errors import RametError
from ramet.text import printable

LEAVE = "Ctrl-Q"
_LONGEST_FOLDER = 60  # A socket's whole path must fit in 104 bytes on macOS.
_PATIENCE_SECONDS = 20
_OPTIONS = {
    "default-terminal": "screen-256color",
    "escape-time": "10",
    "extended-keys": "on",
    "focus-events": "on",
    "history-limit": "10000",
    "mouse": "on",
    "status-left-length": "100",
    "status-right": f" {LEAVE} leaves it running ",
    "status-style": "reverse",
    "window-status-current-format": "",
}
_KEYS = (
    ("bind-key", "-n", "C-q", "detach-client"),
    # There is no shell to bring a suspended agent back.
    ("bind-key", "-n", "C-z", "display-message", f"Press {LEAVE} to leave."),
)


class Screen(NamedTuple):
    lines: Sequence[str]
    title: str = ""
    column: int = 0
    row: int = 0
    """Of the cursor, like `column`."""
    cursor_shown: bool = True

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    def last(self, count: int) -> list[str]:
        """The last lines that are not blank."""
        return [line for line in self.lines if line.strip()][-count:]


def is_installed() -> bool:
    return shutil.which("tmux") is not None


def outside_tmux(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in ("TMUX", "TMUX_PANE")}


def start_server(argv: Sequence[str], env: Mapping[str, str], label: str, *, hidden: bool) -> str:
    """Run the command in a new server, and return its socket.

    A `hidden` socket is in /tmp, which the sandbox hides: whoever reaches it can run anything.
    """
    env = outside_tmux(env)
    folder = os.path.realpath(env.get("TMUX_TMPDIR") or "/tmp")
    if hidden or len(os.fsencode(folder)) > _LONGEST_FOLDER or not os.path.isdir(folder):
        env.pop("TMUX_TMPDIR", None)
    options = {**_OPTIONS, "status-left": f" {_plain(printable(label))} "}
    commands = [
        ("start-server",),
        *(("set-option", "-gq", *option) for option in options.items()),
        *_KEYS,
        ("new-session", "-d", "-x", "120", "-y", "40", "-PF", "#{socket_path}", "--", *argv),
    ]
    done = _run(["-L", f"ramet-{os.urandom(5).hex()}", "-f", os.devnull], commands, env=env)
    if done.returncode:
        raise RametError(
            f"tmux could not start: {printable(done.stderr.decode(errors='replace').strip())}",
            "Fix that, or pass --headless. Ramet needs tmux 3.2 or newer.",
        )
    return os.fsdecode(done.stdout).strip()


class Terminal:
    """The agent's pane, which is the server's first. Once the server is gone, calls do nothing."""

    def __init__(self, socket: str) -> None:
        self.socket = socket

    def screen(self) -> Screen | None:
        facts = "#{cursor_x} #{cursor_y} #{cursor_flag} #{pane_title}"
        done = self._run(
            ("display-message", "-t", "%0", "-p", facts), ("capture-pane", "-t", "%0", "-p")
        )
        if done.returncode or not done.stdout:
            return None
        first, *lines = done.stdout.decode(errors="replace").removesuffix("\n").split("\n")
        column, row, shown, title = first.split(" ", 3)
        return Screen(lines, title, int(column), int(row), shown == "1")

    def paste(self, text: str) -> None:
        self._run(
            ("copy-mode", "-t", "%0", "-q"),  # Somebody may have scrolled back.
            ("load-buffer", "-b", "ramet", "-"),
            ("paste-buffer", "-t", "%0", "-b", "ramet", "-d", "-p", "-r"),
            stdin=text.encode(),
        )

    def press(self, key: str) -> None:
        self._run(("copy-mode", "-t", "%0", "-q"), ("send-keys", "-t", "%0", key))

    def copy_output_to(self, fifo: Path) -> None:
        self._run(("pipe-pane", "-t", "%0", _plain(f"exec cat >{shlex.quote(str(fifo))}")))

    def attach(self) -> int:
        """Until the user leaves or the agent ends. Inside the user's own tmux, this nests."""
        command = ["tmux", "-S", self.socket, "attach-session"]
        return subprocess.call(command, env=outside_tmux(os.environ), cwd=os.sep)

    def close(self) -> None:
        self._run(("kill-server",))
        with suppress(OSError):
            os.unlink(self.socket)

    def _run(
        self, *commands: Sequence[str], stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        return _run(["-S", self.socket], commands, stdin=stdin)


def _run(
    server: Sequence[str],
    commands: Sequence[Sequence[str]],
    *,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> subprocess.CompletedProcess[bytes]:
    argv = ["tmux", "-u", *server]
    for command in commands:
        # An argument that ends in a semicolon would end its command.
        argv += [*(f"{it[:-1]}\\;" if it.endswith(";") else it for it in command), ";"]
    try:
        return subprocess.run(
            argv[:-1], input=stdin, env=env, cwd=os.sep, capture_output=True, check=False,
            timeout=_PATIENCE_SECONDS, start_new_session=True,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 1, b"", str(error).encode())


def _plain(text: str) -> str:
    """Where tmux expands formats, `#(...)` would run a command."""
    return text.replace("#", "##").replace("%", "%%")
