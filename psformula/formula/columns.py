"""The design columns that formulas make of some rows."""

import itertools
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from psformula import limits
from psformula.data.cleaning import Values
from psformula.errors import PsformulaError
from psformula.formula.expression import Expression
from psformula.formula.syntax import RightSide, Term, factor_codings, term_label
from psformula.formula.tree import EXPOSURE, SCORE
from psformula.formula.variables import Variable


class Part(NamedTuple):
    """One column of one variable."""

    variable: Variable
    number: int


@dataclass(frozen=True)
class Column:
    """A design column: the product of its parts."""

    name: str
    term: str
    parts: tuple[Part, ...]

    @property
    def uses_exposure(self) -> bool:
        return any(part.variable.uses_exposure for part in self.parts)

    @property
    def uses_score(self) -> bool:
        return any(part.variable.uses_score for part in self.parts)

    def times(self, other: "Column") -> "Column":
        if not other.parts:
            return self
        return Column(f"{self.name}:{other.name}", f"{self.term}:{other.term}", self.parts + other.parts)


INTERCEPT = Column("Intercept", "Intercept", ())


class Encoder:
    """Evaluates each variable once: in the data's order, on which a user's function may rely, and then in `order`."""

    def __init__(
        self, columns: Mapping[str, Values], exposure: Values, order: np.ndarray | None, exposure_is_factor: bool
    ) -> None:
        self.inputs: Mapping[str, Values] = ChainMap({EXPOSURE: exposure}, columns)  # type: ignore[arg-type]
        self.n, self.order, self._exposure_is_factor = len(exposure.data), order, exposure_is_factor
        self._variables: dict[str, Variable] = {}
        self._columns: dict[tuple[Term, ...], list[Column]] = {}

    def reading(self, columns: Mapping[str, Values]) -> "Encoder":
        """An encoder of more columns of the same rows, which starts with these variables."""
        other = Encoder(columns, self.inputs[EXPOSURE], self.order, self._exposure_is_factor)
        other._variables = dict(self._variables)
        return other

    def sorted(self, data: np.ndarray) -> np.ndarray:
        return data if self.order is None else np.take(data, self.order, axis=-1)

    def in_data_order(self, data: np.ndarray) -> np.ndarray:
        restored = np.empty_like(data)
        restored[..., slice(None) if self.order is None else self.order] = data
        return restored

    def variable(self, expression: Expression, score: np.ndarray | None = None) -> Variable:
        """The evaluated expression. One that reads the `score` is made anew for each score."""
        if score is not None and SCORE in expression.inputs:
            inputs = {k: self.inputs[k] for k in expression.inputs if k != SCORE}
            inputs[SCORE] = Values(self.in_data_order(score), "number")
            variable = Variable(expression, inputs)
            self._check_rowwise(variable, SCORE, inputs[SCORE])
            return variable
        if expression.key not in self._variables:
            categorical = expression.column == EXPOSURE and self._exposure_is_factor
            variable = Variable(expression, self.inputs, categorical)
            if variable.uses_exposure:
                self._check_rowwise(variable, EXPOSURE, self.inputs[EXPOSURE])
            self._variables[expression.key] = variable
        return self._variables[expression.key]

    def _check_rowwise(self, variable: Variable, name: str, values: Values) -> None:
        """Setting the exposure to the value that a row has must leave that row as it is."""
        if variable.expression.column:
            return
        observed, data = self.sorted(variable.data), self.sorted(values.data)
        for row in (data.argmin(), data.argmax()):
            rebuilt = self.variable_at(variable, {name: replace(values, data=data[[row]])})
            same = data == data[row]
            rebuilt = np.broadcast_to(rebuilt, observed.shape)[..., same]
            if not np.allclose(rebuilt, observed[..., same], rtol=1e-9, atol=1e-9 * np.abs(observed).max()):
                raise PsformulaError(
                    f"The term {variable.label} cannot be used for prediction.",
                    "Its value in one row depends on other rows, so it changes when the exposure is set.",
                    "Use center(), scale() or mean(), which remember the observed data, or a fixed number.",
                )

    def variable_at(self, variable: Variable, changed: Mapping[str, Values]) -> np.ndarray:
        """Its data with some inputs `changed`: each to one value, one per row, or several sets of those."""
        names = variable.expression.inputs
        inputs = {k: changed[k] if k in changed else self.inputs[k].take(self.order) for k in names}
        size = max(len(values.data) for values in inputs.values())
        return variable.at({k: replace(v, data=np.tile(v.data, size // len(v.data))) for k, v in inputs.items()})

    def product(self, parts: Sequence[Part], exposure: Values | None = None) -> np.ndarray:
        """The product of `parts` in sorted order; of length 1 where it is the same in every row."""
        return self.product_with(parts, {} if exposure is None else {EXPOSURE: exposure})

    def product_with(self, parts: Sequence[Part], changed: Mapping[str, Values]) -> np.ndarray:
        columns = [
            variable.column(
                self.variable_at(variable, changed)
                if changed and not changed.keys().isdisjoint(variable.expression.inputs)
                else self.sorted(variable.data[number] if variable.data.ndim == 2 else variable.data),
                number,
            )
            for variable, number in parts
        ]
        return reduce(np.multiply, columns) if columns else np.ones(1)

    def columns(self, side: RightSide, score: np.ndarray | None = None) -> list[Column]:
        """The design columns of a formula's right side, coded as R codes them."""
        if score is not None:
            return self._coded(side, score)
        if side.terms not in self._columns:
            self._columns[side.terms] = self._coded(side, None)
        return list(self._columns[side.terms])

    def _coded(self, side: RightSide, score: np.ndarray | None) -> list[Column]:
        expressions = {expression.key: expression for term in side.terms for expression in term}
        variables = [self.variable(expression, score) for expression in expressions.values()]
        numbers = {key: k for k, key in enumerate(expressions)}
        terms = tuple(tuple(numbers[expression.key] for expression in term) for term in side.terms)
        categorical = frozenset(k for k, variable in enumerate(variables) if variable.levels is not None)
        codings = factor_codings(terms, categorical)
        count = sum(math.prod(variables[k].width(r) for k, r in block) for blocks in codings for block in blocks)
        limits.ALL_COLUMNS.check(count, "The model")
        columns = []
        for term, blocks in zip(side.terms, codings, strict=True):
            for block in blocks:
                for choice in itertools.product(*(variables[k].columns(reduced) for k, reduced in block)):
                    parts = tuple(Part(variables[k], j) for (k, _), (j, _) in zip(block, choice, strict=True))
                    name = ":".join(name for _, name in choice)
                    columns.append(Column(name, term_label(term), parts) if parts else INTERCEPT)
        return columns

    def check_size(self, columns: int) -> None:
        """Of so many columns, written out."""
        limits.COLUMNS.check(columns, "The model")
        limits.CELLS.check(columns * self.n, "The model")

    def offset(self, offsets: Sequence[Expression]) -> np.ndarray | None:
        columns = [self.product([Part(self.variable(offset), 0)]) for offset in offsets]
        return reduce(np.add, columns) if columns else None
