"""The official MCP client, talking to a real `ramet mcp` over stdio, from synchronous tests."""

import json
import os
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from jsonschema import validate
from mcp import Client, StdioServerParameters

from ramet.mcp.calls import Call
from ramet.mcp.server import TOOLS
from support.repos import RAMET


def _checked(result, ok):
    data = result.structured_content
    assert [json.loads(block.text) for block in result.content] == [data]
    assert data["success"] == ok != result.is_error, data
    assert ok or (data["error"] and data["code"] and data["hint"]), data
    return data


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}
        self.progress = []
        self.called = set()

    def start(self, tool, **arguments):
        """Begin a call, and return its future."""

        async def note(progress, total, message):
            self.progress.append((progress, message))

        async def call():
            return await self.client.call_tool(
                f"worktree_{tool}", arguments, progress_callback=note
            )

        return self.portal.start_task_soon(call)

    def __call__(self, tool, ok=True, **arguments):
        data = _checked(self.start(tool, **arguments).result(300), ok)
        validate(data, self.tools[f"worktree_{tool}"].output_schema)
        self.called.add(f"worktree_{tool}")
        return data


@contextmanager
def connect(cwd, *options, **client_options):
    server = StdioServerParameters(
        command=RAMET[0], args=[*RAMET[1:], "mcp", *options], cwd=cwd, env=dict(os.environ)
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **client_options)) as client,
    ):
        yield Session(portal, client)


def in_process(directory):
    """The same tools without a server, which takes a second to start."""
    tools = {tool.__name__: tool for tool in TOOLS}

    def call(tool, ok=True, **arguments):
        answer = Call(directory, lambda line: None).answer(tools[f"worktree_{tool}"], arguments)
        return _checked(answer, ok)

    return call
