"""Replacing component tags in a file with their text, and leaving every other byte alone."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import IO, Any

from ramet.errors import InvalidInput
from ramet.prompt import jsx, prose
from ramet.prompt.components import COMPONENTS, Component, prop_name
from ramet.prompt.detection import detect
from ramet.text import decode, format_size, nearest

LARGEST_FILE = 4 << 20
MOST_TAGS = 100

_MENTION = re.compile(rf"<(?:{'|'.join(COMPONENTS)})\b")


def read_prompt(file: IO[bytes], source: str) -> bytes:
    data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise InvalidInput(f"{source} is larger than {format_size(LARGEST_FILE)}.", "Split it up.")
    return data


def build_component(name: str, props: Mapping[str, Any]) -> Component:
    """A component from those of `props` that it takes, named as in Python."""
    taken = {field.name for field in fields(COMPONENTS[name])}
    return COMPONENTS[name](**{key: value for key, value in props.items() if key in taken})


def expand_prompt(
    data: bytes,
    source: str,
    path: Path | str = ".",
    *,
    overrides: Mapping[str, str] | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> bytes:
    """Expand the tags of a file named `source` for the repository at `path`.

    A `.prompt` file is read as JSX, any other as Markdown. `overrides` win over the tags' props.
    """
    encoding = _encoding_of(data)
    try:
        text = data.decode(*encoding)
    except UnicodeDecodeError:
        raise InvalidInput(f"{source} is not complete UTF-16.", "Save it again.") from None
    environment = cache(lambda: detect(Path(path)))
    pieces: list[str] = []
    position = 0
    for number, (tag, prompt_name) in enumerate(_component_tags(text, source), 1):
        pieces.append(text[position : tag.start])
        position = tag.end
        place = _place(text, source, tag.start)
        if number > MOST_TAGS:
            raise InvalidInput(f"{place}: more than {MOST_TAGS} worktree tags.", "Use fewer.")
        if tag.closing:
            continue
        try:
            props = _props(tag, overrides or {}, place, notify)
            component = build_component(tag.name, {"prompt_name": prompt_name, **props})
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error.message}", error.hint) from None
        if component.mode != "never" and (rendered := component.render_in(environment())):
            # A heading has to begin its line.
            line = text[text.rfind("\n", 0, tag.start) + 1 : tag.start].lstrip("\ufeff")
            pieces.append(f"\n{rendered}" if line else rendered)
    return "".join([*pieces, text[position:]]).encode(*encoding)


def _encoding_of(data: bytes) -> tuple[str, str]:
    """A codec and error handler under which the bytes survive a round trip."""
    if data.startswith(codecs.BOM_UTF16_LE):
        return "utf-16-le", "surrogatepass"
    if data.startswith(codecs.BOM_UTF16_BE):
        return "utf-16-be", "surrogatepass"
    return "utf-8", "surrogateescape"


def _component_tags(text: str, source: str) -> Iterator[tuple[jsx.Tag, str | None]]:
    """Each component tag, with the name of the `<Prompt>` around it."""
    is_jsx = source.lower().endswith(".prompt")
    names: list[str | None] = []
    try:
        for tag in jsx.tags(text) if is_jsx else prose.tags(text, COMPONENTS):
            if tag.name in COMPONENTS:
                yield tag, names[-1] if names else None
            elif tag.name == "Prompt" and tag.closing:
                del names[-1:]
            elif tag.name == "Prompt" and not tag.empty:
                names.append(_as_typed(tag.attributes.get("name") or ""))
    except jsx.Malformed as error:
        # A mistake after the last component is not ours to judge.
        if _MENTION.search(text, error.position):
            place = _place(text, source, error.position)
            raise InvalidInput(f"{place}: {error}.", "Correct the file.") from None


def _props(
    tag: jsx.Tag, overrides: Mapping[str, str], place: str, notify: Callable[[str], None]
) -> dict[str, str]:
    known = {prop_name(field.name): field.name for field in fields(COMPONENTS[tag.name])}
    props = {}
    for prop, value in tag.attributes.items():
        if prop not in known and prop != "...":
            guess = nearest(prop, known)
            notify(
                f"{place}: <{tag.name}> has no prop '{prop}'."
                + (f" Did you mean '{guess}'?" if guess else "")
            )
        elif value is not None:
            props[known[prop]] = _as_typed(value)
        elif known.get(prop) not in overrides:
            raise InvalidInput(
                f"{prop} in <{tag.name}> is JavaScript, which Ramet does not run.",
                "Write a quoted value, or render the file with pupt.",
            )
    return {**props, **overrides}


def _as_typed(value: str) -> str:
    """Accents from a file that is not UTF-8."""
    return decode(
        re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", value).encode(errors="surrogateescape")
    )


def _place(text: str, source: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    return f"{source}:{line}"
