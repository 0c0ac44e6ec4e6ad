"""Tokens and their scopes. Only a digest of each secret is stored."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Iterable
from sqlite3 import Row
from typing import Any, NamedTuple

from ramet.errors import InvalidInput, NotFound
from ramet.store.database import Store
from ramet.text import nearest

SCOPES = {
    "worktrees:read": "List worktrees and snapshots; read diffs, conflicts and events",
    "worktrees:write": "Create, remove, discard and restore worktrees",
    "worktrees:setup": "Install a worktree's dependencies, which runs their scripts",
    "worktrees:lock": "Lock worktrees",
    "worktrees:unlock": "Unlock worktrees",
    "worktrees:maintain": "Prune and repair",
    "worktrees:merge": "Land a worktree on its target branch",
    "runs:read": "List runs; read their items, logs and events",
    "runs:cancel": "Cancel runs",
    "agents:write": "Start, message and stop agents, which runs code; answer runs",
}
_LONGEST_NAME = 100


class Token(NamedTuple):
    id: str
    name: str
    scopes: tuple[str, ...]
    created_at: float
    expires_at: float | None = None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    def to_dict(self) -> dict[str, Any]:
        return {**self._asdict(), "expired": self.expired}


SIGN_IN_KEY = Token("key", "server key", tuple(SCOPES), 0)
# Keys were handed out before there were agents to start, and must not gain that. Stored tokens
# cannot: `all` is spelled out when they are made.
SERVER_KEY = SIGN_IN_KEY._replace(scopes=tuple(it for it in SCOPES if it != "agents:write"))


def new_secret() -> str:
    return f"ramet_{secrets.token_hex(32)}"


def create_token(
    store: Store, name: str, scopes: Iterable[str], lifetime: float | None = None
) -> tuple[Token, str]:
    """The token and its secret, which cannot be read again."""
    name = name.strip()
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise InvalidInput(
            f"A token's name is 1 to {_LONGEST_NAME} printable characters.", "Choose another."
        )
    if lifetime is not None and lifetime <= 0:
        raise InvalidInput("That token would expire at once.", "Give a lifetime such as 30d.")
    now, secret = time.time(), new_secret()
    expires_at = None if lifetime is None else now + lifetime
    token = Token(secrets.token_hex(4), name, parse_scopes(scopes), now, expires_at)
    with store.transaction():
        if store.query("SELECT 1 FROM tokens WHERE ? IN (name, id)", (name,)):
            raise InvalidInput(
                f"There is already a token '{name}'.", "Choose another name, or revoke that one."
            )
        row = {**token._asdict(), "scopes": " ".join(token.scopes), "digest": _digest(secret)}
        store.insert("tokens", row)
    return token, secret


def parse_scopes(words: Iterable[str]) -> tuple[str, ...]:
    """Each word is a comma-separated list of scopes, a group such as `runs:*`, or `all`."""
    chosen: set[str] = set()
    for word in " ".join(words).replace(",", " ").split():
        matches = {scope for scope in SCOPES if word in (scope, "all", f"{scope.split(':')[0]}:*")}
        if not matches:
            guess = nearest(word, SCOPES) or nearest(f"worktrees:{word}", SCOPES)
            hint = f"Did you mean '{guess}'?" if guess else f"Use {', '.join(SCOPES)} or all."
            raise InvalidInput(f"{word!r} is not a scope.", hint)
        chosen |= matches
    if not chosen:
        raise InvalidInput("A token needs at least one scope.", "Add --scope worktrees:read.")
    return tuple(scope for scope in SCOPES if scope in chosen)


def list_tokens(store: Store) -> list[Token]:
    return [_token(row) for row in store.query("SELECT * FROM tokens ORDER BY created_at")]


def revoke_token(store: Store, name_or_id: str) -> Token:
    for token in list_tokens(store):
        if name_or_id in (token.id, token.name):
            store.execute("DELETE FROM tokens WHERE id = ?", (token.id,))
            return token
    raise NotFound(f"There is no token {name_or_id!r}.", "List them with: ramet token ls")


def authenticate(
    store: Store, secret: str, server_key: str | None, signs_in: bool = False
) -> Token | None:
    """`signs_in` says that the server made its key itself, for the sign-in link."""
    digest = _digest(secret)
    if server_key and hmac.compare_digest(digest, _digest(server_key)):
        return SIGN_IN_KEY if signs_in else SERVER_KEY
    found = map(_token, store.query("SELECT * FROM tokens WHERE digest = ?", (digest,)))
    return next((token for token in found if not token.expired), None)


def _digest(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


def _token(row: Row) -> Token:
    scopes = tuple(row["scopes"].split())
    return Token(row["id"], row["name"], scopes, row["created_at"], row["expires_at"])
