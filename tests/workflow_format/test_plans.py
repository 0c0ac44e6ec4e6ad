"""Reading plans as people write them, and ticking their boxes."""

import json
import re

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.plans.assignments import prepare_plan
from ramet.workflow.plans.file import parse_plan, ticked

SPEC_KIT = """\
# Tasks: Café orders

Keep prices in cents.

## Phase 1: Setup

- [x] T001 Create the layout
- [ ] T002 [P] Add the linter in ruff.toml
- [ ] T003 [P] Add the CI per plan.md

## Phase 2: Ordering

**Goal**: A guest can order.

### Tests

- [ ] **T004** [P] [US1] Test orders in `tests/test_orders.py` per plan.md
- [ ] T005 [P] [US1] Test the menu in tests/test_menu.py, per plan.md
- [ ] T006 [P] [US1] Test refunds in test_orders.py

### Code

- [ ] T007 [US1] Add orders in src/__init__.py (depends on T002 for the rules, and on T4)
  - [ ] Round the total
- [ ] T008 [US2] Add refunds

```markdown
- [ ] T001 An example
```
<!--
- [ ] T099 Dropped
-->

## Review

- [ ] All tasks name a file
"""
TASK_MASTER = {
    "tasks": [
        {"id": 1, "title": "Store", "status": "done", "dependencies": [77]},
        {
            "id": "2", "title": "Café", "details": 'Answer {"status": "open"}', "dependencies": [1],
            "subtasks": [
                {"id": 1, "title": "Read", "status": "done"},
                {"id": 2, "title": "Write", "status": "pending", "dependencies": ["2.1"]},
            ],
            "status": "in-progress",
        },
        {"id": "2.5", "title": "Cache", "dependencies": ["2.2"]},
        {"id": 3, "title": "Skin", "status": "deferred"},
        {"id": 4, "title": "Dark skin", "status": "pending", "dependencies": [3, 2.5]},
    ]
}  # fmt: skip


def needs(text):
    return {task.id: " ".join(task.needs) for task in parse_plan(text, "plan").tasks}


@pytest.fixture
def prepare(tmp_path):
    def prepare(text, **options):
        (tmp_path / "plan").write_text(text)
        return prepare_plan(tmp_path / "plan", **options)

    return prepare


def test_phases_and_tasks_run_in_turn_unless_marked():
    plan = parse_plan(SPEC_KIT, "tasks.md")

    assert needs(SPEC_KIT) == {
        "T001": "", "T002": "T001", "T003": "T001",
        **dict.fromkeys(("T004", "T005", "T006"), "T002 T003"),
        "T007": "T004 T005 T006 T002", "T008": "T007",
    }  # fmt: skip
    assert {task.id: task.after for task in plan.tasks if task.after} == {"T006": ("T004",)}
    assert plan.tasks[6].title.startswith("Add orders in src/__init__.py")
    assert "Round the total" in plan.tasks[6].text and "A guest can order" in plan.tasks[6].notes
    assert "cents" in plan.context and "1 checklist item" in plan.warnings[0]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("(depends on T001-T003)", "T001 T002 T003"),
        ("(Depends on T001\u2013003)", "T001 T002 T003"),
        ("depends on T002 through T003. Unlike T001", "T002 T003"),
        ("(keep it small; depends on the model (not the view) from T001, and T003)", "T001 T003"),
        ("(depends on T002; blocks T009) like T001", "T002"),
        ("\n  - **Depends on**: T001 (types), T003\n  - Mirror T002", "T001 T003"),
        ("(depends on\n  T002)", "T002"),
        ("(after T002, fails until after T020)", "T002"),
        ("does not depend on T001", ""),
        ("(depends on T002 using S3 and 2 queues)", "T002"),
        ("\n\nT003, T004 depend on T001.", "T001"),
    ],
)
def test_needs_are_found_in_prose(words, expected):
    text = "".join(f"- [ ] T00{n} [P] Do\n" for n in (1, 2, 3)) + f"- [ ] T004 [P] Last {words}\n"
    assert needs(text)["T004"] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1. [ ] S3 bucket\n2. [X] S3 policy\n3) [] Docs\n", {"1": "", "2": "1", "3": "1 2"}),
        ("* [ ] [P] A\n* [ ] [P] B\n+ [ ] [P] C (depends on 1)\n", {"1": "", "2": "", "3": "1"}),
        ("- Area\n    - [ ] A\n        - [ ] inner\n    - [ ] B\n", {"1": "", "2": "1"}),
        ("- [ ] 1.1 A\n- [ ] 1.10 B\n- [link](x)\n- [x](y)\n", {"1.1": "", "1.10": "1.1"}),
        ("-\xa0[\xa0]\xa0T1 A\n- [ ] \x1b[1mT2 B\n", {"T1": "", "T2": "T1"}),
        ("- [ ] T1 A (depends on T2)\n- [ ] T2 B\n", {"T1": "T2", "T2": ""}),
        (
            "- [ ] [T1] A\n- [ ] TXXX B\n- [ ] TXXX C\n",
            {"T1": "", "line-2": "T1", "line-3": "line-2"},
        ),
    ],
)
def test_other_checklists(text, expected):
    assert needs(text) == expected


