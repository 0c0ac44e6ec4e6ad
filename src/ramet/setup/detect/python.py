"""How a Python project is installed: always into `.venv` in its own folder."""

from ramet.setup.detect.recipe import Folder, Recipe

LOCKFILES = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock")
_VENV = ".venv"
CREATE_VIRTUALENV = ("python3", "-m", "venv", _VENV)
_PYPROJECT = "pyproject.toml"
_DEVELOPMENT_REQUIREMENTS = (
    *("requirements-dev.txt", "requirements_dev.txt", "dev-requirements.txt"),
    *("requirements-test.txt", "requirements_test.txt", "test-requirements.txt"),
    *("requirements/test.txt", "requirements/tests.txt"),
)
_DEVELOPMENT_EXTRAS = ("dev", "test", "tests")

_VARIABLES = {
    "uv": {"UV_PROJECT_ENVIRONMENT": "{home}"},
    "poetry": {"POETRY_VIRTUALENVS_CREATE": "true", "POETRY_VIRTUALENVS_IN_PROJECT": "true"},
    "pdm": {
        "PDM_USE_VENV": "true",
        "PDM_VENV_IN_PROJECT": "true",
        "PDM_IGNORE_ACTIVE_VENV": "true",
        "PDM_IGNORE_SAVED_PYTHON": "true",
        "PDM_CHECK_UPDATE": "false",
    },
    "pipenv": {"PIPENV_VENV_IN_PROJECT": "1", "PIPENV_IGNORE_VIRTUALENVS": "1"},
    "conda": {"CONDA_ALWAYS_COPY": "true"},
    "hatch": {"HATCH_ENV_TYPE_VIRTUAL_PATH": "{home}"},
    "pip": {"PIP_USER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
}
# uv, which Hatch and PDM may use too, would hard-link its cache and never checks it again: an
# edit in one environment would reach every other.
_NO_HARD_LINKS = {"UV_LINK_MODE": "copy"}


def python_recipe(folder: Folder) -> Recipe | None:
    def tool(*keys: str) -> bool:
        return folder.value(_PYPROJECT, "tool", *keys) is not None

    if folder.has("uv.lock"):
        return _uv(folder, "--locked")
    for file in ("environment.yml", "environment.yaml"):
        if folder.has(file) and ("dependencies" in folder.text(file) or folder.directory == "."):
            return _recipe("Conda", f"conda env create -f {file} --prefix ./{_VENV}")
    if folder.has("poetry.lock") or (tool("poetry") and not folder.has("pdm.lock")):
        return _recipe("Poetry", "poetry install --no-interaction", "poetry.lock")
    if folder.has("pdm.lock") or _is_managed_by_pdm(folder):
        return _recipe("PDM", "pdm install --frozen-lockfile", "pdm.lock", ".pdm-python")
    if folder.has("Pipfile"):
        locking = "--deploy" if folder.has("Pipfile.lock") else "--skip-lock"
        return _recipe("pipenv", f"pipenv install --dev {locking}", "Pipfile.lock")
    if tool("uv", "workspace") or (tool("uv") and not folder.has("requirements.txt")):
        return _uv(folder)
    if folder.has("hatch.toml") or tool("hatch", "envs"):
        return _recipe("Hatch", "hatch env create")
    return _pip(folder)


def _recipe(variant: str, command: str, *byproducts: str) -> Recipe:
    manager = variant.lower()
    env = {**_NO_HARD_LINKS, **_VARIABLES.get(manager, {})}
    return Recipe(manager, (tuple(command.split()),), variant, _VENV, "python3", byproducts, env)


def _uv(folder: Folder, locking: str = "") -> Recipe:
    workspace = folder.value(_PYPROJECT, "tool", "uv", "workspace") is not None
    return _recipe("uv", f"uv sync {locking}" + " --all-packages" * workspace, "uv.lock")


def _pip(folder: Folder) -> Recipe | None:
    arguments, package = [], []
    # Documentation tools keep a requirements file too.
    if folder.has("requirements.txt") and not _is_documentation(folder):
        arguments = ["-r", "requirements.txt"]
    tables = set(folder.value(_PYPROJECT))
    builds = folder.has("setup.py") or "build-system" in tables
    # An application with a requirements file is often no package that pip could build.
    if builds or (folder.has(_PYPROJECT) and not arguments and tables != {"tool"}):
        extras = [
            name
            for name in _DEVELOPMENT_EXTRAS
            if folder.value(_PYPROJECT, "project", "optional-dependencies", name) is not None
        ]
        package = ["-e", f".[{','.join(extras)}]" if extras else "."]
    if not (arguments or package) or _is_module(folder):
        return None
    hashed = bool(arguments) and "--hash" in folder.text("requirements.txt")
    for file in _DEVELOPMENT_REQUIREMENTS:
        text = folder.text(file)
        # Pip demands hashes of everything in one install, or of nothing.
        if (text or folder.has(file)) and ("--hash" in text) == hashed:
            arguments += ["-r", file]
    arguments += package
    steps = (CREATE_VIRTUALENV, (f"{_VENV}/bin/python", "-m", "pip", "install", *arguments))
    return Recipe("pip", steps, home=_VENV, env=_VARIABLES["pip"])


def _is_managed_by_pdm(folder: Folder) -> bool:
    settings = folder.value(_PYPROJECT, "tool", "pdm")
    # These two belong to its build backend, which works with any installer.
    return isinstance(settings, dict) and not (settings and settings.keys() <= {"build", "version"})


def _is_documentation(folder: Folder) -> bool:
    return not {"doc", "docs", "documentation"}.isdisjoint(folder.directory.lower().split("/"))


def _is_module(folder: Folder) -> bool:
    """Whether `setup.py` here is an ordinary module that happens to have that name."""
    alone = folder.directory != "." and not folder.has(_PYPROJECT, "requirements.txt")
    return alone and not any(
        word in folder.text("setup.py") for word in ("setuptools", "distutils")
    )
