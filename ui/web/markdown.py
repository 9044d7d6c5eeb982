"""An answer as HTML: lists, tables, emphasis and code, and nothing that can run or fetch."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

# Markdown would read 2*3*4 and __init__ as emphasis, and drop characters that the model meant.
LITERAL = re.compile(r"_+|(?<=\w)\*+(?=[\w(])")


def _literal(state: StateInline, silent: bool) -> bool:
    match = LITERAL.match(state.src, state.pos, state.posMax)
    if match:
        if not silent:
            state.pending += match[0]
        state.pos = match.end()
    return bool(match)


# The "zero" preset has every rule off, so links, images and HTML stay text.
_MARKDOWN = MarkdownIt("zero", {"breaks": True})
_MARKDOWN.enable(["newline", "list", "table", "heading", "fence", "backticks", "emphasis"])
_MARKDOWN.inline.ruler.before("emphasis", "literal", _literal)


def render_answer(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
