"""Makes the README's picture of the daily loop, from a real terminal.

    python scripts/picture.py

It types commands into a tmux of its own, in a scratch repository and home, and saves the screen as
SVG. Ramet and git are real. The agents are `stand_in_agent.py`, so no model is called.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

HERE = Path(__file__).resolve().parent
PICTURE = HERE.parent / "docs/images/daily-loop.svg"
WIDTH, WATCH_ROWS, SHELL_ROWS = 92, 9, 40
WATCH, SHELL = "%0", "%1"
TASKS = {
    "login": "Reject empty passwords",
    "search": "Install a fuzzy matcher",
    "export": "Export orders as CSV",
}
FILES = {
    ".gitignore": "__pycache__/\n",
    ".ramet.toml": 'gate = "python3 -m compileall -q ."\n',
    "login.py": "def log_in(name, password):\n    return name\n",
}
# Rich's own template loads a font from the network.
SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
text {{ font-family: Menlo, "DejaVu Sans Mono", Consolas, monospace; font-size: {char_height}px; }}
{styles}
</style>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
<defs>{lines}</defs>
</svg>
"""


class Terminal:
    """A tmux with two panes: `ramet ls --watch`, and a shell."""

    def __init__(self, home: Path) -> None:
        self.repository, self.socket = home / "shop", home / "tmux"
        self.env = {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "PS1": r"\[\e[1;36m\]$\[\e[0m\] ",
        }

    def run(self, *command: str) -> str:
        return subprocess.check_output(command, cwd=self.repository, env=self.env, text=True)

    def tmux(self, *arguments: str) -> str:
        return self.run("tmux", "-u", "-S", str(self.socket), "-f", os.devnull, *arguments)

    def open(self) -> None:
        size = ("-x", str(WIDTH), "-y", str(WATCH_ROWS + 1 + SHELL_ROWS))
        self.tmux("new-session", "-d", *size, "ramet", "ls", "--watch")
        self.tmux("split-window", "-l", str(SHELL_ROWS), "bash", "--norc", "--noprofile")
        self.until(self.is_at_prompt)

    def screen(self, pane: str, *options: str) -> str:
        return self.tmux("capture-pane", "-p", "-t", pane, *options).rstrip()

    def is_at_prompt(self) -> bool:
        return self.screen(SHELL).rpartition("\n")[2] == "$"

    def enter(self, command: str) -> None:
        before = self.screen(SHELL)
        self.tmux("send-keys", "-t", SHELL, command, "Enter")
        self.until(lambda: self.screen(SHELL) != before and self.is_at_prompt())

    def until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline:
                sys.exit(f"Gave up waiting at:\n{self.screen(WATCH)}\n{self.screen(SHELL)}")
            time.sleep(0.3)

    def close(self) -> None:
        with suppress(subprocess.CalledProcessError):
            self.tmux("kill-server")
        for worktree in json.loads(self.run("ramet", "ls", "--json")):
            self.run("ramet", "stop", worktree["name"], "--json")


def make_project(terminal: Terminal, home: Path) -> None:
    # Ramet recognises an agent's screen and hooks by the name of its program.
    agent = home / "claude"
    agent.write_text(f"#!{sys.executable}\n{(HERE / 'stand_in_agent.py').read_text()}")
    agent.chmod(0o755)
    config = home / ".config/ramet/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f'agent = "stand-in"\nagents.stand-in = ["{agent}"]\nsetup = "none"\n')
    (home / ".gitconfig").write_text("[user]\nname = Ramet\nemail = ramet@localhost\n")
    terminal.repository.mkdir()
    for name, text in FILES.items():
        (terminal.repository / name).write_text(text)
    terminal.run("git", "init", "-q", "-b", "main")
    terminal.run("git", "add", ".")
    terminal.run("git", "commit", "-qm", "Open the shop")
    terminal.run("ramet", "trust", "--json")


def play(terminal: Terminal) -> None:
    for name, task in TASKS.items():
        terminal.enter(f'ramet start {name} "{task}"')
    terminal.run("ramet", "wait", "login", "search", "--timeout", "120", "--json")
    terminal.enter('ramet send login "Add a test" --wait')
    terminal.enter("ramet diff login --stat")
    terminal.enter("ramet merge login --commit")
    terminal.until(lambda: "waiting" in (it := terminal.screen(WATCH)) and "login" not in it)


def draw(terminal: Terminal) -> str:
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    for pane, title in ((SHELL, "your shell"), (WATCH, "ramet ls --watch, in a second pane")):
        console.rule(title, style="dim")
        console.print(Text.from_ansi(terminal.screen(pane, "-e")), no_wrap=True)
    title = "Ramet, with scripted stand-ins for the agents"
    return console.export_svg(title=title, theme=MONOKAI, code_format=SVG, unique_id="ramet")


def main() -> None:
    if not shutil.which("tmux"):
        sys.exit("The picture needs tmux.")
    # A short path, since the picture shows it.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as folder:
        terminal = Terminal(Path(folder))
        make_project(terminal, Path(folder))
        try:
            terminal.open()
            play(terminal)
            PICTURE.write_text(draw(terminal), encoding="utf-8")
            print(terminal.screen(SHELL), terminal.screen(WATCH), sep="\n\n")
        finally:
            terminal.close()


if __name__ == "__main__":
    main()
