# Writes a map of a Python code base to codemap/: one page a package, with each module's purpose
# and public names, and an index that shows which package imports which. It needs only Python and
# git. Run it again after a change, and only the pages that differ are committed.
#
#   ramet run examples/code-map.yml --setup none
name: code-map
mode: mapreduce

map:
  # One item a package. Each gets a worktree and a commit of its own.
  input: git ls-files ':(glob)**/__init__.py' | sed -n 's|/__init__\.py$||p'
  max_parallel: 4
  agent_template:
    - name: Describe ${item}
      auto_commit: true
      shell: |
        python3 - "${item}" <<'PYTHON'
        import ast, pathlib, sys

        def dotted(folder):
            inside = (folder.parent / "__init__.py").exists() and folder.parent.name
            return f"{dotted(folder.parent)}.{folder.name}" if inside else folder.name

        def purpose(node):
            return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())

        folder = pathlib.Path(sys.argv[1])
        package = dotted(folder)
        sections, imported, lines, about = [], set(), 0, ""
        for file in sorted(folder.glob("*.py")):
            source = file.read_bytes()
            module = ast.parse(source, file)
            lines += len(source.splitlines())
            for node in ast.walk(module):
                if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    imported.update(f"{node.module}.{alias.name}" for alias in node.names)
                elif isinstance(node, ast.Import):
                    imported.update(alias.name for alias in node.names)
            if file.name == "__init__.py":
                about = purpose(module)
                continue
            sections += [f"## [{file.name}](../{file.as_posix()})", "", purpose(module), ""]
            for node in module.body:
                kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
                if isinstance(node, kinds) and not node.name.startswith("_"):
                    name = node.name if isinstance(node, ast.ClassDef) else f"{node.name}()"
                    sections.append(f"- `{name}` {purpose(node)}".rstrip())
            sections.append("")

        top = package.split(".")[0]
        siblings = {".".join(name.split(".")[:2]) for name in imported if name.startswith(f"{top}.")}
        uses = sorted(name for name in siblings if not f"{package}.".startswith(f"{name}."))
        head = [f"# {package}", "", about, "", f"Lines: {lines}", "", f"Uses: {', '.join(uses)}", ""]
        page = pathlib.Path("codemap", f"{package}.md")
        page.parent.mkdir(exist_ok=True)
        page.write_text("\n".join(head + sections), encoding="utf-8")
        PYTHON

reduce:
  # Runs once all the pages have landed.
  - name: Index the code map
    auto_commit: true
    shell: |
      python3 - <<'PYTHON'
      import pathlib

      index = pathlib.Path("codemap/README.md")
      rows = ["# Code map", "", "| Package | Purpose | Lines | Uses |", "|---|---|--:|---|"]
      for page in sorted(set(index.parent.glob("*.md")) - {index}, key=lambda page: page.stem):
          about, lines, uses = page.read_text(encoding="utf-8").split("\n")[2:7:2]
          cells = [f"[{page.stem}]({page.name})", about.replace("|", "/"), lines[7:], uses[6:]]
          rows.append(f"| {' | '.join(cells)} |")
      index.write_text("\n".join(rows) + "\n", encoding="utf-8")
      print(f"Indexed {len(rows) - 4} packages in {index}")
      PYTHON
