"""The rows of a table as functions of the average potential outcomes, and their intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
import scipy

from psformula.errors import PsformulaError, listing
from psformula.models.autodiff import Traced, raw

SCALES = ("difference", "ratio", "odds_ratio")
NEGLIGIBLE = 1e-9


class Comparison(NamedTuple):
    """The outcome at one point, or its contrast with that at `reference`, per `unit` of exposure.

    `labels` are the data's own values for the two; None for a slope.
    """

    point: int
    reference: int | None
    labels: tuple[Any, Any]
    unit: float = 1.0


def compare(means: Sequence[Traced], comparisons: Sequence[Comparison], scale: str | None) -> list[Traced]:
    """Each comparison; ratios as logarithms, and NaN where a mean is not inside their range."""

    def linked(point: int) -> Traced:
        if scale in (None, "difference"):
            return means[point]
        odds = means[point] if scale == "ratio" else means[point] / (1 - means[point])
        typical = np.max([np.abs(raw(mean)) for mean in means], axis=0)
        valid = (raw(odds) > NEGLIGIBLE * typical) & (scale == "ratio" or raw(odds) < 1 / NEGLIGIBLE)
        return anp.log(odds) + np.where(valid, 0, np.nan)

    return [
        linked(row.point) if row.reference is None else (linked(row.point) - linked(row.reference)) / row.unit
        for row in comparisons
    ]


def require_defined(values: np.ndarray, means: np.ndarray, scale: str | None) -> None:
    if np.isfinite(values).all():
        return
    if not np.isfinite(means).all():
        raise PsformulaError(
            "The estimate is not finite.", "Some weights or predictions overflow.", "Check the data for extreme rows."
        )
    raise PsformulaError(
        f"The {str(scale).replace('_', ' ')} is not defined.",
        f"The average potential outcomes are {listing((f'{mean:.3g}' for mean in means), quote=False)}, and "
        f"each must be {'above 0' if scale == 'ratio' else 'between 0 and 1'}.",
        'Use scale="difference".',
    )


class Interval(NamedTuple):
    std_error: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


def wald(estimate: np.ndarray, error: np.ndarray, level: float, df: float | None = None) -> Interval:
    """From the normal distribution or, given `df`, from Student's."""
    upper, statistic = (1 + level) / 2, -np.abs(np.where(estimate == 0, 0, estimate / error))
    margin = error * (scipy.special.ndtri(upper) if df is None else scipy.special.stdtrit(df, upper))
    tail = scipy.special.ndtr(statistic) if df is None else scipy.special.stdtr(df, statistic)
    return Interval(error, estimate - margin, estimate + margin, np.where(np.isnan(error), np.nan, 2 * tail))


def percentile(draws: np.ndarray, level: float) -> Interval:
    """The p-value is twice the smaller share of draws on one side of 0, counting the estimate as one more."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tail = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    return Interval(draws.std(axis=0, ddof=1), low, high, np.minimum((2 * tail + 1) / (len(draws) + 1), 1))
