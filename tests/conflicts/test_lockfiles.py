"""Real package managers against a registry on loopback.

The target has `old` locked at 1.0.0, and 1.1.0 comes out later. Two branches add a package each.
"""

import base64
import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ramet.landing.gate import Gate
from ramet.landing.model import Candidate
from ramet.landing.queue import land
from support.landing import MAIN, branch, gated, statuses
from support.projects import output, package_json
from support.repos import Checkout, require


def tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


class Registry(Checkout):
    """A folder in the layouts of npm, PyPI, crates.io and Go's proxy at once."""

    url = ""

    def append(self, name, text):
        self.write({name: (self.read(name) if (self.path / name).exists() else "") + text})

    def publish(self, name, version):
        node = tarball({"package/package.json": package_json(name, version=version)})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(node).digest()).decode()
        dist = {"tarball": f"{self.url}/npm/{name}-{version}.tgz", "integrity": integrity}
        known = json.loads(self.read(f"npm/{name}")) if (self.path / "npm" / name).exists() else {}
        release = {"name": name, "version": version, "dist": dist}
        versions = {**known.get("versions", {}), version: release}
        times = dict.fromkeys(versions, "2020-01-01T00:00:00.000Z")
        listing = {"name": name, "versions": versions, "dist-tags": {"latest": version}}
        info, wheel = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
        python = {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        module = f"example.invalid/{name}"
        go = {"go.mod": f"module {module}\n", "a.go": f"package {name}\n"}
        self.write(
            {
                f"npm/{name}": json.dumps({**listing, "time": times}),
                f"npm/{name}-{version}.tgz": node,
                f"simple/{name}/{wheel}": zipped(python),
                f"{module}/@v/v{version}.mod": go["go.mod"],
                f"{module}/@v/v{version}.info": json.dumps({"Version": f"v{version}"}),
                f"{module}/@v/v{version}.zip": zipped(
                    {f"{module}@v{version}/{path}": text for path, text in go.items()}
                ),
                "crates/config.json": json.dumps({"dl": f"{self.url}/crates"}),
            }
        )
        self.append(f"{module}/@v/list", f"v{version}\n")
        crate = {"name": name, "vers": version, "deps": [], "features": {}, "cksum": "0" * 64}
        self.append(f"crates/3/{name[0]}/{name}", json.dumps(crate) + "\n")


class Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def send_header(self, name, value):
        if name != "Last-Modified":  # Its whole seconds would hide a new release.
            super().send_header(name, value)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry(tmp_path, monkeypatch):
    made = Registry(tmp_path / "registry")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=made.path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    made.url = url = f"http://127.0.0.1:{server.server_port}"
    for name in list(os.environ):
        if (
            name.upper().startswith(("NPM_CONFIG_", "UV_", "YARN_", "BUN_", "PNPM_"))
            or name == "CI"
        ):
            monkeypatch.delenv(name)
    for name, value in {
        **dict.fromkeys(("npm_config_registry", "pnpm_config_registry"), f"{url}/npm/"),
        "npm_config_update_notifier": "false",
        "npm_config_audit": "false",
        "YARN_CACHE_FOLDER": str(tmp_path / "yarn"),  # Root's is outside HOME.
        "UV_DEFAULT_INDEX": f"{url}/simple",
        "UV_PYTHON": sys.executable,
        "POETRY_KEYRING_ENABLED": "false",
        "POETRY_VIRTUALENVS_CREATE": "false",
        "CARGO_HOME": str(tmp_path / "cargo"),
        "CARGO_REGISTRIES_OWN_INDEX": f"sparse+{url}/crates/",
        "GOPROXY": url,
        "GOSUMDB": "off",
        "GOTOOLCHAIN": "local",
        "GOFLAGS": "-modcacherw",
    }.items():
        monkeypatch.setenv(name, value)
    for name in ("old", "aaa", "bbb"):
        made.publish(name, "1.0.0")
    yield made
    server.shutdown()
    server.server_close()


def node(names, url):
    manifest = package_json(private=True, dependencies=dict.fromkeys(sorted(names), "^1.0.0"))
    return {"package.json": manifest, ".gitignore": "node_modules\n.yarn\n.pnp.*\n"}


def yarn(names, url):
    settings = f'registry "{url}/npm/"\ndisable-self-update-check true\n'
    return {**node(names, url), ".yarnrc": settings}


def berry(names, url):
    settings = f"npmRegistryServer: {url}/npm\nunsafeHttpWhitelist: [127.0.0.1]\n"
    return {**node(names, url), ".yarnrc.yml": f"{settings}enableTelemetry: false\n"}


def python(names, url):
    listed = "".join(f'    "{name}>=1",\n' for name in sorted(names))
    return {
        "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
        f"dependencies = [\n{listed}]\n\n"
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{url}/simple"\n'
    }


def cargo(names, url):
    listed = "".join(f'{name} = {{ version = "1", registry = "own" }}\n' for name in sorted(names))
    package = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
    return {"Cargo.toml": f"{package}\n[dependencies]\n{listed}", "src/lib.rs": ""}


def go(names, url):
    modules = [f"example.invalid/{name}" for name in sorted(names)]
    listed = "".join(f"\t{module} v1.0.0\n" for module in modules)
    imports = "".join(f'\t_ "{module}"\n' for module in modules)
    return {
        "go.mod": f"module app\n\ngo 1.20\n\nrequire (\n{listed})\n",
        "a.go": f"package app\n\nimport (\n{imports})\n",
    }


# The project, its lockfile, how a person locks, and a check that the lockfile is up to date.
MANAGERS = {
    "npm": (node, "package-lock.json", "npm install", "npm ci"),
    "pnpm": (node, "pnpm-lock.yaml", "pnpm install", "pnpm install --frozen-lockfile"),
    "yarn": (yarn, "yarn.lock", "yarn install", "yarn install --frozen-lockfile"),
    "yarn-berry": (berry, "yarn.lock", "yarn install", "yarn install --immutable"),
    "bun": (node, "bun.lock", "bun install", "bun install --frozen-lockfile"),
    "uv": (python, "uv.lock", "uv lock", "uv lock --locked"),
    "poetry": (python, "poetry.lock", "poetry lock", "poetry check --lock"),
    "cargo": (cargo, "Cargo.lock", "cargo update -w", "cargo update -w --locked"),
    "go": (go, "go.sum", "go mod tidy", "go list -deps ./..."),
}


@pytest.mark.parametrize("manager", MANAGERS)
def test_it_is_made_again_without_upgrades(repo, project, registry, manager, home, monkeypatch):
    require(manager)
    files, lockfile, lock, check = MANAGERS[manager]
    if manager == "yarn-berry":
        (home / "yarn").symlink_to(shutil.which(manager))
        monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
    app = Checkout(repo.path / "my app")

    def locked(*names):
        app.write(files(names, registry.url))
        output(app, *lock.split())
        repo.git("add", "-A")
        repo.git("commit", "-qm", "Lock")
        return repo.head

    start = locked("old")
    repo.git("switch", "-qc", "b")
    work = Candidate("b", locked("old", "bbb"))
    repo.git("clean", "-qfdx")
    repo.git("switch", "-qC", "main", start)
    locked("old", "aaa")
    repo.git("clean", "-qfdx")
    registry.publish("old", "1.1.0")

    with Gate(project, f"cd 'my app' && {check}", setup="none") as gate:
        [outcome] = land(project, [work], MAIN, gate=gate, on_conflict="auto")

    assert outcome.status == "landed", (outcome.message, outcome.log and outcome.log.read_text())
    assert f"my app/{lockfile}" in outcome.message.partition("Made again:")[2]
    text = app.read(lockfile)
    assert "aaa" in text and "bbb" in text and "1.1.0" not in text


def test_a_change_of_the_lockfile_alone_is_not_undone(repo, project, tmp_path, monkeypatch):
    (tmp_path / "uv").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    repo.commit({"uv.lock": "x = 1\n"})
    work = [branch(repo, name, {"uv.lock": f"x = 1\n{name} = 2\n"}) for name in "ab"]
    with Gate(project, "true", setup="none") as gate:
        outcomes = land(project, work, MAIN, gate=gate, on_conflict="auto")
    assert statuses(outcomes) == ["landed", "conflict"]
    assert "no manifest" in outcomes[1].message


def test_an_unknown_lockfile_is_not_merged_by_rule(repo, project):
    repo.commit({"flake.lock": "x\n"})
    work = [branch(repo, name, {"flake.lock": f"x\n{name}\n"}) for name in "ab"]
    outcomes, _ = gated(project, work, "true", on_conflict="auto")
    assert "'generated' has no command for flake.lock" in outcomes[1].message
