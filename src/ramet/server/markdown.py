"""An agent's Markdown as a tree that the page can draw without parsing anything.

Only plain formatting is read. HTML, links and images stay the text that the agent wrote, so its
words can neither load anything nor hide where they lead.
"""

from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

Nodes = list[Any]
"""Each is a text, or a list of an HTML tag's name and the nodes in it."""

_LONGEST = 50_000
_PARSER = MarkdownIt("zero").enable(
    ["backticks", "blockquote", "emphasis", "fence", "heading", "list", "newline", "table"]
)


@lru_cache(100)  # The page asks for the same turns again and again while an agent works.
def formatted(text: str) -> Nodes:
    if len(text) > _LONGEST:
        return [["p", text]]
    return _nodes(SyntaxTreeNode(_PARSER.parse(text)))


def _nodes(node: SyntaxTreeNode) -> Nodes:
    inner = [it for child in node.children for it in _nodes(child)]
    match node.type:
        case "root" | "inline":
            return inner
        case "text":
            return [node.content] if node.content else []
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [["code", node.content]]
        case "fence":
            return [["pre", node.content.removesuffix("\n")]]
        case "heading":
            return [["h3", *inner]]
        case "em" | "strong" if "_" in node.markup:  # Far more often a name such as __init__.py.
            return [node.markup, *inner, node.markup]
        case "list_item":
            return [
                ["li", ["span", node.info + node.markup if node.info else "•"], ["div", *inner]]
            ]
        case "ordered_list":  # Its items carry the numbers that the agent gave them.
            return [["ul", *inner]]
        case _:
            return [[node.tag, *inner]]
