"""Formula text in, terms out. formulaic does the algebra, on placeholders for the variables."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from psformula import limits
from psformula.errors import PsformulaError
from psformula.formula.expression import Expression
from psformula.formula.operators import COMPARISONS
from psformula.formula.tokens import QUOTED, Token, closing_bracket, outside_brackets, tokenize, without_comments
from psformula.notes import Note

Term = tuple[Expression, ...]
_BETWEEN_TERMS = ("+", "-", "*", "/", ":", "^", "**", "%in%", "(", ")")


@dataclass(frozen=True)
class RightSide:
    """The terms of a formula, in order; the intercept is the empty term."""

    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def expressions(self) -> list[Expression]:
        in_terms = [expression for term in self.terms for expression in term]
        return list({expression.key: expression for expression in (*in_terms, *self.offsets)}.values())

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for expression in self.expressions for name in expression.inputs))

    @property
    def text(self) -> str:
        labels = [term_label(term) for term in self.terms if term] + [o.label for o in self.offsets]
        return " + ".join(labels if () in self.terms else ["0", *labels]) or "1"

    def plus(self, other: "RightSide", by_degree: bool = True) -> "RightSide":
        seen = {frozenset(e.key for e in term) for term in self.terms}
        added = [term for term in other.terms if term and frozenset(e.key for e in term) not in seen]
        terms = (*self.terms, *added)
        return RightSide(tuple(sorted(terms, key=len)) if by_degree else terms, self.offsets + other.offsets)


def term_label(term: Term) -> str:
    return ":".join(expression.label for expression in term)


def split_sides(formula: Any, role: str, columns: Container[str]) -> tuple[str, str]:
    """The text to the left and the right of ``~``."""
    example = '"treat ~ x1 + x2"' if role == "propensity" else '"y ~ treat"'
    if isinstance(formula, str):
        formula = without_comments(formula, columns)
        hidden = re.sub(QUOTED, lambda quoted: "_" * len(quoted[0]), formula)
        left, right = formula[: max(hidden.find("~"), 0)], formula[hidden.find("~") + 1 :]
        if left.strip() and right.strip():
            return left.strip(), right.strip()
    found = repr(formula) if isinstance(formula, str) else f"a value of type {type(formula).__name__}"
    raise PsformulaError(
        f"The {role} formula must be text with a side to the left and to the right of '~'.",
        f"Found {found}.",
        f"Write it like {example}.",
    )


def parse_right_side(
    text: str, read: Callable[[str], Expression], dot: Callable[[], Sequence[Expression]] | None = None
) -> RightSide:
    """Parse `text`; `read` turns each variable into an expression, and `dot` lists what ``.`` stands for."""
    expressions: dict[str, tuple[int, Expression]] = {}

    def placeholder(expression: Expression) -> str:
        return f"v{expressions.setdefault(expression.key, (len(expressions), expression))[0]}"

    pieces = []
    for is_variable, token in _pieces(text):
        if is_variable:
            pieces.append(placeholder(read(token)))
        elif token == ".":
            if dot is None:
                raise PsformulaError(
                    "A dot cannot be used here.",
                    "Without the outcome formula, nothing tells the outcome from the covariates.",
                    "Name the columns.",
                )
            pieces.append(f"({' + '.join(map(placeholder, dot())) or '1'})")
        elif token == "(" and pieces[-1:] == ["%in%"]:
            raise _unreadable(text, "%in% is followed by several terms, which R would all multiply")
        elif token.isdigit() or token in _BETWEEN_TERMS:
            pieces.append(token)
        else:
            raise _unreadable(text, f"{token!r} has no meaning between terms")
    limits.COLUMNS.check(len(expressions), "The formula")
    skeleton = " ".join(pieces).replace("%in%", ":")  # In R, a %in% b is a:b; formulaic would add b.
    variables = [expression for _, expression in expressions.values()]
    if adjacent := re.search(r"v(\d+) v(\d+)", skeleton):
        first, second = (variables[int(number)].label for number in adjacent.groups())
        raise _unreadable(text, f"nothing joins {first} and {second}, where Stata's space would be a +")
    try:
        terms = [tuple(variables[k] for k in term) for term in _expand(skeleton)]
    except PsformulaError:
        raise
    except (FormulaicError, ValueError, TypeError, AttributeError, IndexError):
        raise _unreadable(text, "its operators, numbers or brackets do not fit together") from None
    offsets = [term for term in terms if any(e.calls("offset") for e in term)]
    if any(len(term) > 1 for term in offsets):
        raise _unreadable(text, "offset() is part of an interaction")
    notes = []
    for match in re.finditer(r"(?:v(\d+)|\( v(\d+) \)) (?:\^|\*\*) (\d+)", skeleton):
        label, power = variables[int(match[1] or match[2])].label, match[3]
        advice = f"{label}^{power} in a formula is just {label}. For the power, write I({label}**{power})."
        notes.append(Note("data", advice, warn=True))
    kept = tuple(term for term in terms if term not in offsets)
    return RightSide(kept, tuple(term[0] for term in offsets), tuple(notes))


def _pieces(text: str) -> Iterator[tuple[bool, str]]:
    """Each variable's text, and each token between variables, with whether it is a variable."""
    tokens, first = tokenize(text), 0
    while first < len(tokens):
        token, last = tokens[first], first
        if token.text in ("(", "{"):
            last = _closed(tokens, first, text)
            inside = outside_brackets(tokens[first + 1 : last])
            is_variable = token.text == "{" or any(symbol in inside for symbol in (*COMPARISONS, "&", "!"))
        else:
            is_variable = token.kind in ("name", "column")
        if not is_variable:
            yield False, token.text
            first += 1
            continue
        while last + 1 < len(tokens):  # Take in its calls, subscripts and attributes.
            following = tokens[last + 1]
            if following.text in ("(", "["):
                last = _closed(tokens, last + 1, text)
            elif following.kind == "attribute" or following.text == "$":
                last += 1
            else:
                break
        written = text[token.start : tokens[last].end]
        yield True, f"({written[1:-1]})" if token.text == "{" else written
        first = last + 1


