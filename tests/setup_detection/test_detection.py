import codecs
import json
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.git.runner import nul_joined
from ramet.setup.detect.choose import choose, chosen_again, select
from ramet.setup.detect.rules import RULES
from ramet.setup.detect.scan import detect, markers_among, markers_at, markers_in

PIP = "python3 -m venv .venv && .venv/bin/python -m pip install"
FLUTTER = "name: app\ndependencies:\n  flutter:\n    sdk: flutter\n"


@pytest.fixture
def found(repo):
    def commit_and_detect(files):
        repo.write(dict.fromkeys(files.split(), "") if isinstance(files, str) else files)
        repo.git("add", "-Af")
        return detect(repo.path)

    return commit_and_detect


def labels(ecosystems):
    return [ecosystem.label for ecosystem in ecosystems]


def pinned(manager):
    return json.dumps({"packageManager": manager})


RULE_CASES = [
    ("web/package.json web/pnpm-lock.yaml", "Node.js in web", "pnpm install --frozen-lockfile"),
    ("package.json", "Node.js", "npm install --no-package-lock"),
    ("package.json package-lock.json", "Node.js", "npm ci"),
    ("package.json npm-shrinkwrap.json", "Node.js", "npm ci"),
    ("package.json yarn.lock", "Node.js", "yarn install --frozen-lockfile"),
    ("package.json yarn.lock .yarnrc.yml", "Node.js", "yarn install --immutable"),
    ({"package.json": "", "yarn.lock": "#\n__metadata:\n"}, "Node.js", "yarn install --immutable"),
    (
        {"package.json": pinned("yarn@4.1.0"), "yarn.lock": ""},
        "Node.js",
        "yarn install --immutable",
    ),
    ({"package.json": pinned("pnpm@9"), "yarn.lock": ""}, "Node.js", "pnpm install --no-lockfile"),
    ({"package.json": pinned("rm -rf x@1")}, "Node.js", "npm install --no-package-lock"),
    ("package.json bun.lock", "Node.js", "bun install --frozen-lockfile --backend=copyfile"),
    ("package.json bun.lockb", "Node.js", "bun install --frozen-lockfile --backend=copyfile"),
    ("pyproject.toml uv.lock requirements.txt", "Python (uv)", "uv sync --locked"),
    ({"pyproject.toml": "[project]\n[tool.uv]"}, "Python (uv)", "uv sync"),
    ("environment.yml", "Python (Conda)", "conda env create -f environment.yml --prefix ./.venv"),
    ("environment.yaml", "Python (Conda)", "conda env create -f environment.yaml --prefix ./.venv"),
    ("pyproject.toml poetry.lock", "Python (Poetry)", "poetry install --no-interaction"),
    ({"pyproject.toml": "[tool.poetry]"}, "Python (Poetry)", "poetry install --no-interaction"),
    ("pyproject.toml pdm.lock", "Python (PDM)", "pdm install --frozen-lockfile"),
    ({"pyproject.toml": "[tool.pdm]"}, "Python (PDM)", "pdm install --frozen-lockfile"),
    ({"pyproject.toml": "[tool.hatch.envs.default]"}, "Python (Hatch)", "hatch env create"),
    (
        {"pyproject.toml": "[project]\n[tool.hatch.build]\n[tool.pdm.build]"},
        "Python",
        f"{PIP} -e .",
    ),
    ("Pipfile Pipfile.lock", "Python (pipenv)", "pipenv install --dev --deploy"),
    ("Pipfile", "Python (pipenv)", "pipenv install --dev --skip-lock"),
    ("requirements.txt", "Python", f"{PIP} -r requirements.txt"),
    (
        "requirements.txt requirements-dev.txt setup.py",
        "Python",
        f"{PIP} -r requirements.txt -r requirements-dev.txt -e .",
    ),
    ("setup.py", "Python", f"{PIP} -e ."),
    (
        {"requirements.txt": "a --hash=1", "requirements/test.txt": "pytest"},
        "Python",
        f"{PIP} -r requirements.txt",
    ),
    ("setup.py requirements-dev.txt", "Python", f"{PIP} -r requirements-dev.txt -e ."),
    (
        {"setup.py": "", "requirements/tests.txt": "pytest", "requirements-dev.txt": "a --hash=1"},
        "Python",
        f"{PIP} -r requirements/tests.txt -e .",
    ),
    ({"pyproject.toml": "[project.optional-dependencies]\ndev=[]"}, "Python", f"{PIP} -e '.[dev]'"),
    ("Gemfile", "Ruby", "bundle install"),
    ("go.mod", "Go", "go mod download"),
    ("go.work", "Go", "go mod download"),
    ("Cargo.toml", "Rust", "cargo fetch"),
    ("Cargo.toml Cargo.lock", "Rust", "cargo fetch --locked"),
    ("pom.xml", "Java (Maven)", "mvn --batch-mode dependency:resolve"),
    ("build.gradle", "Java (Gradle)", "gradle --no-daemon dependencies"),
    ("build.gradle.kts gradlew", "Java (Gradle)", "sh ./gradlew --no-daemon dependencies"),
    ("composer.json", "PHP", "composer install --no-interaction"),
    ("mix.exs mix.lock", "Elixir", "mix deps.get --check-locked"),
    ("App.csproj", ".NET", "dotnet restore ./App.csproj --locked-mode"),
    ("App.fsproj", ".NET", "dotnet restore ./App.fsproj --locked-mode"),
    ("App.vbproj", ".NET", "dotnet restore ./App.vbproj --locked-mode"),
    ({"My $App.sln": ""}, ".NET", "dotnet restore './My $App.sln' --locked-mode"),
    ("build.sbt", "Scala", "sbt update"),
    (
        {"pubspec.yaml": FLUTTER, "ios/Podfile": "", "android/build.gradle": ""},
        "Flutter",
        "flutter pub get",
    ),
    ("pubspec.yaml pubspec.lock", "Dart", "dart pub get --enforce-lockfile"),
    ("Package.swift", "Swift", "swift package resolve"),
    ("deno.json", "Deno", "deno install"),
    ("deno.jsonc deno.lock", "Deno", "deno install --frozen"),
    ("CMakeLists.txt", "C++ (CMake)", "cmake -B build"),
    ("ios/App.swift", "iOS", ""),
]


