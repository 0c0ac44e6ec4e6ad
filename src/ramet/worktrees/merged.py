"""Whether a branch's work is in its target, also after a squash or rebase."""

from ramet.project import Project

_MOST_COMMITS_COMPARED = 300
_MOST_PATHS = 50


def record_landing(project: Project, tip: str, target: str, result: str) -> None:
    """Note that `result` holds the tip's work. It counts once the target contains `result`."""
    project.store.execute(
        "INSERT OR IGNORE INTO landed_tips VALUES (?, ?, ?)",
        (tip, target.removeprefix("refs/heads/"), result),
    )


def recorded_landings(project: Project, target_ref: str) -> dict[str, list[str]]:
    """For each tip that was squashed or rebased, the resulting commits that the ref might hold."""
    # Branches are merged into each other, so any record counts. A private ref has only its own.
    rows = project.store.query(
        "SELECT tip, result FROM landed_tips WHERE ? OR target = ?",
        (target_ref.startswith("refs/heads/"), target_ref),
    )
    results: dict[str, list[str]] = {}
    for tip, result in rows:
        results.setdefault(tip, []).append(result)
    return results


def was_landed(project: Project, tip: str, target: str | None) -> bool:
    """Whether Ramet itself landed the tip, on that target or on the one that it was told to."""
    repo = project.repo
    for row in project.store.query("SELECT * FROM landed_tips WHERE tip = ?", (tip,)):
        branches = (repo.branch_tip(name) for name in {row["target"], target} if name)
        result = repo.resolve(row["result"])
        if result and any(it and repo.is_ancestor(result, it) for it in branches):
            return True
    return False


def is_merged(project: Project, tip: str, target: str) -> bool:
    """False when unsure."""
    repo = project.repo
    target_tip = repo.branch_tip(target)
    base = target_tip and (tip if tip == target_tip else repo.merge_base(tip, target_tip))
    if base == tip or was_landed(project, tip, target):
        return True
    if not target_tip or not base or base == target_tip:
        return False
    merge = repo.merge_trees(target_tip, tip)
    if merge.clean:
        return merge.tree == repo.git.tree_of(target_tip)
    return _was_squashed(project, base, tip, target_tip)


def _was_squashed(project: Project, base: str, tip: str, target_tip: str) -> bool:
    """Whether one commit on the target makes the branch's whole change, edited since or not."""
    git = project.repo.git
    paths = git.changed_paths(base, tip)[:_MOST_PATHS]
    commits = git.run(
        "rev-list", "--no-merges", "--full-history", f"-n{_MOST_COMMITS_COMPARED}",
        f"{base}..{target_tip}", "--", *paths,
    ).stdout  # fmt: skip

    def patch_ids(*revisions: str, stdin: bytes | None = None) -> set[str]:
        patches = git.run("diff-tree", "-p", "--full-index", *revisions, stdin=stdin).stdout
        return {line.split()[0] for line in git.run("patch-id", "--stable", stdin=patches).lines}

    return bool(patch_ids(base, tip) & patch_ids("--stdin", stdin=commits))
