"""Finds work that was squashed or rebased earlier, so that it never lands twice."""

from ramet.project import Project


def rewritten_part(project: Project, target_ref: str, tip: str, commit: str) -> str | None:
    """The newest ancestor of `commit`, or the commit itself, of which `tip` holds a rewrite."""
    # A rewrite travels from branch to branch. A private ref has only its own, and usually none.
    rows = project.store.query(
        "SELECT tip, result FROM landed_tips WHERE ? OR target = ?",
        (target_ref.startswith("refs/heads/"), target_ref),
    )
    if not rows:
        return None
    results: dict[str, list[str]] = {}
    for source, result in rows:
        results.setdefault(source, []).append(result)
    git = project.repo.git
    for source in git.run("rev-list", "--topo-order", commit, f"^{tip}", "--").lines:
        for result in results.get(source, ()):
            # Git may have collected a result that never landed; it then exits with 128.
            if git.run("merge-base", "--is-ancestor", result, tip, ok=(0, 1, 128)).ok:
                return source
    return None
