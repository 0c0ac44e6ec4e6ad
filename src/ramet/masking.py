"""Keeping secrets out of output, logs and the store."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote

MASK = "***"
_SHORTEST_LINE = 8


class Masker:
    """Replaces each secret, also in its JSON and URL spellings, and line by line."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        self._secrets = {name: value for name, value in (secrets or {}).items() if value.strip()}
        self._forms = {form for value in self._secrets.values() for form in _spellings(value)}
        self._pattern = re.compile(_any_of(self._forms))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self else text

    def data(self, value: Any) -> Any:
        """A JSON value with all its text masked."""
        return _map_text(value, self) if self else value

    def seal(self, value: Any) -> Any:
        """A JSON value that is safe to store: each secret gives way to its name."""
        names = {secret: f"\0{name}\0" for name, secret in self._secrets.items()} | {"\0": "\0\0"}
        pattern = re.compile(_any_of(names))
        return _map_text(value, lambda text: pattern.sub(lambda it: names[it[0]], text))

    def unseal(self, value: Any) -> Any:
        """Undo `seal`, with the secrets as they are now."""

        def secret(match: re.Match[str]) -> str:
            return self._secrets.get(match[1], MASK) if match[1] else "\0"

        return _map_text(value, lambda text: re.sub("\0(\\w*)\0", secret, text))

    def stream(self) -> "MaskedStream":
        return MaskedStream(os.fsencode(form) for form in self._forms)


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


def _spellings(secret: str) -> set[str]:
    whole = secret.strip()
    lines = {line.strip() for line in whole.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
    as_json = {json.dumps(whole, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    return {whole, quote(os.fsencode(whole), safe=""), *as_json, *lines}


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(re.escape(text) for text in sorted(texts, key=len, reverse=True))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_text(key, change): _map_text(it, change) for key, it in value.items()}
    if isinstance(value, list):
        return [_map_text(it, change) for it in value]
    return change(value) if isinstance(value, str) else value
