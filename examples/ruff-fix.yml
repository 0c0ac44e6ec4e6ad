# Applies ruff's fixes to each package under a folder, four at a time. A package's fixes land only
# if the gate passes on them together with all that has landed before.
#
#   ramet run examples/ruff-fix.yml --param folder=src/shop --squash
name: ruff-fix
mode: mapreduce

parameters:
  optional:
    - name: folder
      type: string
      default: .

map:
  input: git ls-tree -d --name-only HEAD -- "${folder}/"
  max_parallel: 4
  # Put your tests here.
  gate: python3 -m compileall -q "${folder}"
  agent_template:
    - name: Apply ruff's fixes to ${item}
      shell: ruff check --fix --exit-zero --quiet -- "${item}"
      auto_commit: true
