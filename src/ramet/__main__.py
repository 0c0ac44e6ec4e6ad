"""The process behind the `ramet` command. Most commands live for a tenth of a second, so this
spares them the garbage collection of their imports and the interpreter's teardown."""

import atexit
import gc
import os
import sys
import threading


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # In another encoding, Python cannot pass most names and prompts on to a program.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    gc.set_threshold(50_000)
    # A thread that scans files gives up the GIL at every call, and should get it back soon.
    sys.setswitchinterval(0.0005)
    from ramet import platform
    from ramet.cli.main import main as run

    # When a step runs Ramet, what this one starts to outlive it is not that step's to stop.
    platform.drop_mark()
    code = run()
    if all(thread.daemon for thread in threading.enumerate()[1:]):
        atexit._run_exitfuncs()
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)
    sys.exit(code)


if __name__ == "__main__":
    main()
