"""The scripted agent of `picture.py`. It draws Claude Code's input box and fires its hooks."""

import json
import subprocess
import sys
from pathlib import Path

# For each prompt: the file that it writes, the file's text, and its answer.
TURNS = {
    "Reject empty passwords": (
        "login.py",
        "def log_in(name, password):\n    assert password\n    return name\n",
        "An empty password is now refused.",
    ),
    "Add a test": (
        "test_login.py",
        "from login import log_in\n\n\ndef test_log_in():\n    assert log_in('a', 'b') == 'a'\n",
        "I added test_login.py.",
    ),
    "Export orders as CSV": ("export.py", "import csv\n", None),
}
HOOKS = json.loads(sys.argv[sys.argv.index("--settings") + 1])["hooks"]


def fire(name: str, **fields: object) -> None:
    event = json.dumps({"hook_event_name": name, "session_id": "stand-in", **fields})
    for hook in HOOKS[name][0]["hooks"]:
        subprocess.run(["sh", "-c", hook["command"]], input=event, text=True, check=True)


def show(title: str, text: str) -> None:
    print(f"\033]0;{title}\007\033[2J\033[H{text}", end="", flush=True)


def take_turn(prompt: str) -> None:
    show("◐", "Working")
    fire("UserPromptSubmit", prompt=prompt)
    if prompt not in TURNS:
        show("✳", "Do you want to proceed?\nEsc to cancel")
        fire("PermissionRequest", tool_name="Bash", tool_input={"command": "uv add rapidfuzz"})
        input()
        return
    name, text, answer = TURNS[prompt]
    Path(name).write_text(text, encoding="utf-8")
    if answer is None:
        input()  # This one is still at work when the picture is taken.
    fire("Stop", last_assistant_message=answer)


take_turn(sys.argv[-1])
while True:
    show("✳", "────\n> ")
    take_turn(input().strip())
