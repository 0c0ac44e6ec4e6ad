import json
import re

from ramet.service import tokens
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
)
from support.repos import Checkout
from support.serving import KEY, running, wait_for_file

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_run_from_the_command_line_is_watched_live_and_merged(page, api, repo, tmp_path):
    step = (
        f"echo first ${{item}}; {wait_for_file(tmp_path / 'go')}; echo second ${{item}};"
        " echo made > ${item}.txt"
    )
    template = [{"shell": step, "auto_commit": True}]
    mapping = {"input": "items.json", "json_path": "$[*]", "agent_template": template}
    workflow = {"name": "letters", "mode": "mapreduce", "map": {**mapping, "max_parallel": 2}}
    repo.commit({"map.yml": json.dumps(workflow), "items.json": '["a", "b"]'})
    sign_in(page, api)
    assert KEY not in page.url

    with running(repo, "run", "map.yml") as process:
        visit(page, "running")
        expect(page.locator(".bar.busy")).to_have_count(2)
        page.get_by_role("button", name="b: running").click()
        expect(page.locator(".log").get_by_text("first b", exact=True)).to_be_visible()
        (tmp_path / "go").touch()
        expect(page.locator(".log").get_by_text("second b", exact=True)).to_be_visible()
        expect(page.locator(".bar.good")).to_have_count(2)
        assert process.wait(120) == 0

    expect(page.locator(".diff .added .code")).to_have_text(["made", "made"])
    assert not (repo.path / "a.txt").exists()
    confirm(page, "Merge session-", "Merge")
    expect(card(page, "Merge").get_by_role("note")).to_contain_text("main")
    assert repo.read("a.txt") == repo.read("b.txt") == "made\n"
    expect(page.locator(".heading .pill")).to_have_text(["completed", "merged"])
    expect(page.locator(".heading")).to_contain_text(f"landed as {repo.head[:10]}")
    page.reload()
    expect(page.locator(".diff .added .code")).to_have_text(["made", "made"])


def test_markup_stays_text_and_a_run_can_be_cancelled(page, api, repo, tmp_path):
    tree = Checkout(api.create(MARKUP, lock_reason=MARKUP)["path"])
    tree.write({f"{MARKUP} é": f"{MARKUP}\n-- \u202eb\n"})
    sign_in(page, api)
    page.get_by_role("navigation").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".file summary code")).to_have_text(f"{MARKUP} é")
    expect(page.locator(".diff .added .code")).to_have_text([MARKUP, "-- U+202Eb"])
    expect(page.locator("main img, nav img")).to_have_count(0)

    step = f"shell: printf '\\033[31m%s\\n' '{MARKUP}'; {wait_for_file(tmp_path / 'never')}"
    with running(repo, "exec", step):
        page.get_by_role("navigation").get_by_role("link", name="running").click()
        expect(page.locator(".log .red")).to_have_text(MARKUP)
        expect(page.locator("main img, nav img")).to_have_count(0)
        confirm(page, "Cancel", "Cancel run")
        expect(page.locator(".heading .pill")).to_have_text(["cancelled"])


def test_conflicts_then_discard_and_restore_by_keyboard(page, api, repo):
    for name in "ab":
        Checkout(api.create(name)["path"]).commit({"README.md": f"{name}\n"})
    repo.commit({"README.md": "main\n"})
    sign_in(page, api)
    expect(page.locator(".matrix .hit")).to_have_count(4)
    confirm(page, "Merge a", "Merge")
    expect(page.get_by_role("alert")).to_contain_text("README.md")
    visit(page, "Overview")

    def press_on(label):
        expect(page.get_by_role("button", name=label)).to_be_enabled()
        for _ in range(40):
            if page.locator(f"[aria-label='{label}']:focus").count():
                break
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(label)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()

    page.keyboard.press("j")
    expect(page.get_by_role("heading", level=1)).to_have_text("a")
    press_on("Discard a")
    assert api.names() == ["b"]
    press_on("Restore a")
    expect(page.locator(".diff .added .code")).to_have_text("a")


