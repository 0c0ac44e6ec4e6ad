# One agent for each Python file, five at a time. A file's change lands only if the tests pass on
# it together with all that has landed before; the others are set aside for --retry-failed.
#
#   ramet run examples/type-hints.yml --param folder=src --setup all --max-cost 10
name: type-hints
mode: mapreduce

parameters:
  optional:
    - name: folder
      type: string
      default: .

map:
  input: git ls-files -- "${folder}/*.py"
  max_items: 20
  max_parallel: 5
  agent_timeout_secs: 900
  gate: python3 -m pytest -x -q
  on_conflict: retry
  agent_template:
    - name: Add type hints to ${item}
      agent: Add precise type hints to every function in ${item}. Do not change what it does.

error_policy:
  max_failures: 5

reduce:
  - shell: echo "${map.successful} of ${map.total} files are done."