def _closed(tokens: list[Token], opening: int, text: str) -> int:
    closing = closing_bracket(tokens, opening)
    if closing is None:
        raise _unreadable(text, "a bracket or quote is not closed")
    return closing


@lru_cache(maxsize=256)
def _expand(skeleton: str) -> tuple[tuple[int, ...], ...]:
    if re.fullmatch(r"v\d+( \+ v\d+)*", skeleton):  # A plain sum needs no algebra, which is a sixth of a small call.
        return ((), *dict.fromkeys((int(number),) for number in re.findall(r"\d+", skeleton)))
    parser = DefaultFormulaParser()
    tree = parser.get_ast(skeleton)
    limits.EXPANSION.check(_products(tree), "The formula")
    terms: Any = parser.get_terms_from_ast(tree, context={}).root
    if any(factor.expr.isdigit() and factor.expr != "1" for term in terms for factor in term.factors):
        raise ValueError("a number scales a term")
    limits.COLUMNS.check(len(terms), "The formula")
    numbered = (tuple(int(f.expr[1:]) for f in term.factors if f.expr != "1") for term in terms)
    return tuple(sorted(dict.fromkeys(numbered), key=len))


def _products(tree: Any) -> float:
    """An upper bound on the terms that expanding `tree` would form."""
    nodes = [tree]
    for node in nodes:
        nodes.extend(node.args if isinstance(node, ASTNode) else ())
    size: dict[int, float] = {}
    for node in reversed(nodes):
        if not isinstance(node, ASTNode):
            size[id(node)] = 1
            continue
        left, right, symbol = size[id(node.args[0])], size[id(node.args[-1])], node.operator.symbol
        if symbol in ("^", "**"):
            power = int(node.args[1].token)
            grown = max(power, left ** min(power, 15))
        else:
            grown = {":": left * right, "*": left * right + left + right}.get(symbol, left + right)
        size[id(node)] = min(grown, 1e18)
    return size[id(tree)]


def _unreadable(text: str, reason: str) -> PsformulaError:
    return PsformulaError(
        "The formula cannot be read.",
        f"In {text!r}, {reason}.",
        "Join terms with + - * : / ^ or %in%, and put arithmetic or comparisons inside I(). "
        "There are no random effects: for clustered rows use cluster=.",
    )


@lru_cache(maxsize=256)
def factor_codings(
    terms: tuple[tuple[int, ...], ...], categorical: frozenset[int]
) -> list[list[tuple[tuple[int, bool], ...]]]:
    """For each term, its blocks of columns as (variable, whether its first level is left out)."""
    if not categorical or () in terms and all(len(term) == 1 for term in terms if categorical.intersection(term)):
        return [[tuple((k, True) for k in term)] for term in terms]
    sketch = {f"v{k}": ["a", "b"] if k in categorical else [0.0, 1.0] for term in terms for k in term}
    formula: Any = Formula([":".join(f"v{k}" for k in term) or "1" for term in terms], _ordering="none")
    structure = formula.get_model_matrix(pd.DataFrame(sketch), output="numpy", context={}).model_spec.structure
    return [
        [tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors) for scoped in encoded.scoped_terms]
        for encoded in structure
    ]
