"""The estimators of a dose-response curve that fit it by regression."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from psformula.estimators.base import DOSE, Remarks, Support
from psformula.estimators.doubly_robust import WeightedRegression
from psformula.estimators.regression import Naive, Regression
from psformula.estimators.weighting import IPW
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, exp, group_totals, mean, shortcut, total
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

    def remarks(self, stage: Stage) -> Remarks:
        own, of_curve = super().remarks(stage), curve_remarks(stage)
        return Remarks((*own.notes, *of_curve.notes), own.estimand or of_curve.estimand)


class WeightedRegressionCurve(WeightedRegression):
    support = replace(WeightedRegression.support, exposures=DOSE, needs_density=True)

    def means(self, stage: Stage) -> list[Traced]:
        model = self.model(stage)
        return shifted_means(stage, model) if slopes_can_differ(stage) else stage.standardised(model)


def slopes_can_differ(stage: Stage) -> bool:
    """Whether a slope is asked for, and that of the dose-response curve need not be it.

    The curve gives everyone one dose, and the estimand adds a little to each person's own. People with high doses have
    other covariates, so the two slopes differ unless the outcome is a straight line in the dose.
    """
    outcome = stage.outcome
    is_straight = outcome.family.linear or (outcome.family.link, outcome.contrasts.scale) == ("log", "ratio")
    return isinstance(outcome.points[0], Shift) and not (is_straight and outcome.models.is_straight_in_the_exposure)


def curve_remarks(stage: Stage) -> Remarks:
    """For an estimator whose slope is that of its dose-response curve."""
    if not slopes_can_differ(stage):
        return Remarks()
    text = (
        "It is the mean slope of the dose-response curve. That differs from the effect of adding to each person's own "
        "dose where the effect is curved and depends on the covariates."
    )
    return Remarks((Note("estimand", text),), "ATE (curve's slope)")


def shifted_means(stage: Stage, model: FittedRegression) -> list[Traced]:
    """The doubly robust mean outcome, had each dose Z been Z + δ: the `model`'s, plus its weighted residuals.

    The weights are f(Z - δ | X) / f(Z | X). As δ shrinks, this gives Newey and Stoker's (1993) average derivative.
    """
    density, doses, residuals = stage.score.conditional, stage.score.doses, stage.y - model.predict()

    def mean_at(point: Shift) -> Traced:
        weights = stage.followed(stage.weights) * exp(
            density.log_density(doses - point.step) - density.log_density(doses)
        )
        return stage.average(model.predict(point)) + mean(weights, residuals)

    return list(map(mean_at, stage.outcome.points))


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
