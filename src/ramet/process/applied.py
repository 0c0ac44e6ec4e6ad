"""Variables that were applied to a person's shell, and taking them back.

One more variable notes each one's value before and after. Taking back restores only what the
person has not changed since; from a list such as PATH it removes only the entries that were added.
"""

import os
from collections.abc import Mapping

APPLIED_VARIABLE = "RAMET_APPLIED"


def noting_changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    import json

    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    changes = {name: (before.get(name), after.get(name)) for name in names}
    return {**after, APPLIED_VARIABLE: json.dumps(changes)}


def taken_back(env: Mapping[str, str]) -> dict[str, str]:
    result = dict(env)
    if not (note := result.pop(APPLIED_VARIABLE, None)):
        return result
    import json

    for name, (before, after) in json.loads(note).items():
        now = result.pop(name, None)
        if now == after:
            now = before
        elif now and after and name.endswith("PATH"):
            added = set(after.split(os.pathsep)) - set((before or "").split(os.pathsep))
            now = os.pathsep.join(it for it in now.split(os.pathsep) if it not in added)
        if now is not None:
            result[name] = now
    return result