@pytest.mark.parametrize(("files", "label", "command"), RULE_CASES)
def test_each_rule(found, files, label, command):
    assert [(it.label, it.command) for it in found(files)] == [(label, command)]


def test_every_rule_has_a_case():
    for rule in RULES:
        assert any(label.startswith(rule.name) for _, label, _ in RULE_CASES), rule.name


WORKSPACES = {
    "npm": {
        "package.json": '{"workspaces": ["./{apps,libs}/*/", "!libs/alone"]}',
        "apps/a/package.json": "",
        "libs/b/package.json": "",
        "libs/alone/package.json": "",
    },
    "yarn": {
        "package.json": '{"workspaces": {"packages": ["p/**"]}, "dependencies": {"l": "file:l"}}',
        "p/x/y/package.json": "",
        "l/package.json": "",
        "libs/alone/package.json": "",
    },
    "pnpm": {
        "pnpm-workspace.yaml": "packages:\n  - 'web' # the site\n",
        "web/package.json": "",
        "libs/alone/package.json": "",
    },
    "uv": {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/alone"]',
        "libs/a/pyproject.toml": "",
        "libs/alone/pyproject.toml": "",
    },
    "pip": {
        "requirements.txt": "-e ./libs/al\n",
        "libs/al/pyproject.toml": "",
        "libs/alone/pyproject.toml": "",
    },
    "cargo": {
        "Cargo.toml": '[workspace]\nmembers = ["libs/a"]\nexclude = ["libs/alone"]',
        "libs/a/Cargo.toml": "",
        "libs/a/macros/Cargo.toml": "",
        "libs/alone/Cargo.toml": "",
    },
    "go": {
        "go.work": 'use ./a\nuse (\n\t"./b c"\n\t// ./libs/alone\n)\n',
        "a/go.mod": "",
        "b c/go.mod": "",
        "libs/alone/go.mod": "",
    },
    "maven": {
        "pom.xml": "<module>a</module><!-- <module>libs/alone</module> -->",
        "a/pom.xml": "<module>../b</module>",
        "b/pom.xml": "",
        "libs/alone/pom.xml": "",
    },
    "bundler": {
        "Gemfile": 'gem "a", :path => "a"\npath "gems" do\nend\n# gem "x", path: "libs/alone"',
        **{f"{it}/{name}": "" for it in ("a", "gems/b") for name in ("Gemfile", "x.gemspec")},
        "libs/alone/Gemfile": "",
        "libs/alone/x.gemspec": "",
    },
    "composer": {
        "composer.json": '{"repositories": {"own": {"type": "path", "url": "libs/*"}}}',
        "libs/a/composer.json": "",
        "libs/alone/composer.json": "",
        "libs/alone/composer.lock": "",
    },
    "gradle": {
        "settings.gradle.kts": 'include("app")\nincludeBuild("logic")',
        "app/build.gradle.kts": "",
        "logic/settings.gradle": "",
        "libs/alone/settings.gradle": "",
    },
    "dotnet": {
        "All.sln": 'Project("{X}") = "A", "src\\A\\A.csproj", "{Y}"\r\n',
        "src/A/A.csproj": "",
        "libs/alone/B.csproj": "",
    },
    "mix": {"mix.exs": 'apps_path: "apps"', "apps/a/mix.exs": "", "libs/alone/mix.exs": ""},
    "dart": {
        "pubspec.yaml": "",
        "a/pubspec.yaml": "resolution: workspace",
        "libs/alone/pubspec.yaml": "",
    },
    "deno": {
        "deno.jsonc": '// x\n{"workspace": ["./a"]}',
        "a/deno.json": "",
        "libs/alone/deno.json": "",
    },
}


