"""The reference stays true to the models."""

import re

from ramet.workflow.format.base import Model
from ramet.workflow.format.loading import parse_workflow
from ramet.workflow.format.models import ErrorPolicy, MapSpec, Workflow
from ramet.workflow.format.step import Actions, Step
from ramet.workflow.language.filters import FILTERS
from support.repos import SOURCE_ROOT

REFERENCE = (SOURCE_ROOT / "docs/workflows.md").read_text()
DIFFERENCES = (SOURCE_ROOT / "docs/prodigy.md").read_text()


def test_every_example_loads_without_warnings():
    examples = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)
    assert len(examples) > 5
    for example in examples:
        assert parse_workflow(example).warnings == []


def test_every_key_and_filter_is_described():
    keys = {key for model in (Workflow, Step, MapSpec, ErrorPolicy) for key in model.file_keys()}
    both = REFERENCE + DIFFERENCES
    assert [key for key in keys if not re.search(rf"[`.]{key}[`:]", both)] == []
    assert [name for name in FILTERS if f"|{name}" not in REFERENCE] == []


def test_every_unsupported_key_is_listed():
    listed = DIFFERENCES.partition("## Not supported")[2]
    models = [*Model.__subclasses__(), *Actions.__subclasses__()]
    assert [key for model in models for key in model.unsupported if key not in listed] == []
