# Has the agent turn a goal into PLAN.md, and has it mend the plan until Ramet can read it.
# Read the plan before you run it:
#
#   ramet run examples/plan-from-goal.yml --args 'Export reports as CSV' -y
#   ramet plan PLAN.md --gate 'make test' --repairs 2 -y
name: plan-from-goal

commands:
  - name: Write the plan
    agent: |
      Study this repository, then write PLAN.md, a plan for this goal: ${ARG}
      Change no other file. Open with a few lines that every task's agent should know. Then list
      the tasks under headings such as "## Phase 1: Storage", in this form:

      - [ ] T001 Add the report model in src/models/report.py, with tests
      - [ ] T002 [P] Write rows as CSV in src/export.py, with tests (depends on T001)

      Each task goes to an agent of its own, and must leave the tests passing. Name the files that
      it changes. Tasks run in turn; mark neighbours that can run together with [P].
    commit_required: true
  - name: Check the plan
    shell: ramet plan PLAN.md --dry-run
    on_failure:
      agent: "PLAN.md was refused. Correct it: ${shell.output}"
      max_attempts: 3
      fail_workflow: true