@pytest.mark.parametrize("kind", WORKSPACES)
@pytest.mark.parametrize("top", [".", "part"])
def test_a_workspace_is_one_install_and_an_outsider_another(found, kind, top):
    files = {f"{top}/{name}": text for name, text in WORKSPACES[kind].items()}

    directories = [ecosystem.directory for ecosystem in found(files)]

    assert directories == [top, posixpath.normpath(f"{top}/libs/alone")]


def test_a_node_workspace_may_have_members_beside_it(found):
    files = {"a/package.json": "", "b/package.json": '{"workspaces": ["../a", "../c"]}'}
    (workspace,) = found({**files, "c/package.json": ""})
    assert (workspace.directory, workspace.members) == ("b", ("a", "c"))


def test_an_aggregator_may_sit_beside_its_members(found):
    files = {"api/pom.xml": "", "parent/pom.xml": "<module>../api</module>"}
    assert labels(found(files)) == ["Java (Maven) in parent"]


def test_nested_cmake_files_are_one_build(found):
    files = {"a/CMakeLists.txt": "project(a)", "a/b/CMakeLists.txt": "project(b)"}
    assert labels(found({**files, "c/CMakeLists.txt": "add_library(c)"})) == ["C++ (CMake) in a"]


def test_all_are_found_from_the_top_down_in_priority_order(found):
    files = "backend/go.mod frontend/package.json Cargo.toml Gemfile a/b/composer.json"
    assert labels(found(f"{files} web/package.json")) == [
        *("Node.js in web", "Ruby", "Rust", "Node.js in frontend", "Go in backend", "PHP in a/b")
    ]


def test_fixtures_examples_and_vendored_code_are_no_projects(found):
    places = "tests/x test/fixtures/x src/__fixtures__ examples/a vendor/x third_party/x testdata"
    places += " node_modules/x .github/actions/x templates/app copied/lib"
    files = {f"{place}/package.json": "" for place in places.split()}
    files[".gitattributes"] = "copied/** linguist-vendored\n"
    files["docs/requirements.txt"] = "sphinx"
    files["src/app/setup.py"] = "def configure(): ..."
    files["config/environment.yml"] = "debug: true"
    files["lint/pyproject.toml"] = "[tool.ruff]"
    files["src/my-package.json"] = files["latest/package.json"] = files["contest/go.mod"] = ""

    assert labels(found(files)) == ["Node.js in latest", "Go in contest"]


def test_a_package_json_with_nothing_to_install_is_a_project_only_at_the_top(found):
    bare = '{"name": "a", "type": "module", "dependencies": {}}'
    files = {f"{place}package.json": bare for place in ("", "src/esm/", "locked/")}
    files["locked/yarn.lock"] = ""
    files["scripted/package.json"] = '{"scripts": {"build": "make"}}'
    files["site/package.json"] = '{"devDependencies": {"vite": "5"}}'

    assert [it.directory for it in found(files)] == [".", "locked", "scripted", "site"]


