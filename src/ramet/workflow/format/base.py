"""What all models share: unknown keys become warnings, and errors find their line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails

from ramet.errors import InvalidInput
from ramet.text import nearest, parse_duration, printable
from ramet.workflow.format.document import Fault, Spelled, line_of


@dataclass
class Findings:
    """The validation context: warnings, each with its line."""

    warnings: list[tuple[int, str]] = field(default_factory=list)


def _text(value: object) -> object:
    """Where text is wanted, `shell: true` and `VERSION: 1.10` mean what was typed."""
    if isinstance(value, Spelled):
        return value.spelling
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        raise ValueError("must be text; put it in quotes if it holds ': ' or starts with '{'")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    return str(value) if isinstance(value, int | float) else value


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _seconds(value: object) -> object:
    try:
        return parse_duration(value) if isinstance(value, str) else _no_switch(value)
    except InvalidInput:
        raise ValueError("must be a number of seconds, or a duration like 90s or 5m") from None


def _no_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"has '{printable(name)}', which is not a name like MY_VARIABLE")
    return name


def one_or_many(value: object) -> object:
    return value if isinstance(value, list) else [value]


_as_text = BeforeValidator(_text, json_schema_input_type=str | float | bool)
_as_seconds = BeforeValidator(_seconds, json_schema_input_type=float | str)
Text = Annotated[str, _as_text]
Filled = Annotated[str, _as_text, AfterValidator(_filled)]
Texts = Annotated[
    list[Filled], BeforeValidator(one_or_many, json_schema_input_type=list[str] | str)
]
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False), _as_seconds]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), _as_seconds]
Count = Annotated[int, Field(ge=0), BeforeValidator(_no_switch)]
Attempts = Annotated[int, Field(ge=0, le=1000), BeforeValidator(_no_switch)]
EnvName = Annotated[str, AfterValidator(_variable_name)]


class Model(BaseModel):
    """A mapping in a workflow file. Its dump is valid input, so it survives JSON."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        populate_by_name=True,
        json_schema_extra={"additionalProperties": False},
    )

    spellings: ClassVar[Mapping[str, str]] = {}
    """Other keys for a field."""
    unsupported: ClassVar[Mapping[str, str]] = {}
    """Prodigy's keys that have no effect here, each with advice."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Turn a short form into the full mapping."""
        return data

    def check(self) -> None:
        """Raise ValueError if the fields do not fit together."""

    @model_validator(mode="wrap")
    @classmethod
    def _read(
        cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if isinstance(data, cls):
            return data
        findings = info.context if isinstance(info.context, Findings) else None
        fields = None
        try:
            fields = cls.expand(data)
            if isinstance(fields, dict):
                fields = cls._known(fields, data, findings or Findings())
            model = handler(fields)
            model.check()
            return model
        except ValueError as error:
            if findings is None or not line_of(data):
                raise
            if isinstance(error, ValidationError):
                raise cls._fault(error.errors()[0], data) from None
            raise Fault(line_of(data), f"{error}{cls._misspelling(data)}") from None

    @classmethod
    def file_keys(cls) -> list[str]:
        """The keys that a file may have: not the fields that Ramet fills in for itself."""
        public = [
            about.alias or name
            for name, about in cls.model_fields.items()
            if SkipJsonSchema not in map(type, about.metadata)
        ]
        return [*public, *cls.spellings]

    @classmethod
    def _known(cls, fields: dict[str, Any], source: Any, findings: Findings) -> dict[str, Any]:
        written = source if line_of(source) and isinstance(source, dict) else ()
        keys = {*cls.file_keys(), *(name for name in cls.model_fields if name not in written)}
        known: dict[str, Any] = {}
        for key, value in fields.items():
            name = cls.spellings.get(key, key)
            if name in known:
                raise ValueError(f"'{key}' repeats what another key here already sets")
            if key in keys:
                if value is not None:  # `reduce:` with nothing after it is as good as absent.
                    known[name] = value
                continue
            if key in cls.unsupported:
                warning = f"'{key}' is not supported and has no effect. {cls.unsupported[key]}"
            elif str(key).startswith(("x-", ".")):
                continue  # The usual places for YAML anchors.
            else:
                guess = nearest(str(key), cls.file_keys())
                warning = f"unknown key '{printable(str(key))}' is ignored."
                warning += f" Did you mean '{guess}'?" if guess else ""
            findings.warnings.append((line_of(source, key), warning.strip()))
        return known

    @classmethod
    def _misspelling(cls, data: Any) -> str:
        """A missing key is often there, misspelt."""
        keys = cls.file_keys()
        for key in data if isinstance(data, dict) else ():
            if key not in keys and key not in cls.unsupported and (guess := nearest(key, keys)):
                return f". Did you mean '{guess}' for '{printable(key)}'?"
        return ""

    @classmethod
    def _fault(cls, error: ErrorDetails, data: Any) -> Fault:
        path = [part for part in error["loc"] if part != "[key]"]
        if path and isinstance(data, dict) and path[0] not in data:
            path[0] = next((key for key in data if cls.spellings.get(key) == path[0]), path[0])
        if path and isinstance(data, list):
            path = path[1:]  # The short form of a mapping is its list.
        line = line_of(data, *path)
        names = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
        if "[key]" in error["loc"]:
            names = names[:-1] or names
        subject = f"'{printable('.'.join(names))}'" if names else "this"
        if error["type"] == "missing":
            return Fault(line, f"{subject} is missing{cls._misspelling(data)}")
        if error["type"] == "value_error":
            cause = error["msg"].removeprefix("Value error, ")
            is_sentence = not cause[0].islower()
            return Fault(line, cause if is_sentence else f"{subject} {cause}")
        wanted = _WANTED.get(error["type"].split("_")[0])
        wanted = wanted or error["msg"].removeprefix("Input should be ")
        return Fault(line, f"{subject} must be {wanted}, not {_shown(error['input'])}")


_WANTED = {
    "bool": "true or false",
    "dict": "a mapping",
    "float": "a number",
    "int": "a whole number",
    "list": "a list",
    "model": "a mapping",
    "string": "text",
}


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f"'{printable(str(value)[:60])}'"
