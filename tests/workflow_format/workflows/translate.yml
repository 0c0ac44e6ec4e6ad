# Translates one page of a site. It has no name, and calls slash commands.
commands:
  - claude: "/translate $ARG"
    commit_required: true
    validate:
      claude: "/proofread $ARG --into .notes/proof.json"
      result_file: ".notes/proof.json"
      threshold: 95
      on_incomplete:
        claude: "/fill-in $ARG --todo ${validation.gaps}"
        commit_required: true
        max_attempts: 2
        fail_workflow: false

  - shell: "site build && site links"
    on_failure:
      claude: "/mend-links --page $ARG --report ${shell.output}"
      max_attempts: 4
      fail_workflow: false

merge:
  - claude: "/announce"
  - claude: "/publish ${merge.source_branch} ${merge.target_branch}"
