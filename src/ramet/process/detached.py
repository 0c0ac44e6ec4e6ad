"""Starting background work that outlives this process, and stopping such work cleanly."""

import os
import signal
import subprocess
import sys
import threading
from typing import NoReturn

from ramet.process.environment import TAGS_VARIABLE, inherited_environment


def start_module(
    module: str, *arguments: str, cwd: str = os.sep, pipe: int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    """`pipe` is for its stdin and stdout."""
    env = inherited_environment()
    env.pop(TAGS_VARIABLE, None)
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd=cwd,
        env=env,
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    # In a long-lived server it would otherwise stay a zombie.
    threading.Thread(target=child.wait, daemon=True).start()
    return child


def interrupt_once() -> None:
    """SIGTERM and a closed terminal act like Ctrl-C. A second one must not cut the stop short."""
    numbers = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # As by nohup.
    ]

    def interrupt(*_: object) -> NoReturn:
        for number in numbers:
            # Not SIG_IGN, which children would inherit.
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
