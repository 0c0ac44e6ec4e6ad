"""Which of the detected ecosystems to install."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from ramet.config.settings import SetupMode
from ramet.errors import InvalidInput
from ramet.project import Project
from ramet.setup.detect.scan import Ecosystem, detect
from ramet.text import nearest, some

Ask = Callable[[list[Ecosystem]], list[Ecosystem]]


def mode_in_force(project: Project, given: SetupMode | None) -> SetupMode:
    """The given mode, or else the setting. Says so if that is ignored for want of trust."""
    if given is None and "setup" in project.settings.untrusted:
        project.notify("Ignoring 'setup' in .ramet.toml until you run: ramet trust")
    return given or project.settings.setup or "prompt"


def choose(
    ecosystems: Sequence[Ecosystem], mode: SetupMode | None, ask: Ask | None = None
) -> list[Ecosystem]:
    """What a mode installs. `prompt`, like no mode, installs nothing when nobody can be asked."""
    if mode == "none" or not ecosystems:
        return []
    if mode == "all":
        return list(ecosystems)
    if mode == "auto":
        return list(ecosystems[:1])
    return ask(list(ecosystems)) if ask else []


def select(ecosystems: Sequence[Ecosystem], names: Iterable[str]) -> list[Ecosystem]:
    """Those with one of the names, package managers, directories or labels. Never by substring."""
    chosen: list[Ecosystem] = []
    for name in names:
        wanted = name.strip().casefold()
        directory = os.path.normpath(name) if name else ""
        # `Python` is both a name and the label of the one at the top; as a name it means all.
        matches = [it for it in ecosystems if wanted in _spellings(it)]
        matches = matches or [it for it in ecosystems if it.directory == directory]
        if not matches:
            raise _unknown(name, ecosystems)
        chosen += matches
    return [ecosystem for ecosystem in ecosystems if ecosystem in chosen]


def chosen_again(tree: Path, labels: Collection[str]) -> list[Ecosystem]:
    """The ecosystems in this tree that have one of the labels that the user chose earlier."""
    return [it for it in detect(tree) if it.label in labels] if labels else []


def _spellings(ecosystem: Ecosystem) -> set[str]:
    name = ecosystem.name.casefold()
    words = {name, ecosystem.title.casefold(), ecosystem.package_manager}
    words |= {part for part in re.split(r" \(|\)", name) if part}
    words |= {name.removesuffix(".js"), name.replace(".js", "js")}
    return words | {f"{word} in {ecosystem.directory.casefold()}" for word in words}


def _unknown(name: str, ecosystems: Sequence[Ecosystem]) -> InvalidInput:
    labels = [ecosystem.label for ecosystem in ecosystems]
    guess = nearest(name.casefold(), {word for it in ecosystems for word in _spellings(it)})
    hint = f"Did you mean '{guess}'? " if guess else ""
    hint += f"Detected: {some(labels, 20)}." if labels else "No project was detected here."
    return InvalidInput(f"There is no ecosystem named {name!r} here.", hint)
