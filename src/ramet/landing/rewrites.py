"""Remembers squashed and rebased work, so that it never lands twice."""

from ramet.project import Project


def record_rewrite(project: Project, target_ref: str, source: str, result: str) -> None:
    project.store.execute(
        "INSERT OR IGNORE INTO rewrites VALUES (?, ?, ?)", (target_ref, source, result)
    )


def rewritten_part(project: Project, target_ref: str, tip: str, commit: str) -> str | None:
    """The newest ancestor of `commit`, or the commit itself, of which `tip` holds a rewrite."""
    results: dict[str, list[str]] = {}
    for source, result in project.store.query(
        "SELECT source, result FROM rewrites WHERE target = ?", (target_ref,)
    ):
        results.setdefault(source, []).append(result)
    if not results:
        return None
    git = project.repo.git
    for source in git.run("rev-list", "--topo-order", commit, f"^{tip}", "--").lines:
        for result in results.get(source, ()):
            # Git may have collected a result that never landed; it then exits with 128.
            if git.run("merge-base", "--is-ancestor", result, tip, ok=(0, 1, 128)).ok:
                return source
    return None
