"""Walking a shell script, to learn in which quoting each `$` stands.

This is no full parser, and safety does not rest on it: values never enter the script's text.
A misread construct can only give an expansion the wrong quotes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Quoting = Literal["bare", "double", "single", "ansi", "verbatim", "operand", "arithmetic"]
"""`double` includes unquoted here-documents, `verbatim` is a quoted one, and `operand` is the
word in `${x:-word}`."""

INERT: tuple[Quoting, ...] = ("single", "ansi", "verbatim")
"""Where the shell itself expands nothing."""

_WORD_END = frozenset(" \t\n;&|<>()")
_KEYWORDS = frozenset({"!", "{", "do", "elif", "else", "if", "then", "time", "until", "while"})
_DECLARING = frozenset({"declare", "export", "getopts", "local", "read", "readonly", "unset"})
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)
_ORDINARY = re.compile(r"[^\s;&|<>()\\'\"`${}\[\]]+|.", re.DOTALL)
_PARAMETER = re.compile(r"\$\{[#!]?(?:(\w+)|[-@*#?$!])?")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
# A first character that no ordinary line starts with: dash garbles text after a partial match.
_END_MARK = "@@RAMET_END"


@dataclass
class Command:
    """The simple command that is being read."""

    words: list[str] = field(default_factory=list)
    word_start: int = 0
    redirecting: bool = False


class _Heredoc(NamedTuple):
    delimiter: str
    quoted: bool
    strips_tabs: bool
    slot: int
    """Where its operator is in the output."""
    reader: Command


Visitor = Callable[["Walker", Quoting], bool]
"""Called at each `$`. It returns True if it has moved the walker past it."""


class Walker:
    """Copies a script to `out`, and lets a visitor replace what starts at each `$`."""

    def __init__(self, text: str, visit: Visitor, assigned: set[str] | None = None) -> None:
        self.text = text
        self.position = 0
        self.out: list[str] = []
        self.command: Command | None = None
        self.reader: Command | None = None
        """In a here-document, the command that it goes to."""
        self.assigned = set() if assigned is None else assigned
        """The variables that the script sets itself."""
        self._visit = visit

    def script(self) -> str:
        self._commands(nested=False)
        return "".join(self.out)

    def replace(self, length: int, text: str) -> None:
        self.position += length
        self.out.append(text)

    def operand(self, quoting: Quoting) -> None:
        """From the operator of a `${name...}` that stands in `quoting` to past its brace."""
        is_index = re.match(r"\[|:[^-=?+]", self.text[self.position : self.position + 2])
        inner: Quoting = "arithmetic" if quoting == "arithmetic" or is_index else "operand"
        quotes_work = quoting != "double" or self._at("%", "#", "/")
        while self._more() and not self._at("}"):
            if self._at("'") and quotes_work:
                self._single()
            elif self._at('"'):
                self._double(inner)
            elif self._at("${") and not quotes_work:
                self._dollar(inner, within="double")
            else:
                self._expansion(inner)
        self._copy(1)

    def _more(self) -> bool:
        return self.position < len(self.text)

    def _at(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.position)

    def _copy(self, length: int) -> None:
        self.replace(length, self.text[self.position : self.position + length])

    def _line_end(self) -> int:
        end = self.text.find("\n", self.position)
        return len(self.text) if end < 0 else end

    def _commands(self, nested: bool) -> None:
        outer, command = self.command, Command()
        opened: list[str] = []
        heredocs: list[_Heredoc] = []
        while self._more():
            self.command = command
            char = self.text[self.position]
            if char in " \t" or self._at("\\\n"):
                self._copy(2 if char == "\\" else 1)
            elif char == "#":
                self._copy(self._line_end() - self.position)
            elif start := _HEREDOC.match(self.text, self.position):
                heredocs.append(self._heredoc_start(start, command))
            elif char in "<>":
                self._copy(3 if self._at("<<<") else 2 if self._at(">&", "<&", ">|") else 1)
                command.redirecting = True
            elif self._at("((") and command.words in ([], ["for"]):
                self._arithmetic("(", ")")
            elif char in _WORD_END:
                if char == ")" and nested and not opened:
                    break
                if char == "(":
                    opened.append(char)
                elif char == ")" and opened[-1:] == ["("]:
                    opened.pop()
                self._copy(1)
                command = Command()
                while char == "\n" and heredocs:
                    self._heredoc_body(heredocs.pop(0))
            else:
                self._note(self._word(command), command, opened)
        self.command = outer

    def _word(self, command: Command) -> str:
        command.word_start = self.position
        while self._more() and self.text[self.position] not in _WORD_END:
            if self._at("'"):
                self._single()
            elif self._at("$'"):
                self._single("ansi")
            elif self._at('"'):
                self._double()
            else:
                self._expansion("bare")
        return self.text[command.word_start : self.position]

    def _note(self, word: str, command: Command, opened: list[str]) -> None:
        """Follow `case`, whose patterns end in a lone parenthesis, and assignments."""
        words = command.words
        if command.redirecting:
            command.redirecting = False
        elif not words and (assignment := _ASSIGNMENT.match(word)):
            self.assigned.add(assignment[1])
        elif words or word not in _KEYWORDS:
            if words == ["for"] or (words and words[0] in _DECLARING):
                self.assigned.add(word.partition("=")[0])
            elif not words and word == "case":
                opened.append(word)
            elif word == "esac" and words[::2] in ([], ["case", "in"]) and opened[-1:] == ["case"]:
                opened.pop()
            words.append(word)

    def _expansion(self, quoting: Quoting, in_quotes: bool = False) -> None:
        """One escape, expansion or run of ordinary text."""
        if self._at("\\"):
            self._copy(2)
        elif self._at("$"):
            self._dollar(quoting)
        elif self._at("`"):
            self._backticks(in_quotes)
        elif run := _ORDINARY.match(self.text, self.position):
            self._copy(len(run[0]))

    def _dollar(self, quoting: Quoting, within: Quoting | None = None) -> None:
        if self._visit(self, quoting):
            return
        if self._at("$((", "$["):
            self._copy(1)
            self._arithmetic(*("()" if self._at("(") else "[]"))
        elif self._at("$("):
            self._copy(2)
            self._commands(nested=True)
            self._copy(1)
        elif start := _PARAMETER.match(self.text, self.position):
            self._copy(len(start[0]))
            if self._at("=", ":="):
                self.assigned.add(start[1])
            self.operand(within or quoting)
        else:
            self._copy(2 if self._at("$$", "$#") else 1)

    def _single(self, quoting: Quoting = "single") -> None:
        self._copy(2 if quoting == "ansi" else 1)
        while self._more() and not self._at("'"):
            if not (self._at("$") and self._visit(self, quoting)):
                self._copy(2 if quoting == "ansi" and self._at("\\") else 1)
        self._copy(1)

    def _double(self, within: Quoting = "bare") -> None:
        self._copy(1)
        while self._more() and not self._at('"'):
            self._expansion("arithmetic" if within == "arithmetic" else "double", in_quotes=True)
        self._copy(1)

    def _arithmetic(self, opening: str, closing: str) -> None:
        depth = 0
        while self._more():
            depth += self._at(opening) - self._at(closing)
            self._expansion("arithmetic")
            if not depth:
                return

    def _backticks(self, in_quotes: bool) -> None:
        """A body that changes is written as `$(...)`, which needs no second level of escapes."""
        whole = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL).match(self.text, self.position)
        if not whole:
            self._copy(1)
            return
        body = re.sub(r'\\([$`\\"])' if in_quotes else r"\\([$`\\])", r"\1", whole[1])
        changed = Walker(body, self._visit, self.assigned).script()
        end = "\n" if re.search("[#\n]", body) else ""
        self.replace(len(whole[0]), whole[0] if changed == body else f"$( {changed}{end})")

    def _heredoc_start(self, start: re.Match[str], reader: Command) -> _Heredoc:
        quotes = r"""'([^']*)'|"([^"]*)"|\\(.)"""
        delimiter = re.sub(quotes, lambda part: part[part.lastindex or 0], start[2])
        self._copy(len(start[0]))
        return _Heredoc(delimiter, delimiter != start[2], bool(start[1]), len(self.out) - 1, reader)

    def _heredoc_body(self, heredoc: _Heredoc) -> None:
        start, continued, last_line = self.position, False, ""
        while self._more():
            line = self.text[self.position : self._line_end()]
            bare = line.lstrip("\t") if heredoc.strips_tabs else line
            if bare == heredoc.delimiter and not continued:
                last_line = line
                break
            backslashes = len(line) - len(line.rstrip("\\"))
            continued = not heredoc.quoted and backslashes % 2 == 1
            self.position += len(line) + 1
        body = Walker(self.text[start : self.position], self._visit, self.assigned)
        body.reader, closing = heredoc.reader, last_line
        if not heredoc.quoted:
            while body._more():
                body._expansion("double")
        elif body._verbatim():
            # Only an unquoted here-document expands, so it becomes one, with its own text escaped.
            closing = _END_MARK
            while closing in body.text:
                closing += "_"
            self.out[heredoc.slot] = f"<<{'-' * heredoc.strips_tabs}{closing}"
            body.out.append("" if body.text.endswith("\n") else "\n")
        else:
            body.out = [body.text]
        self.out += body.out
        self.replace(len(last_line), closing)
        self._copy(1)

    def _verbatim(self) -> bool:
        """Escape a quoted here-document, and say whether the visitor replaced anything in it."""
        replaced = False
        while self._more():
            if self._at("$") and self._visit(self, "verbatim"):
                replaced = True
            elif self._at("$", "`", "\\"):
                self.replace(1, f"\\{self.text[self.position]}")
            else:
                self._expansion("verbatim")
        return replaced
