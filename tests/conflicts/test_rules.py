"""The rules, on text alone."""

import random
import re
import subprocess
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.landing.auto.rules import merge_file
from ramet.landing.auto.text import Unsettled


def merge(path, *versions):
    return [it.decode() for it in merge_file(path, *(it.encode() for it in versions))]


def versions(template):
    """`«base¦ours¦theirs»` marks where the three differ."""
    return [re.sub("«(.*?)¦(.*?)¦(.*?)»", f"\\{n}", template, flags=re.S) for n in (1, 2, 3)]


SETTLED = {
    "sorted imports": (
        "a.py",
        "import a\n«¦import m\nimport re\n¦import b\nimport re\n»import z\n",
        "import a\nimport b\nimport m\nimport re\nimport z\n",
    ),
    "names of an import": ("a.py", "from m import a, «¦d, ¦c, »z\n", "from m import a, c, d, z\n"),
    "first names of an import": ("a.py", "from m import «¦b, ¦a, »z\n", "from m import a, b, z\n"),
    "parameters": ("a.py", "def f(a«¦, b=1¦, c=2»): ...\n", "def f(a, b=1, c=2): ...\n"),
    "first parameters": ("a.py", "def f(«¦b=1¦c=2»): ...\n", "def f(b=1, c=2): ...\n"),
    "the order that parses": ("a.py", "def f(a«¦, b=1¦, c»): ...\n", "def f(a, c, b=1): ...\n"),
    "a default and a parameter": ("a.py", "def f(a«¦=1¦, b=2»): ...\n", "def f(a=1, b=2): ...\n"),
    "a comment and a name": ("a.py", "import a«¦  # noqa¦, b»\n", "import a, b  # noqa\n"),
    "parts of a line": ("a.py", "f(«1¦2¦1», «3¦3¦4»)\n", "f(2, 4)\n"),
    "a removed and a new entry": ("a.py", "x = [a«, b¦¦, b, c»]\n", "x = [a, c]\n"),
    "conditions": ("a.py", "if a«¦ and b¦ and c»:\n    f()\n", "if a and b and c:\n    f()\n"),
    "a call that one side spreads": (
        "a.py",
        "f(«a, b¦\n    a,\n    b,\n    c,\n¦a, b, d»)\n",
        "f(\n    a,\n    b,\n    c,\n    d,\n)\n",
    ),
    "a call that one side only spreads": (
        "a.py",
        "f(«a, b¦\n    a,\n    b,\n¦a, b, d»)\n",
        "f(\n    a,\n    b,\n    d,\n)\n",
    ),
    "a statement goes before a new function": (
        "a.py",
        "def f():\n    a()\n«¦    b()\n\n\ndef g():\n    pass\n¦    c()\n»",
        "def f():\n    a()\n    b()\n    c()\n\n\ndef g():\n    pass\n",
    ),
    "functions with the same decorator": (
        "a.py",
        "«¦@d\ndef a():\n    pass\n\n¦@d\ndef b():\n    pass\n\n»@d\ndef z():\n    pass\n",
        "@d\ndef a():\n    pass\n\n@d\ndef b():\n    pass\n\n@d\ndef z():\n    pass\n",
    ),
    "a block that one side indents": (
        "a.py",
        "«a()\nb(1)¦with lock:\n    a()\n    b(1)¦a()\nnew()\nb(2)»\n",
        "with lock:\n    a()\n    new()\n    b(2)\n",
    ),
    "a JavaScript import": (
        "a.ts",
        "import { a«¦, c¦, b» } from './m';\n",
        "import { a, b, c } from './m';\n",
    ),
    "an object without a last comma": (
        "a.js",
        "x = {\n  a: 1«¦,\n  b: 2¦,\n  c: 3»\n};\n",
        "x = {\n  a: 1,\n  b: 2,\n  c: 3\n};\n",
    ),
    "tests that end alike": (
        "a.js",
        "it('a', () => {\n  ok();\n});\n«¦\nit('b', () => {\n  ok();\n});\n"
        "¦\nit('c', () => {\n  ok();\n});\n»",
        "it('a', () => {\n  ok();\n});\n\nit('b', () => {\n  ok();\n});\n"
        "\nit('c', () => {\n  ok();\n});\n",
    ),
    "a union type": ("a.ts", "type T = 'a'«¦ | 'b'¦ | 'c'»;\n", "type T = 'a' | 'b' | 'c';\n"),
    "Go imports and cases": (
        "a.go",
        'import (\n\t"fmt"\n«¦\t"sort"\n¦\t"os"\n»)\n\nfunc f() {\n\tswitch x {\n\tcase 1:\n'
        "\t\treturn\n«¦\tcase 2:\n\t\treturn\n¦\tcase 3:\n\t\treturn\n»\t}\n}\n",
        'import (\n\t"fmt"\n\t"os"\n\t"sort"\n)\n\nfunc f() {\n\tswitch x {\n\tcase 1:\n'
        "\t\treturn\n\tcase 2:\n\t\treturn\n\tcase 3:\n\t\treturn\n\t}\n}\n",
    ),
    "Go imports that become a block": (
        "a.go",
        'package a\n\nimport «"fmt"¦(\n\t"fmt"\n\t"sort"\n)¦(\n\t"fmt"\n\t"os"\n)»\n',
        'package a\n\nimport (\n\t"fmt"\n\t"os"\n\t"sort"\n)\n',
    ),
    "Go requirements": (
        "go.mod",
        "module m\n«¦\nrequire x.io/a v1.0.0\n¦\nrequire x.io/b v1.0.0\n»",
        "module m\n\nrequire x.io/a v1.0.0\n\nrequire x.io/b v1.0.0\n",
    ),
    "Rust derives and tests": (
        "a.rs",
        "#[derive(Debug«¦, Clone¦, Eq»)]\nstruct S;\n"
        "«¦\n#[test]\nfn a() {}\n¦\n#[test]\nfn b() {}\n»",
        "#[derive(Debug, Clone, Eq)]\nstruct S;\n\n#[test]\nfn a() {}\n\n#[test]\nfn b() {}\n",
    ),
    "a Rust use that becomes a list": (
        "a.rs",
        "use m::«A¦{A, C}¦{A, B}»;\n",
        "use m::{A, B, C};\n",
    ),
    "a Rust test module on both sides": (
        "a.rs",
        "fn f() {}\n«¦#[cfg(test)]\nmod t {\n    use super::*;\n    fn a() {}\n}\n"
        "¦#[cfg(test)]\nmod t {\n    use super::*;\n    fn b() {}\n}\n»",
        "fn f() {}\n#[cfg(test)]\nmod t {\n    use super::*;\n    fn a() {}\n    fn b() {}\n}\n",
    ),
    "Go steps that are checked alike": (
        "a.go",
        "func f() {\n«¦\terr = a()\n\tif err != nil {\n\t\treturn\n\t}\n"
        "¦\terr = b()\n\tif err != nil {\n\t\treturn\n\t}\n»}\n",
        "func f() {\n\terr = a()\n\tif err != nil {\n\t\treturn\n\t}\n"
        "\terr = b()\n\tif err != nil {\n\t\treturn\n\t}\n}\n",
    ),
    "a new import of one module": (
        "a.js",
        "«¦import { a, c } from 'm';\n¦import { a, b } from 'm';\n»f();\n",
        "import { a, b, c } from 'm';\nf();\n",
    ),
    "callbacks": (
        "a.js",
        "f();\n«¦on(() => a());\n¦on(() => b());\n»",
        "f();\non(() => a());\non(() => b());\n",
    ),
    "ignored files": (".gitignore", "a\n«¦b\nx/\n¦c\nx/\n»", "a\nb\nc\nx/\n"),
    "sentences": ("a.md", "It runs.«¦ It logs.¦ It stops.»\n", "It runs. It logs. It stops.\n"),
    "sorted JSON keys": (
        "a.json",
        '{\n  "a": 1«¦,\n  "c": 3¦,\n  "b": 2»\n}\n',
        '{\n  "a": 1,\n  "b": 2,\n  "c": 3\n}\n',
    ),
    "the same new JSON table": (
        "a.json",
        '{\n  "n": 1«¦,\n  "d": {\n    "a": 1\n  }¦,\n  "d": {\n    "b": 2\n  }»\n}\n',
        '{\n  "n": 1,\n  "d": {\n    "a": 1,\n    "b": 2\n  }\n}\n',
    ),
    "an empty JSON table": (
        "a.json",
        '{\n  "d": {«¦\n    "a": 1\n  ¦\n    "b": 2\n  »}\n}\n',
        '{\n  "d": {\n    "a": 1,\n    "b": 2\n  }\n}\n',
    ),
    "JSON objects in a list": (
        "a.json",
        '[\n  {\n    "n": 1\n  }«¦,\n  {\n    "n": 2\n  }¦,\n  {\n    "n": 3\n  }»\n]\n',
        '[\n  {\n    "n": 1\n  },\n  {\n    "n": 2\n  },\n  {\n    "n": 3\n  }\n]\n',
    ),
    "JSON on one line": ("a.json", '{"a":1«¦,"b":2¦,"c":3»}', '{"a":1,"b":2,"c":3}'),
    "a TOML list": (
        "a.toml",
        'd = [«¦\n    "a>=1",\n¦\n    "b>=1",\n»]\n',
        'd = [\n    "a>=1",\n    "b>=1",\n]\n',
    ),
    "a TOML key goes before a new table": (
        "a.toml",
        "[t]\nx = 1\n«¦\n[u]\na = 1\n¦y = 2\n\n[u]\nb = 1\n»",
        "[t]\nx = 1\ny = 2\n\n[u]\na = 1\nb = 1\n",
    ),
    "TOML tables in a list": (
        "a.toml",
        "x = 1\n«¦[[b]]\nn = 1\ne = 0\n¦[[b]]\nn = 2\ne = 0\n»",
        "x = 1\n[[b]]\nn = 1\ne = 0\n[[b]]\nn = 2\ne = 0\n",
    ),
    "YAML steps and keys": (
        "a.yml",
        "s:\n  - run: a\n«¦  - run: b\nenv:\n  A: 1\n¦  - run: c\nenv:\n  B: 1\n»",
        "s:\n  - run: a\n  - run: b\n  - run: c\nenv:\n  A: 1\n  B: 1\n",
    ),
    "a changelog's new section": (
        "CHANGELOG.md",
        "# Log\n\n«¦## Next\n\n### Added\n\n- a\n\n¦## Next\n\n### Added\n\n- b\n\n### Fixed\n\n"
        "- c\n\n»## 1.0\n\n### Added\n\n- z\n",
        "# Log\n\n## Next\n\n### Added\n\n- a\n- b\n\n### Fixed\n\n- c\n\n"
        "## 1.0\n\n### Added\n\n- z\n",
    ),
    "an underlined section": (
        "CHANGES.rst",
        "«¦Next\n----\n\n- a\n\n¦Next\n----\n\n- b\n\n»1.0\n---\n\n- z\n",
        "Next\n----\n\n- a\n- b\n\n1.0\n---\n\n- z\n",
    ),
    "a changelog's placeholder": ("NEWS.md", "# Next\n«Nothing.¦- a¦- b»\n", "# Next\n- a\n- b\n"),
    "rows of a table": ("a.md", "| a |\n«¦| b |\n¦| c |\n»", "| a |\n| b |\n| c |\n"),
    "words of a sentence": ("a.md", "«A¦The¦A» fox «ran¦ran¦sat».\n", "The fox sat.\n"),
    "words in a Makefile": ("Makefile", "all: a«¦ b¦ c»\n", "all: a b c\n"),
    "CRLF, a BOM and no last line end": (
        "a.txt",
        "\ufeffa«¦\r\nb¦\r\nc»",
        "\ufeffa\r\nb\r\nc",
    ),
    "a new module on both sides": (
        "a.py",
        "«¦def a(): ...\n¦def b(): ...\n»",
        "def a(): ...\ndef b(): ...\n",
    ),
    "a last statement and a new function": (
        "a.go",
        "func A() {\n«¦\tb()\n¦\tc()\n»\treturn\n}\n"
        "«¦\nfunc B() {\n\treturn\n}\n¦\nfunc C() {\n\treturn\n}\n»",
        "func A() {\n\tb()\n\tc()\n\treturn\n}\n"
        "\nfunc B() {\n\treturn\n}\n\nfunc C() {\n\treturn\n}\n",
    ),
    "a match arm and a block further out": (
        "a.rs",
        "fn a() {\n  match x {\n    A => 1,\n«¦    B => 2,\n¦    C => 3,\n»  }\n}\n"
        "«¦fn b() {\n    b();\n}\n¦fn c() {\n    c();\n}\n»",
        "fn a() {\n  match x {\n    A => 1,\n    B => 2,\n    C => 3,\n  }\n}\n"
        "fn b() {\n    b();\n}\nfn c() {\n    c();\n}\n",
    ),
    "calls of a chain": (
        "a.js",
        "x\n  .a()«;¦\n  .b();¦\n  .c();»\n",
        "x\n  .a()\n  .b()\n  .c();\n",
    ),
    "constants that end with a semicolon": (
        "E.java",
        "enum E {\n  A«;¦,\n  B;¦,\n  C;»\n}\n",
        "enum E {\n  A,\n  B,\n  C;\n}\n",
    ),
    "continued lines": ("Makefile", "X = a«¦ \\\n  b¦ \\\n  c»\n", "X = a \\\n  b \\\n  c\n"),
    "fields on one line": ("a.ts", "{ a: A«¦; b: B¦; c?: C» }\n", "{ a: A; b: B; c?: C }\n"),
    "attributes": ("a.tsx", '<A a={a}«¦ b={b}¦ c="c"»>\n', '<A a={a} b={b} c="c">\n'),
    "names after a default import": (
        "a.ts",
        "import R«¦, { b }¦, { a }» from 'r';\n",
        "import R, { a, b } from 'r';\n",
    ),
    "conditional sections": (
        "a.c",
        "int a;\n«¦#ifdef B\nint b;\n#endif\n¦#ifdef C\nint c;\n#endif\n»",
        "int a;\n#ifdef B\nint b;\n#endif\n#ifdef C\nint c;\n#endif\n",
    ),
    "the same field": (
        "A.java",
        "class A {\n«¦  private L l;\n  private B b;\n¦  private L l;\n  private C c;\n»}\n",
        "class A {\n  private L l;\n  private B b;\n  private C c;\n}\n",
    ),
    "Go's init functions": (
        "a.go",
        "package a\n«¦func init() { b() }\n¦func init() { c() }\n»",
        "package a\nfunc init() { b() }\nfunc init() { c() }\n",
    ),
}

