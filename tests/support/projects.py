"""Small real projects whose dependencies are all local, so that installs need no network."""

import io
import json
import os
import subprocess
import tarfile
import zipfile

from ramet.setup.detect.scan import detect
from ramet.setup.install.run import install
from support.repos import Checkout

# A build backend with no requirements of its own. It builds `src/<folder's only package>`.
BACKEND = """\
import os, zipfile

def _build(directory, editable):
    (name,) = [it for it in os.listdir("src") if it.isidentifier()]
    info = f"{name}-1.0.dist-info"
    files = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        f"{info}/entry_points.txt": f"[console_scripts]\\n{name} = {name}:main\\n",
    }
    if editable:
        files[f"{name}.pth"] = os.path.abspath("src") + "\\n"
    else:
        files[f"{name}/__init__.py"] = open(f"src/{name}/__init__.py").read()
    files[f"{info}/RECORD"] = "".join(f"{it},,\\n" for it in [*files, f"{info}/RECORD"])
    wheel = f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(directory, wheel), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel

def build_wheel(directory, config_settings=None, metadata_directory=None):
    return _build(directory, False)

def build_editable(directory, config_settings=None, metadata_directory=None):
    return _build(directory, True)
"""
WHEEL = "wheels/dep-1.0-py3-none-any.whl"


def python_package(name, directory="", more=""):
    """Its console script prints the file that it runs."""
    return {
        f"{directory}pyproject.toml": (
            f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
            f'scripts = {{ {name} = "{name}:main" }}\n{more}\n'
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        ),
        f"{directory}backend.py": BACKEND,
        f"{directory}src/{name}/__init__.py": "def main():\n    print(__file__)\n",
    }


def wheel():
    info = "dep-1.0.dist-info"
    files = {
        "dep.py": "VALUE = 'original'\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def package_json(name="app", **fields):
    return json.dumps({"name": name, "version": "1.0.0", **fields}, indent=2) + "\n"


def node_project(**fields):
    """It depends on `dep`, from an archive, which also brings the command `dep`."""
    files = {
        "package.json": package_json("dep", bin={"dep": "cli.js"}),
        "index.js": "module.exports = 'original'\n",
        "cli.js": "#!/usr/bin/env node\nconsole.log(__filename)\n",
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    dependencies = {"dep": "file:./dep.tgz", **fields.pop("dependencies", {})}
    return {
        "package.json": package_json(private=True, dependencies=dependencies, **fields),
        "dep.tgz": buffer.getvalue(),
    }


def output(checkout, *argv, env=None):
    done = subprocess.run(argv, cwd=checkout.path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout.strip()


def lock(repo, command, lockfile):
    """Make a lockfile with the real tool, commit it, and leave nothing else behind."""
    output(repo, *command.split())
    repo.git("add", "-f", lockfile)
    repo.git("commit", "-qam", "Lock")
    repo.git("clean", "-qfdx")


def linked(repo, name="a"):
    """A plain git worktree beside the repository."""
    repo.git("worktree", "add", "-q", "--detach", repo.path.parent / name)
    return Checkout(repo.path.parent / name)


def moved(repo, tree, name):
    repo.git("worktree", "move", tree.path, repo.path.parent / name)
    return Checkout(repo.path.parent / name)


def set_up(project, tree, **options):
    return install(project, tree.path, detect(tree.path), os.environ, **options)


def installed(project, tree):
    """Set up everything, check that it worked and left the tree clean, and say what ran."""
    before = set(tree.git("status", "--porcelain", "-uall").splitlines())
    result = set_up(project, tree)
    assert result.ok, "\n".join(result.messages)
    assert set(tree.git("status", "--porcelain", "-uall").splitlines()) <= before
    return result.ran
