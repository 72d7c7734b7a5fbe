"""A formula's variable evaluated on the rows, and again at another exposure or score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from psformula import limits
from psformula.data.cleaning import Values, clean, require_finite
from psformula.errors import PsformulaError, label_of, listing
from psformula.formula.expression import Expression
from psformula.formula.factors import Coded
from psformula.formula.tree import EXPOSURE, SCORE, States


def evaluate(expression: Expression, inputs: Mapping[str, Values], states: States) -> tuple[Values, Any]:
    """An expression's values, a matrix having one row for each of its columns, and its contrasts."""
    if expression.column:
        return inputs[expression.column], None
    result = expression.evaluate({name: inputs[name].series() for name in expression.inputs}, states)
    result, contrasts = result if isinstance(result, Coded) else (result, None)
    rows = len(inputs[expression.inputs[0]].data) if expression.inputs else None
    shape: Any = np.shape(result) if hasattr(result, "shape") or isinstance(result, list) else ()
    if (
        len(shape) not in (1, 2)
        or shape[0] != rows
        or (len(shape) == 2 and np.asarray(result).dtype.kind not in "fiub")
    ):
        raise PsformulaError(
            f"The term {expression.label} does not give a value for each row of the data.",
            f"It gives a {type(result).__name__} of shape {shape}.",
            "Build each term from the data's columns.",
        )
    if len(shape) == 2:
        matrix = np.ascontiguousarray(np.asarray(result, dtype=float).T)
        values = Values(matrix[0] if len(matrix) == 1 else matrix, "number")
    else:
        values = clean(pd.Series(result), expression.label)
    return values, contrasts


def with_gaps(expression: Expression, inputs: Mapping[str, Values]) -> Values:
    """An expression's values where its `inputs` may have gaps. As for a term, it decides which rows have a value."""
    gaps = np.any([inputs[name].gaps() for name in expression.inputs], axis=0)
    if expression.decides_its_gaps or not gaps.any():
        return evaluate(expression, inputs, {})[0]
    found = evaluate(expression, {name: inputs[name].take(~gaps) for name in expression.inputs}, {})[0]
    data = np.full((*found.data.shape[:-1], len(gaps)), np.nan if found.levels is None else -1)
    data[..., ~gaps] = found.data
    return Values(data, found.kind, found.levels)


def require_complete(values: Values, label: str) -> None:
    require_finite(values.data if values.levels is None else np.where(values.gaps(), np.nan, 0), label)


class Variable:
    """One factor of a term: a number, a matrix such as a spline basis, or categories."""

    def __init__(self, expression: Expression, inputs: Mapping[str, Values], categorical: bool = False) -> None:
        self.expression, self.label = expression, expression.label
        self.states: States = {}
        values, contrasts = evaluate(expression, inputs, self.states)
        if not expression.column:
            require_complete(values, self.label)
        if categorical or values.levels is not None or values.kind == "logical":
            values = values.categories()
        self.data, self.levels = values.data, values.levels
        limits.ALL_COLUMNS.check(len(self.levels or ()) - 1, f"The term {self.label}")
        self.base = 0
        self.coding: np.ndarray | None = None
        if contrasts is not None:
            self._use(contrasts)
        self.uses_exposure = EXPOSURE in expression.inputs
        self.uses_score = SCORE in expression.inputs
        self.uses_covariates = bool(expression.columns)

    def _use(self, contrasts: Any) -> None:
        levels = list(self.levels or ())
        try:
            if type(contrasts) is TreatmentContrasts:
                self.base = levels.index(contrasts.get_drop_field(levels, reduced_rank=False))
            else:
                limits.COLUMNS.check(len(levels) - 1, f"The coding of {self.label}")
                self.coding = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=True), dtype=float)
        except (ValueError, AttributeError) as error:
            raise PsformulaError(
                f"The reference level or contrasts of {self.label} cannot be used.",
                f"Its levels are {listing(levels)}.",
                "Name one of them, or give contrasts such as contr.sum.",
            ) from error

    def width(self, reduced: bool) -> int:
        if self.levels is None:
            return len(np.atleast_2d(self.data))
        return max(len(self.levels) - reduced, 1)

    def columns(self, reduced: bool) -> list[tuple[int, str]]:
        """The number and name of each column. Numbers past the levels are those of the contrasts."""
        if self.levels is None:
            many = self.data.ndim == 2
            return [(k, f"{self.label}[{k + 1}]" if many else self.label) for k in range(self.width(False))]
        if reduced and self.coding is not None:
            return [(len(self.levels) + k, f"{self.label}[C.{k + 1}]") for k in range(self.coding.shape[1])]
        reduced = reduced and len(self.levels) > 1  # A lone level stays, to be named as redundant.
        return [
            (k, f"{self.label}[{'T.' * reduced}{label_of(level)}]")
            for k, level in enumerate(self.levels)
            if not (reduced and k == self.base)
        ]

    def column(self, data: np.ndarray, number: int) -> np.ndarray:
        """One column from `data`, which is this variable's own or comes from `at`."""
        if self.levels is None:
            return data[number] if data.ndim == 2 else data
        if self.coding is not None and number >= len(self.levels):
            return self.coding[data, number - len(self.levels)]
        return (data == number).astype(float)

    def at(self, inputs: Mapping[str, Values], strict: bool = True) -> np.ndarray:
        """The data for other inputs, with the knots, means and levels of the observed ones.

        A category that was never observed is refused or, unless `strict`, is in none of the levels.
        """
        values, _ = evaluate(self.expression, inputs, self.states)
        if self.levels is None:
            return values.data
        if not strict:
            return pd.Index(self.levels).get_indexer(values.series())
        require_complete(values, self.label)
        values = values.categories()
        if unseen := [level for level in values.levels or () if level not in self.levels]:
            raise PsformulaError(
                f"The term {self.label} takes a value that no row of the data has.",
                f"For other values of its columns, it gives {listing(unseen)}.",
                "Choose values that the term can describe, or use a smooth term.",
            )
        return np.array([self.levels.index(level) for level in values.levels or ()])[values.data]


def left_side(expression: Expression, inputs: Mapping[str, Values], states: States | None = None) -> Values:
    values, _ = evaluate(expression, inputs, {} if states is None else states)
    if values.data.ndim > 1:
        raise PsformulaError(
            "A formula's left side must be one column.",
            f"{expression.label} gives {len(values.data)}.",
            "Give one exposure and one outcome, with a row of data for each person.",
        )
    require_complete(values, expression.label)
    return values