# In each, § stands where Ramet adds a box, and [?] for a box that it ticks.
NAMED = {
    "headings": """\
## Phase 1
### T001 [DONE] Dig
### §T002 [P]: Sow
In `beds.txt`.
#### Hints
- T001 has made the beds.
### [?] T003 [P] Water
**Dependencies**: T001
## Acceptance
### T002 (Sowing)
- [ ] It grows
""",
    "steps": """\
### Task 1: Dig
**Status**: Complete
### Task 2: [P] Sow
- [x] Step 1: Buy seeds
- [?] Step 2: Scatter them
### §Task 3: [P] Water
Depends on Task 1.
""",
    "bullets": """\
T001-T003 make a garden.

* **[X] T001**: Dig
* T009 was dropped
## Later
* **§T002**: [P] Sow
* **§T003**: [P] Water

## Notes
- T002: Wait for rain
- T010: Dropped too
""",
    "table": """\
| ID | Task | Done |
|---|---|---|
| T001 | Dig | ✅ |
| T002 | [P] Sow seed[] | [?] |
| §T003 | [P] Water | |
""",
    "groups": """\
## Task 1: Beds
### ~~T001 Dig~~
### Task 2: Plants
- [?] T002 [P] Sow
- [?] T003 [P] Water
""",
    "fenced": "````md\n- [x] T1 Dig\n- [?] T2 [P] Sow\n- [?] T3 [P] Water\n````\n",
}


@pytest.mark.parametrize("shape", NAMED)
def test_tasks_need_not_be_items_with_a_box(shape):
    text = NAMED[shape].replace("§", "").replace("[?]", "[ ]")
    dig, sow, water = parse_plan(text, "plan").tasks

    assert (dig.done, sow.done, water.done) == (True, False, False)
    assert sow.needs == water.needs == (dig.id,)
    assert sow.title.startswith("Sow") and water.title == "Water" and "Water" not in sow.text
    after = ticked(text.encode(), "plan", None, {sow.key, water.key}).decode()
    assert after == NAMED[shape].replace("§", "[x] ").replace("[?]", "[x]")
    assert [it.done for it in parse_plan(after, "plan").tasks] == [True] * 3


