"""The text of one variable, such as ``I(age^2)``, as a tree: R's syntax and precedence, and Python's spellings."""

import ast
import keyword
from collections.abc import Iterator

from psformula.errors import PsformulaError
from psformula.formula.operators import COMPARISONS
from psformula.formula.scope import Scope, method_call
from psformula.formula.tokens import Token, tokenize
from psformula.formula.tree import SCORE, Call, Constant, Input, Node

_PYTHON = {"**": "^", "%": "%%", "//": "%/%", "in": "%in%", "and": "&", "or": "|", "not": "!", "&&": "&", "||": "|"}
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _PERCENT, _RANGE, _SIGN, _POWER = range(1, 11)
_PRECEDENCE = {
    "|": _OR,
    "&": _AND,
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/", _PRODUCT),
    **dict.fromkeys(("%%", "%/%", "%in%"), _PERCENT),
    ":": _RANGE,
    "^": _POWER,
}
_END = Token("end", "", 0, 0)


class Parser:
    """Precedence climbing. `score_name`, if given, stands for the propensity score."""

    def __init__(self, text: str, scope: Scope, score_name: str | None = None) -> None:
        self.text, self.scope, self.score_name = text, scope, score_name
        self.tokens, self.position = [*tokenize(text), _END, _END], 0

    def tree(self) -> Node:
        try:
            node = self._expression(0)
        except RecursionError:
            raise self._unreadable("Compute so long a term beforehand, as a column.") from None
        self._expect("")
        return node

    def _peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead].text

    def _take(self) -> Token:
        token = self.tokens[self.position]
        self.position += token is not _END
        return token

    def _skip(self, text: str) -> bool:
        return self._peek() == text and bool(self._take())

    def _expect(self, text: str) -> None:
        if not self._skip(text):
            raise self._unreadable()

    def _unreadable(self, remedy: str | None = None) -> PsformulaError:
        return PsformulaError(
            "A term of the formula cannot be read.",
            f"Found {self.text!r}.",
            remedy or "Check its brackets and operators, and put names with spaces or symbols in `backticks`.",
        )

    def _expression(self, weaker: int) -> Node:
        """As much as binds more tightly than the precedence `weaker`."""
        left = self._operand()
        while _PRECEDENCE.get(symbol := _PYTHON.get(self._peek(), self._peek()), 0) > weaker:
            self._take()
            precedence = _PRECEDENCE[symbol]
            left = Call(symbol, (left, self._expression(_SIGN if precedence == _POWER else precedence)))
            if precedence == _COMPARISON and self._peek() in COMPARISONS:
                raise self._unreadable("Join comparisons with &, as in 30 < age & age < 60.")
        return left

    def _operand(self) -> Node:
        token = self._take()
        if token.text == "!" or (token.text == "not" and "not" not in self.scope.table):
            return Call("!", (self._expression(_NOT),))
        if token.text in ("-", "+", "~"):
            operand = self._expression(_SIGN)
            return operand if token.text == "+" else Call("negative" if token.text == "-" else "!", (operand,))
        node = self._atom(token)
        while self._peek() == "[" or self.tokens[self.position].kind == "attribute":
            node = self._subscripted(node) if self._skip("[") else self._attribute(node, self._take().text[1:])
        return node

    def _atom(self, token: Token) -> Node:
        if token.kind == "number":
            return Constant(int(token.text) if token.text.isdecimal() else float(token.text))
        if token.kind == "text":
            return Constant(ast.literal_eval(token.text))
        if token.kind == "column":
            return self.scope.column(token.text[1:-1])
        if token.kind == "name":
            return self._named(token.text)
        if token.text == "{":
            return Call("dict", tuple(node for _ in self._items("}") for node in self._pair()))
        if token.text in ("(", "["):
            items = tuple(self._expression(0) for _ in self._items(")" if token.text == "(" else "]"))
            return items[0] if token.text == "(" and len(items) == 1 else Call("list", items)
        raise self._unreadable()

    def _named(self, name: str) -> Node:
        if self._peek() == "$" or (self._peek() == "[" and self._peek(1) == "," and name not in self.scope.table):
            raise self._unreadable("Write the column's name alone: formulas look in the data first.")
        if self._skip("("):
            return self.scope.call(name, *self._arguments())
        return Input(SCORE) if name == self.score_name else self.scope.value(name)

    def _items(self, closing: str) -> Iterator[None]:
        """Stop at each item of a list, for the caller to read it."""
        while not self._skip(closing):
            yield
            if self._peek() != closing:
                self._expect(",")

    def _pair(self) -> tuple[Node, Node]:
        key = self._expression(_RANGE)
        self._expect(":")
        return key, self._expression(0)

    def _arguments(self) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        arguments, options = [], []
        for _ in self._items(")"):
            if self._peek(1) == "=":
                name = self._take().text.replace(".", "_")
                self._take()
                options.append((name + "_" * keyword.iskeyword(name), self._argument()))
            else:
                arguments.append(self._argument())
        return tuple(arguments), tuple(options)

    def _argument(self) -> Node:
        start, node = self.tokens[self.position].start, self._expression(0)
        node.text = self.text[start : self.tokens[self.position - 1].end]
        return node

    def _attribute(self, owner: Node, path: str) -> Node:
        return method_call(owner, path, *self._arguments()) if self._skip("(") else Call(".", (owner, Constant(path)))

    def _subscripted(self, owner: Node) -> Node:
        """What R's functions give is counted from 1, and the script's own objects from 0."""
        if isinstance(owner, Call) and owner.outside is None and owner.name not in (".", "[", "list", "dict"):
            items = (Constant(None) if self._peek() == "," else self._expression(0) for _ in self._items("]"))
            return Call("R[", (owner, *items))
        start = Constant(None) if self._peek() == ":" else self._expression(0)
        if self._skip(":"):
            start = Call(":", (start, Constant(None) if self._peek() == "]" else self._expression(0)))
        self._expect("]")
        is_slice = isinstance(start, Call) and start.is_r(":")
        return Call("[", (owner, Call("slice", start.arguments, outside=slice) if is_slice else start))  # type: ignore[attr-defined]
