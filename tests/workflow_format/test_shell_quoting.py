"""Scripts are rendered and then run by real dash and bash."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.workflow.language.shell import render_script
from ramet.workflow.language.values import Words
from ramet.workflow.language.variables import Scope
from support.repos import require

HOSTILE = [
    *("a b", "it's", "$(touch x)", "-rf", "日本語", "`touch x`", '"; touch x; "', "'; touch x; '"),
    *("*", "", " ", "\\", "a\\nb", "a\nEOF\ntouch x\n", "${v}", "$HOME", "~", "{a,b}", "}", ")"),
    *("#", "\t", "!!", "a[$(touch x)]", "\x01\x7f", "\udc81\udc88", "@@RAMET_END", "a\\\nb", "&"),
]
# Each prints the value between brackets.
CONTEXTS = [
    "printf %s \\[${v}]",
    "printf %s \\[$v]",
    'printf %s "[${v}]"',
    "printf %s '[${v}]'",
    "printf %s '[$v]'",
    "printf %s '['${v}\"]\"",
    "printf '[%s]' ${v}",
    'echo "[${v}]"',
    "echo '[${v}]'",
    'x=${v}; printf %s "[$x]"',
    'export x=${v}; printf %s "[$x]"',
    'printf %s "$(printf %s "[${v}]")"',
    "printf %s \"$(printf %s '[${v}]')\"",
    'printf %s "$(printf "[%s]" ${v})"',
    "printf %s \"`printf '[%s]' ${v}`\"",
    'printf %s "`printf %s \\"[${v}]\\"`"',
    'x=`y=\\`printf \'[%s]\' ${v}\\`; printf %s "$y"`; printf %s "$x"',
    "printf '[%s]' ${nothing:-${v}}",
    "printf '[%s]' ${nothing:-'${v}'}",
    'printf %s "[${nothing:-${v}}]"',
    'printf %s "[${nothing:-"${v}"}]"',
    "printf '[%s]' ${missing.field:-${v}}",
    "printf '[%s]' ${v%nothing}",
    "printf '[%s]' ${o.field}",
    "printf '[%s]' ${o.list[0]}",
    'x="-${v}"; printf \'[%s]\' "${v}${x#-${v}}"',
    "cat <<EOF\n[${v}]\nEOF",
    "cat <<EOF\n[${nothing:-${v}}]\nEOF",
    "cat <<EOF\n$(printf '[%s]' ${v})\nEOF",
    "cat <<'EOF'\n[${v}]\nEOF",
    'cat <<"EOF" | cat\n[$v]\nEOF',
    "cat <<\\EOF\n[${v}]\nEOF",
    "cat <<-'A B'\n\t[${v}]\n\tA B",
    "cat <<A >/dev/null; cat <<'B'\nit's\nA\n[${v}]\nB",
    "printf %s \"$(cat <<'EOF'\n[${v}]\nEOF\n)\"",
    "# it's a comment, with ${v} and ${no.such}\nprintf '[%s]' ${v} # \" ${v}",
    "printf %s \"$(case a in a) printf '[%s]' ${v};; (b) :;; esac)\"",
    "printf %s \"$( (case a in a) :;; esac); printf '[%s]' ${v})\"",
    "case ${v} in ${v}) printf '[%s]' ${v};; esac",
    "for x in ${v}; do printf '[%s]' \"$x\"; done",
    "f() { printf '[%s]' \"$1\"; }; f ${v}",
    ": a#b \\' $((1 << 2)) $# ${#HOME}; printf '[%s]' \\\n ${v}",
    'sh -c \'printf "[%s]" "$1"\' sh ${v}',
    "sh -c 'printf \"[%s]\" ${v}'",
    "sh -ec 'printf %s \"[${v}]\"'",
    "sh -c \"printf %s '[${v}]'\"",
    'env A=1 /bin/sh -c "printf %s \\"[${o.field:-${v}}]\\""',
    "sh -e <<'END'\n# it's code\nprintf '[%s]' ${v}\nEND",
    'sh <<END\nprintf %s "[${v}]"\nEND',
    "eval printf \"'[%s]'\" ${v}",
    "eval \"printf '[%s]' ${v|quote}\"",
]
WRAPPERS = [
    "{}",
    "( {}\n)",
    "if true; then {}\nfi",
    'printf %s "$( {}\n)"',
    "case x in y) ;; x) {}\n;; esac",
    'printf %s "${{nothing:-$( {}\n)}}"',
]


@pytest.fixture(params=["dash", "bash", "bash --posix"])
def shell(request):
    program, *options = request.param.split()
    require(program)
    return [shutil.which(program), *options]


def run(shell, script, variables=None, check=True, **scope):
    env = {"PATH": os.environ["PATH"], "HOME": "/nowhere", "LC_ALL": "C.UTF-8"}
    env |= scope.get("exported", {})
    code = render_script(script, Scope(variables or {}, process_env=env, **scope))
    done = subprocess.run([*shell, "-c", code], env=env, capture_output=True)
    assert not check or done.returncode == 0, (code, done.stderr)
    return os.fsdecode(done.stdout) if check else done


def holding(value):
    return {"v": value, "o": {"field": value, "list": [value]}}


def test_hostile_values_arrive_unchanged_in_every_context(shell):
    Path("a file for globs to find").touch()
    script = "\nprintf '\\0'\n".join(CONTEXTS)
    for value in HOSTILE:
        printed = [it.removesuffix("\n") for it in run(shell, script, holding(value)).split("\0")]
        assert dict(zip(CONTEXTS, printed, strict=True)) == dict.fromkeys(CONTEXTS, f"[{value}]")
    assert not Path("x").exists()


values = st.lists(
    st.sampled_from(HOSTILE) | st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    max_size=3,
).map("".join)


@settings(max_examples=60)
@given(values, st.sampled_from(CONTEXTS), st.lists(st.sampled_from(WRAPPERS), max_size=3))
def test_any_value_in_any_nesting(shell, value, script, wrappers):
    for wrapper in wrappers:
        script = wrapper.format(script)
    assert run(shell, script, holding(value)).removesuffix("\n") == f"[{value}]"


PIECES = [
    *"'\"`\\$(){}#;\n <",
    "<<E\n",
    "<<'E'\n",
    "\nE\n",
    "$(",
    "$((",
    "))",
    "${",
    "echo ",
    "${v}",
]
soup = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=400)
@given(soup)
def test_a_value_never_enters_the_text_of_any_script(script):
    try:
        code = render_script(script, Scope({"v": "SENTINEL"}))
    except InvalidInput as refusal:
        assert "arithmetic" in refusal.message
    else:
        assert "SENTINEL" not in code.removeprefix("__ramet_0=SENTINEL; ")


@settings(max_examples=400)
@given(soup | st.text())
def test_a_script_without_workflow_variables_is_left_alone(script):
    if "." not in script and "|" not in script and "/" not in script:
        assert render_script(script, Scope({})) == script


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*"\\`'\"\n\té(", "$x", "$(id)", "${y}", "EO"])).map("".join))
@example("trailing\\")
def test_the_rest_of_a_quoted_here_document_stays_literal(shell, text):
    script = f"cat <<'EOF'\n{text}\n${{v}}{text}\nEOF\necho after"
    assert run(shell, script, {"v": "1"}) == f"{text}\n1{text}\nafter\n"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("echo a b | awk '{print $2}'", "b"),
        ("x='1 2'; printf '<%s>' $x", "<1><2>"),
        ("for item in p q; do printf $item; done", "pq"),
        ("printf %s ${item}; item=own; printf %s $item ${item}", "a bownown"),
        ("echo item=${item} 'item=$item'", "item=a b item=a b"),
        (": --arg item; echo '{a: $item, b: ${item}}'", "{a: $item, b: a b}"),
        ("touch 'a b-1.json'; echo ${item}-*.json", "a b-1.json"),
        ('echo \\${item} "\\$item"', "${item} $item"),
        ("echo '${error.code} ${{ os }} ${HOME}'", "${error.code} ${{ os }} ${HOME}"),
        ("sh -c 'for item in p q; do printf $item; done'", "pq"),
        ('sh -c "${task}"; eval ${task}; sh -c "${task|raw} c"', "a\na\na c"),
        ("echo ${HOME:-x} ${env.HOME} '${env:HOME}'", "/nowhere /nowhere /nowhere"),
        ("echo $(( ${n} * 2 + $n )) $(( ${no.such:-4} ))", "-21 4"),
        ('echo "$${n}" ${#item} ${item% b} ${item:+set}${item.no:+x}', "$-7 3 a set"),
        ("printf '<%s>' ${item:-${no.such}} ${no.such:-x y} '${item.no:-x y}'", "<a b><x><y><x y>"),
        ("printf '<%s>' ${files} \"${files}\" ${files:*.md}", "<a b.py><c.md><a b.py c.md><c.md>"),
        ('printf "<%s>" "$1" "$2"; f() { echo $1; }; f own', "<x y><>own"),
    ],
)  # fmt: skip
def test_the_shell_keeps_what_is_its_own(shell, script, printed):
    variables = {"item": "a b", "n": -7, "files": Words(["a b.py", "c.md"]), "ARG_1": "x y"}
    variables["task"] = "true; echo a"
    assert run(shell, script, variables).removesuffix("\n") == printed


def test_only_env_text_that_the_author_wrote_is_split(shell):
    exported = {"FLAGS": "-a -b", "GIVEN": "c d"}
    script = "printf '<%s>' $FLAGS ${FLAGS} $GIVEN '$FLAGS'"
    printed = run(shell, script, exported=exported, literal={"FLAGS"})
    assert printed == "<-a><-b><-a -b><c d><-a -b>"


def test_bash_only_quoting():
    require("bash")
    script = "printf %s $'\\'${v}\\t'; cat <<<${v}; a=(${v}); echo ${#a[@]}"
    assert run(["bash"], script, {"v": "a\\n '"}) == "'a\\n '\ta\\n '\n1\n"


@pytest.mark.parametrize(
    "script",
    ["echo $((${v}))", 'echo $(("$v"))', "(( ${v} ))", "echo $[${v}]", "echo ${x:${v}}",
     "echo ${a[${v}]}", "echo $((${no:-${v}}))", "echo $((${v%x}))", "cat <<E\n$((${v}))\nE"],
)  # fmt: skip
def test_arithmetic_takes_only_whole_numbers(script):
    with pytest.raises(InvalidInput, match="arithmetic"):
        render_script(script, Scope({"v": "a[$(touch x)]"}))


# `rm` is a function here, so a guard that fails removes nothing.
DANGEROUS = [
    "rm -rf ${X}/",
    "rm -rf $X/*",
    'rm -rf "${X}"/*',
    'rm -rf "${X}/a"',
    "rm -rf build/${X}",
    "rm -rf ${X}*",
    "true && command_prefix rm -rf ${X}/a",
    "D=${X}/a; rm -rf $D",
    "cd ${X} && rm -rf *",
]
FAKES = 'rm() { echo REMOVED; }; command_prefix() { "$@"; }\n'


@pytest.mark.parametrize("script", DANGEROUS)
def test_a_lost_variable_never_shortens_a_path(shell, script):
    done = run(shell, FAKES + script, check=False)
    assert done.returncode and not done.stdout and b"X: has no value" in done.stderr
    for scope in (Scope({"X": ""}), Scope({"X": None}), Scope({}, declared={"X"})):
        with pytest.raises(InvalidInput, match=r"is empty|has no value"):
            render_script(script, scope)
    assert run(shell, FAKES + script, {"X": "."}) == "REMOVED\n"


@pytest.mark.parametrize(
    "script", ["sh -c 'ls -d ${X}/'", 'sh -c "ls -d \\"${X}\\"/"', "sh <<'E'\nls -d ${X}/\nE"]
)
def test_the_guard_reaches_into_a_second_shell(shell, script):
    done = run(shell, script, check=False)
    assert done.returncode and b"X: has no value" in done.stderr
    with pytest.raises(InvalidInput, match="is empty"):
        render_script(script, Scope({"X": ""}))
    assert run(shell, script, {"X": "."}) == "./\n"


def test_harmless_uses_of_empty_variables_pass(shell):
    script = 'echo "${E}/a" ${U}/b; [ -d "${U}/bin" ]; : ${E:-}/c $U/d; rm -f x${E}.txt ${E}'
    assert run(shell, FAKES + script, {"E": ""}) == "/a /b\nREMOVED\n"


@pytest.mark.parametrize(
    "script", ["echo ${item.nme}", "echo '${item.nme}'", "echo $(: ${item.nme})"]
)
def test_a_missing_field_is_refused_with_a_suggestion(script):
    with pytest.raises(InvalidInput, match="has no value") as refusal:
        render_script(script, Scope({"item": {"name": "a"}}))
    assert "Did you mean 'name'?" in refusal.value.hint


def test_nul_and_endless_nesting_are_refused():
    with pytest.raises(InvalidInput, match="NUL"):
        render_script("echo ${v}", Scope({"v": "a\0b"}))
    with pytest.raises(InvalidInput, match="nested too deeply"):
        render_script("$(echo " * 5000, Scope({}))
