"""What can be configured, and the defaults."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple, cast, get_args

from ramet.errors import InvalidInput, WorktreeForbidden

SetupMode = Literal["prompt", "auto", "all", "none"]
OnConflict = Literal["keep", "retry", "agent", "auto", "auto,agent"]
CommandSetting = Literal["gate", "post_create", "pre_merge", "pre_remove", "notify"]

DAY = 86400.0


class Settings(NamedTuple):
    """Durations are in seconds."""

    root: str = "../.worktrees/{repo}"
    path_template: str = "wt-{name}-{task}-{sha}"
    branch_template: str = "wt/{name}/{task}"
    limit: int = 8
    ttl: float = 14 * DAY
    protected: tuple[str, ...] = ("main", "master", "release/*")
    allow_force: bool = False
    snapshot_limit_mb: int = 4096
    caches: tuple[str, ...] = ()

    spares: int = 8
    spare_ttl: float = 7 * DAY
    prefill: int = 0
    journal: Literal["auto", "always", "off"] = "auto"
    """Which trees are watched for changes instead of scanned; "auto" picks the large ones."""

    setup: SetupMode | None = None
    """None when nobody chose: `new` then asks, and an unattended gate installs everything."""
    setup_timeout: float = 900.0
    submodules: bool = True
    include: tuple[str, ...] | None = None
    """Stands in for `.worktreeinclude`."""
    also_include: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    """The project's own variables for a worktree's ports, in order."""

    gate: str | None = None
    gate_timeout: float = 3600.0
    gate_caches: tuple[str, ...] = ()
    """Ignored folders that survive from one gate to the next."""
    gate_slots: int = 2
    check_ttl: float = 4 * 3600.0
    auto_check: bool = False
    """Check a worktree whenever its agent's turn ends."""
    protect: tuple[str, ...] = ()
    strategy: Literal["merge", "squash", "rebase"] = "merge"
    on_conflict: OnConflict = "keep"
    generated: Mapping[str, str] = MappingProxyType({})
    """Patterns of generated files, each with the command that makes them."""
    warn_agents: bool = True
    post_create: str | None = None
    pre_merge: str | None = None
    pre_remove: str | None = None

    agent: str = "claude"
    agents: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    """Further agents: a name and its argument list."""
    sandbox: bool = False
    notify: str | None = None
    mcp_agents: bool = False
    """Whether MCP clients may start agents and talk to them."""

    untrusted: frozenset[str] = frozenset()
    """Settings of `.ramet.toml` that were withheld because they run commands."""
    lingering: frozenset[str] = frozenset()
    """Trusted checks that `.ramet.toml` no longer has. They hold until the next `ramet trust`."""

    def command(self, name: CommandSetting) -> str | None:
        """The gate or a hook. Raises when the repository sets one that is not trusted."""
        self.require_trust(name)
        command: str | None = getattr(self, name)
        return command

    def require_trust(self, name: str) -> None:
        if name in self.untrusted:
            raise WorktreeForbidden(
                f".ramet.toml sets '{name}', and its commands are new or have changed.",
                "Read them, then run: ramet trust",
            )


def parse_setup_mode(value: object) -> SetupMode:
    word = str(value).strip().lower()
    word = {"true": "auto", "false": "none"}.get(word, word)
    if word not in get_args(SetupMode):
        raise InvalidInput(f"{value!r} is not a set-up mode.", "Use prompt, auto, all or none.")
    return cast(SetupMode, word)
