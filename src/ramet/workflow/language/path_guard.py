"""Where an empty value would aim a command at another directory, as in `rm -rf ${DIR}/`."""

from ramet.workflow.language.inner_shell import inner_place, place_of
from ramet.workflow.language.shell_syntax import INERT, Quoting, Walker
from ramet.workflow.language.variables import Reference

_ONLY_LOOKING = frozenset({"echo", "printf", "[", "[[", "test", "case"})


def needs_value(walker: Walker, reference: Reference, quoting: Quoting, known: bool = True) -> bool:
    """A name that is not `known` to the workflow is guarded only where a shell expands it."""
    inner = inner_place(walker, len(reference.source), quoting)
    place = inner or place_of(walker, quoting)
    if place.command is None or (not known and quoting in INERT and place.quoting in INERT):
        return False
    end = walker.position + len(reference.source)
    before = place.before.rstrip("\"'")[-1:]
    after = walker.text[end : end + 16].lstrip("\\\"'")[:1].strip(" \t\n;&|<>)")
    programs = [word.strip("\\\"'").rpartition("/")[2] for word in place.command.words]
    if not place.command.redirecting:
        if programs and programs[0] in _ONLY_LOOKING:
            return False
        if programs[:1] == ["cd"]:
            return not before and after in ("", "/")
        if "rm" in programs:
            return before in ("", "/") and after in ("", "/", "*", "$") and bool(before or after)
    # A script's `$GOPATH/bin` is its own affair; braces suggest a workflow's variable.
    return (known or reference.braced) and before in ("", "=") and after == "/"
