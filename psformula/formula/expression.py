"""One variable of a formula, such as ``I(age^2)``: R's syntax in, a Python expression out."""

import ast
import copy
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.formula import functions
from psformula.formula.scope import EXPOSURE, SCORE, Scope

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"(?P<quoted>{QUOTED})"
    r"|(?P<range>(?<![\w.\[])\d+ *: *\d+)"
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?"
    rf"|(?P<attribute>\.{_NAME})"
    rf"|(?P<name>{_NAME})(?=\s*(?P<next>\(|=(?!=))?)"
    r"|(?P<operator>%in%|%%|%/%|&&?|\|\|?|!(?!=)|\^)"
)
# Python's `and`, `or` and `not` have the precedence of R's `&`, `|` and `!`.
_OPERATORS = {"%in%": "@", "%%": "%", "%/%": "//", "&": " and ", "|": " or ", "!": " not ", "^": "**"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_HELPERS = {
    "_and": np.logical_and,
    "_or": np.logical_or,
    "_not": np.logical_not,
    "_number": functions.number,
    "_in": functions.is_in,
    "_compare": functions.compare,
    **{f"_{name}": getattr(operator, name) for name in _COMPARISONS.values()},
}


@dataclass(frozen=True, eq=False)
class Expression:
    """`label` is the user's text; `key` is equal for equal expressions; `inputs` are the columns read."""

    label: str
    tree: ast.expr
    key: str
    inputs: tuple[str, ...]

    @classmethod
    def of(cls, label: str, tree: ast.expr, scope: Scope) -> "Expression":
        if isinstance(tree, ast.Name) and (tree.id in scope.names or tree.id in (EXPOSURE, SCORE)):
            return cls(label, tree, tree.id, (tree.id,))
        names = dict.fromkeys(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        inputs = tuple(name for name in names if name in scope.names or name in (EXPOSURE, SCORE))
        return cls(label, tree, ast.dump(tree), inputs)

    @classmethod
    def column(cls, name: str, scope: Scope) -> "Expression":
        return cls.of(name.strip(), ast.Name(scope.column_alias(name), ast.Load()), scope)

    @property
    def is_bare(self) -> bool:
        return self.inputs == (self.key,)

    def calls(self, scope: Scope, names: tuple[str, ...]) -> bool:
        """Whether the outermost operation is one of the formula functions `names`."""
        return _is_call(self.tree, scope, names)

    def sets_reference(self) -> bool:
        """Whether this call of ``factor()`` or its kin orders the levels, by any further argument."""
        return isinstance(self.tree, ast.Call) and len(self.tree.args) + len(self.tree.keywords) > 1

    def may_jump(self, scope: Scope) -> bool:
        """Whether it compares, rounds or categorises, and so may have no derivative."""
        stepwise = ("cut", "floor", "ceiling", "round", "sign", "as.integer", *functions.DECLARES_FACTOR)
        return any(
            _is_call(node, scope, stepwise) or getattr(node, "id", "") in ("_compare", "_in")
            for node in ast.walk(self.tree)
        )

    def unwrapped(self, scope: Scope) -> "Expression":
        """Without the outer ``I()`` or ``factor()`` that leave its values as they are."""
        tree: Any = self.tree
        while _is_call(tree, scope, ("I", *functions.DECLARES_FACTOR)) and tree.args:
            if len(tree.args) > 2 or any(option.arg == "labels" for option in tree.keywords):
                break
            tree = tree.args[0]
        return Expression.of(self.label, tree, scope)

    def undeclared(self, scope: Scope) -> set[str]:
        """The columns read other than through ``factor()`` or ``as.numeric()``, which say what they are."""
        if self.is_bare:
            return set(self.inputs)
        nodes: list[Any] = list(ast.walk(self.tree))
        declaring = (*functions.DECLARES_FACTOR, "as.numeric")
        declared = [node.args[0] for node in nodes if _is_call(node, scope, declaring) and node.args]
        read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in declared}
        return read & set(self.inputs)

    def with_exposure(self, exposure: "Expression", scope: Scope) -> "Expression":
        """With each occurrence of `exposure` replaced by the one name that counterfactuals set."""
        if not set(exposure.inputs) <= set(self.inputs):
            return self
        target = ast.dump(exposure.tree)

        class Substitute(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                return ast.Name(EXPOSURE, ast.Load()) if ast.dump(node) == target else super().visit(node)

        tree = Substitute().visit(copy.deepcopy(self.tree))
        return Expression.of(self.label, _without_identity(tree, scope), scope)

    def evaluate(self, inputs: Mapping[str, Any], scope: Scope, states: dict[int, dict]) -> Any:
        """Its value. The k-th call of a stateful transform keeps its knots or mean in ``states[k]``."""
        calls = count()

        def with_state(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **options: function(*args, _state=states.setdefault(next(calls), {}), **options)

        names = {**_HELPERS, **inputs}
        for alias in (*scope.builtin, *scope.objects):
            value = scope.value(alias)
            names[alias] = with_state(value) if hasattr(value, "__is_stateful_transform__") else value
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                code = compile(ast.fix_missing_locations(ast.Expression(self.tree)), "<formula>", "eval")
                return eval(code, names)
        except PsformulaError:
            raise
        except Exception as error:
            raise PsformulaError(
                f"The term {self.label} cannot be computed.",
                f"{type(error).__name__}: {str(error).rstrip('.')}.",
                "Check the function's arguments and the types of its columns.",
            ) from error


def parse_expression(text: str, scope: Scope, score_name: str | None = None) -> Expression:
    """Translate `text`, in which `score_name`, if given, is the propensity score."""
    text = text.strip()
    if re.fullmatch(rf"`[^`]*`|{_NAME}", text):
        alias = SCORE if text == score_name else scope.resolve(text.strip("`"), bare=True)
        return Expression.of(scope.names.get(alias, text), ast.Name(alias, ast.Load()), scope)

    def translate(token: re.Match[str]) -> str:
        if token["quoted"]:
            return scope.column_alias(token[0][1:-1]) if token[0][0] == "`" else token[0]
        if token["range"]:
            first, last = map(int, token[0].split(":"))
            return f"[*range({first}, {last + 1})]"
        if token["operator"]:
            return _OPERATORS.get(token[0]) or _OPERATORS[token[0][0]]
        name = token["name"]
        if not name:
            return token["number"] or token[0]
        if token["next"] == "=":
            return name.replace(".", "_")
        if name == score_name:
            return SCORE
        if keyword.iskeyword(name) and name not in scope.table:
            return name
        return scope.resolve(name, called=token["next"] == "(")

    try:
        tree = ast.parse(_TOKEN.sub(translate, text).strip(), mode="eval").body
    except (SyntaxError, RecursionError):
        raise PsformulaError(
            "A term of the formula cannot be read.",
            f"Found {text!r}.",
            "Check its brackets and operators, and put names with spaces or symbols in `backticks`.",
        ) from None
    return Expression.of(text, _RSemantics().visit(tree), scope)


def _is_call(node: ast.AST, scope: Scope, names: tuple[str, ...]) -> bool:
    return isinstance(node, ast.Call) and scope.builtin.get(getattr(node.func, "id", "")) in names


def _without_identity(tree: Any, scope: Scope) -> Any:
    while _is_call(tree, scope, ("I",)) and len(tree.args) == 1:
        tree = tree.args[0]
    return tree


def _call(helper: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper, ast.Load()), list(arguments), [])


class _RSemantics(ast.NodeTransformer):
    """Make logic elementwise, and arithmetic on logicals numeric."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result, *others = map(self.visit, node.values)
        for other in others:
            result = _call("_and" if isinstance(node.op, ast.And) else "_or", result, other)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = _call("_number", self.visit(node.operand))
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", operand)
        return ast.UnaryOp(node.op, operand)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left = node.left
        # R's %op% binds tighter than * and /. A bracketed left operand starts after the node does.
        if (
            isinstance(node.op, ast.Mod | ast.FloorDiv | ast.MatMult)
            and isinstance(left, ast.BinOp)
            and isinstance(left.op, ast.Mult | ast.Div)
            and left.col_offset == node.col_offset
        ):
            inner = ast.copy_location(ast.BinOp(left.right, node.op, node.right), node)
            return self.visit(ast.copy_location(ast.BinOp(left.left, left.op, inner), node))
        first, second = self.visit(left), self.visit(node.right)
        if isinstance(node.op, ast.MatMult):
            return _call("_in", first, second)
        return ast.BinOp(_call("_number", first), node.op, _call("_number", second))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or type(node.ops[0]) not in _COMPARISONS:
            return node
        comparison = ast.Name(f"_{_COMPARISONS[type(node.ops[0])]}", ast.Load())
        return _call("_compare", comparison, node.left, node.comparators[0])
