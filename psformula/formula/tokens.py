"""Formula text as tokens, without its comments."""

import re
from collections.abc import Container
from typing import NamedTuple

from psformula.errors import PsformulaError

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    r"(?P<column>`[^`]*`)"
    rf"|(?P<text>{QUOTED})"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?"
    rf"|(?P<attribute>\.{_NAME})"
    rf"|(?:{_NAME}:::?)?(?P<name>{_NAME})"  # The package in splines::ns is dropped.
    r"|(?P<symbol>%(?:in|/|\*|o)?%|\*\*|//|[<>=!]=|&&|\|\||\S)"
)
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    """`start` and `end` are its place in the text."""

    kind: str
    text: str
    start: int
    end: int


def tokenize(text: str) -> list[Token]:
    return [Token(str(m.lastgroup), m[str(m.lastgroup)], m.start(), m.end()) for m in _TOKEN.finditer(text)]


def closing_bracket(tokens: list[Token], opening: int) -> int | None:
    """The position of the bracket that closes the one at `opening`."""
    depth = 0
    for position in range(opening, len(tokens)):
        depth += (tokens[position].text in OPENING) - (tokens[position].text in CLOSING)
        if depth == 0:
            return position
    return None


def outside_brackets(tokens: list[Token]) -> list[str]:
    """The text of the tokens that no bracket encloses."""
    depth, found = 0, []
    for token in tokens:
        depth += token.text in OPENING
        found += [token.text] if depth == 0 else []
        depth -= token.text in CLOSING
    return found


def without_comments(formula: str, columns: Container[str]) -> str:
    """The formula on one line. Stata's ``a#b`` would pass for a comment, and is refused."""

    def removed(match: re.Match[str]) -> str:
        if not match["comment"]:
            return match[0]
        follows_a_term = re.search(r"[\w)`][ \t]*\Z", formula[: match.start()])
        crossed = re.match(rf"##?\s*([ic]\.)?({_NAME})\s*(?:$|[+#])", match["comment"])
        if follows_a_term and crossed and (crossed[1] or crossed[2] in columns):
            raise PsformulaError(
                "In a formula, # starts a comment, and this looks like Stata's interaction.",
                f"Found {match['comment']!r}.",
                "Write a:b for a#b, a*b for a##b, factor(g) for i.g and I(x^2) for c.x#c.x.",
            )
        return ""

    return re.sub(r"\s*[\r\n]\s*", " ", re.sub(rf"{QUOTED}|(?P<comment>#[^\r\n]*)", removed, formula))
