"""Creating a worktree and installing its dependencies."""

from typing import Annotated, Literal

from pydantic import Field

from ramet.config.settings import parse_setup_mode
from ramet.errors import InvalidInput, NotFound, RametError
from ramet.mcp import results
from ramet.mcp.calls import Call, Text, WorktreePath
from ramet.service.agent_worktrees import new_for_agent
from ramet.service.create import NewRequest
from ramet.service.setup import (
    Ecosystem,
    SetupRequest,
    ecosystems_of,
    reporting_installs,
    select,
    set_up,
)
from ramet.service.status import variables
from ramet.text import some

_Names = Annotated[list[Text], Field(max_length=1000)] | None


def worktree_start(
    call: Call,
    feature_name: Annotated[Text, Field(description="A short name, such as fix-login.")],
    base_branch: Annotated[Text | None, Field(description="Default: the current HEAD.")] = None,
    worktree_path: Annotated[
        Text | None, Field(description="A new directory. Default: beside the repository.")
    ] = None,
    existing_branch: Annotated[
        Text | None, Field(description="Check this branch out instead of making one.")
    ] = None,
    task_description: Annotated[str | None, Field(description="Accepted and not used.")] = None,
    auto_run_setup: Annotated[
        Literal["prompt", "auto", "all", "none", "true", "false"] | bool | None,
        Field(description="Leave this out to follow the user's setting."),
    ] = None,
) -> results.Started:
    """Create a git worktree on its own branch, with local files such as .env and its submodules.

    If `setup_mode` is `prompt`, nothing was installed: call worktree_detect_ecosystems, ask the
    user what to install, then call worktree_run_setup.
    """
    project = call.project
    if existing_branch and not project.repo.branch_tip(existing_branch):
        raise NotFound(
            f"There is no local branch {existing_branch!r}.",
            "Check the name. To start from a remote branch, pass it as base_branch.",
        )
    path = call.path(worktree_path) if worktree_path else None
    request = NewRequest(feature_name, base=base_branch, branch=existing_branch, path=path)
    given = None if auto_run_setup is None else parse_setup_mode(auto_run_setup)
    worktree, mode, setup, waiting = new_for_agent(
        project, request, call.report, given, call.cancel
    )
    setup_messages = setup.messages if setup else []
    next_steps = [f"Make and commit your changes in {worktree.path}."]
    if waiting:
        setup_messages.append(f"Not installed: {some([it.label for it in waiting], 20)}.")
        next_steps.insert(0, "Ask the user what to install, then call worktree_run_setup.")
    return results.Started(
        worktree_path=str(worktree.path),
        name=worktree.name,
        branch=worktree.branch,
        setup_mode=mode,
        auto_run_setup=False if mode == "none" else mode,
        setup_complete=setup.ok if setup else mode != "none" and not waiting,
        setup_messages=setup_messages,
        next_steps=next_steps,
        ports={
            name: value
            for name, value in variables(project, worktree).items()
            if name.startswith("RAMET_PORT")
        },
    )


def worktree_detect_ecosystems(call: Call, worktree_path: WorktreePath) -> results.Detected:
    """List the projects in a worktree, and the command that would install each one."""
    found = ecosystems_of(call.worktree(worktree_path, foreign=True))
    listed = [results.Ecosystem(id=_exact_name(it, found), **it.to_dict()) for it in found]
    return results.Detected(count=len(listed), ecosystems=listed)


def _exact_name(ecosystem: Ecosystem, found: list[Ecosystem]) -> str:
    """`Node.js` selects every Node.js project, so the one at the top may need its directory."""
    if ecosystem.directory != "." or select(found, [ecosystem.label]) == [ecosystem]:
        return ecosystem.label
    return f"{ecosystem.title} in ."


def worktree_run_setup(
    call: Call,
    worktree_path: WorktreePath,
    ecosystems: Annotated[
        _Names, Field(description="The `id` or `name` of each detected ecosystem to install.")
    ] = None,
    ecosystem_names: Annotated[_Names, Field(description="The same as `ecosystems`.")] = None,
) -> results.SetUp:
    """Install the chosen ecosystems in a worktree. This runs their install scripts."""
    if ecosystems is None and ecosystem_names is None:
        raise InvalidInput(
            "worktree_run_setup needs `ecosystems`.",
            "Call worktree_detect_ecosystems, and pass the ids of those to install.",
        )
    worktree = call.worktree(worktree_path, foreign=True)
    request = SetupRequest(worktree, only=[*(ecosystems or ()), *(ecosystem_names or ())])
    result = set_up(reporting_installs(call.project, call.report), request, cancel=call.cancel)
    answer = results.SetUp(**result.to_dict())
    if result.ok:
        return answer
    hint = "`messages` says why. Fix that, and call worktree_run_setup again."
    return answer.failing(RametError(f"Set-up failed for {some(result.failed)}.", hint))
