"""statsmodels' results, made to predict from a frame of raw columns as if they had been fitted from a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import MultinomialResults
from statsmodels.genmod.generalized_linear_model import GLMResults

from psformula.data.cleaning import clean
from psformula.data.table import Table
from psformula.errors import PsformulaError, listing
from psformula.formula.columns import Column
from psformula.formula.expression import Expression
from psformula.formula.tree import EXPOSURE, States
from psformula.formula.variables import Variable, evaluate
from psformula.study.gaps.indicators import indicator_of


class RawColumns:
    """Makes a model's columns for new rows, with the knots and levels of the observed ones."""

    def __init__(
        self,
        columns: Sequence[Column],
        offsets: Sequence[Variable],
        exposure: Expression,
        states: States,
        fills: Mapping[str, Any],
    ) -> None:
        """`fills` has the value that stands in the gaps of each column that has an indicator."""
        self.fills = fills
        self.columns, self.offsets, self.exposure, self.states = columns, offsets, exposure, states
        self.variables = list(dict.fromkeys([*(part.variable for c in columns for part in c.parts), *offsets]))
        self.expressions = [variable.expression for variable in self.variables]
        self.expressions += [exposure] * any(variable.uses_exposure for variable in self.variables)

    def _with_indicators(self, table: Table) -> Table:
        added = {}
        for name in filter(table.__contains__, self.fills):
            gaps = clean(column := table.column(name), name).gaps()
            added[indicator_of(name)] = 1 * gaps
            added[table.labels[table.names.index(name)]] = (
                column.astype(object).mask(gaps, self.fills[name]).infer_objects()
            )
        return Table(table.frame.assign(**added)) if added else table

    def __call__(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
        """The design, with NaN in rows that have gaps, and the offset. A frame of design columns is taken by name."""
        table, names = self._with_indicators(Table(frame)), [column.name for column in self.columns]
        needed = [name for expression in self.expressions for name in expression.columns]
        if set(names) <= set(frame.columns) and not all(name in table for name in needed):
            return frame[names], None
        inputs = {name: clean(table.column(name), name) for name in needed}
        strict = [name for e in self.expressions if not e.decides_its_gaps for name in e.columns]
        complete = ~np.any([np.zeros(len(frame), dtype=bool), *(inputs[name].gaps() for name in strict)], axis=0)
        inputs = {name: values.take(complete) for name, values in inputs.items()}
        if self.exposure in self.expressions:
            inputs[EXPOSURE] = evaluate(self.exposure, inputs, self.states)[0]
        for variable in self.variables:
            if variable.levels is None and (name := variable.expression.column) and (found := inputs[name].levels):
                raise PsformulaError(
                    f"{variable.label} must hold numbers.", f"Found {listing(found)}.", "Use pd.to_numeric."
                )
        data = {variable: variable.at(inputs) for variable in self.variables}
        matrix = np.full((len(frame), len(names) + 1), np.nan)
        for k, column in enumerate(self.columns):
            matrix[complete, k] = np.prod([variable.column(data[variable], j) for variable, j in column.parts], axis=0)
        matrix[complete, -1] = sum(data[offset] for offset in self.offsets)
        return pd.DataFrame(matrix[:, :-1], frame.index, names), matrix[:, -1] if self.offsets else None


class _FromRawColumns:
    encoder: RawColumns

    def _encoded(self, exog: Any, options: dict[str, Any]) -> Any:
        if not options.get("transform", True) or not isinstance(exog, pd.DataFrame | pd.Series | dict):
            return exog
        single = isinstance(exog, pd.Series) or (isinstance(exog, dict) and not any(map(np.ndim, exog.values())))
        design, offset = self.encoder(pd.DataFrame([exog] if single else exog))
        if offset is not None and "exposure" not in options:
            options.setdefault("offset", offset)
        return design

    def predict(self, exog: Any = None, *arguments: Any, **options: Any) -> Any:
        exog = self._encoded(exog, options)
        return super().predict(exog, *arguments, **options)  # type: ignore[misc]

    def get_prediction(self, exog: Any = None, *arguments: Any, **options: Any) -> Any:
        exog = self._encoded(exog, options)
        return super().get_prediction(exog, *arguments, **options)  # type: ignore[misc]


class FormulaGLMResults(_FromRawColumns, GLMResults):
    pass


class FormulaMultinomialResults(_FromRawColumns, MultinomialResults):
    pass
