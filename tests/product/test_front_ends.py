"""The same use cases behave alike through the CLI, HTTP, MCP and the Python API.

Each driver has the same methods, and raises `Refused` with the error's code.
"""

import json

import pytest

from ramet import InvalidInput, RametError, WorktreeManager
from ramet.mcp.calls import Call
from ramet.mcp.server import TOOLS
from support.prompts import wrap_program
from support.repos import Checkout
from support.serving import serving


class Refused(Exception):
    pass


class Cli:
    def __init__(self, repo):
        self._repo = repo

    def _call(self, *arguments):
        answer = json.loads(self._repo.ramet(*arguments, "--json", code=None).stdout)
        if isinstance(answer, dict) and "code" in answer:
            raise Refused(answer["code"])
        return answer

    def new(self, name):
        return self._call("new", name)["path"]

    def names(self):
        return [it["name"] for it in self._call("ls")]

    def diff(self, name):
        return self._call("diff", name)["diff"]

    def setup(self, name, only):
        return self._call("setup", name, "--only", only)["ran"]

    def merge(self, name):
        return self._call("merge", name)[0]["status"]

    def sync(self, name):
        return self._call("sync", name)[0]["status"]

    def undo(self, name):
        return self._call("undo", name)[0]["kind"]

    def check(self, name):
        return self._call("check", name)[0]["status"]

    def conflicts(self):
        return [it["files"] for it in self._call("conflicts")]

    def remove(self, name):
        self._call("rm", name)

    def restore(self, name):
        return self._call("restore", name)["path"]

    def lock(self, name):
        self._call("lock", name)

    def unlock(self, name):
        self._call("unlock", name)


class Http:
    def __init__(self, api):
        self._api = api

    def _call(self, method, path, **body):
        response = self._api.request(method, path, json=body if method == "POST" else None)
        if response.is_error:
            raise Refused(response.json()["code"])
        return response.content and response.json()

    def new(self, name):
        return self._call("POST", "/worktrees", run_id=name, task="work", base="main")["path"]

    def names(self):
        return [it["run_id"] for it in self._call("GET", "/worktrees")]

    def diff(self, name):
        return self._call("GET", f"/worktrees/{name}/diff")["diff"]

    def setup(self, name, only):
        return self._call("POST", f"/worktrees/{name}/setup", only=[only])["ran"]

    def merge(self, name):
        try:
            return self._call("POST", f"/worktrees/{name}/merge")["status"]
        except Refused as refusal:
            return status_in(refusal)

    def check(self, name):
        return self._call("POST", f"/worktrees/{name}/check")["status"]

    def sync(self, name):
        try:
            return self._call("POST", f"/worktrees/{name}/sync")["status"]
        except Refused as refusal:
            return status_in(refusal, "sync")

    def undo(self, name):
        return self._call("POST", f"/worktrees/{name}/undo")["kind"]

    def conflicts(self):
        return [it["files"] for it in self._call("GET", "/conflicts")]

    def remove(self, name):
        self._call("DELETE", f"/worktrees/{name}")

    def restore(self, name):
        return self._call("POST", f"/worktrees/{name}/restore")["path"]

    def lock(self, name):
        self._call("POST", f"/worktrees/{name}/lock")

    def unlock(self, name):
        self._call("POST", f"/worktrees/{name}/unlock")


class Mcp:
    def __init__(self, repo):
        self._path = repo.path

    def _call(self, name, /, **arguments):
        [tool] = [it for it in TOOLS if it.__name__ == f"worktree_{name}"]
        answer = Call(self._path, lambda line: None).answer(tool, arguments).structured_content
        if not answer["success"]:
            raise Refused(answer["code"])
        return answer

    def new(self, name):
        return self._call("start", feature_name=name)["worktree_path"]

    def names(self):
        return [it["name"] for it in self._call("list")["worktrees"] if it["managed"]]

    def diff(self, name):
        return self._call("diff", worktree_path=name)["diff"]

    def setup(self, name, only):
        return self._call("run_setup", worktree_path=name, ecosystems=[only])["ran"]

    def merge(self, name):
        try:
            return self._call("merge", worktree_path=name)["status"]
        except Refused as refusal:
            return status_in(refusal)

    def check(self, name):
        try:
            return self._call("check", worktree_path=name)["status"]
        except Refused as refusal:
            return status_in(refusal, "check")

    def sync(self, name):
        try:
            return self._call("sync", worktree_path=name)["worktrees"][0]["status"]
        except Refused as refusal:
            return status_in(refusal, "sync")

    def undo(self, name):
        return self._call("undo", name=name)["undone"][0]["kind"]

    def conflicts(self):
        return [it["files"] for it in self._call("conflicts")["conflicts"]]

    def remove(self, name):
        self._call("cleanup", worktree_path=name)

    def restore(self, name):
        return self._call("restore", name=name)["worktree_path"]

    def lock(self, name):
        self._call("lock", worktree_path=name)

    def unlock(self, name):
        self._call("unlock", worktree_path=name)


