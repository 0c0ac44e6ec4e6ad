"""Make a repository with a version 1 store in FOLDER/repo: `python store_v1.py FOLDER`.

The test runs this with the released source, so the store is what that release really wrote.
"""

import subprocess
import sys
from pathlib import Path

folder = Path(sys.argv[1]).resolve()
(folder / "map.yml").write_text(f"""\
name: two
mode: mapreduce
map:
  input: printf 'good\\nbad\\n'
  agent_template:
    - shell: echo x > "${{item}}.txt"; test "${{item}}" = good || test -e '{folder}/fixed'
      auto_commit: true
""")
(folder / "killed.yml").write_text(f"""\
name: killed
commands:
  - shell: echo once >> first.txt
    auto_commit: true
  - shell: test -e '{folder}/fixed' || kill -9 $PPID; echo done > second.txt
    auto_commit: true
""")
SCRIPT = r"""
ramet() { "$0" -m ramet "$@"; }
git init -q -b main repo && cd repo
echo hello > README.md; echo .env > .gitignore; git add -A; git commit -qm Start
echo "gate = 'touch \"$1/gate-ran\"'" > .ramet.toml; ramet trust
(cd "$(ramet new live --lock-reason 'in review')"; git commit -qm Work --allow-empty)
(cd "$(ramet new dropped)"; echo staged > README.md; git add -u; echo unstaged > README.md
  echo draft > draft.txt; echo SECRET=1 > .env)
ramet discard dropped
(cd "$(ramet new halfway)"; echo unsaved > unsaved.txt)
ramet token create reader --scope worktrees:read > ../token
ramet run ../map.yml || test $? = 3
ramet run ../killed.yml || test $? = 137
ramet pool fill 2
"""
subprocess.run(
    ["bash", "-ec", SCRIPT, sys.executable, folder],
    cwd=folder,
    check=True,
    stdin=subprocess.DEVNULL,
)
