"""How commands and the terminal reach a keeper: SIGUSR1 for a new prompt, SIGTERM to stop it."""

import os
import select
import signal
import threading


class Signals:
    """Make this in the main thread, before anybody can know the process as a keeper."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.descriptor, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self.stop.set())
        # Ctrl-C is for the agent. Unlike an ignored signal, a handler is not inherited.
        for number in (signal.SIGUSR1, signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)

    def sleep(self, seconds: float) -> bool:
        """Whether a signal cut it short. The end of a child does not, as most are git or tmux."""
        while select.select([self.descriptor], [], [], seconds)[0]:
            if set(os.read(self.descriptor, 4096)) - {signal.SIGCHLD}:
                return True
        return False
