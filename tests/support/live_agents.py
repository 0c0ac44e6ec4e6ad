"""A user's day with started agents. It runs under `run_offline`, beside the scripted model.

The user sits in a tmux of their own, so `attach` is nested. Usage: FILE SCENARIO AGENT
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from ramet.service import agents
from ramet.service.project import Project, find_worktree
from support.model_server import KEY, user_text
from support.repos import RAMET, Checkout


def script(agent):
    """A prompt's last word chooses the answer. A tool is called once: that rule is then used up."""

    def once(word, command):
        turn = {"shell": command}
        if agent == "codex" and word != "SLEEP":
            asks = {"cmd": command, "sandbox_permissions": "require_escalated"}
            turn = {"tool": "exec_command", "input": asks | {"justification": "May I?"}}
        return {"when": rf"{word}\s*$", "turns": [turn] * 9, "times": 1, "tools": True}

    return [
        once("CREATE", "touch made.txt"),
        once("DENY", "touch denied.txt"),
        once("SLEEP", "sleep 600"),
        {"when": r"FAIL\s*$", "status": 400},
        {
            "when": r"(?s).*say (first|second|third|queued|lines|restored)",
            "turns": [{"text": "Said <1>"}] * 9,
        },
    ]


class User:
    def __init__(self, agent):
        self.agent, self.repo, self.project = agent, Checkout(Path.cwd()), Project(".")
        self.socket = f"/tmp/ramet-test-{os.urandom(4).hex()}"
        self.ramet = self.repo.ramet

    def trust_the_repository(self):
        home, place = Path.home(), str(self.repo.path)
        claude = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY]},
            "projects": {place: {"hasTrustDialogAccepted": True}},
        }
        (home / ".claude.json").write_text(json.dumps(claude))
        (home / ".claude").mkdir(exist_ok=True)
        (home / ".claude/settings.json").write_text(
            '{"permissions": {"allow": ["Bash(sleep *)"]}, "tui": "fullscreen"}'
        )
        (home / ".config/ramet").mkdir()
        (home / ".config/ramet/config.toml").write_text(
            'agents.claude = "claude --permission-mode manual"'
        )
        (home / ".gemini/trustedFolders.json").write_text(json.dumps({"/": "TRUST_FOLDER"}))
        with (home / ".codex/config.toml").open("a") as file:
            file.write(f'[projects."{place}"]\ntrust_level = "trusted"\n')

    def start(self, *arguments):
        started = self.repo.ramet_json("start", "a", *arguments, "--agent", self.agent)
        self.tree = find_worktree(self.project, "a")
        return started

    @property
    def status(self):
        return agents.agent_of(self.project, self.tree)

    def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise AssertionError(f"{self.status}\n{agents.peek(self.project, self.tree)}")
            time.sleep(0.05)

    def sees(self, state, words=""):
        self.until(lambda: (it := self.status).state == state and words in (it.message or ""))

    def send(self, text):
        agents.send(self.project, self.tree, text)

    def tmux(self, *arguments, socket=None):
        command = ["tmux", "-u", "-S", socket or self.socket, "-f", os.devnull, *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def attach(self, *arguments, shows="Ctrl-Q leaves"):
        command = shlex.join([*RAMET, "attach", *arguments])
        self.tmux("new-session", "-d", "-x", "120", "-y", "40", command)
        self.until(lambda: shows in self.screen() and "Entering" not in self.screen())

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def press(self, key):
        self.tmux("send-keys", key)

    def leave(self):
        self.press("C-q")
        self.until(lambda: not self.tmux("list-sessions"))

    def answer(self, key, *arguments):
        self.attach(*arguments)
        state = self.status.state
        for _ in range(20):  # A dialog ignores keys for a moment after it appears.
            self.press(key)
            deadline = time.monotonic() + 3
            while self.status.state == state and time.monotonic() < deadline:
                time.sleep(0.05)
            if self.status.state != state:
                break
        self.leave()

    def last_request(self):
        lines = Path(os.environ["TMPDIR"], "requests.jsonl").read_text().splitlines()
        requests = [json.loads(line) for line in lines]
        return user_text([it for it in requests if it.get("tools") or self.agent == "aider"][-1])


def daily_loop(user):
    user.trust_the_repository()
    assert user.start("Please CREATE")["agent"]["name"] == user.agent
    user.sees("waiting", "touch made.txt")
    assert user.repo.ramet_json("ls")[0]["agent"]["state"] == "waiting"
    assert "ramet stop a" in user.ramet("discard", "a", code=1).stderr
    user.answer("Enter")
    user.sees("done", "Done")
    assert "made.txt" in user.ramet("diff", "a", "--turn", "--stat").stdout

    assert user.ramet("send", "a", "Now say second", "--wait").stdout == "Said second\n"
    conversation = user.status.conversation
    user.tmux("kill-server", socket=user.status.socket)
    user.until(lambda: not user.status.running)
    assert user.status.state == "stopped"

    assert user.ramet("send", "a", "And say third", "--wait").stdout == "Said third\n"
    request = user.last_request()
    assert all(it in request for it in ("Please CREATE", "Now say second", "And say third"))
    assert conversation and user.status.conversation == conversation
    assert user.repo.ramet_json("stop", "a")[0]["agent"]["state"] == "stopped"


def mishaps(user):
    user.trust_the_repository()
    user.start("Please DENY")
    user.sees("waiting", "touch denied.txt")
    user.send("/clear and say queued")
    time.sleep(1)  # Long enough for a wrong Enter to be pressed.
    assert (user.status.state, user.status.queued) == ("waiting", 1)
    user.answer("Escape", "a")
    user.sees("done", "Said queued")
    assert not (user.tree.path / "denied.txt").exists()
    assert "/clear and say queued" in user.last_request()

    user.send("Please SLEEP")
    user.until(lambda: "sleep 600" in agents.peek(user.project, user.tree))
    assert user.status.state == "working"
    user.answer("Escape", "a")
    user.sees("done", "Interrupted")

    user.send("Please FAIL")
    user.sees("failed", "Scripted failure")

    user.send("exit")
    user.sees("done")
    assert "Message: exit" in user.last_request()

    user.tmux("send-keys", "half a thought", socket=user.status.socket)
    user.until(lambda: "half a thought" in agents.peek(user.project, user.tree))
    text = "!touch bang\n" + "".join(f"- line {it} @README\n" for it in range(6)) + "say lines"
    user.send(text)
    user.sees("done", "Said lines")
    request = user.last_request()
    assert text in request and "half a thought" not in request, request[-600:]
    assert f"{text}\n</pasted" not in request and not (user.tree.path / "bang").exists()

    keeper = user.tmux("display-message", "-p", "#{pane_pid}", socket=user.status.socket)
    os.kill(int(keeper), signal.SIGKILL)
    user.sees("stopped")
    user.ramet("discard", "a")
    user.ramet("restore", "a")
    user.tree = find_worktree(user.project, "a")
    user.send("say restored")
    user.sees("done", "Said restored")
    assert "say lines" in user.last_request()
    user.ramet("stop", "a")


def untrusted_folder(user):
    (Path.home() / ".claude.json").write_text('{"hasCompletedOnboarding": true}')
    user.start("say first")
    user.sees("waiting", "Trust")
    user.send("say second")
    time.sleep(1)  # Long enough for a wrong Enter to be pressed.
    assert (user.status.state, user.status.queued) == ("waiting", 2)
    assert user.repo.ramet_json("stop", "a")[0]["agent"]["queued"] == 2


def headless(user):
    user.trust_the_repository()
    user.start("say first", "--headless")
    assert user.ramet("send", "a", "/clear say second", "--wait").stdout == "Said second\n"
    assert user.ramet("peek", "a").stdout == "Said second\n"
    user.until(lambda: not user.status.running)
    command = shlex.join([*RAMET, "attach", "a"])
    user.tmux("new-session", "-d", "-x", "120", "-y", "40", command)
    user.until(lambda: "Said second" in user.screen())
    user.press("say third")
    user.until(lambda: "say third" in user.screen())
    user.until(lambda: user.press("Enter") or time.sleep(1) or user.status.message == "Said third")
    assert all(f"say {it}" in user.last_request() for it in ("first", "second", "third"))

    def enter(text):
        user.press(text)
        user.until(lambda: text in user.screen())
        before = user.status.since
        user.until(lambda: user.press("Enter") or time.sleep(3) or user.status.since != before)

    enter("Please SLEEP")
    user.until(lambda: "sleep 600" in user.screen())
    assert user.status.state == "working"
    user.press("Escape")
    user.sees("done", "Interrupted")

    # No hook reports a denial in Claude Code, or an error in Codex.
    if user.agent == "claude":
        enter("Please CREATE")
        user.sees("waiting", "touch made.txt")
        user.until(lambda: user.press("Escape") or time.sleep(4) or user.status.state == "done")
        assert user.status.message == "Interrupted."
    else:
        enter("Please FAIL")
        user.sees("failed", "Scripted failure")
    user.send("say queued")
    user.sees("waiting", "until you quit it")
    user.ramet("stop", "a")


def sandbox(user):
    user.trust_the_repository()
    user.start("say first", "--sandbox")
    user.sees("done", "Said first")
    user.send("say second")
    user.sees("done", "Said second")
    assert user.status.sandbox and user.status.conversation
    user.ramet("stop", "a")


def plain_turns(user):
    """For the programs whose answers no hook reports."""
    user.trust_the_repository()
    for number, word in enumerate(("first", "second", "third")):
        user.send(f"/now say {word}") if number else user.start(f"say {word}")
        user.sees("done")
        assert f"Said {word}" in (screen := agents.peek(user.project, user.tree)), screen
        if word == "second":
            user.ramet("stop", "a")
    assert "say first" in user.last_request()
    user.ramet("stop", "a")


if __name__ == "__main__":
    person = User(sys.argv[2])
    try:
        globals()[sys.argv[1]](person)
    finally:
        person.tmux("kill-server")
        Path(person.socket).unlink(missing_ok=True)
