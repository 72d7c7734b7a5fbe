"""The exposures at which outcomes are averaged, and which of them each row of a table compares."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, is_number, require
from psformula.formula.expression import Expression
from psformula.formula.tree import EXPOSURE
from psformula.study.exposure import Dose, Exposure, Levels, Point, Shift
from psformula.study.request import Request

GRID_POINTS, GRID_RANGE = 20, (0.05, 0.95)
SLOPE_STEP = 1e-4


class Comparison(NamedTuple):
    """The outcome at one point, or its contrast with that at `reference`, per `unit` of exposure.

    `labels` are the data's own values for the two; None for a slope.
    """

    point: int
    reference: int | None
    labels: tuple[Any, Any]
    unit: float = 1.0


class Contrasts(NamedTuple):
    """`scale` is None in `apo`. `reference` is a position among the `points`."""

    points: tuple[Point, ...]
    comparisons: list[Comparison]
    scale: str | None
    reference: int = 0


@singledispatch
def read_contrasts(exposure: Exposure, request: Request, terms: Sequence[Expression]) -> Contrasts:
    """`terms` are those of the outcome's models."""
    raise NotImplementedError


@read_contrasts.register
def _(exposure: Levels, request: Request, terms: Sequence[Expression]) -> Contrasts:
    values = listed(request.at)
    chosen = list(dict.fromkeys(exposure.position(value, "at") for value in values or exposure.levels))
    first_is_reference = request.scale and values and len(chosen) > 1 and request.reference is None
    base = chosen[0] if first_is_reference else exposure.reference
    comparisons = comparisons_with(chosen, base if request.scale else None, exposure.levels, request.at)
    return Contrasts(tuple(range(len(exposure.levels))), comparisons, request.scale, base)


@read_contrasts.register
def _(exposure: Dose, request: Request, terms: Sequence[Expression]) -> Contrasts:
    values, reference = listed(request.at), request.reference if request.scale else None
    if request.scale and values is None:
        require(reference is None, "reference", reference, "`at` too, with the doses to compare with it")
        return _slope(exposure, terms, request.scale)
    values = values or _dose_grid(exposure.values.data)
    require(all(map(is_number, values)), "at", request.at, "doses as numbers")
    require(reference is None or is_number(reference), "reference", reference, "a dose as a number")
    doses = tuple(dict.fromkeys(map(float, values if reference is None else [reference, *values])))
    return Contrasts(
        doses, comparisons_with(range(len(doses)), 0 if request.scale else None, doses, request.at), request.scale
    )


def listed(at: Any) -> list[Any] | None:
    if at is None:
        return None
    values = [at] if isinstance(at, str) or not np.iterable(at) else list(islice(at, limits.DOSES.most + 1))
    require(len(values) > 0, "at", at, "at least one exposure value")
    limits.DOSES.check(len(values))
    return values


def _dose_grid(doses: np.ndarray) -> list[float]:
    """Even steps over the central doses, rounded to about a hundredth of a step."""
    low, high = np.quantile(doses, GRID_RANGE)
    grid = np.linspace(*((low, high) if low < high else (doses.min(), doses.max())), GRID_POINTS)
    rounded = grid.round(2 - int(np.floor(np.log10(grid[1] - grid[0]))))
    return np.clip(rounded, doses.min(), doses.max()).tolist()


def comparisons_with(chosen: Iterable[int], base: int | None, labels: tuple[Any, ...], at: Any) -> list[Comparison]:
    rows = [Comparison(k, base, (labels[k], None if base is None else labels[base])) for k in chosen if k != base]
    require(bool(rows), "at", at, "a value other than the reference, to compare with it")
    return rows


def _slope(exposure: Dose, terms: Sequence[Expression], scale: str) -> Contrasts:
    for expression in terms:
        if EXPOSURE in expression.inputs and expression.may_jump:
            raise PsformulaError(
                "The effect has no slope per unit.",
                f"The term {expression.label} changes in steps.",
                "Name the doses to compare, as in at=[0, 10].",
            )
    step = SLOPE_STEP * float(exposure.values.data.std())
    return Contrasts((Shift(-step), Shift(step)), [Comparison(1, 0, (None, None), 2 * step)], scale)