REFUSED = {
    "one new field": ("A.java", "class A {\n«¦  private int b = 1;\n¦  private int b = 2;\n»}\n"),
    "one new attribute": ("a.html", '<a«¦ id="b"¦ id="c"»>\n'),
    "a value": ("a.py", "x = «1¦2¦3»\n"),
    "parts of a version": ("a.toml", 'v = "«1.2.3¦1.3.3¦1.2.4»"\n'),
    "parts of a bare version": ("a.yml", "v: «1.2.3¦1.3.3¦1.2.4»\n"),
    "a comparison and its bound": ("a.py", "x «< 10¦<= 10¦< 11»\n"),
    "two continuations of a value": ("a.py", "x = 30«¦ * 2¦ + 5»\n"),
    "two values for an argument": ("a.py", "wait(«¦5¦10»)\n"),
    "one new argument": ("a.js", "f({a«¦, b: 1¦, b: 2»});\n"),
    "one new function": ("a.go", "package a\n«¦func F() { a() }\n¦func F() { b() }\n»"),
    "one new method": (
        "a.js",
        "class A {\n«¦  f() {\n    a();\n  }\n¦  f() {\n    b();\n  }\n»}\n",
    ),
    "one new constant": ("a.py", "A = 1\n«¦B = 1\n¦B = 2\n»"),
    "one new key": ("a.json", '{\n  "a": 1«¦,\n  "b": 1¦,\n  "b": 2»\n}\n'),
    "one new key in two places": ("a.yml", "«¦b: 1\n¦»a: 1\n«¦¦b: 2\n»"),
    "one new requirement": ("requirements.txt", "a==1\n«¦b==1\n¦b>=2\n»"),
    "one new requirement in a list": ("a.toml", 'd = ["a"«¦, "b==1"¦, "b==2"»]\n'),
    "one new requirement in a long list": ("a.toml", 'd = [\n«¦  "b==1",\n¦  "b==2",\n»]\n'),
    "one new row": ("a.md", "| a | 1 |\n«¦| b | 1 |\n¦| b | 2 |\n»"),
    "a removed and a changed line": ("a.py", "a()\n«b(1)\n¦¦b(2)\n»c()\n"),
    "a line for a removed function": (
        "a.py",
        "x = 1\n«def f():\n  a()\n¦¦def f():\n  a()\n  b()\n»",
    ),
    "two words for one place": ("a.md", "A «¦red ¦brown »fox.\n"),
    "two blocks around one line": ("a.py", "«f()¦if a:\n    f()¦if b:\n    f()»\n"),
    "a new file": ("a.txt", "«¦one\n¦two\n»"),
    "a binary file": ("a.bin", "\0«¦\na¦\nb»"),
}


