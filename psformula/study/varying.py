"""Formula columns that read a traced value: the score in ``bs(ps, df=4)``, or a dose to integrate over."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from operator import mul

import numpy as np

from psformula.data.cleaning import Values
from psformula.formula.columns import Column, Encoder
from psformula.formula.tree import EXPOSURE
from psformula.formula.variables import Variable
from psformula.numerics.autodiff import Traced, attach, raw


def varying_columns(
    encoder: Encoder,
    columns: Sequence[Column],
    name: str,
    value: Traced,
    step: np.ndarray | float,
    exposure: Values | None = None,
) -> list[Traced]:
    """`columns`, with the input `name` set to `value`, of shape (R, n), and the exposure to `exposure`.

    Knots and levels stay those of the full data. Derivatives are central differences over `step`, row by row.
    """
    plain = raw(value)
    fixed: Mapping[str, Values] = {} if exposure is None else {EXPOSURE: exposure}

    @cache
    def data(variable: Variable, direction: int) -> np.ndarray:
        moved = Values((plain + direction * step).ravel(), "number")
        return encoder.variable_at(variable, {**fixed, name: moved})

    def part(variable: Variable, number: int) -> Traced:
        def at(direction: int) -> np.ndarray:
            return variable.column(data(variable, direction), number).reshape(plain.shape)

        if variable.expression.column:
            return value
        if variable.levels is not None:
            return at(0)
        slope = cache(lambda: (at(1) - at(-1)) / (2 * step))
        return attach(at(0), (value, lambda g: g * slope()))

    def product(column: Column) -> Traced:
        factors = [part(*p) for p in column.parts if name in p.variable.expression.inputs]
        others = [p for p in column.parts if name not in p.variable.expression.inputs]
        return reduce(mul, [*factors, encoder.product(others, exposure)] if others else factors)

    return [product(column) for column in columns]
