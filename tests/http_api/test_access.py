import re
import time

import pytest

from ramet.errors import InvalidInput, NotFound
from ramet.server.errors import Refusal
from ramet.server.limits import LARGEST_BODY, RateLimiter
from ramet.server.options import ServerOptions, read_options
from ramet.server.origins import OriginCheck
from ramet.service import tokens
from support.serving import KEY, Api, refusal, serving

ROUTES = {
    "GET /worktrees": "worktrees:read",
    "POST /worktrees": "worktrees:write",
    "GET /worktrees/events": "worktrees:read",
    "POST /worktrees/gc": "worktrees:maintain",
    "POST /worktrees/repair": "worktrees:maintain",
    "GET /worktrees/{id}": "worktrees:read",
    "DELETE /worktrees/{id}": "worktrees:write",
    "POST /worktrees/{id}/setup": "worktrees:setup",
    "POST /worktrees/{id}/lock": "worktrees:lock",
    "POST /worktrees/{id}/unlock": "worktrees:unlock",
    "GET /worktrees/{id}/status": "worktrees:read",
    "GET /worktrees/{id}/diff": "worktrees:read",
    "POST /worktrees/{id}/merge": "worktrees:merge",
    "POST /worktrees/{id}/discard": "worktrees:write",
    "POST /worktrees/{id}/restore": "worktrees:write",
    "GET /overview": "worktrees:read",
    "GET /conflicts": "worktrees:read",
    "GET /snapshots": "worktrees:read",
    "GET /runs": "runs:read",
    "GET /runs/events": "runs:read",
    "GET /runs/{id}": "runs:read",
    "GET /runs/{id}/items": "runs:read",
    "GET /runs/{id}/steps": "runs:read",
    "GET /runs/{id}/logs": "runs:read",
    "GET /runs/{id}/logs/{name}": "runs:read",
    "POST /runs/{id}/cancel": "runs:cancel",
    "POST /worktrees/{id}/check": "worktrees:merge",
    "POST /worktrees/{id}/sync": "worktrees:write",
    "POST /worktrees/{id}/undo": "worktrees:merge",
    "GET /overview/events": "worktrees:read",
    "GET /comparisons": "worktrees:read",
    "GET /worktrees/{id}/changes": "worktrees:read",
    "GET /worktrees/{id}/not-saved": "worktrees:read",
    "GET /worktrees/{id}/comments": "worktrees:read",
    "GET /runs/{id}/changes": "worktrees:read",
    "GET /agents/{id}": "worktrees:read",
    "GET /operations/{id}": "worktrees:read",
    "POST /operations/{id}/merge": "worktrees:merge",
    "POST /operations/{id}/check": "worktrees:merge",
    "POST /operations/{id}/undo": "worktrees:merge",
    "POST /operations/{id}/sync": "worktrees:write",
    "GET /runs/{id}/screen/{name}": "runs:read",
    "POST /agents": "agents:write",
    "POST /agents/{id}/send": "agents:write",
    "POST /agents/{id}/stop": "agents:write",
    "POST /worktrees/{id}/comments": "agents:write",
    "PATCH /worktrees/{id}/comments/{number}": "agents:write",
    "DELETE /worktrees/{id}/comments/{number}": "agents:write",
    "POST /worktrees/{id}/review": "agents:write",
    "POST /runs/{id}/answer": "agents:write",
    "GET /token": None,
}
RELEASED_SCOPES = [scope for scope in tokens.SCOPES if scope != "agents:write"]


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_the_table_above_holds_every_route(api):
    published = {
        f"{method.upper()} {path.removeprefix('/api/v1')}": operation.get("x-required-scopes")
        for path, operations in api.get(f"{api.url}/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    }
    assert published.pop("GET /health") is None
    assert published == {route: [scope] if scope else [] for route, scope in ROUTES.items()}


def test_every_route_needs_a_token_with_its_own_scope(api, project):
    def secret(name, scopes):
        return tokens.create_token(project.store, name, scopes)[1]

    only = {scope: secret(f"only {scope}", [scope]) for scope in tokens.SCOPES}
    without = {scope: secret(f"without {scope}", set(only) - {scope}) for scope in only}
    with Api(api.url, key=None) as stranger:
        for route, scope in ROUTES.items():
            method, path = re.sub(r"\{\w+\}", "x", route).split()
            for headers in ({}, bearer("wrong"), {"x-api-key": "wrong"}, bearer(KEY[:-1])):
                answer = stranger.request(method, path, headers=headers, content=b"{ not JSON")
                assert refusal(answer) == (401, "unauthorized"), route
            if scope is None:
                continue
            answer = stranger.request(method, path, headers=bearer(without[scope]))
            assert refusal(answer) == (403, "insufficient_permissions"), route
            assert answer.json()["required_scopes"] == answer.json()["missing_scopes"] == [scope]
            with stranger.stream(method, path, headers=bearer(only[scope])) as answer:
                assert answer.status_code in (200, 202, 400, 404), route


def test_health_and_the_dashboard_need_no_token(api):
    with Api(api.url, key=None, prefix="") as stranger:
        assert stranger.read("/health") == {"status": "ok"}
        page = stranger.get("/")
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert KEY not in page.text
        for name in ("nothing.js", "index.html", "..%2Ftokens.py", "%00.js"):
            assert refusal(stranger.get(f"/static/{name}")) == (404, "not_found")


def test_either_header_carries_the_key(api):
    with Api(api.url, key=None) as client:
        for headers in ({"x-api-key": KEY}, {"Authorization": f"bearer {KEY}"}):
            assert client.get("/token", headers=headers).json()["scopes"] == RELEASED_SCOPES
        for value in (b"Bearer", b"Bearer \xff\xfe", f"Basic {KEY}".encode()):
            assert client.get("/token", headers={"Authorization": value}).status_code == 401


def test_revoked_and_expired_tokens_stop_working_at_once(api, project):
    _, revoked = tokens.create_token(project.store, "revoked", ["all"])
    _, expired = tokens.create_token(project.store, "expired", ["all"], lifetime=3600)
    assert [api.get("/token", headers=bearer(it)).status_code for it in (revoked, expired)] == [
        200,
        200,
    ]
    tokens.revoke_token(project.store, "revoked")
    project.store.execute("UPDATE tokens SET expires_at = ?", (time.time(),))
    assert [api.get("/token", headers=bearer(it)).status_code for it in (revoked, expired)] == [
        401,
        401,
    ]


def test_no_file_holds_a_secret(project):
    _, secret = tokens.create_token(project.store, "stored-name", ["all"])
    stored = b"".join(it.read_bytes() for it in project.state_dir.rglob("*") if it.is_file())
    assert b"stored-name" in stored
    assert secret.removeprefix("ramet_").encode() not in stored


def test_bad_tokens_are_refused(project):
    tokens.create_token(project.store, "ci", ["runs:*"])
    for name, scopes in (("ci", "all"), ("", "all"), ("a\nb", "all"), ("x", ""), ("x", "read")):
        with pytest.raises(InvalidInput):
            tokens.create_token(project.store, name, [scopes])
    with pytest.raises(NotFound):
        tokens.revoke_token(project.store, "c")
    assert [it.scopes for it in tokens.list_tokens(project.store)] == [("runs:read", "runs:cancel")]


def test_a_foreign_host_or_origin_is_refused_even_with_the_key(api):
    port = api.url.rpartition(":")[2]
    for host in (
        "other.example",
        f"localhost.other.example:{port}",
        "a@localhost",
        "192.0.2.1",
        "",
    ):
        for path in ("/", "/api/v1/worktrees"):
            answer = api.get(api.url + path, headers={"Host": host})
            assert refusal(answer) == (403, "forbidden_host"), host
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"{api.url}.example"):
        answer = api.post("/worktrees/gc", headers={"Origin": origin})
        assert refusal(answer) == (403, "forbidden_origin"), origin
        assert "access-control-allow-origin" not in answer.headers
    for host in (f"localhost:{port}", f"[::1]:{port}", "LOCALHOST"):
        assert api.get("/token", headers={"Host": host, "Origin": f"http://{host}"}).is_success


def test_a_server_on_every_address_knows_addresses_but_not_strangers_names():
    door = OriginCheck(None, ServerOptions(host="0.0.0.0"))
    assert door._knows("192.0.2.1")
    assert not door._knows("other.example")


def test_hosts_and_origins_can_be_allowed(project):
    site = "https://app.example"
    with serving(project, allowed_hosts=("ramet.example",), allowed_origins=(site,)) as api:
        answer = api.get("/token", headers={"Host": "ramet.example:443", "Origin": site})
        assert answer.is_success
        assert answer.headers["access-control-allow-origin"] == site
        preflight = {"Origin": site, "Access-Control-Request-Method": "DELETE"}
        assert api.options("/worktrees/x", headers=preflight).is_success


def test_a_large_body_is_refused_whether_or_not_it_declares_its_length(api):
    body = b" " * (LARGEST_BODY + 1)
    for content in (body, iter([body])):
        assert refusal(api.post("/worktrees", content=content)) == (413, "invalid_payload")
    assert api.post("/worktrees/gc", content=b"{}".ljust(LARGEST_BODY)).status_code == 202


def test_each_caller_has_its_own_rate(project):
    _, other = tokens.create_token(project.store, "other", ["all"])
    with serving(project, requests_per_second=0.001) as api:
        assert [api.get("/token", headers=bearer("x")).status_code for _ in "12"] == [401, 429]
        assert api.get("/token").is_success
        limited = api.get("/token")
        assert refusal(limited) == (429, "rate_limit_exceeded")
        assert int(limited.headers["retry-after"]) > 0
        assert api.get("/token", headers=bearer(other)).is_success


def test_the_allowance_refills_up_to_one_seconds_worth():
    limiter = RateLimiter(2, clock=iter([0, 0, 0, 0.5, 0.5, 60, 60, 60]).__next__)

    def admitted():
        try:
            limiter.admit("caller")
        except Refusal:
            return False
        return True

    assert [admitted() for _ in range(8)] == [True, True, False, True, False, True, True, False]


def test_flags_beat_ramet_variables_which_beat_magsags():
    env = {"MAGSAG_API_KEY": "old", "MAGSAG_API_PORT": "1", "MAGSAG_API_PREFIX": "v2/"}
    assert read_options(env) == ServerOptions(port=1, prefix="/v2", key="old")
    env |= {"RAMET_API_KEY": "new\r\n", "MAGSAG_RATE_LIMIT_QPS": "5"}
    options = read_options(env, port=0)
    assert (options.key, options.port, options.requests_per_second) == ("new", 0, 5)
    assert read_options({"RAMET_API_KEY": " "}) == ServerOptions(host="127.0.0.1", key=None)


@pytest.mark.parametrize(
    "setting",
    [
        "API_PORT=x",
        "API_PORT=70000",
        "API_PREFIX=/a b",
        "RATE_LIMIT_QPS=nan",
        "API_ALLOWED_HOSTS=*",
        "API_ALLOWED_ORIGINS=*",
    ],
)
def test_a_bad_variable_is_refused(setting):
    with pytest.raises(InvalidInput):
        read_options(dict([f"RAMET_{setting}".split("=")]))
