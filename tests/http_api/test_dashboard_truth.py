"""What the dashboard says is true, also when things go wrong or grow large."""

import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support.dashboard import (
    at_a_terminal,
    card,
    configure,
    confirm,
    expect,
    press,
    scripted_agent,
    sign_in,
    visit,
    visit_run,
)
from support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, agent_program, run_offline
from support.repos import RAMET, Checkout, require, wait_until
from support.serving import Api, running, serving, wait_for_file

NGINX = """\
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass {url}; proxy_set_header Host $http_host; proxy_read_timeout 3s; }}
  }}
}}
"""


def write_map(repo, items, steps, **more):
    mapping = {"input": "items.json", "json_path": "$[*]", "agent_template": steps}
    workflow = {"name": "many", "mode": "mapreduce", "map": mapping | {"max_parallel": 2}, **more}
    repo.commit({"map.yml": json.dumps(workflow), "items.json": json.dumps(items)})


def gate(script):
    configure(f"gate = {json.dumps(script)}")


@contextmanager
def behind_nginx(api, folder):
    require("nginx")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, url=api.url))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            wait_until(listens)
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}")
        finally:
            nginx.terminate()


def test_a_failing_gate_outlasts_a_reload_and_a_proxys_time_out(page, project, repo, tmp_path):
    gate(
        f"test -e broken || exit 0; seq 300; echo half way; {wait_for_file(tmp_path / 'go')};"
        r" printf '\033[31mFAILED\033[0m test_it\n'; exit 1"
    )
    with serving(project, heartbeat_seconds=0.5) as api, behind_nginx(api, tmp_path) as proxy:
        Checkout(api.create("job")["path"]).commit({"broken": ""})
        sign_in(page, proxy)
        confirm(page, "Merge job", "Merge")
        landing = card(page, "Merge")
        expect(landing).to_contain_text("Running the gate")
        expect(landing.get_by_text("half way")).to_be_in_viewport()
        with Api(proxy.url) as waiting:  # A request that waits for this gate is cut off.
            assert waiting.post("/worktrees/job/check").status_code == 504
        page.reload()
        expect(landing.locator(".pill")).to_have_text("running")
        expect(page.get_by_role("button", name="Merge job")).to_be_disabled()
        (tmp_path / "go").touch()
        expect(landing.get_by_role("alert")).to_contain_text("fails the gate")
        page.reload()
        expect(landing.get_by_role("alert")).to_contain_text("press Merge again")
        expect(landing.locator(".log .red")).to_have_text("FAILED")
        expect(landing.locator(".log .red")).to_be_in_viewport()
        assert "[31m" not in landing.inner_text()


def test_a_commit_during_the_gate_is_reported(page, api, tmp_path):
    gate(f"echo checking; {wait_for_file(tmp_path / 'go')}")
    tree = Checkout(api.create("job")["path"])
    tree.commit({"early": "1"})
    sign_in(page, api)
    confirm(page, "Merge job", "Merge")
    expect(card(page, "Merge")).to_contain_text("checking")
    tree.commit({"late": "1"})
    (tmp_path / "go").touch()
    expect(page.get_by_role("note")).to_contain_text("worktree stays. It has gained commits")
    expect(page.locator(".file-list li")).to_have_text(["Alate"])


def test_a_stopped_server_makes_the_page_stale(page, project):
    with serving(project) as api:
        api.create("job")
        sign_in(page, api)
        expect(page.get_by_role("button", name="Merge job")).to_be_enabled()
    expect(page.get_by_role("alert")).to_contain_text("Run ramet serve again, and open the link")
    expect(page.locator("main button:enabled")).to_have_count(0)
    expect(page).to_have_title(re.compile("stale"))
    with serving(project, port=int(api.url.rpartition(":")[2])):
        expect(page.get_by_role("button", name="Merge job")).to_be_enabled()
        expect(page.get_by_role("alert")).to_have_count(0)


def test_large_and_binary_files_are_counted_and_listed(page, api, repo):
    repo.commit({"logo.png": "\0old", "y.txt": "1\n", "z.txt": "1\n"})
    line = "x" * 99 + "\n"
    Checkout(api.create("large")["path"]).write({"data.txt": line * 21_000})
    Checkout(api.create("image")["path"]).write({"logo.png": "\0new"})
    huge = {"a.txt": line * 84_000, "y.txt": "why\n", "z.txt": "zed\n"}
    Checkout(api.create("huge")["path"]).write(huge)
    sign_in(page, api)
    rows = card(page, "Worktrees").get_by_role("row")
    expect(rows.filter(has_text="large")).to_contain_text("+21,000 −0")
    expect(rows.filter(has_text="image")).to_contain_text("1 file")
    visit(page, "huge")
    expect(page.locator(".file-list li")).to_have_text(["Aa.txt", "My.txt", "Mz.txt"])
    expect(page.locator(".added .code")).to_have_text(["why", "zed"])
    expect(page.locator(".file summary").first).to_contain_text("+84,000")
    page.locator(".file summary").first.click()
    expect(page.locator(".file").first).to_contain_text("is cut here")


