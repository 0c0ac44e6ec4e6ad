"""Real runs of Cargo, Go and CMake."""

from ramet.setup.install.relocate import relocate
from support.projects import installed, linked, moved, output
from support.repos import require

CRATE = {
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() { println!("{}", env!("CARGO_MANIFEST_DIR")); }\n',
}
CMAKE = {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(app NONE)\n"}


def test_cargo_and_go_run_side_by_side(repo, project):
    require("cargo", "go")
    repo.commit({**CRATE, "go.work": "go 1.20\nuse ./api\n", "api/go.mod": "module api\ngo 1.20\n"})

    assert installed(project, linked(repo)) == ["Go", "Rust"]


def test_a_moved_cargo_build_forgets_its_old_path(repo, project):
    require("cargo")
    repo.commit(CRATE)
    tree = linked(repo)
    output(tree, "cargo", "build")
    tree = moved(repo, tree, "b")

    assert relocate(project, tree.path, ["target"]) == []

    assert output(tree, "cargo", "run", "--quiet") == str(tree.path)


def test_a_cmake_build_is_deleted_only_when_it_has_moved(repo, project, messages):
    require("cmake", "make")
    repo.commit(CMAKE)
    tree = linked(repo)
    assert installed(project, tree) == ["C++ (CMake)"]
    assert relocate(project, tree.path, ["build"]) == []
    tree = moved(repo, tree, "b")

    assert relocate(project, tree.path, ["build"]) == ["build"]

    assert "Removed build" in messages[0]
    assert installed(project, tree) == ["C++ (CMake)"]


def test_a_swift_build_is_deleted_only_when_it_has_moved(repo, project):
    """Swift itself is not run: the manifest imitates the one that it writes."""
    tree = linked(repo)
    cache = f"{tree.path}/.build/arm64-apple-macosx/debug/ModuleCache"
    manifest = f'args: ["/usr/bin/swiftc","-module-cache-path","{cache}"]\n'
    tree.write({".gitignore": ".build/\n", ".build/debug.yaml": manifest})
    assert relocate(project, tree.path, [".build"]) == []

    assert relocate(project, moved(repo, tree, "b").path, [".build"]) == [".build"]
