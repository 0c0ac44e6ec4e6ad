"""Any other command from the `[agents]` table. Its exit code is its verdict."""

import re
from collections.abc import Sequence

from ramet.agents.clis.base import AgentCli, Launch, Request
from ramet.errors import RametError

_PLACEHOLDER = re.compile(r"\{(prompt|prompt_file)\}")
_ARGUMENT_LIMIT = 128 * 1024 - 1  # Linux's, less the closing NUL.


class PromptTooLong(RametError):
    """No later try can succeed with this prompt."""


def has_placeholder(command: Sequence[str]) -> bool:
    return any(_PLACEHOLDER.search(argument) for argument in command)


class Configured(AgentCli):
    prints_events = False

    def launch(self, request: Request) -> Launch:
        if not has_placeholder(self.options):
            return Launch([self.program, *self.options], request.prompt_bytes)

        def fill(found: re.Match[str]) -> str:
            return request.prompt if found[1] == "prompt" else str(request.prompt_file())

        options = [_PLACEHOLDER.sub(fill, option) for option in self.options]
        if any(len(option.encode(errors="replace")) > _ARGUMENT_LIMIT for option in options):
            raise PromptTooLong(
                f"The prompt is too long to be an argument of '{self.program}' (128 KiB).",
                "Under [agents], use {prompt_file}, or no placeholder to send it on stdin.",
            )
        return Launch([self.program, *options], None)