def test_pairs_that_were_not_compared_are_not_green(page, api, repo):
    repo.git("branch", "release")
    for name, base in (("main", "main"), ("other", "main"), ("port", "release")):
        Checkout(api.create(name, base=base)["path"]).commit({"README.md": name})
    sign_in(page, api)
    for pair in (
        "main and port: not compared",
        "port and the branch main: not compared",
        "other and main: README.md",
        "other and the branch main: no conflict",
        "main and the branch main: no conflict",
    ):
        expect(page.get_by_label(pair, exact=True)).to_be_visible()


def test_a_running_or_killed_map_shows_what_it_has_collected(page, api, repo, tmp_path):
    step = f"[ ${{item}} = a ] || {wait_for_file(tmp_path / 'go')}; echo made >${{item}}.txt"
    write_map(repo, ["a", "b"], [{"shell": step, "auto_commit": True}])
    sign_in(page, api)
    with running(repo, "run", "map.yml") as process:
        visit_run(page, "many")
        expect(page.locator(".file-list li")).to_have_text(["Aa.txt"])
        process.kill()
    [run] = api.read("/runs")
    expect(page.get_by_role("alert")).to_contain_text("Its process died. The work of 1 item")
    expect(page.get_by_role("alert")).to_contain_text(f"ramet resume {run['id']}")
    visit(page, "Overview")
    expect(card(page, "Needs you")).to_contain_text("interrupted")
    expect(card(page, "Worktrees")).to_contain_text("1 collected")
    card(page, "Worktrees").get_by_role("link", name="many").click()
    page.reload()
    expect(page.locator(".file-list li")).to_have_text(["Aa.txt"])
    expect(page.locator(".heading button")).to_have_text(["Discard"])
    assert api.post(f"/worktrees/{run['worktree_name']}/discard").status_code == 200
    assert [it["path"] for it in api.read(f"/runs/{run['id']}/changes")["files"]] == ["a.txt"]
    assert api.post(f"/worktrees/{run['worktree_name']}/restore").status_code == 201

    killed = api.read(f"/runs/{run['id']}")
    (tmp_path / "go").touch()
    resumed = time.time()
    repo.ramet("resume")
    worked = api.read(f"/runs/{run['id']}")["active_seconds"] - killed["active_seconds"]
    assert 0 < worked < time.time() - resumed


def test_every_item_and_step_has_its_tokens_and_cost(page, api, repo, tmp_path):
    scripted_agent(tmp_path, "")
    write_map(repo, list(range(17)), [{"agent": "Do ${item}"}], reduce=[{"agent": "Sum up"}])
    repo.ramet("run", "map.yml")
    sign_in(page, api)
    visit_run(page, "many")
    rows = card(page, "Items").locator("tbody tr")
    expect(rows).to_have_text([re.compile(r"1,200\$0\.0125$")] * 18)
    expect(rows.last).to_contain_text("reduce")
    expect(card(page, "Items").locator("tfoot tr")).to_have_text(["Total21,600$0.2250"])
    rows.first.get_by_role("button").click()
    expect(rows.nth(1)).to_have_text(re.compile(r"Do .*1,200\$0\.0125$"))


def test_real_claude_codes_cost_reaches_the_page(page, api, repo, tmp_path):
    agent_program("claude")
    done = run_offline(
        [*RAMET, "exec", "agent: Say hello", "--name", "hello"], cwd=repo.path, scratch=tmp_path
    )
    assert done.returncode == 0, done.stderr
    [transcript] = (repo.path / ".git/ramet/runs").rglob("*.jsonl")
    reported = json.loads(transcript.read_text().splitlines()[-1])["total_cost_usd"]
    assert reported > 0
    tokens = len(done.requests) * (INPUT_TOKENS + OUTPUT_TOKENS)
    sign_in(page, api)
    visit_run(page, "hello")
    total = card(page, "Steps").locator("tfoot td")
    expect(total.nth(3)).to_have_text(str(tokens))
    assert float(total.last.inner_text()[1:]) == pytest.approx(reported, abs=0.000051)


