"""A JSON Schema of workflow files, for editors.

The models give the fields. The short forms that their `expand` methods accept are added here.
"""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ramet.workflow.format.base import Model
from ramet.workflow.format.models import ErrorPolicy, Workflow
from ramet.workflow.format.step import Foreach

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_STEP: Schema = {"$ref": "#/$defs/Step"}
_STEPS: Schema = {"type": "array", "items": _STEP}
_STEP_OR_STEPS: Schema = {"anyOf": [_STEPS, _STEP]}
_SHORT_FORMS: dict[str, list[Schema]] = {
    "Backoff": [
        {"enum": ["fixed", "linear", "exponential", "fibonacci"]},
        {
            "type": "object",
            "propertyNames": {"enum": ["fixed", "linear", "exponential", "fibonacci"]},
        },
    ],
    "EnvValue": [{"type": ["string", "number", "boolean", "null"]}],
    "Foreach": [_TEXT, {"type": "array"}],
    "OnFailure": [{"type": "boolean"}, _TEXT, _STEPS],
    "OnIncomplete": [_TEXT, _STEPS],
    "Output": [_TEXT],
    "Parameter": [_TEXT],
    "Phase": [_STEPS],
    "Retry": [{"type": "integer"}],
    "Secret": [_TEXT],
    "Step": [_TEXT],
    "Streams": [{"enum": ["stdout", "stderr", "both"]}],
    "Validation": [_TEXT, _STEPS],
    "Workflow": [_STEPS],
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        generated = super().model_schema(schema)
        model: type[Model] = schema["cls"]
        properties = generated["properties"]
        for name, text in _field_docstrings(model).items():
            if name in model.model_fields:
                properties.get(model.model_fields[name].alias or name, {})["description"] = text
        required = generated.pop("required", [])
        for other, name in model.spellings.items():
            properties[other] = properties[name]
        if required := [name for name in required if name not in model.spellings.values()]:
            generated["required"] = required
        for key, advice in model.unsupported.items():
            properties[key] = {"deprecated": True, "description": f"Not supported. {advice}"}
        return {**generated, "patternProperties": {r"^(x-|\.)": {}}}


def _field_docstrings(model: type[Model]) -> dict[str, str]:
    """Pydantic's `use_attribute_docstrings` would read the source at the start of every run."""
    found = {}
    for it in reversed(model.__mro__[: model.__mro__.index(Model)]):
        [definition] = ast.parse(inspect.getsource(it)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def workflow_schema() -> Schema:
    schema = Workflow.model_json_schema(schema_generator=_Generator)
    models = schema.pop("$defs")
    models["Workflow"] = schema
    schema["properties"] |= models[ErrorPolicy.__name__]["properties"]
    step = models["Step"]["properties"]
    step |= models[Foreach.__name__]["properties"] | step
    step["test"] = {"type": "object", "deprecated": True, "description": "Use shell."}
    step["on_exit_code"]["additionalProperties"] = _STEP_OR_STEPS
    for properties in (model["properties"] for model in models.values()):
        for name, field in properties.items():
            if field.get("items") == _STEP:
                properties[name] = {"description": field.get("description", ""), **_STEP_OR_STEPS}
    for name, forms in _SHORT_FORMS.items():
        models[name] = {"anyOf": [models[name], *forms]}
    return {
        "$schema": _Generator.schema_dialect,
        "title": "Ramet workflow",
        "$ref": "#/$defs/Workflow",
        "$defs": dict(sorted(models.items())),
    }