def test_signing_in_scopes_and_themes(page, api, project):
    api.create("job")
    page.goto(f"{api.url}/#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong, expired or revoked")
    _, secret = tokens.create_token(project.store, "reader", ["worktrees:read,runs:read"])
    page.get_by_label("Token").fill(f" {api.url}/#token={secret}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Merge job")).to_be_disabled()
    expect(page.get_by_role("button", name="Start agent")).to_be_disabled()

    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 20, 18)")
    page.keyboard.press("t")
    page.reload()
    expect(page.get_by_role("button", name="Dark theme")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 244)")

    tokens.revoke_token(project.store, "reader")
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_review_loop(page, owner, repo, tmp_path):
    first = "printf 'def add(a, b):\\n    return a - b\\n' >calc.py; echo typo >notes.md"
    scripted_agent(
        tmp_path,
        f"""case "$prompt" in
        *review*) echo 'def test(): pass' >test_calc.py;;
        *linger*) {wait_for_file(tmp_path / "never")};;
        *) {first};; esac""",
    )
    sign_in(page, owner)
    press(page, "Start agent")
    page.get_by_label("Prompt").press_sequentially("Write a calculator")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "Start agent")
    expect(page.get_by_label("Prompt")).to_have_value("Write a calculator")
    page.keyboard.type("calc")
    page.get_by_label("Headless").check()
    press(page, "Start")
    expect(card(page, "Agent")).to_contain_text("All done")
    expect(page).to_have_title(re.compile(r"^\(1\) "))
    visit(page, "Overview")
    card(page, "Needs you").get_by_role("link", name="calc").click()
    expect(page.locator(".file-list li")).to_have_text(["Acalc.py", "Anotes.md"])
    expect(page.locator(".code .keyword")).to_have_text(["def", "return"])

    page.get_by_label("Comment on calc.py:1").press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_label("Comment on line 2").fill("This subtracts")
    press(page, "Comment on notes.md:1")
    expect(page.locator(".thread .comment")).to_contain_text("This subtracts")
    page.get_by_label("Comment on line 1").fill("Spell it right")
    tree = Checkout(owner.read("/worktrees/calc")["path"])
    tree.write({"calc.py": "# Moved down\n" + tree.read("calc.py"), "notes.md": "rewritten\n"})
    page.reload()
    moved = page.locator(".diff > div", has_text="return a - b")
    expect(moved.locator(".line > .number").last).to_have_text("3")
    expect(moved).to_contain_text("This subtracts")
    expect(card(page, "Review").get_by_label("Comment on line 1")).to_have_value("Spell it right")
    press(page, "Send 2 comments")

    expect(page.locator(".file-list li")).to_have_count(3)
    follow_up = (tmp_path / "prompt").read_text()
    assert "1. calc.py:2\n```\n    return a - b\n```\nThis subtracts" in follow_up
    assert "2. notes.md:1\n```\ntypo\n```\nSpell it right" in follow_up
    expect(card(page, "Review")).to_have_count(0)
    press(page, "Last turn")
    expect(page.locator(".file-list li")).to_have_text(["Atest_calc.py"])

    press(page, "Comment on test_calc.py:1")
    page.get_by_label("Comment on line 1").fill("Assert something")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".thread .comment")).to_contain_text("Assert something")
    expect(page.get_by_label("Comment on test_calc.py:1", exact=True)).to_be_focused()

    repo.commit({"notes.md": "theirs\n"})
    confirm(page, "Merge calc", "Merge")
    press(page, "Send to the agent")
    expect(card(page, "Agent")).to_contain_text(
        re.compile(r"notes\.md.*Merge main.*All done", re.S)
    )

    page.get_by_label("Reply to the agent").fill("Now linger")
    press(page, "Send")
    expect(card(page, "Agent").locator(".pill")).to_have_text("working")
    expect(page).not_to_have_title(re.compile(r"^\("))
    press(page, "Stop the agent in calc")
    expect(card(page, "Agent").locator(".pill")).to_have_text("stopped")


