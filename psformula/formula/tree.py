"""An expression as a tree of columns, constants and calls. Equal trees have equal keys."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from psformula.formula.functions import FILL_GAPS, FUNCTIONS, PASS_GAPS
from psformula.formula.operators import OPERATORS, TAKE_GAPS, on_complete_rows

#: The inputs that predictions set. No column can have these names.
EXPOSURE, SCORE = " exposure ", " score "
_PANDAS_ON_GAPS = ("fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num")

#: What each stateful call, by its key, has learnt from the observed data: knots, means or levels.
States = dict[str, dict]


class Node:
    key: str
    #: As the user wrote it, if it is an argument of a call.
    text: str = ""

    def evaluate(self, inputs: Mapping[str, Any], states: States) -> Any:
        raise NotImplementedError

    def walk(self) -> Iterator["Node"]:
        yield self

    def substituted(self, old: "Node", new: "Node") -> "Node":
        return new if self.key == old.key else self


class Input(Node):
    """A column."""

    def __init__(self, name: str) -> None:
        self.name, self.key = name, f"`{name}`"

    def evaluate(self, inputs: Mapping[str, Any], states: States) -> Any:
        return inputs[self.name]


class Constant(Node):
    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value, self.key = value, name or repr(value)

    def evaluate(self, inputs: Mapping[str, Any], states: States) -> Any:
        return self.value


@dataclass(frozen=True)
class Method:
    """A method such as ``clip`` or ``str.len``, as a function of its object."""

    path: str

    def __call__(self, owner: Any, *arguments: Any, **options: Any) -> Any:
        return operator.attrgetter(self.path)(owner)(*arguments, **options)


@dataclass(eq=False)
class Call(Node):
    """Of one of R's operators or functions, or else of the function `outside`: the script's, or a method."""

    name: str
    arguments: tuple[Node, ...]
    options: tuple[tuple[str, Node], ...] = ()
    outside: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        parts = [*(node.key for node in self.arguments), *(f"{name}={node.key}" for name, node in self.options)]
        self.key = f"{self.name}({', '.join(parts)})"

    def is_r(self, *names: str) -> bool:
        return self.outside is None and self.name in names

    def has_option(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    @property
    def fills_gaps(self) -> bool:
        """Whether it can give a value in a row where a column has none. A script's function is not trusted to."""
        if self.outside is not None:
            return self.name.rpartition(".")[2] in _PANDAS_ON_GAPS
        return self.name in FILL_GAPS or self.name in ("&", "|", "%in%") or self.has_option("exclude")

    @property
    def asks_for_gaps(self) -> bool:
        """Whether it is written to treat a missing value in its own way."""
        skips_them = self.is_r("pmin", "pmax") and bool(self.options)
        return (
            self.is_r("is.na", "addNA")
            or self.has_option("exclude")
            or skips_them
            or (self.outside is not None and self.fills_gaps)
        )

    def evaluate(self, inputs: Mapping[str, Any], states: States) -> Any:
        function: Any = self.outside or OPERATORS.get(self.name) or FUNCTIONS[self.name]
        arguments = [node.evaluate(inputs, states) for node in self.arguments]
        options = {name: node.evaluate(inputs, states) for name, node in self.options}
        if hasattr(function, "__is_stateful_transform__"):
            options["_state"] = states.setdefault(self.key, {})
        if self.fills_gaps or self.is_r(*TAKE_GAPS, *PASS_GAPS):
            return function(*arguments, **options)
        return on_complete_rows(function, *arguments, **options)

    def walk(self) -> Iterator[Node]:
        yield self
        for node in (*self.arguments, *(node for _, node in self.options)):
            yield from node.walk()

    def substituted(self, old: Node, new: Node) -> Node:
        if self.key == old.key:
            return new
        return replace(
            self,
            arguments=tuple(node.substituted(old, new) for node in self.arguments),
            options=tuple((name, node.substituted(old, new)) for name, node in self.options),
        )
