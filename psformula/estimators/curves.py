"""Reading a dose-response curve at a question's points."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from psformula.models.autodiff import Traced, group_totals, shortcut, total
from psformula.study.prediction import FittedRegression
from psformula.study.regressors import Shift
from psformula.study.stage import Stage

SLOPE_BINS = 10


def marginal_curve(stage: Stage, regression: FittedRegression) -> list[Traced]:
    """The predictions of a model that has only terms in the exposure."""
    points, regressors = stage.question.points, regression.regressors
    assert regressors is not None
    if len(points) > regressors.observed.width:
        regression = replace(regression, fit=replace(regression.fit, coef=shortcut(regression.fit.coef, stage.weights)))
    by_row = isinstance(points[0], Shift) or regression.time is not None
    if by_row or regression.fit.free is not None or not regressors.kept.all():
        return regression.standardised()
    return [regression.family.mean(regression.fit.coef @ regressors.row_at(point)) for point in points]  # type: ignore[arg-type]


def curve_over_everyone(stage: Stage, mean_at: Callable[[float], Traced]) -> list[Traced]:
    """For a model that holds only on average over the covariates, and not for a row at its own dose.

    The average slope then takes the curve at the mean dose of each tenth of the rows.
    """
    points = stage.question.points
    if not isinstance(points[0], Shift):
        return [mean_at(point) for point in points]  # type: ignore[arg-type]
    dose, weights = stage.study.sample.dose, stage.study.weights[0]
    cuts = np.quantile(dose, np.arange(1, SLOPE_BINS) / SLOPE_BINS, weights=weights, method="inverted_cdf")
    bins = np.unique(np.searchsorted(cuts, dose), return_inverse=True)[1]
    nodes = np.bincount(bins, weights * dose) / np.bincount(bins, weights)
    shares = group_totals(stage.weights, bins, len(nodes)) / total(stage.weights)[:, None]
    return [
        sum(shares[:, k] * mean_at(float(node + point.step)) for k, node in enumerate(nodes))  # type: ignore[union-attr]
        for point in points
    ]
