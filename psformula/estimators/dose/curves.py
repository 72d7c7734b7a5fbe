"""The estimators of a dose-response curve that fit it by regression."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from psformula.estimators.base import DOSE, Support
from psformula.estimators.doubly_robust import WeightedRegression
from psformula.estimators.regression import Naive, Regression
from psformula.estimators.weighting import IPW
from psformula.numerics.autodiff import Traced, group_totals, shortcut, total
from psformula.study.exposure import Shift
from psformula.study.prediction import FittedRegression
from psformula.study.stage import Stage

SLOPE_BINS = 10


class NaiveCurve(Naive):
    support = replace(Naive.support, exposures=DOSE, model="marginal")

    def means(self, stage: Stage) -> list[Traced]:
        return marginal_curve(stage, stage.regress(self, stage.outcome.models.marginal, crude=True))

    regression_means = means


class RegressionCurve(Regression):
    support = replace(Regression.support, exposures=DOSE)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.standardised(stage.model)


class IPWCurve(IPW):
    support = Support(DOSE, model="marginal", weighting="inverse", needs_density=True)

    def description(self) -> str:
        return super().description().replace("normalised weights", "stabilised weights from normal densities")

    def means(self, stage: Stage) -> list[Traced]:
        return marginal_curve(stage, stage.regress(self, stage.outcome.models.marginal, self.case_weights(stage)))


class WeightedRegressionCurve(WeightedRegression):
    support = replace(WeightedRegression.support, exposures=DOSE, needs_density=True)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.standardised(self.model(stage))


def marginal_curve(stage: Stage, regression: FittedRegression) -> list[Traced]:
    """The predictions of a model that has only terms in the exposure."""
    points, regressors = stage.outcome.points, regression.regressors
    assert regressors is not None
    if len(points) > regressors.observed.width:
        regression = replace(regression, fit=replace(regression.fit, coef=shortcut(regression.fit.coef, stage.weights)))
    if isinstance(points[0], Shift) or regression.fit.free is not None or not regressors.kept.all():
        return stage.standardised(regression)
    return [regression.marginal(point) for point in points]


def curve_over_everyone(stage: Stage, mean_at: Callable[[float], Traced]) -> list[Traced]:
    """For a model that holds only on average over the covariates, and not for a row at its own dose.

    The average slope then takes the curve at the mean dose of each tenth of the rows.
    """
    points = stage.outcome.points
    if not isinstance(points[0], Shift):
        return stage.at_each_point(mean_at)
    dose, weights = stage.score.doses, stage.study.sampling.weights[0]
    cuts = np.quantile(dose, np.arange(1, SLOPE_BINS) / SLOPE_BINS, weights=weights, method="inverted_cdf")
    bins = np.unique(np.searchsorted(cuts, dose), return_inverse=True)[1]
    nodes = np.bincount(bins, weights * dose) / np.bincount(bins, weights)
    shares = group_totals(stage.weights, bins, len(nodes)) / total(stage.weights)[:, None]
    return [sum(shares[:, k] * mean_at(float(node + point.step)) for k, node in enumerate(nodes)) for point in points]