def test_a_rejected_item_shows_the_gates_output(page, api, repo):
    repo.commit({"good.txt": "", "bad.txt": ""})
    check = "if grep -q x bad.txt; then echo bad is broken; exit 1; fi"
    edit = "shell: echo x >${item}; git commit -qam Edit"
    repo.ramet("batch", "*.txt", "--command", edit, "--gate", check, "--name", "gated", code=3)
    sign_in(page, api)
    visit_run(page, "gated")
    card(page, "Items").get_by_role("button", name="bad.txt").click()
    expect(page.locator(".log")).to_have_text("bad is broken")
    expect(card(page, "Items")).not_to_contain_text("Output:")


def test_300_items_with_long_paths_on_a_phone(page, api, project, repo):
    folder = "packages/storefront/src/features/checkout/components/payment-methods"
    write_map(repo, [f"{folder}/form_{n}.tsx" for n in range(2)], [{"shell": "exit 1"}])
    repo.ramet("run", "map.yml", code=3)
    # Running 300 would only take longer, so the record of a real item is copied.
    real = dict(project.store.query("SELECT * FROM run_items")[0])
    for number in range(2, 300):
        value = real["value"].replace("form_0", f"form_{number}")
        ending = {} if number < 60 else {"status": "landed", "error": None}
        project.store.insert("run_items", real | {"number": number, "value": value} | ending)
    page.set_viewport_size({"width": 390, "height": 800})
    sign_in(page, api)
    page.get_by_role("button", name="Menu").click()
    visit_run(page, "many")
    items = card(page, "Items")
    expect(items.locator("tbody button")).to_have_count(300)
    assert len(set(items.locator("tbody button").all_inner_texts())) == 300
    press(page, "Not collected 60")
    expect(items.locator(".reason")).to_have_count(60)
    page.get_by_label("Find an item").fill("form_59")
    expect(items.locator("tbody button")).to_have_text([f"{folder}/form_59.tsx"])
    assert items.locator(".reason").bounding_box()["width"] > 300
    right_edges = "all => all.map((it) => it.getBoundingClientRect().right)"
    assert max(page.locator("button:not(.bar), input").evaluate_all(right_edges)) <= 390


def test_cancel_stops_a_run_that_waits_at_its_merge_question(page, api, repo):
    step = "shell: touch made; git add made; git commit -qm Make"
    sign_in(page, api)
    with at_a_terminal(repo, "exec", step, "--name", "asks") as process:
        card(page, "Needs you").get_by_role("link", name="asks").click()
        expect(page.locator(".heading .pill")).to_have_text("waiting")
        confirm(page, "Cancel asks", "Cancel run")
        assert process.wait(120) == 130
    expect(page.locator(".heading .pill")).to_have_text("cancelled")
    expect(page.locator(".file-list li")).to_have_text(["Amade"])


def test_a_live_log_stays_put_and_reads_as_in_a_terminal(page, api, repo, tmp_path):
    step = (
        r"shell: seq 100000; printf '\033[1mbold\033(B\033[m\n10%%\r50%%\r100%%\n';"
        f" {wait_for_file(tmp_path / 'go')}; seq 200000 300000; echo the end"
    )
    sign_in(page, api)
    with running(repo, "exec", step, "--name", "noisy"):
        visit_run(page, "noisy")
        lines = page.locator(".log div")
        expect(lines.last).to_have_text("100%")
        expect(lines.nth(-2)).to_have_text("bold")
        line = page.locator(".log").get_by_text("99000", exact=True)
        line.scroll_into_view_if_needed()
        expect(page.get_by_role("button", name="Jump to the end")).to_be_visible()
        place = "it => it.getBoundingClientRect().y - it.closest('.log').getBoundingClientRect().y"
        before = line.evaluate(place)
        (tmp_path / "go").touch()
        expect(page.locator(".heading .pill")).to_have_text("completed")
        assert line.evaluate(place) == before
        press(page, "Jump to the end")
        expect(page.locator(".log").get_by_text("the end", exact=True)).to_be_visible()


def test_an_idle_page_asks_only_for_the_lists(page, api):
    Checkout(api.create("job")["path"]).write({"edit": "1"})
    page.clock.install()
    sign_in(page, api)
    visit(page, "job")
    expect(page.locator(".added .code")).to_have_text("1")
    page.wait_for_timeout(1000)
    asked = []
    page.on("request", lambda it: asked.append(it.url.removeprefix(f"{api.url}/api/v1")))
    for _ in range(20):
        page.clock.fast_forward(15_000)
        page.wait_for_timeout(100)
    # A slow overview is asked for more rarely still, and so perhaps not at all.
    assert set(asked) - {"/overview"} == {"/runs?limit=100"} and len(asked) <= 16
