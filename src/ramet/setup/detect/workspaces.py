"""Whether one project's install covers another. Each function takes the root, then the other."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ramet.setup.detect.node import ALL_LOCKFILES, local_dependencies
from ramet.setup.detect.python import LOCKFILES
from ramet.setup.detect.recipe import Folder


def nothing(root: Folder, other: Folder) -> bool:
    return False


def everything_below(root: Folder, other: Folder) -> bool:
    return root.holds(other)


def node(root: Folder, other: Folder) -> bool:
    if root.has("pnpm-workspace.yaml"):
        patterns = root.strings("pnpm-workspace.yaml", "packages")
    else:
        patterns = root.strings("package.json", "workspaces")
        patterns += root.strings("package.json", "workspaces", "packages")
    if _listed(root, other, patterns):
        return True
    linked = local_dependencies(root, "file:", "link:", "portal:")
    has_own_lockfile = other.has(*ALL_LOCKFILES)
    return root.holds(other) and other.directory in linked and not has_own_lockfile


def python(root: Folder, other: Folder) -> bool:
    if _in_toml_workspace(root, other, "pyproject.toml", "tool", "uv", "workspace"):
        return True
    manifests = ("pyproject.toml", "Pipfile", *root.ending("requirements.txt", "-dev.txt"))
    return not other.has(*LOCKFILES) and _is_path_dependency(root, other, manifests)


def cargo(root: Folder, other: Folder) -> bool:
    if other.value("Cargo.toml", "workspace") is not None:
        return False
    if root.value("Cargo.toml", "workspace") is None:
        return not other.has("Cargo.lock") and _is_path_dependency(root, other, ["Cargo.toml"])
    # Cargo refuses to build a package below a workspace that neither lists nor excludes it.
    excluded = [f"{path}/**" for path in root.strings("Cargo.toml", "workspace", "exclude")]
    below = root.holds(other) and not _listed(root, other, excluded)
    return below or _in_toml_workspace(root, other, "Cargo.toml", "workspace")


def go(root: Folder, other: Folder) -> bool:
    text = re.sub(r"//.*", "", root.text("go.work")) if root.has("go.work") else ""
    used = " ".join(map("".join, re.findall(r"(?m)^\s*use\s*(?:\(([^)]*)\)|(.+))", text)))
    paths = map("".join, re.findall(r'"([^"]*)"|(\S+)', used))
    return other.directory in map(root.resolve, paths)


def bundler(root: Folder, other: Folder) -> bool:
    # `path: "gems/a"`, or a block such as `path "gems" do`, which finds the gems below it.
    text = re.sub(r"#.*", "", root.text("Gemfile"))
    paths = re.findall(r"""\bpath(?::|\s*=>|\(|\s)\s*["']([^"']+)""", text)
    patterns = [pattern for path in paths for pattern in (path, f"{path}/*")]
    is_gem = other.ending(".gemspec") and not other.has("Gemfile.lock")
    return bool(is_gem) and _listed(root, other, patterns)


def composer(root: Folder, other: Folder) -> bool:
    found = root.value("composer.json", "repositories")
    repositories = list(found.values()) if isinstance(found, dict) else found
    patterns = [
        str(it.get("url"))
        for it in (repositories if isinstance(repositories, list) else ())
        if isinstance(it, dict) and it.get("type") == "path"
    ]
    return not other.has("composer.lock") and _listed(root, other, patterns)


def maven(root: Folder, other: Folder) -> bool:
    return other.directory in maven_modules(root)


def maven_modules(root: Folder) -> list[str]:
    text = re.sub(r"(?s)<!--.*?-->", "", root.text("pom.xml"))
    modules = re.findall(r"<(?:module|subproject)>([^<]*)<", text)
    return [root.resolve(it.strip().removesuffix("/pom.xml")) for it in modules]


def gradle(root: Folder, other: Folder) -> bool:
    settings = ("settings.gradle", "settings.gradle.kts")
    if not root.holds(other):
        return False
    if other.has(*settings):
        return other.path.name == "buildSrc" or _is_path_dependency(root, other, settings)
    return root.has(*settings) or other.path.name == "buildSrc"


def dotnet(root: Folder, other: Folder) -> bool:
    text = "".join(map(root.text, root.ending(".sln", ".slnx")))
    projects = {root.resolve(f"{path}/..") for path in re.findall(r'"([^"\n]+proj)"', text)}
    return other.directory in projects


def mix(root: Folder, other: Folder) -> bool:
    umbrella = re.findall(r'apps_path:\s*"([^"]+)"', root.text("mix.exs"))
    return _listed(root, other, [f"{path}/*" for path in umbrella])


def pub(root: Folder, other: Folder) -> bool:
    member = re.search(r"(?m)^resolution:\s*workspace", other.text("pubspec.yaml"))
    return bool(member) and root.holds(other)


def deno(root: Folder, other: Folder) -> bool:
    # A pattern, since deno.jsonc may hold comments.
    text = root.text("deno.json") or root.text("deno.jsonc")
    lists = "".join(re.findall(r'"(?:workspace|members)"\s*:\s*\[([^\]]*)\]', text))
    return _listed(root, other, re.findall(r'"([^"]+)"', lists))


def _in_toml_workspace(root: Folder, other: Folder, file: str, *table: str) -> bool:
    excluded = [f"!{path}" for path in root.strings(file, *table, "exclude")]
    return _listed(root, other, [*root.strings(file, *table, "members"), *excluded])


def _is_path_dependency(root: Folder, other: Folder, manifests: Iterable[str]) -> bool:
    path = re.escape(root.path_to(other))
    mention = rf"""(?m)(?:(?:path\s*=|includeBuild\(?)\s*["']|^-e\s+|^(?=\./))(?:\./)?{path}"""
    return root.holds(other) and any(
        re.search(rf"""{mention}/?(?:["'\[\s]|$)""", root.text(name)) for name in manifests
    )


def _listed(root: Folder, other: Folder, patterns: Iterable[str]) -> bool:
    """Whether a glob names the other folder, and none that starts with `!` does."""
    parts = other.directory.split("/")
    matches = {
        pattern.startswith("!")
        for pattern in patterns
        for choice in _choices(pattern.removeprefix("!"))
        if _glob_matches(root.resolve(choice).split("/"), parts)
    }
    return matches == {False}


def _choices(pattern: str) -> list[str]:
    """Expand one group like `{apps,packages}`."""
    group = re.fullmatch(r"([^{]*)\{([^{}]*)\}(.*)", pattern)
    return [group[1] + it + group[3] for it in group[2].split(",")] if group else [pattern]


def _glob_matches(pattern: list[str], parts: list[str]) -> bool:
    consumed = {0}
    for segment in pattern:
        if segment == "**" and consumed:
            consumed = set(range(min(consumed), len(parts) + 1))
        else:
            consumed = {n + 1 for n in consumed if n < len(parts) and _is(parts[n], segment)}
    return len(parts) in consumed


def _is(name: str, segment: str) -> bool:
    return name == segment or fnmatchcase(name, segment)