class Python:
    def __init__(self, repo):
        self._manager = WorktreeManager(repo.path)

    def _call(self, method, *arguments, **options):
        try:
            return getattr(self._manager, method)(*arguments, **options)
        except RametError as error:
            raise Refused(error.code) from error

    def new(self, name):
        return self._call("create", name).path

    def names(self):
        return [it.name for it in self._call("list")]

    def diff(self, name):
        return self._call("diff", name)

    def setup(self, name, only):
        return self._call("setup", name, only=[only]).ran

    def merge(self, name):
        return self._call("merge", name)[0].status

    def sync(self, name):
        return self._call("sync", name)[0].status

    def undo(self, name):
        return self._call("undo", name)[0].kind

    def check(self, name):
        return self._call("check", name)[0].status

    def conflicts(self):
        return [list(it.files) for it in self._call("conflicts")]

    def remove(self, name):
        self._call("remove", name)

    def restore(self, name):
        return self._call("restore", name).path

    def lock(self, name):
        self._call("lock", name)

    def unlock(self, name):
        self._call("unlock", name)


def status_in(refusal, action="merge"):
    """HTTP and MCP report work that did not land as the error `merge_STATUS`."""
    if not str(refusal).startswith(f"{action}_"):
        raise refusal
    return str(refusal).removeprefix(f"{action}_")


def refused(code):
    return pytest.raises(Refused, match=f"^{code}$")


@pytest.fixture(params=[Cli, Http, Mcp, Python])
def ramet(request, repo, project):
    if request.param is Http:
        with serving(project) as api:
            yield Http(api)
    else:
        yield request.param(repo)


def test_removal_refuses_unsaved_work_and_locks_and_can_be_undone(ramet):
    tree = Checkout(ramet.new("a"))
    with refused("worktree_conflict"):
        ramet.new("a")
    tree.write({"draft.txt": "draft\n"})
    assert "+draft\n" in ramet.diff("a")
    with refused("worktree_dirty"):
        ramet.remove("a")
    tree.commit({"draft.txt": "final\n"})
    ramet.lock("a")
    with refused("worktree_conflict"):
        ramet.remove("a")
    ramet.unlock("a")
    assert ramet.names() == ["a"]
    ramet.remove("a")
    assert (ramet.names(), tree.path.exists()) == ([], False)
    with refused("worktree_not_found"):
        ramet.diff("a")
    assert Checkout(ramet.restore("a")).read("draft.txt") == "final\n"


def test_only_work_that_merges_and_passes_the_trusted_gate_lands(ramet, repo):
    repo.commit({".ramet.toml": 'gate = "test ! -e broken"\n'})
    for name, file in (("a", "shared"), ("b", "shared"), ("c", "broken")):
        Checkout(ramet.new(name)).commit({file: name})
    assert ramet.conflicts() == [["shared"]]
    with refused("worktree_forbidden"):
        ramet.merge("a")
    with refused("worktree_forbidden"):
        ramet.check("a")
    repo.ramet("trust")
    assert [ramet.check(name) for name in "ac"] == ["passed", "failed"]
    assert [ramet.merge(name) for name in "abc"] == ["landed", "conflict", "rejected"]
    assert (repo.read("shared"), ramet.names()) == ("a", ["b", "c"])


def test_a_sync_and_a_landing_can_be_undone(ramet, repo):
    a, b = (Checkout(ramet.new(name)) for name in "ab")
    head = a.commit({"a": "a\n"})
    b.commit({"new": "mine\n"})
    repo.commit({"new": "theirs\n"})
    assert [ramet.sync(name) for name in "aab"] == ["synced", "current", "conflict"]
    assert (ramet.undo("a"), a.head, ramet.merge("a")) == ("sync", head, "landed")
    assert (ramet.undo("a"), sorted(ramet.names())) == ("landing", ["a", "b"])
    assert (a.read("a"), (repo.path / "a").exists()) == ("a\n", False)
    with refused("not_found"):
        ramet.undo("a")


def test_dependencies_are_installed_only_on_request(ramet, repo, tmp_path, monkeypatch):
    log = tmp_path / "installs"
    script = f'case $1 in version) echo 1.0;; *) echo "$RAMET_WORKTREE_NAME" >>{log};; esac; exit'
    wrap_program(monkeypatch, tmp_path / "bin", "go", script)
    repo.commit({"go.mod": "module example.invalid/app\n"})
    ramet.new("a")
    assert not log.exists()
    with refused(InvalidInput.code):
        ramet.setup("a", "cobol")
    assert ramet.setup("a", "go") == ["Go"]
    assert set(log.read_text().split()) == {"a"}
