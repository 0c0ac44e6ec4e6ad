"""`ramet schema`."""

from ramet.cli.invocation import Invocation, command, print_json


@command("schema", "ramet schema > workflow.schema.json")
def schema(call: Invocation) -> None:
    """Print a JSON Schema of workflow files, for editors."""
    from ramet.service.workflows import workflow_schema

    print_json(workflow_schema())
