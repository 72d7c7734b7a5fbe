"""Polynomials and splines, with the knots that R gives them. Each remembers its knots for other values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from psformula import limits
from psformula.formula.operators import number

#: The share of rows from which Hmisc takes a lowest or highest value for a pile, such as the non-smokers' 0.
PILE = 0.05


def _check_size(x: Any, columns: float) -> None:
    limits.COLUMNS.check(columns, "The term")
    limits.CELLS.check(columns * len(x), "The term")


def _floats(x: Any) -> np.ndarray:
    return np.asarray(number(x), dtype=float)


def _quantile_knots(x: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Evenly spaced quantiles. Those on a boundary move an eighth of the way to the next knot, as in R 4.5."""
    knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    for boundary in (low, high):
        others = knots[knots != boundary]
        if len(others):
            knots[knots == boundary] += (others[np.abs(others - boundary).argmin()] - boundary) / 8
    return knots


def _knots(x: np.ndarray, count: float, knots: Any, boundary: Any) -> tuple[float, np.ndarray, float]:
    """The lower boundary, the interior knots as given or else `count` of them, and the upper boundary."""
    _check_size(x, count if knots is None else np.size(knots))
    low, high = (x.min(), x.max()) if boundary is None else np.sort(_floats(boundary))
    inner = _quantile_knots(x, max(int(count), 0), low, high) if knots is None else np.sort(np.ravel(_floats(knots)))
    if not low < high or (inner < low).any() or (inner > high).any():
        raise ValueError(f"the knots must lie between the boundaries, {low:g} and {high:g}")
    return low, inner, high


def _b_splines(low: float, inner: np.ndarray, high: float, degree: int) -> Any:
    from scipy.interpolate import BSpline

    if (inner == high).any() or (inner == low).any():
        raise ValueError("a knot lies on a boundary, as when most values are equal; give `knots` between them")
    sequence = np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])
    return BSpline(sequence, np.eye(len(inner) + degree + 1), degree)


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: Any,
) -> np.ndarray:
    x = _floats(x)
    if "splines" not in _state:
        _check_size(x, degree)
        low, inner, high = _knots(x, (df or 0) - degree - intercept, knots, Boundary_knots)
        _state["splines"] = _b_splines(low, inner[inner > low], high, int(degree))  # Those on it add nothing.
    return _state["splines"](x)[:, int(not intercept) :]


@stateful_transform
def ns(
    x: Any, df: int = 1, knots: Any = None, intercept: bool = False, Boundary_knots: Any = None, *, _state: Any
) -> np.ndarray:
    """The mixes of cubic B-splines that are straight at each boundary, continued as lines beyond it."""
    x = _floats(x)
    if "splines" not in _state:
        low, inner, high = _knots(x, df - 1 - intercept, knots, Boundary_knots)
        splines = _b_splines(low, inner, high, 3)
        used = splines.c[:, int(not intercept) :]
        curvature = splines([low, high], 2) @ used
        splines.c = np.ascontiguousarray(used @ np.linalg.qr(curvature.T, "complete")[0][:, 2:])
        _state["splines"] = splines
    splines = _state["splines"]
    inside = np.clip(x, splines.t[0], splines.t[-1])
    basis, beyond = splines(inside), inside != x
    basis[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], 1)
    return basis


def _harrell_knots(x: np.ndarray, count: int) -> np.ndarray:
    """Harrell's quantiles, as in Hmisc 5.2. Next to a pile at either end, the outer knot is the nearest value."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) - 2 <= count:
        return values[1:-1]
    piled = counts >= PILE * len(x)
    at_bottom, at_top = piled[[0, -1]] & ~piled[1:-1].any()
    beside_piles = values[[1, -2]][[at_bottom, at_top]]
    rest = np.sort(x[(x > values[1] if at_bottom else True) & (x < values[-2] if at_top else np.isfinite(x))])
    tail, free = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025, count - len(beside_piles)
    knots = np.quantile(rest, np.linspace(tail if free > 2 else 0.5, 1 - tail, free))
    if len(np.unique(knots)) < min(free, 3):
        raise ValueError("too many values are tied to place the knots; give them, as in rcs(x, c(1, 5, 10))")
    if free > 1 and len(rest) < 100:
        knots[0], knots[-1] = knots[0] if at_bottom else rest[4], knots[-1] if at_top else rest[-5]
    return np.concatenate([knots, beside_piles])


@stateful_transform
def rcs(x: Any, parms: Any = 5, *, _state: Any) -> np.ndarray:
    """rms's restricted cubic spline, with that many knots or those knots, in its truncated-power form."""
    x = _floats(x)
    if "knots" not in _state:
        _check_size(x, parms if np.ndim(parms) == 0 else len(parms))
        _state["knots"] = np.unique(_floats(parms) if np.ndim(parms) else _harrell_knots(x, int(parms)))
    knots = _state["knots"]
    if len(knots) < 3:
        raise ValueError("it needs at least three distinct knots")
    cubes = np.maximum(x[:, None] - knots, 0) ** 3 / np.ptp(knots) ** 2
    share = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    return np.column_stack([x, cubes[:, :-2] - share * cubes[:, [-2]] + (share - 1) * cubes[:, [-1]]])


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: Any) -> np.ndarray:
    if np.ndim(degree) or not isinstance(raw, bool):
        raise TypeError("it takes one column, a degree, and raw=TRUE or FALSE")
    _check_size(x, degree)
    if not raw and not _state and degree >= len(pd.unique(x)):
        raise ValueError("the degree must be less than the number of distinct values")
    return np.asarray(TRANSFORMS["poly"](_floats(x), degree, raw, _state=_state))


def within_limits(basis: Callable[..., Any]) -> Callable[..., Any]:
    """One of formulaic's own splines, whose second argument is its number of columns."""

    def checked(x: Any, df: int | None = None, *arguments: Any, _state: Any, **options: Any) -> Any:
        _check_size(x, df or 0)
        return basis(x, df, *arguments, _state=_state, **options)

    return stateful_transform(checked)