@pytest.mark.parametrize("case", SETTLED)
def test_settles(case):
    path, template, expected = SETTLED[case]
    assert merge(path, *versions(template))[0] == expected


@pytest.mark.parametrize("case", REFUSED)
def test_gives_up_on_two_changes_of(case):
    path, template = REFUSED[case]
    base, ours, theirs = versions(template)
    for sides in ((ours, theirs), (theirs, ours)):
        with pytest.raises(Unsettled):
            merge(path, base, *sides)


def test_code_is_offered_in_both_orders_and_prose_in_one():
    texts = versions("a()\n«¦b()\n¦c()\n»")
    assert merge("a.py", *texts) == ["a()\nb()\nc()\n", "a()\nc()\nb()\n"]
    assert merge("a.md", *texts) == ["a()\nb()\nc()\n"]


def test_a_syntax_that_the_checker_does_not_know_is_left_to_the_gate():
    assert merge("a.py", *versions("print 'a'\n«¦b()\n¦c()\n»"))[0] == "print 'a'\nb()\nc()\n"


def edited(rng, lines, side):
    """Random edits, in which every new word is unique."""
    lines = list(lines)
    for number in range(rng.randint(1, 3)):
        word, at = f"{side}{number}", rng.randrange(len(lines))
        line = lines[at]
        lines[at : at + 1] = rng.choice(
            [
                [line, f"{word}({word}x)"],
                [f"{word} = [{word}x]", "", line],
                [line.replace(")", f", {word})", 1)],
                [line.replace("(", f"({word}, ", 1)],
                [re.sub(r"b\d+y", word, line, count=1)],
                [f"if {word} {{", f"  {line}", "}"],
                line.replace("(", "(\n  ").replace(", ", ",\n  ").split("\n"),
                [] if len(lines) > 1 else [line],
            ]
        )
    return lines