def test_one_word_like_an_id_makes_no_task():
    assert needs("- [ ] Train\n- [ ] Test\n## T5 notes\n") == {"1": "", "2": "1"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("# A\n- [ ] T1 A\n- [ ] T1 B\n", 3, "duplicate"),
        ("- [ ] T1 A\n\n- [ ] T2 B (depends on T9)\n", 3, "T9, which is an unknown id"),
        ("\n- [ ] T1 A (depends on T2)\n- [ ] T2 B (depends on T1)\n", 2, "T1 needs T2 needs T1"),
        ("- [ ] T1 A (depends on T1)\n", 1, "cycle"),
        ("Nothing here\n", 1, "no tasks"),
        ('{"tasks": [\n{"id": 1},\n{"id": "1"}]}', 3, "duplicate"),
        ('{"tasks": [\n{"id": 1, "dependencies": ["1.1"]}]}', 2, "unknown id"),
        ('{"tasks": [\n{"id": 1, "dependencies": [1]}]}', 2, "cycle"),
        ('{"tasks": [\n\n{"id": 1,}]}', 3, "not JSON"),
        ('{"tasks": [\n// Soon\n]}', 2, "it has a comment"),
        ('{"a": {"tasks": [{"id": 1}]}, "b": {"tasks": [{"id": 1}]}}', 1, "several tags"),
        ('{"tasks": ' + "[" * 100_000, 1, "too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_refused_with_its_line(text, line, cause):
    with pytest.raises(InvalidInput, match=f"plan:{line}: .*{cause}"):
        parse_plan(text, "plan")


def test_task_master_folds_subtasks_and_leaves_out_what_is_deferred(prepare):
    prepared = prepare(json.dumps(TASK_MASTER))

    assert [(job.id, job.needs) for job in prepared.assignments] == [("2", []), ("2.5", ["2"])]
    assert "Subtask 1 (done): Read" in prepared.assignments[0].brief
    assert "Subtask 2 (after 2.1): Write" in prepared.assignments[0].brief
    assert prepared.warnings == ["Left out, since they need a deferred task: 4"]
    assert [it["done"] for it in prepared.to_dict()["tasks"]] == [True, *[False] * 4]


def test_task_master_follows_the_needs_of_subtasks_unless_they_form_a_cycle(prepare):
    def task(name, *subtasks):
        return {"id": name, "subtasks": [{"id": n, **it} for n, it in enumerate(subtasks, 1)]}

    tasks = [
        task(1, {"dependencies": ["2.1"]}, {"dependencies": [1, "9.9"]}),
        task(2, {}, {"dependencies": ["1.2", 1]}),
        task(3, {"status": "done", "dependencies": ["1.1"]}, {"dependencies": [1]}),
        task(4, {"dependencies": ["3.1", 2]}),
    ]
    prepared = prepare(json.dumps(tasks))

    assert [job.needs for job in prepared.assignments] == [["2"], [], [], ["2"]]
    [warning] = prepared.warnings
    assert "A subtask of 2 needs task 1" in warning


def test_a_task_does_not_wait_for_a_finished_subtask():
    first = {"id": 1, "dependencies": [2], "subtasks": [{"id": 1, "status": "done"}, {"id": 2}]}
    tasks = [first, {"id": 2, "dependencies": ["1.1"]}, {"id": 3, "dependencies": ["1.2"]}]
    assert needs(json.dumps(tasks)) == {"1": "2", "2": "", "3": "1"}


def test_text_that_no_prompt_can_hold_is_dropped():
    [task] = parse_plan(r'[{"id": "a\u0000", "title": "Cut \ud83d"}]', "plan").tasks
    assert (task.id, task.title) == ("a", "Cut ?")


def test_the_current_tag_is_run_unless_another_is_named(tmp_path):
    (file := tmp_path / "tasks/tasks.json").parent.mkdir()
    file.write_text(json.dumps({tag: {"tasks": [{"id": tag}]} for tag in ("a", "master", "b")}))
    assert prepare_plan(file).plan.tag == "master"
    (tmp_path / "state.json").write_text('{"currentTag": "b"}')
    assert [prepare_plan(file, tag=tag).assignments[0].id for tag in (None, "a")] == ["b", "a"]


def test_groups(prepare):
    def jobs(group):
        return [
            (it.id, it.needs, len(it.tasks)) for it in prepare(SPEC_KIT, group=group).assignments
        ]

    assert jobs("phase") == [("phase-1", [], 2), ("phase-2", ["phase-1"], 5)]
    assert jobs("story")[2:] == [("US1", ["T002", "T003"], 4), ("US2", ["US1"], 1)]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_tick_changes_no_other_byte(codec, end):
    def saved(text):
        return text.replace("\n", end).encode(codec)

    done = re.sub(r"\[ \] (T002|T007|Round)", r"[x] \1", SPEC_KIT)
    assert ticked(saved(SPEC_KIT), "plan", None, {"T001", "T002", "T007"}) == saved(done)

    text = json.dumps({"old": TASK_MASTER, "new": TASK_MASTER}, indent=1, ensure_ascii=False)
    old, new = text.split('"new"')
    new = new.replace('"pending"', '"done"', 1).replace('"in-progress"', '"done"')
    new = new.replace('"id": "2.5"', '"id": "2.5", "status": "done"')
    assert ticked(saved(text), "plan", "new", {"2", "2.5"}) == saved(f'{old}"new"{new}')


PIECES = st.sampled_from([
    "- [ ] ", "- [x] ", "1. [ ] ", "[ ]", "  ", "\t", "\n", "\n", "\n\n", "\r\n", "## ", "> ",
    "T1 ", "T2 ", "T03 ", "\n## T04 ", "\n- T05 ", "[P] ", "[US1] ", "a.py ", "(depends on ", ")",
    "word ", "\f", "```",
])  # fmt: skip


@seed(1)
@given(st.lists(PIECES, max_size=40), st.randoms())
def test_any_checklist_is_read_or_refused_and_ticks_only_what_is_asked(pieces, chance):
    data = ("- [ ] First\n" + "".join(pieces)).encode()
    try:
        tasks = parse_plan(data.decode().replace("\r\n", "\n"), "plan").tasks
    except InvalidInput:
        return
    keys = {task.key for task in tasks if chance.random() < 0.5}
    after = ticked(data, "plan", None, keys).decode()

    again = parse_plan(after.replace("\r\n", "\n"), "plan").tasks
    assert [it.done for it in again] == [it.done or it.key in keys for it in tasks]
    assert re.sub(r"\[[ x]\] ?", "", after) == re.sub(r"\[[ x]\] ?", "", data.decode())
    assert len(after) - len(data) == 4 * sum(
        it.is_open and not it.boxes for it in tasks if it.key in keys
    )
