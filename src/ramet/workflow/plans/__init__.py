"""Plans as people have them: Markdown checklists, spec-kit's tasks.md and Task Master's JSON."""
