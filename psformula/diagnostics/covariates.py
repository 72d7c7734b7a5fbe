"""The rows of a balance table: each variable as it stands in the data, then the formula's derived terms."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from psformula import limits
from psformula.data.cleaning import Values
from psformula.errors import label_of
from psformula.formula.columns import Column, Encoder
from psformula.formula.syntax import RightSide


class Covariate(NamedTuple):
    """Numbers in the study's order, or codes for the `categories`."""

    name: str
    data: np.ndarray
    categories: tuple[str, ...] | None = None


def named_as_factors(encoder: Encoder, side: RightSide) -> set[str]:
    """The columns that a term such as ``factor(x)`` makes categories of."""
    return {e.inputs[0] for e in side.expressions if e.unwrapped.column and not e.column and encoder.variable(e).levels}


def covariates(encoder: Encoder, side: RightSide, skipped: Container[str] = ()) -> Iterator[Covariate]:
    """All but those that are the `skipped` design columns."""
    side = RightSide(side.terms)

    def covariate(name: str, values: Values, categorical: bool) -> Covariate:
        if not categorical and values.levels is None:
            return Covariate(name, encoder.sorted(values.data))
        coded = values.categories()
        limits.ALL_COLUMNS.check(len(coded.levels or ()), f"The balance of {name}")
        return Covariate(name, encoder.sorted(coded.data), tuple(map(label_of, coded.levels or ())))

    factors = named_as_factors(encoder, side)
    for name in side.inputs:
        if name not in skipped and not encoder.inputs[name].gaps().any():  # With gaps, only its terms are complete.
            yield covariate(name, encoder.inputs[name], name in factors)
    by_term: dict[str, list[Column]] = {}
    for column in encoder.columns(side):
        by_term.setdefault(column.term, []).append(column)
    for term, columns in by_term.items():
        parts = columns[0].parts
        if not parts or (len(parts) == 1 and parts[0].variable.expression.unwrapped.column):
            continue
        levels = parts[0].variable.levels
        if len(parts) == 1 and levels is not None:
            logical = isinstance(levels[0], bool)
            data = parts[0].variable.data
            yield covariate(
                term,
                Values(np.array(levels, dtype=float)[data], "number") if logical else Values(data, "category", levels),
                False,
            )
        else:
            yield from (
                Covariate(column.name, encoder.product(column.parts))
                for column in columns
                if column.name not in skipped
            )
