"""The state that each front end must put right when it opens a repository."""

import subprocess

from support.repos import RAMET, Checkout


def kill_a_merge_halfway(repo):
    """Ramet and its git die after the first file is written into the user's checkout."""
    repo.commit({"a": "old\n", ".gitattributes": "z filter=kill\n"})
    Checkout(repo.ramet("new", "work").stdout.strip()).commit({"a": "new\n", "z": "new\n"})
    repo.git("config", "filter.kill.smudge", "kill -9 $(ps -o ppid= -p $PPID) $PPID; cat")
    assert subprocess.run([*RAMET, "merge", "work"], cwd=repo.path).returncode == -9
    repo.git("config", "--unset", "filter.kill.smudge")
    assert repo.read("a") == "new\n"