def random_versions(seed, size):
    rng = random.Random(seed)
    base = [f"b{n}(b{n}x, b{n}y)" for n in range(size)]
    texts = (base, edited(rng, base, "o"), edited(rng, base, "t"))
    return ["\n".join(lines) + "\n" for lines in texts]


def words(text):
    return Counter(re.findall(r"\b[bot]\d\w*", text))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.integers(0), st.integers(1, 5), st.sampled_from(["a.x", "a.md", "a.sh"]))
def test_a_result_has_exactly_what_was_added_and_not_removed(seed, size, path):
    texts = random_versions(seed, size)
    base, ours, theirs = map(words, texts)
    try:
        results = merge(path, *texts)
    except Unsettled as error:
        assert "would lose" not in str(error)  # The rules must not lean on their last defence.
        return
    for result in results:
        assert words(result) == (ours - base) + (theirs - base) + (base & ours & theirs)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0))
def test_the_rules_agree_with_git_where_that_merges(tmp_path_factory, seed):
    folder, texts = tmp_path_factory.mktemp("merge"), random_versions(seed, 25)
    for name, text in zip("bot", texts, strict=True):
        (folder / name).write_text(text)
    git = subprocess.run(["git", "merge-file", "-p", *"obt"], cwd=folder, capture_output=True)
    if git.returncode == 0:
        assert merge("a.x", *texts) == [git.stdout.decode()]