def test_sync_check_merge_and_undo(page, api, repo, tmp_path):
    hook = json.dumps(f"[ $RAMET_WORKTREE_NAME != job ] || {wait_for_file(tmp_path / 'go')}")
    configure(f'gate = "echo all good"\npre_remove = {hook}')
    tree = Checkout(api.create("job")["path"])
    tree.commit({"own": "1"})
    tree.write({"unsaved": "1"})
    before = repo.commit({"theirs": "1"})
    sign_in(page, api)
    visit(page, "job")
    press(page, "Merge job")
    page.get_by_label("Commit uncommitted").uncheck()
    press(page, "Merge")
    expect(page.get_by_role("alert")).to_contain_text("tick “Commit uncommitted changes first”")
    assert "--commit" not in page.get_by_role("alert").inner_text()
    tree.commit({"unsaved": "1"})

    press(page, "Sync job")
    expect(card(page, "Sync").locator(".pill")).to_have_text("synced")
    assert tree.read("theirs") == "1"
    press(page, "Check job")
    expect(card(page, "Check").locator(".pill")).to_have_text("passed")
    confirm(page, "Merge job", "Merge")
    expect(page.locator(".heading .pill")).to_have_text(["merged", "merge running"])
    (tmp_path / "go").touch()
    expect(page.locator(".heading .pill")).to_have_text("removed")
    assert repo.read("own") == "1"
    confirm(page, "Undo landing of job", "Undo")
    expect(card(page, "Undo").locator(".pill")).to_have_text("undone")
    assert (repo.git("diff", before), api.names()) == ("", ["job"])


def test_discard_names_what_is_not_saved_and_restore_names_the_worktree(page, api, repo):
    repo.commit({".gitignore": "node_modules/\n"})
    Checkout(api.create("job")["path"]).write({"work": "1", "node_modules/left/index.js": "1"})
    sign_in(page, api)
    press(page, "Discard job")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("not saved.*node_modules"))
    press(page, "Discard")
    expect(page.get_by_role("button", name="Restore job")).to_be_visible()
    api.create("job")
    confirm(page, "Restore job", "Restore")
    expect(page.get_by_role("status")).to_contain_text("Restored")
    [taken] = set(api.names()) - {"job"}
    expect(page.get_by_role("status")).to_have_text(f"Restored job as {taken}.")


def test_a_plan_is_a_graph_with_its_progress(page, api, repo, tmp_path):
    wait = wait_for_file(tmp_path / "go")
    scripted_agent(tmp_path, f"[ $RAMET_TASK_ID = T1 ] || {wait}; touch $RAMET_TASK_ID")
    tasks = ["T1 Model", "T2 [P] Reader", "T3 [P] Writer", "T4 Command"]
    repo.commit({"plan.md": "".join(f"- [ ] {task}\n" for task in tasks)})
    sign_in(page, api)
    with running(repo, "plan", "plan.md") as process:
        visit(page, "running")
        states = page.locator(".task .state")
        expect(states).to_contain_text(["collected", "running", "running", "pending"])
        expect(page.locator(".task .title").first).to_have_text("T1 Model")
        model, reader, writer, command = (it.bounding_box()["x"] for it in states.all())
        assert model < reader == writer < command
        expect(page.locator(".graph path")).to_have_count(4)
        (tmp_path / "go").touch()
        expect(states).to_contain_text(["collected"] * 4)
        assert process.wait(120) == 0


def test_an_attempt_is_picked_and_the_merge_question_answered(page, owner, repo, tmp_path):
    scripted_agent(tmp_path, "echo $$ >answer; git add answer; git commit -qm Answer")
    sign_in(page, owner)
    with at_a_terminal(
        repo, "exec", "agent: Answer", "--attempts", "2", "--name", "two"
    ) as process:
        card(page, "Needs you").get_by_role("link", name="Which attempt").click()
        one, two = (page.locator(".attempt").nth(number) for number in (0, 1))
        assert one.bounding_box()["y"] == two.bounding_box()["y"]
        two.get_by_role("button", name="Changes").click()
        answer = card(page, "Changes of attempt 2").locator(".added .code").inner_text()
        two.get_by_role("button", name="Pick").click()
        expect(two.locator(".pill")).to_have_text("chosen")
        expect(card(page, "Question")).to_contain_text("Merge 1 commit into main?")
        expect(page.locator(".heading .pill")).to_have_text("waiting")
        press(page, "Merge two")
        assert process.wait(120) == 0
    assert repo.read("answer") == f"{answer}\n"
