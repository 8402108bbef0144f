"""Where the lines of an expression break, and where its parentheses go, in any language."""

from collections.abc import Sequence
from typing import NamedTuple

WIDTH = 100
STEP = "    "
CHOICE, NOT, COMPARISON, UNION, INTERSECTION, SUM, PRODUCT, PREFIX, ATOM = range(9)
"""Precedences, loosest first."""

_Part = tuple[str, "Text", str]
"""A text that may get a line of its own, with what stands before and after it."""


class Text(NamedTuple):
    """An expression on one line, and how it breaks: an opening, indented parts, a closing."""

    flat: str
    precedence: int = ATOM
    parts: Sequence[_Part] = ()
    opening: str = "("
    closing: str = ")"

    def within(self, precedence: int) -> "Text":
        return self if self.precedence >= precedence else bracketed("(", [self])

    def between(self, before: str, after: str, precedence: int) -> "Text":
        flat, _, parts, opening, closing = self.within(ATOM)
        return Text(before + flat + after, precedence, parts, before + opening, closing + after)


def chained(operator: str, precedence: int, operands: Sequence[Text]) -> Text:
    """Floating-point arithmetic is not associative, so a right side keeps its brackets."""
    left = operands[0].within(precedence)
    parts = list(left.parts) if left.precedence == precedence else [("", left, "")]
    parts += [(f"{operator} ", each.within(precedence + 1), "") for each in operands[1:]]
    return Text(joined(parts), precedence, parts)


def bracketed(opening: str, items: Sequence[Text], closing: str = ")") -> Text:
    if len(items) == 1 and items[0].precedence < PREFIX and items[0].opening == "(":
        parts = items[0].parts  # These brackets also serve to break its operators.
    else:
        parts = [("", item, "," if at < len(items) else "") for at, item in enumerate(items, 1)]
    return Text(opening + joined(parts) + closing, ATOM, parts, opening, closing)


def joined(parts: Sequence[_Part]) -> str:
    return " ".join([before + text.flat + after for before, text, after in parts])


def laid_out(indent: str, before: str, text: Text, after: str = "") -> list[str]:
    """One line if that fits. Or else the parts are indented: on one line, or on one each."""
    line, inner = indent + before + text.flat + after, indent + STEP
    if len(line) <= WIDTH:
        return [line]
    if not text.parts or len(indent + before + text.opening) > WIDTH:
        if len(before) <= len(STEP):  # A line of its own would be no shorter.
            return [line]
        text = bracketed("(", [text])
    body = [inner + joined(text.parts)]
    if len(body[0]) > WIDTH:
        body = [line for part in text.parts for line in laid_out(inner, *part)]
    return [indent + before + text.opening, *body, indent + text.closing + after]