def test_a_deleted_manifest_is_gone_and_a_new_one_at_the_top_counts(repo, found):
    found("a/go.mod")
    (repo.path / "a/go.mod").unlink()
    repo.write({"Cargo.toml": ""})

    assert labels(detect(repo.path)) == ["Rust"]


def test_a_directory_without_git_is_searched(tmp_path):
    for name in ("plain/api/go.mod", "plain/node_modules/x/package.json"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()

    assert labels(detect(tmp_path / "plain")) == ["Go in api"]
    with pytest.raises(InvalidInput, match="not a directory"):
        detect(tmp_path / "missing")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", WORKSPACES)
def test_manifests_saved_on_windows_mean_the_same(found, kind, encoding):
    files = {
        name: codecs.encode(text.replace("\n", "\r\n").replace("\r\r", "\r"), encoding)
        for name, text in WORKSPACES[kind].items()
    }
    assert [ecosystem.directory for ecosystem in found(files)] == [".", "libs/alone"]


@pytest.mark.parametrize(
    "text", ["{", "[]", "[" * 100_000, '{"workspaces": 3, "packageManager": [], "scripts": 1}']
)
def test_a_broken_manifest_is_left_for_its_package_manager_to_explain(found, text):
    files = dict.fromkeys(["package.json", "pyproject.toml", "Cargo.toml"], text)
    assert len(found({**files, "a/package.json": "", "a/Cargo.toml": ""})) == 5


_PARTS = st.sampled_from(["go.mod", "ago.mod", "go.mode", "a.sln", "sln", "é", "\n", "Gemfile"])


@given(st.lists(st.lists(_PARTS, min_size=1, max_size=3).map("/".join)))
def test_the_quick_search_finds_exactly_the_marker_files(paths):
    expected = [it for it in paths if it.rpartition("/")[2] in ("go.mod", "a.sln", "Gemfile")]
    assert sorted(markers_among(nul_joined(paths))) == sorted(expected)


def test_remembered_markers_follow_every_commit(repo, project):
    first = repo.commit({"a/go.mod": "", "b/Gemfile": "", "é/package.json": "{}"})
    repo.git("mv", "a", "moved")
    repo.git("rm", "-q", "b/Gemfile")
    second = repo.commit({"é/package.json": "{ }", "b/Gemfile/Cargo.toml": ""})
    for commit in (first, second, second, first):
        repo.git("checkout", "-q", commit)
        assert markers_at(project, commit) == sorted(markers_in(repo.path)) != []
    memory = project.state_dir / "markers.json"
    for damaged in (memory.read_text().replace(first, "1" * 40), "[1,", "7"):
        memory.write_text(damaged)
        assert markers_at(project, first) == ["a/go.mod", "b/Gemfile", "é/package.json"]


class TestChoosing:
    @pytest.fixture
    def several(self, found):
        return found("package.json Gemfile go.mod Cargo.toml pom.xml site/package.json api/uv.lock")

    @pytest.mark.parametrize(
        ("name", "expected"),
        [
            ("Go", ["Go"]),
            ("Java", ["Java (Maven)"]),
            ("node", ["Node.js", "Node.js in site"]),
            ("Node.js in .", ["Node.js"]),
            ("./site/", ["Node.js in site"]),
            ("bundle", ["Ruby"]),
            (" PYTHON ", ["Python (uv) in api"]),
            ("Python (uv) in api", ["Python (uv) in api"]),
        ],
    )
    def test_a_name_selects_what_it_names_and_no_more(self, several, name, expected):
        assert labels(select(several, [name, name])) == expected

    @pytest.mark.parametrize("name", ["Rsut", "bun", "Ru", ""])
    def test_an_unknown_name_is_an_error_that_lists_the_known(self, several, name):
        with pytest.raises(InvalidInput, match="no ecosystem named") as raised:
            select(several, ["Go", name])
        assert "Java (Maven)" in raised.value.hint

    def test_modes(self, several):
        assert choose(several, "all") == several
        assert labels(choose(several, "auto")) == ["Node.js"]
        assert choose(several, "none", ask=list) == choose(several, "prompt") == []
        assert choose(several, None, ask=lambda offered: offered[1:2]) == several[1:2]

    def test_an_answer_can_be_used_again(self, repo, several):
        assert labels(chosen_again(repo.path, ["Node.js", "PHP"])) == ["Node.js"]
