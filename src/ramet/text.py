"""Reading text as people save it, and wording it for people."""

import codecs
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ramet.errors import InvalidInput

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNIT_WORDS = {
    "ms": "milliseconds?",
    "s": "sec(?:ond)?s?",
    "m": "min(?:ute)?s?",
    "h": "hours?",
    "d": "days?",
    "w": "weeks?",
}


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 with a mark, or Windows-1252, and normalise line ends."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int) -> str:
    """Read a user's file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > limit:
        raise InvalidInput(f"{path} is larger than {format_size(limit)}.", "Make it smaller.")
    return decode(data)


def parse_duration(value: str | float) -> float:
    """Seconds in `90`, `30m`, `14d`, `1h30m`, `2 weeks` or git's `14.days.ago`."""
    text = str(value).strip().lower()
    if text == "now":
        return 0.0
    number = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
    if re.fullmatch(number, text):
        return float(text)
    units = "|".join(f"(?P<{unit}>{words}|{unit})" for unit, words in _UNIT_WORDS.items())
    part = re.compile(rf"({number})[ .]?(?:{units})(?![a-z])[ .]?")
    text, position, total = text.removesuffix("ago"), 0, 0.0
    while match := part.match(text, position):
        total += float(match[1]) * _SECONDS[str(match.lastgroup)]
        position = match.end()
    if not text or position < len(text):
        raise InvalidInput(f"{value!r} is not a duration.", "Write it like 90s, 30m, 12h or 14d.")
    return total


def format_duration(seconds: float) -> str:
    """The largest whole unit, such as `3h`."""
    for unit in "dhm":
        if seconds >= _SECONDS[unit]:
            return f"{int(seconds // _SECONDS[unit])}{unit}"
    return f"{max(0, int(seconds))}s"


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(printable(name) for name in names[:most]) + rest


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def plain_line(line: str) -> str:
    """A line of a program's output, without its colours and links, and with ordinary spaces."""
    return printable(re.sub(r"[\xa0\u2000-\u200a\u202f]", " ", without_colour(line)).expandtabs(4))


def one_line(text: str, width: int) -> str:
    """The start of a text, on one printable line."""
    line = printable(" ".join(without_colour(text.strip()[: width * 4]).split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def for_terminal(text: str) -> str:
    """Lines, tabs and colours stay. Other controls are escaped, so that output cannot move the
    cursor, set the title or write to the clipboard."""
    if text.replace("\n", "").isprintable():
        return text

    def harmless(found: re.Match[str]) -> str:
        return found[0] if found[1] else "\n" if "\r" in found[0] else printable(found[0])

    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(rf"(\x1b\[[0-9;:]*m)|\r+\n?|{controls}", harmless, text)


def with_colours_reset(text: str) -> str:
    """A colour that the text leaves on, or "hidden", would apply to all that is printed later."""
    last = text.rfind("\x1b[")
    return text if last < 0 or text.startswith(("0m", "m"), last + 2) else f"{text}\x1b[0m"


def without_colour(text: str) -> str:
    """Also without the marks around a link."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\]8;[^\x07\x1b]*(?:\x07|\x1b\\)", "", text)


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(candidates), n=1)), None)
