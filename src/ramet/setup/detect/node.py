"""How a Node.js project is installed."""

from ramet.setup.detect.recipe import Folder, Recipe

LOCKFILES = {
    "pnpm": ("pnpm-lock.yaml",),
    "bun": ("bun.lock", "bun.lockb"),
    "yarn": ("yarn.lock",),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
ALL_LOCKFILES = [name for names in LOCKFILES.values() for name in names]
INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_PNPM_WORKSPACE = "pnpm-workspace.yaml"
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies")
_WORK_FOR_AN_INSTALL = (*_DEPENDENCIES, "peerDependencies", "scripts", "workspaces")

# With a lockfile, and without one. pnpm and Bun would hard-link their caches, through which an
# edit in one worktree reaches every other.
_COMMANDS = {
    "npm": ("npm ci", "npm install --no-package-lock"),
    "pnpm": ("pnpm install --frozen-lockfile", "pnpm install --no-lockfile"),
    "yarn": ("yarn install --frozen-lockfile", "yarn install --no-lockfile"),
    "berry": ("yarn install --immutable", "yarn install --no-immutable"),
    "bun": (
        "bun install --frozen-lockfile --backend=copyfile",
        "bun install --no-save --backend=copyfile",
    ),
}
_VARIABLES = {
    "npm": {
        "npm_config_audit": "false",
        "npm_config_fund": "false",
        "npm_config_update_notifier": "false",
    },
    "pnpm": {
        "npm_config_package_import_method": "clone-or-copy",
        "pnpm_config_package_import_method": "clone-or-copy",
    },
}


def node_recipe(folder: Folder) -> Recipe | None:
    if folder.directory != "." and _only_describes_modules(folder):
        return None
    declared, _, version = str(folder.value("package.json", "packageManager")).partition("@")
    manager = declared if declared in LOCKFILES else _implied_manager(folder)
    berry = manager == "yarn" and _is_berry(folder, version if declared == "yarn" else "")
    locked, unlocked = _COMMANDS["berry" if berry else manager]
    command = locked if folder.has(*LOCKFILES[manager]) else unlocked
    if manager == "pnpm" and not folder.has(_PNPM_WORKSPACE) and folder.lies_below(_PNPM_WORKSPACE):
        command += " --ignore-workspace"  # Or pnpm would install that one instead.
    return Recipe(
        manager,
        (tuple(command.split()),),
        home="node_modules",
        runtime="node",
        byproducts=LOCKFILES[manager],
        env=_VARIABLES.get(manager, {}),
    )


def local_dependencies(folder: Folder, *protocols: str) -> list[str]:
    """The paths, relative to the tree, of dependencies written like `file:../shared`."""
    return [
        folder.resolve(version.partition(":")[2])
        for section in _DEPENDENCIES
        for version in folder.strings("package.json", section)
        if version.startswith(protocols)
    ]


def install_scripts(folder: Folder) -> list[str]:
    return [name for name in INSTALL_SCRIPTS if folder.value("package.json", "scripts", name)]


def _only_describes_modules(folder: Folder) -> bool:
    """Such as `{"type": "module"}`, which tells Node.js how to load the files beside it."""
    manifest = folder.value("package.json")
    has_work = any(manifest.get(key) for key in _WORK_FOR_AN_INSTALL)
    has_files = folder.has(_PNPM_WORKSPACE, "binding.gyp", *ALL_LOCKFILES)
    return bool(manifest) and not has_work and not has_files


def _implied_manager(folder: Folder) -> str:
    for manager, lockfiles in LOCKFILES.items():
        if folder.has(*lockfiles):
            return manager
    if folder.has(_PNPM_WORKSPACE):
        return "pnpm"
    return "yarn" if folder.has(".yarnrc.yml") else "npm"


def _is_berry(folder: Folder, version: str) -> bool:
    if version:
        return not version.startswith("1.")
    return folder.has(".yarnrc.yml") or "\n__metadata:" in folder.text("yarn.lock")
