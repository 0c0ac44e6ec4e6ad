"""The environment of Ramet's children."""

import os
from collections.abc import Mapping

TAGS_VARIABLE = "RAMET_PROCESS_TAGS"

# Tags this process's git calls, so that recovery can wait for those that outlive a kill.
PROCESS_TAG = f"process-{os.urandom(8).hex()}"

# From `git rev-parse --local-env-vars`: inherited, they aim git at another repository. Its
# GIT_CONFIG_COUNT and GIT_CONFIG_PARAMETERS stay, since they are settings and name no repository.
_REPOSITORY_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_NO_REPLACE_OBJECTS",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_REPLACE_REF_BASE",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)


def inherited_environment() -> dict[str, str]:
    """This process's variables, without those that tie git to one repository."""
    return {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}


def with_tag(env: Mapping[str, str], tag: str) -> dict[str, str]:
    """Mark a child and all its descendants, so that `stop_tagged` finds them after a setsid."""
    return {**env, TAGS_VARIABLE: f"{env.get(TAGS_VARIABLE, '')} {tag}".lstrip()}


def with_git_config(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Give a child's git extra settings without writing any config file."""
    result = dict(env)
    start = int(env.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings.items(), start):
        result[f"GIT_CONFIG_KEY_{number}"] = key
        result[f"GIT_CONFIG_VALUE_{number}"] = value
    result["GIT_CONFIG_COUNT"] = str(start + len(settings))
    return result
