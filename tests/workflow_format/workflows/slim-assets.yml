# Shrinks the heaviest files of a site. Items read what setup left untracked.
name: slim-assets
mode: mapreduce

setup:
  timeout: 600
  commands:
    - shell: "site build && site weigh .notes/weights.json"

map:
  input: .notes/weights.json
  json_path: "$.assets[*]"
  filter: "Image.kb >= 50 OR Script.size.zipped >= 50"
  sort_by: "Image.kb DESC NULLS LAST, Script.size.zipped DESC NULLS LAST"
  max_items: 6
  max_parallel: 2
  agent_template:
    - claude: "/propose '${item}' --into .notes/idea-${item_id}.md"
      capture_output: true
      validate:
        commands:
          - claude: "/weigh-up --into .notes/idea-${item_id}.json"
        result_file: ".notes/idea-${item_id}.json"
        threshold: 60
    - claude: "/shrink --idea .notes/idea-${item_id}.md"
      commit_required: true
      validate:
        commands:
          - shell: "site build && site weigh .notes/now-${item_id}.json"
          - shell: "site compare .notes/weights.json .notes/now-${item_id}.json"
          - claude: "/grade --into .notes/grade-${item_id}.json"
        result_file: ".notes/grade-${item_id}.json"
        threshold: 60
        on_incomplete:
          commands:
            - claude: "/squeeze --round ${validation.attempt_number}"
              commit_required: true
            - shell: "site build"
          max_attempts: 2
          fail_workflow: true

reduce:
  - shell: "site build"
    on_failure:
      claude: "/mend-build ${shell.output}"
      fail_workflow: true
  - write_file:
      path: ".notes/reports/items.json"
      format: json
      create_dirs: true
      content: "${map.results}"
  - claude: |
      /sum-up \
        --good ${map.successful} \
        --bad ${map.failed} \
        --of ${map.total}
    commit_required: true
