"""The ecosystems that Ramet knows, in priority order. To add one, add a Rule."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ramet.setup.detect import workspaces
from ramet.setup.detect.node import node_recipe
from ramet.setup.detect.python import python_recipe
from ramet.setup.detect.recipe import Folder, Recipe, run


class Rule(NamedTuple):
    name: str
    markers: str
    """File names, or endings written like `*.sln`, separated by spaces."""
    recipe: Callable[[Folder], Recipe | None]
    """None when a closer look shows that the folder is no such project."""
    covers: Callable[[Folder, Folder], bool] = workspaces.nothing
    description: str = "Install dependencies"


def _locked(command: str, lockfile: str, option: str = "") -> Callable[[Folder], Recipe]:
    """Keep to the lockfile if there is one, and leave none behind if there is not."""
    return lambda folder: run(
        f"{command} {option}" if folder.has(lockfile) else command, byproducts=(lockfile,)
    )


def _wrapped(wrapper: str, manager: str, *arguments: str) -> Callable[[Folder], Recipe]:
    """Prefer the project's wrapper script, which may have lost its executable bit."""
    return lambda folder: Recipe(
        manager, ((*(("sh", f"./{wrapper}") if folder.has(wrapper) else (manager,)), *arguments),)
    )


def _bundler(folder: Folder) -> Recipe:
    frozen = {"BUNDLE_FROZEN": "true"} if folder.has("Gemfile.lock") else {}
    return run("bundle install", byproducts=("Gemfile.lock",))._replace(env=frozen)


def _maven(folder: Folder) -> Recipe:
    # Maven finds a sibling module only once it is built. `install` would build it too, but into
    # ~/.m2, where every other worktree would pick it up.
    has_modules = workspaces.maven_modules(folder)
    goal = ("package", "-DskipTests") if has_modules else ("dependency:resolve",)
    return _wrapped("mvnw", "mvn", "--batch-mode", *goal)(folder)


def _go(folder: Folder) -> Recipe:
    # A module that is installed by itself must ignore any go.work above it.
    env = {} if folder.has("go.work") else {"GOWORK": "off"}
    return run("go mod download", byproducts=("go.sum", "go.work.sum"))._replace(env=env)


def _composer(folder: Folder) -> Recipe:
    recipe = run("composer install --no-interaction", byproducts=("composer.lock",))
    return recipe._replace(home="vendor", runtime="php")


def _dotnet(folder: Folder) -> Recipe:
    files = folder.ending(".sln", ".slnx") or folder.ending(".csproj", ".fsproj", ".vbproj")
    # Without lockfiles, locked mode changes nothing.
    return Recipe(
        "dotnet", tuple(("dotnet", "restore", f"./{it}", "--locked-mode") for it in files)
    )


def is_flutter(folder: Folder) -> bool:
    return bool(re.search(r"(?m)^\s*flutter:", folder.text("pubspec.yaml")))


def _pub(manager: str) -> Callable[[Folder], Recipe | None]:
    recipe = _locked(f"{manager} pub get", "pubspec.lock", "--enforce-lockfile")
    return lambda folder: recipe(folder) if is_flutter(folder) == (manager == "flutter") else None


def _cmake(folder: Folder) -> Recipe | None:
    is_top = folder.directory == "." or re.search(
        r"(?im)^\s*project\s*\(", folder.text("CMakeLists.txt")
    )
    return run("cmake -B build") if is_top else None


def _ios(folder: Folder) -> Recipe | None:
    is_app = folder.directory == "." and (folder.path / "ios").is_dir() and not is_flutter(folder)
    return Recipe("unknown", ()) if is_app else None


_PYTHON_MARKERS = (
    "uv.lock environment.yml environment.yaml pyproject.toml poetry.lock Pipfile "
    "requirements.txt setup.py"
)
_GRADLE_MARKERS = "build.gradle build.gradle.kts settings.gradle settings.gradle.kts"
_SWIFT = _locked("swift package resolve", "Package.resolved", "--force-resolved-versions")

RULES = (
    Rule("Node.js", "package.json pnpm-workspace.yaml", node_recipe, workspaces.node),
    Rule("Python", _PYTHON_MARKERS, python_recipe, workspaces.python, "Install into .venv"),
    Rule("Ruby", "Gemfile", _bundler, workspaces.bundler, "Install gems"),
    Rule("Go", "go.mod go.work", _go, workspaces.go, "Download modules"),
    Rule(
        "Rust",
        "Cargo.toml",
        _locked("cargo fetch", "Cargo.lock", "--locked"),
        workspaces.cargo,
        "Fetch crates",
    ),
    Rule("Java (Maven)", "pom.xml", _maven, workspaces.maven),
    Rule(
        "Java (Gradle)",
        _GRADLE_MARKERS,
        _wrapped("gradlew", "gradle", "--no-daemon", "dependencies"),
        workspaces.gradle,
    ),
    Rule("PHP", "composer.json", _composer, workspaces.composer),
    Rule(
        "Elixir", "mix.exs", _locked("mix deps.get", "mix.lock", "--check-locked"), workspaces.mix
    ),
    Rule(".NET", "*.sln *.slnx *.csproj *.fsproj *.vbproj", _dotnet, workspaces.dotnet),
    Rule("Scala", "build.sbt", lambda _: run("sbt update"), workspaces.everything_below),
    Rule("Flutter", "pubspec.yaml", _pub("flutter"), workspaces.pub),
    Rule("Dart", "pubspec.yaml", _pub("dart"), workspaces.pub),
    Rule("Swift", "Package.swift", _SWIFT),
    Rule(
        "Deno",
        "deno.json deno.jsonc",
        _locked("deno install", "deno.lock", "--frozen"),
        workspaces.deno,
    ),
    Rule("C++ (CMake)", "CMakeLists.txt", _cmake, workspaces.everything_below, "Configure a build"),
    Rule("iOS", "ios", _ios, description="Open it in Xcode, after `pod install` if it has pods"),
)
