"""Real agent programs against a scripted model, cut off from the network and from this machine.

`run_offline` starts this file in a network namespace that has only loopback. There it serves the
script and runs the command, with an environment made from nothing and a made-up key.

A script is a list of rules. The first whose `when` (a regular expression) is found in the user's
messages answers, with the turn that follows the tool results so far:

    [{"when": r"write (\\w+)", "turns": [{"shell": "touch <1>"}, {"text": "Done"}]},
     {"turns": [{"tool": "Write", "input": {"file_path": "a", "content": "b"}}]}]

`<1>` stands for a group of `when`. After the last turn the model says "Done". A rule such as
`{"status": 429, "times": 2}` answers with that error instead; without `times`, for ever. It
may add `headers`, and `fields` of the error.
With `"tools": True`, a rule passes over side questions, which would use up its `times`.
Claude Code quotes recent commit subjects in the user's messages, so `when` must not match those.
"""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).parents[2] / ".tools/bin"
KEY = "made-up-key"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
"""What every answer claims to have used."""

_PORT = 8642  # Each namespace has its own.
_URL = f"http://127.0.0.1:{_PORT}"
_ERRORS = {
    401: ("authentication_error", "invalid x-api-key"),
    429: ("rate_limit_error", "Rate limit reached"),
    529: ("overloaded_error", "Overloaded"),
}
_VARIABLES = {
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    "GIT_CONFIG_NOSYSTEM": "1",
    "ANTHROPIC_BASE_URL": _URL,
    "ANTHROPIC_API_KEY": KEY,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "OPENAI_API_KEY": KEY,
    "GEMINI_API_KEY": KEY,
    "GOOGLE_GEMINI_BASE_URL": _URL,
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "AIDER_MODEL": "anthropic/claude-sonnet-4-5",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_HOME_FILES = {
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n",
    ".gemini/settings.json": json.dumps(
        {
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "maxAttempts": 1},
        }
    ),
    ".config/opencode/opencode.json": json.dumps(
        {
            "model": "anthropic/claude-sonnet-4-5",
            "autoupdate": False,
            "provider": {"anthropic": {"options": {"baseURL": f"{_URL}/v1"}}},
        }
    ),
    # With a fresh price list, aider does not try to download one.
    ".aider/caches/model_prices_and_context_window.json": '{"none": {}}',
    ".codex/config.toml": f"""\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
[sandbox_workspace_write]
exclude_slash_tmp = true
[analytics]
enabled = false
[features]
plugins = false
[model_providers.scripted]
name = "Scripted"
base_url = "{_URL}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
""",
}


