"""Keeping secrets out of output, logs and the store."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORTEST_LINE = 8
_NUMBER = "\0:number\0"  # Starts a sealed text that was a number.


class Masker:
    """Replaces each secret, also in its JSON and URL spellings, and line by line."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        self._secrets = {name: value for name, value in (secrets or {}).items() if value.strip()}
        self._forms = {
            name + kind: form
            for name, value in self._secrets.items()
            for kind, form in _spellings(value).items()
        }
        """By the label that stands for each in the store, such as `TOKEN` or `TOKEN:url`."""
        # The space around a secret is stored with it, but stays visible.
        self._masked = {form.strip() for form in self._forms.values()}
        self._pattern = re.compile(_any_of(self._masked))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self else text

    def data(self, value: Any) -> Any:
        """A JSON value with all its text masked."""
        return _map_text(value, self) if self else value

    def item(self, value: Any) -> Any:
        """The same for the user's own data, in which a number may be a secret too."""
        return _map_text(value, self, self) if self else value

    def seal(self, value: Any, *, numbers: bool = False) -> Any:
        """A JSON value that is safe to store: each spelling of a secret gives way to its label."""
        # Of two labels for the same text, the first is used.
        names = {form: f"\0{label}\0" for label, form in reversed(self._forms.items())}
        names["\0"] = "\0\0"
        pattern = re.compile(_any_of(names))

        def label(text: str) -> str:
            return pattern.sub(lambda it: names[it[0]], text)

        def label_number(text: str) -> str:
            return text if label(text) == text else _NUMBER + label(text)

        return _map_text(value, label, label_number if numbers else None)

    def unseal(self, value: Any) -> Any:
        """Undo `seal`, with the secrets as they are now."""

        def secret(match: re.Match[str]) -> str:
            return self._forms.get(match[1], MASK) if match[1] else "\0"

        def restore(text: str) -> Any:
            restored = re.sub("\0([\\w:]*)\0", secret, text.removeprefix(_NUMBER))
            if text.startswith(_NUMBER):
                with suppress(ValueError):  # The secret is unknown here, or is no number now.
                    return json.loads(restored)
            return restored

        return _map_text(value, restore)

    def stream(self) -> "MaskedStream":
        return MaskedStream(os.fsencode(form) for form in self._masked)


class MaskedStream:
    """Masks bytes as they come. It holds back only an end that may be the start of a secret."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        if not self._secrets:
            return chunk
        data = self._held + chunk
        parts, done, undecided = [], 0, self._undecided(data, 0)
        if any(secret in data for secret in self._secrets):  # Far quicker than the pattern.
            while (match := self._pattern.search(data, done)) and match.start() < undecided:
                parts += [data[done : match.start()], MASK.encode()]
                done = match.end()
                if done > undecided:
                    undecided = self._undecided(data, done)
        self._held = data[undecided:]
        return b"".join([*parts, data[done:undecided]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK.encode(), held) if held else b""

    def _undecided(self, data: bytes, start: int) -> int:
        """Where the earliest unfinished secret begins, or else the end."""
        earliest = len(data)
        for secret in self._secrets:
            at = data.find(secret[:1], max(start, len(data) - len(secret) + 1), earliest)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1, earliest)
            earliest = earliest if at < 0 else at
        return earliest


def _spellings(secret: str) -> dict[str, str]:
    """By the ending of their labels. Stored runs hold those, so they must not change."""
    whole, as_bytes = secret.strip(), os.fsencode(secret.strip())
    lines = enumerate(line.strip() for line in whole.splitlines())
    return {
        "": secret,
        ":trimmed": whole,
        ":url": quote(as_bytes, safe=""),
        ":path": quote(as_bytes),
        ":form": quote_plus(as_bytes),
        ":json": json.dumps(whole, ensure_ascii=False)[1:-1],
        ":ascii": json.dumps(whole)[1:-1],
        **{f":line{number}": line for number, line in lines if len(line) >= _SHORTEST_LINE},
    }


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(re.escape(text) for text in sorted(texts, key=len, reverse=True))


def _map_text(
    value: Any, change: Callable[[str], Any], change_number: Callable[[str], str] | None = None
) -> Any:
    """`change_number` gets each number as text. One that it leaves alone stays a number."""
    if isinstance(value, dict):
        return {
            _map_text(key, change): _map_text(it, change, change_number)
            for key, it in value.items()
        }
    if isinstance(value, list | tuple):
        return [_map_text(it, change, change_number) for it in value]
    if change_number and type(value) in (int, float):
        changed = change_number(text := json.dumps(value))
        return value if changed == text else changed
    return change(value) if isinstance(value, str) else value
