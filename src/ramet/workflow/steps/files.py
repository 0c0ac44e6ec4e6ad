"""Files that Ramet writes for a step. No sandbox confines Ramet itself, so paths are checked."""

import io
import json
import os
import re
from pathlib import Path
from typing import IO, Any

from ruamel.yaml import YAML

from ramet.errors import InvalidInput
from ramet.text import printable
from ramet.workflow.format.document import Fault, parse_yaml, plain
from ramet.workflow.format.options import WriteFile
from ramet.workflow.language.values import as_json, parse_json
from ramet.workflow.language.variables import substitute
from ramet.workflow.steps.frame import Frame, Outcome


def write_file(spec: WriteFile, frame: Frame) -> Outcome:
    render = {"text": Frame.prose, "json": _json_text, "yaml": _yaml_text}[spec.format]
    content = os.fsencode(render(frame, spec.content))
    with open_for_step(spec.path, frame, spec.create_dirs) as file:
        if spec.mode:
            os.fchmod(file.fileno(), int(spec.mode, 8))
        file.write(content)
    return Outcome(exit_code=0)


def open_for_step(template: str, frame: Frame, create_dirs: bool = True) -> IO[bytes]:
    path = _writable(frame.path(template), frame)
    if create_dirs:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.parent.is_dir():
        directory = printable(str(path.parent))
        raise InvalidInput(f"The directory {directory} does not exist.", "Set create_dirs: true.")
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, "wb", opener=lambda name, usual: os.open(name, usual | flags, 0o644))


def _writable(path: Path, frame: Frame) -> Path:
    context, shown = frame.context, printable(str(path))
    real, tree = Path(os.path.realpath(path)), context.tree.resolve()
    hint = "Use a path inside the worktree."
    if ".." in path.parts[len(frame.cwd.parts) if path.is_relative_to(frame.cwd) else 0 :]:
        raise InvalidInput(f"Will not write {shown}: it holds '..'.", hint)
    if real.is_relative_to(tree):
        if ".git" in (part.lower() for part in real.relative_to(tree).parts):
            raise InvalidInput(
                f"Will not write {shown}: it belongs to git.", "Choose another path."
            )
        return real
    repository = (context.project.home.resolve(), context.project.repo.common_dir)
    if any(real.is_relative_to(directory) for directory in repository):
        raise InvalidInput(f"Will not write {shown}: it is in your own checkout.", hint)
    if context.sandbox or path.is_relative_to(context.tree):
        raise InvalidInput(f"Will not write {shown}: it leads out of the worktree.", hint)
    return real


def _json_text(frame: Frame, template: str) -> str:
    """A value that stands inside a JSON string is escaped to stay inside it."""
    strings = [found.span() for found in re.finditer(r'"(?:[^"\\]|\\.)*+"', template)]

    def encode(value: str, position: int) -> str:
        in_string = any(start < position < end for start, end in strings)
        return as_json(value)[1:-1] if in_string else as_json(_typed(value))

    whole = re.fullmatch(r"\s*\$(\{[^{}]*\}|\w+)\s*", template)
    text = substitute(template, frame.scope, warn=frame.log.warn, encode=None if whole else encode)
    try:
        return json.dumps(parse_json(text), indent=2, ensure_ascii=False) + "\n"
    except ValueError as error:
        raise InvalidInput(f"The content is not JSON: {error}.", "Check its quotes.") from None


def _yaml_text(frame: Frame, template: str) -> str:
    """Values are put in after parsing, so that none can change the structure."""
    prefix = f"value{os.urandom(8).hex()}x"
    values: dict[str, tuple[str, bool]] = {}

    def encode(value: str, position: int) -> str:
        stand_in = f"{prefix}{len(values)}x"
        values[stand_in] = (value, template[position - 1 : position] in ("'", '"'))
        return stand_in

    def filled(text: str) -> str:
        return re.sub(rf"{prefix}\d+x", lambda found: values[found[0]][0], text)

    def fill(data: Any) -> Any:
        if isinstance(data, dict):
            return {filled(key): fill(value) for key, value in data.items()}
        if isinstance(data, list):
            return [fill(value) for value in data]
        if data in values and not values[data][1]:
            return _typed(values[data][0])
        return filled(data) if isinstance(data, str) else data

    try:
        data = parse_yaml(substitute(template, frame.scope, warn=frame.log.warn, encode=encode))
        data = fill(plain(data))
        if isinstance(data, str):  # The whole content was one value.
            data = plain(parse_yaml(data))
    except Fault as fault:
        raise InvalidInput(
            f"Line {fault.line} of the content: {fault.cause}.", fault.hint
        ) from None
    yaml, text = YAML(), io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


def _typed(value: str) -> Any:
    """A value without quotes around it is the number, list or object that it spells, if any."""
    try:
        return parse_json(value)
    except ValueError:
        return value