class OfflineRun(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    requests: list
    """The JSON bodies that the model was sent, in order."""


def agent_program(name):
    """The checkout's own copy of an agent. One that is merely on PATH is somebody's real one."""
    import pytest

    if not (TOOLS / name).exists():
        pytest.skip(f"missing program: {name} (in .tools/bin)")
    return TOOLS / name


def run_offline(argv, *, cwd, scratch, script=(), env=None, stdin="", root=True, timeout=300):
    """Run a command beside the scripted model. Calls with one `scratch` folder share a HOME.

    The command sees itself as root, or else as an ordinary user, whoever runs the tests.
    """
    import pytest

    if not shutil.which("unshare"):
        pytest.skip("missing program: unshare")
    scratch = Path(scratch)
    home, programs = scratch / "agent-home", scratch / "agent-bin"
    if not home.exists():
        for name, content in _HOME_FILES.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content)
        programs.mkdir()
        for name in ("git", "node", "bwrap"):
            if found := shutil.which(name):
                (programs / name).symlink_to(found)
    exchange = Path(tempfile.mkdtemp(prefix="model-", dir=scratch))
    (exchange / "script.json").write_text(json.dumps(list(script)))
    (exchange / "requests.jsonl").touch()
    path = [TOOLS, programs, Path(sys.executable).parent, "/usr/bin", "/bin"]
    own = {"HOME": str(home), "TMPDIR": str(exchange), "PATH": os.pathsep.join(map(str, path))}
    # The PID namespace takes every process with it at the end.
    namespace = [
        shutil.which("unshare"),
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]
    if os.geteuid():
        namespace.append("--map-root-user")
    user = [] if root else [namespace[0], "--map-user=1000", "--map-group=1000"]
    done = subprocess.run(
        [*namespace, sys.executable, "-I", __file__, exchange, *user, *map(str, argv)],
        cwd=cwd,
        env={**_VARIABLES, **own, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    if done.stderr.startswith("unshare: ") and not (exchange / "serving").exists():
        pytest.skip(f"missing program: an unshare that may make namespaces ({done.stderr})")
    requests = [json.loads(line) for line in (exchange / "requests.jsonl").read_text().splitlines()]
    return OfflineRun(done.returncode, done.stdout, done.stderr, requests)


def tool_results(request):
    """What the tools had returned by the time of a request, each as JSON text."""
    return [
        json.dumps(part)
        for message in _messages(request)
        for part in (message, *_parts(message))
        if part.get("type") in ("tool_result", "function_call_output") or "functionResponse" in part
    ]


def user_text(request):
    users = (message for message in _messages(request) if message.get("role") == "user")
    return "\n".join(part.get("text", "") for message in users for part in _parts(message))


def _messages(request):
    return request.get("messages") or request.get("input") or request.get("contents") or []


def _parts(message):
    content = message.get("content") or message.get("parts") or []
    return [{"text": content}] if isinstance(content, str) else content


def _next_turn(script, request):
    for rule in script:
        found = re.search(rule.get("when", ""), user_text(request))
        if not found or rule.get("times") == 0:
            continue
        if rule.get("tools") and not request.get("tools"):
            continue
        if "times" in rule:
            rule["times"] -= 1
        if "status" in rule:
            return rule
        turn = [*rule["turns"][len(tool_results(request)) :], {"text": "Done"}][0]
        text = json.dumps(turn)
        for number, group in enumerate(found.groups(""), 1):
            text = text.replace(f"<{number}>", json.dumps(group)[1:-1])
        # A request without tools is a side question, such as a title for the session.
        return json.loads(text) if request.get("tools") or "text" in turn else {"text": "Done"}
    return {"text": "Done"}


def _anthropic(turn, request, call):
    """The whole message, and its stream."""
    if "shell" in turn:
        name = "bash" if any(tool["name"] == "bash" for tool in request["tools"]) else "Bash"
        turn = {"tool": name, "input": {"command": turn["shell"], "description": "Run it"}}
    if "text" in turn:
        block, empty = {"type": "text", "text": turn["text"]}, {"text": ""}
        delta, stop = {"type": "text_delta", "text": turn["text"]}, "end_turn"
    else:
        block = {"type": "tool_use", "id": call, "name": turn["tool"], "input": turn["input"]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn["input"])}
        empty, stop = {"input": {}}, "tool_use"
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": f"msg_{call}", "type": "message", "role": "assistant", "usage": usage}
    message |= {"model": request.get("model"), "content": [], "stop_reason": None}
    return message | {"content": [block], "stop_reason": stop}, [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(turn, request, call):
    if "shell" in turn:
        turn = {"tool": "exec_command", "input": {"cmd": turn["shell"], "yield_time_ms": 30000}}
    if "text" in turn:
        content = [{"type": "output_text", "text": turn["text"]}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": call, "name": turn["tool"]}
        item["arguments"] = json.dumps(turn["input"])
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    response = {"id": f"resp_{call}", "output": [item], "usage": usage}
    return response, [
        {"type": "response.created", "response": {"id": response["id"]}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _gemini(turn, request, call):
    if "shell" in turn:
        turn = {"tool": "run_shell_command", "input": {"command": turn["shell"]}}
    part = (
        turn if "text" in turn else {"functionCall": {"name": turn["tool"], "args": turn["input"]}}
    )
    response = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS},
    }
    return response, [response]


_PROTOCOLS = {"/messages": _anthropic, "/responses": _openai, "enerateContent": _gemini}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        answer = next((how for end, how in _PROTOCOLS.items() if path.endswith(end)), None)
        if not answer:
            return self._send(404, "{}")
        request = json.loads(body)
        with self.server.lock, (self.server.exchange / "requests.jsonl").open("a") as log:
            log.write(json.dumps(request) + "\n")
            turn = _next_turn(self.server.script, request)
        if status := turn.get("status"):
            kind, message = _ERRORS.get(status, ("invalid_request_error", "Scripted failure"))
            error = {"type": turn.get("type", kind), "message": turn.get("message", message)}
            body = json.dumps({"type": "error", "error": error | turn.get("fields", {})})
            return self._send(status, body, headers=turn.get("headers"))
        whole, events = answer(turn, request, f"call_{os.urandom(6).hex()}")
        if not request.get("stream") and "alt=sse" not in self.path:
            return self._send(200, json.dumps(whole))
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        return self._send(200, stream, "text/event-stream")

    def _send(self, status, text, kind="application/json", headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def _serve_and_run(exchange, argv):
    assert os.getpid() == 1, "start this through run_offline"
    with socket.socket() as control:
        set_flags, up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    server = ThreadingHTTPServer(("127.0.0.1", _PORT), _Handler)
    server.exchange, server.lock = exchange, threading.Lock()
    server.script = json.loads((exchange / "script.json").read_text())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (exchange / "serving").touch()
    return subprocess.run(argv).returncode


if __name__ == "__main__":
    sys.exit(_serve_and_run(Path(sys.argv[1]), sys.argv[2:]))
