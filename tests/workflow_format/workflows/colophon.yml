# Passes JSON from step to step, through quotes and a here-document.
name: colophon
mode: standard
commands:
  - shell: "cat book.json"
    capture: "book"
    capture_format: json
  - shell: "echo '${book.title}, edition ${book.edition}'"
    capture: "heading"
  - shell: |
      echo '{"from": "'$(git symbolic-ref --short HEAD)'",
        "draft": '$(test -e DRAFT && echo true || echo false)'}'
    capture: "source"
    capture_format: json
  - shell: |
      cat << END
      Title: ${heading}
      Set from ${source.from}, draft: ${source.draft}
      END
    capture: "page"
  - shell: |
      echo '{"book": {"title": "${book.title}"}, "draft": ${source.draft}, "from": "${source.from}"}'
    capture: "record"
    capture_format: json
  - shell: "echo 'Printed ${record.book.title} from ${record.from}'"
