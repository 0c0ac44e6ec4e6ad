"""`ramet prompt FILE`: which tags expand, and that every other byte stays."""

import codecs
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.errors import InvalidInput
from ramet.prompt import jsx, prose
from ramet.prompt.expansion import LARGEST_FILE, expand_prompt

TAG = "<GitWorktree />"
SILENT = '<GitWorktree mode="never" />'

INERT_IN_BOTH = [
    "{/* TAG */}",
    "{ /* } it's TAG */ }",
    "{`TAG`}",
    "{`\\` } TAG ${a ? '}`' : `TAG`} TAG`}",
    "{'TAG \\' }'}",
    '{"\\" TAG"}',
    "<Context label='TAG' required silent />",
    '<Ask.Select options={[{ value: "a>", label: `TAG` }]} when=\'=x="<"\' max={5} />',
    "<Step /* TAG */ n='1' // TAG\n>x</Step>",
]
INERT_IN_JSX = [
    "{// TAG\n}",
    "{flag && <b>it's TAG</b>}",
    "{list.map(x => <>{x}'s TAG</>)}",
    "{a < b ? /['}/]/.source : a / 2}",
]
INERT_IN_PROSE = [
    "`TAG`",
    "`` ` TAG ``",
    "<!-- TAG -->",
    "\\TAG",
    "\n```jsx\nTAG\n\n~~~\nTAG\n```\n",
    "\r\n  ~~~~\r\n~~~\r\nTAG\r\n  ~~~~\r\n",
]
TEXT = ["it's", '"', "a < b", "p95 <500", "&amp;", "é", "\r\n", "\n", "<GitWorktrees />", "}"]


def documents(*groups):
    """Pieces of a file, each with whether it is a live tag."""
    inert = [piece.replace("TAG", SILENT) for group in groups for piece in group]
    live = [SILENT, "<GitWorktreeDiff\r\n  mode={'never'}\r\n/>", "<GitWorktree mode={`never`}/>"]
    return st.lists(st.sampled_from([(x, False) for x in inert] + [(x, True) for x in live]))


def check_only_live_tags_go(pieces, source, encoding):
    text = " ".join(piece for piece, _ in pieces)
    expected = " ".join("" if live else piece for piece, live in pieces)
    assert expand_prompt(encoding(text), source) == encoding(expected)


ENCODINGS = st.sampled_from(
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    ]
)


@settings(max_examples=300)
@given(documents(INERT_IN_BOTH, INERT_IN_JSX, TEXT, ["`"]), ENCODINGS)
def test_jsx_files(pieces, encoding):
    check_only_live_tags_go(pieces, "a.prompt", encoding)


@settings(max_examples=300)
@given(documents(INERT_IN_BOTH, INERT_IN_PROSE, TEXT, ["{ x", "\n\n`\n\n", "List<T, U"]), ENCODINGS)
def test_markdown_files(pieces, encoding):
    check_only_live_tags_go(pieces, "a.md", encoding)


@given(st.binary(), st.sampled_from(["a.prompt", "a.txt"]))
def test_any_bytes_without_a_tag_pass_through(data, source):
    assert expand_prompt(b" " + data, source) == b" " + data


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"<>{}/*`'\"\\=$ \n(A", "<A", "/>", "${", TAG])).map("".join))
def test_scanners_end_with_ordered_tags_or_a_known_error(text):
    for scan in (jsx.tags(text), prose.tags(text, {"GitWorktree"})):
        position = 0
        with suppress(jsx.Malformed):
            for tag in scan:
                assert position <= tag.start and text[tag.start] + text[tag.end - 1] == "<>"
                position = tag.end


def branches(output):
    return re.findall(r" branch='?(\S+)/\d{4}-", output.decode(errors="replace"))


@pytest.mark.parametrize("source", ["a.prompt", "a.md"])
def test_branches_carry_the_enclosing_prompts_name(repo, source):
    text = f"""<Uses component="GitWorktree" from="x" />{TAG}
    <Prompt tags={{["a"]}} name="Débug: root &amp; cause" noRole>
      <Prompt name={{"inner"}}><GitWorktree branchPrefix='t' /></Prompt>
      <Prompt name="empty" /><Task>{TAG}</Task>
    </Prompt>{TAG}"""
    for encoding in ("utf-8", "cp1252"):
        output = expand_prompt(text.encode(encoding), source, repo.path)
        assert branches(output) == ["pupt", "t/inner", "pupt/débug-root-cause", "pupt"]
        assert output.startswith(b'<Uses component="GitWorktree" from="x" />\n## Git Worktree')


def test_children_stay():
    text = b'a<GitWorktree mode="never">keep <B/></GitWorktree>b'
    assert expand_prompt(text, "a.prompt") == b"akeep <B/>b"


def test_an_unknown_prop_is_a_warning(messages):
    expand_prompt(b'\n<GitWorktree oncomplete="keep" />', "a.md", notify=messages.append)
    assert messages == [
        "a.md:2: <GitWorktree> has no prop 'oncomplete'. Did you mean 'onComplete'?"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n<GitWorktree mode="nope" />', "a.prompt:2: mode cannot be 'nope'"),
        ("<GitWorktree mode />", "mode cannot be ''"),
        ("<GitWorktree mode={choice} />", "is JavaScript"),
        ("<GitWorktree mode={`${a}`} />", "is JavaScript"),
        ("<GitWorktree {...props} />", "is JavaScript"),
        ('<GitWorktreeCleanup olderThan="soon" />', "not a duration"),
        ("\n\n<GitWorktree mode=auto />", "a.prompt:3: <GitWorktree> is not a complete tag"),
        (f"{{`open {TAG}", "template literal is never closed"),
        (f"{{/* open {TAG}", "comment is never closed"),
        ("{" * 100_000 + TAG, "nest more than 100 deep"),
        ("{(<a b=" * 10_000 + TAG, "nest more than 100 deep"),
        (SILENT * 101, "more than 100 worktree tags"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_with_their_line(text, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        expand_prompt(text.encode(), "a.prompt")


def test_prose_that_never_closes_anything_is_refused():
    with pytest.raises(InvalidInput, match="never closed"):
        expand_prompt(b"<!-- " * 100_000 + TAG.encode(), "a.md")


def test_the_command_expands_a_file_and_its_options_win(repo):
    repo.write({"a.prompt": b"\xef\xbb\xbfbefore\r\n<GitWorktree mode='never' />\r\nafter \xff"})
    assert repo.ramet("prompt", "a.prompt").stdout == "\ufeffbefore\n\nafter \udcff"
    output = repo.ramet("prompt", "a.prompt", "--mode", "auto", "--branch-prefix", "x").stdout
    assert branches(output.encode(errors="replace")) == ["x"]
    assert output.endswith("\n\nafter \udcff")


def test_the_command_without_a_file_and_with_standard_input(repo):
    text = repo.ramet_json("prompt", "--on-complete", "keep", "--worktree-dir", "/trees")["text"]
    assert "tree=/trees/" in text and "### Merge" not in text
    assert repo.ramet("prompt", "-", stdin=f"a{SILENT}b").stdout == "ab"


def test_the_command_refuses_bad_files(repo):
    repo.write({"big.md": b"x" * (LARGEST_FILE + 1)})
    assert "larger than 4 MiB" in repo.ramet("prompt", "big.md", code=2).stderr
    assert repo.ramet_json("prompt", "absent.md", code=2)["code"] == "invalid_payload"
