"""Running `ramet` in a fork of a process that has already imported it.

Imports are most of a short command's cost. Each pytest process therefore starts one server, and
each command gets a fork of it with its own arguments, environment, directory, pipes and process
tag. What Python or Ramet reads only once, at its start, cannot be changed in a fork, so
`can_run` is false for a command that needs other values of those.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pkgutil import walk_packages

# RAMET_PROCESS_TAGS is read from /proc, which shows the environment that a process started with.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "DYLD_", "TZ", "RAMET_PROCESS_TAGS")
_NEED_EXTRAS = {"server", "mcp", "cluster"}
_IMPORTED_LATE = ("dotenv.parser", "jsonpath", "lark", "pathspec", "psutil", "ruamel.yaml")


def import_ramet():
    """Everything but what needs an extra, which few commands use and a fork can still import."""
    import ramet

    for module in walk_packages(ramet.__path__, "ramet."):
        parts = module.name.split(".")
        if not _NEED_EXTRAS & {*parts[1:-1]} and "telemetry" not in parts[:-1]:
            import_module(module.name)
    for library in _IMPORTED_LATE:
        import_module(library)
    _build_parsers()
    gc.freeze()  # A collection in a fork would otherwise copy every page.


def _build_parsers():
    """Each is built at its first use, which is a third of a small run's own cost."""
    from ramet.workflow.format.loading import parse_workflow
    from ramet.workflow.language.expressions import parse_expression

    parse_workflow("commands: [{shell: a}]")
    parse_workflow("mode: mapreduce\nmap: {input: a, agent_template: [{shell: a}]}")
    parse_expression("1")


def take_new_process_tag():
    tag = f"process-{os.urandom(8).hex()}"
    for name, module in list(sys.modules.items()):
        if name.startswith("ramet") and "PROCESS_TAG" in vars(module):
            module.PROCESS_TAG = tag


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class Server:
    """Starts at its first command, with the environment that it was made in. Thread-safe."""

    def __init__(self):
        self._env = dict(os.environ)
        self._starting = threading.Lock()
        self._socket = None

    def can_run(self, env):
        return _read_at_start(env) == _read_at_start(self._env)

    def run(self, args, cwd, env, stdin, timeout):
        """Like `subprocess.run` with captured text."""
        (child_in, to_child), (out, child_out), (err, child_err) = os.pipe(), os.pipe(), os.pipe()
        ours, theirs = socket.socketpair()
        passed = [theirs.detach(), child_in, child_out, child_err]
        socket.send_fds(self._connection(), [b"!"], passed)
        for descriptor in passed:
            os.close(descriptor)
        with ours, ours.makefile() as answers:
            ours.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
            child = int(answers.readline())
            threads = ThreadPoolExecutor(4)
            threads.submit(_write, to_child, stdin)
            results = [threads.submit(_read, out), threads.submit(_read, err)]
            results.append(threads.submit(answers.readline))
            try:
                stdout, stderr, code = (result.result(timeout) for result in results)
            finally:
                if not results[-1].done():
                    with suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)
                threads.shutdown(wait=False)
        return subprocess.CompletedProcess(["ramet", *args], int(code), stdout, stderr)

    def _connection(self):
        with self._starting:
            if not self._socket:
                ours, theirs = socket.socketpair()
                with theirs:
                    # Pipes, because the forks keep the stream objects that Python makes for them.
                    process = subprocess.Popen(
                        [sys.executable, "-P", __file__, str(theirs.fileno())],
                        cwd=os.sep,
                        env=self._env,
                        pass_fds=[theirs.fileno()],
                        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
                    )
                assert ours.recv(1), process.communicate()[1].decode()
                atexit.register(lambda: (ours.close(), process.communicate()))
                self._socket = ours
            return self._socket


def _write(descriptor, text):
    with suppress(BrokenPipeError), open(descriptor, "w", errors="surrogateescape") as pipe:
        pipe.write(text)


def _read(descriptor):
    with open(descriptor, errors="surrogateescape") as pipe:
        return pipe.read()


def _serve(requests):
    """Returns only in a fork that is to become `ramet`. Ends when pytest closes the socket."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.send(b"!")
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _fork_and_report(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_report(caller, streams):
    """The parent tells the caller the child's id and then its exit code. The child returns."""
    with caller, caller.makefile() as lines:
        args, cwd, env = json.loads(lines.readline())
        child = os.fork()
        for number, descriptor in enumerate(streams):
            if not child:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if child:
            try:
                caller.sendall(b"%d\n" % child)
                caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            finally:
                os._exit(0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["ramet", *args]
    take_new_process_tag()


if __name__ == "__main__":
    import_ramet()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    import_module("ramet.__main__").main()
