# Runs the tests and, while they fail, has the agent fix what their output shows.
#
#   ramet run examples/fix-tests.yml --param test='npm test' --setup all --max-cost 5
name: fix-tests

parameters:
  optional:
    - name: test
      type: string
      default: python3 -m pytest -x -q
      description: The command that runs the tests

commands:
  - name: Run the tests
    # A value is never run as code, unless you hand it to a shell like this.
    shell: sh -c "${test}"
    timeout: 900
    on_failure:
      agent: |
        The tests (`${test}`) fail with the output below. Find the cause and fix it. Do not
        weaken, skip or delete a test.

        ${shell.output}
      max_attempts: 4
      fail_workflow: true
