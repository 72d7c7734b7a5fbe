"""Telling a column that is redundant from one that rounding has made seem so, as with powers of a date."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError, listing
from psformula.formula.columns import Column, Encoder
from psformula.numerics.basis import Basis
from psformula.numerics.operators import whiten
from psformula.numerics.wide import lengths
from psformula.study.regressors import Regressors

#: Values are far from zero if their size is this many times their range.
FAR = 5
#: A range under this share of their size is rounding error itself, as in shares that sum to 1.
NOISE = 16 * np.finfo(float).eps
#: The most by which a dose's terms may cancel, since its slope is a difference over a short step.
MOST_CANCELLATION = 1e8


def check_nothing_lost(regressors: Regressors) -> None:
    """Rebuild the design with its distant columns moved to between 1 and 2, where no power loses digits."""
    encoder, columns = regressors.encoder, regressors.columns
    cancellation = lengths(regressors.transform, axis=1) * regressors.sizes
    blurred = np.array([column.uses_exposure and not regressors.by_level for column in columns])
    blurred &= cancellation > MOST_CANCELLATION
    suspects = [column for column, doubt in zip(columns, ~regressors.kept | blurred, strict=True) if doubt]
    moved = _moved_near_zero(encoder, suspects)
    if not moved:
        return
    if len(regressors.others) < len(columns):  # A very large factor is not written out: check the rest without it.
        check_nothing_lost(Regressors(regressors.bases, [columns[k] for k in regressors.others.tolist()]))
        return
    encoder.check_size(len(columns))
    matrix = np.array([np.ones(encoder.n), *(_rebuilt(encoder, column, moved) for column in columns)])
    loadings = Basis(matrix, [slice(None)]).loadings[:, 1:]
    kept = whiten(loadings, np.linalg.norm(loadings, axis=0)).kept
    if kept.sum() > regressors.kept.sum() or blurred.any():
        lost = [column for column, is_lost in zip(columns, (kept & ~regressors.kept) | blurred, strict=True) if is_lost]
        raise PsformulaError(
            f"Rounding leaves too few digits of {listing((column.name for column in lost), 4, quote=False)}.",
            "Its column's values lie far from zero, compared with how much they vary.",
            "Subtract a typical value first, as in I((x - 2000)^3), or use poly(x, 3) or scale(x).",
        )


def _moved_near_zero(encoder: Encoder, suspects: list[Column]) -> dict[str, Values]:
    moved = {}
    for name in {name for column in suspects for part in column.parts for name in part.variable.expression.inputs}:
        values = encoder.inputs[name].take(encoder.order)
        low, high = values.data.min(), values.data.max()
        if values.levels is None and NOISE * abs(high) < high - low < abs(high) / FAR:
            moved[name] = replace(values, data=1 + (values.data - low) / (high - low))
    return moved


def _rebuilt(encoder: Encoder, column: Column, moved: Mapping[str, Values]) -> np.ndarray:
    """Categories, steps and whatever remembers the data stay as they are."""
    product = np.ones(encoder.n)
    for part in column.parts:
        variable = part.variable
        smooth = variable.levels is None and not variable.expression.may_jump
        remembers = any(variable.states.values())
        values = encoder.product([part])
        if smooth and not remembers and moved.keys() & set(variable.expression.inputs):
            shifted = variable.column(encoder.variable_at(variable, moved), part.number)
            values = shifted if np.isfinite(shifted).all() else values
        product *= values
    return product
