# Implements a written specification, then has the work reviewed against it and the gaps closed.
# With several --args, the specifications are done one after another, in one worktree.
#
#   ramet run examples/implement-spec.yml --args specs/export-csv.md --gate 'make test'
name: implement-spec

commands:
  - name: Implement ${ARG}
    agent: Implement the specification in ${ARG}, with tests. Follow this repository's conventions.
    commit_required: true
    validate:
      agent: |
        Review how completely this repository implements ${ARG}. Change nothing. Answer with JSON
        alone, in this shape:
        {"completion_percentage": 80, "status": "incomplete", "missing": ["what is not there"]}
      threshold: 100
      on_incomplete:
        agent: "The work on ${ARG} still lacks the following. Add it: ${validation.missing}"
        max_attempts: 2
