"""Starting background work that outlives this process."""

import os
import subprocess
import sys
import threading

from ramet.process.environment import TAGS_VARIABLE, inherited_environment


def start_module(module: str, *arguments: str) -> None:
    env = inherited_environment()
    env.pop(TAGS_VARIABLE, None)
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd=os.sep,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    # In a long-lived server it would otherwise stay a zombie.
    threading.Thread(target=child.wait, daemon=True).start()
