"""The mark for a match that leaves enough imbalance to bias its estimate."""

from dataclasses import replace

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Matcher
from psformula.estimators.matching.adjusted import ScoreAdjusted, adjusted_for_the_score
from psformula.inference.contrasts import compare, plain_values
from psformula.inference.estimate import Estimate
from psformula.inference.shift import is_material, shift_beyond_chance
from psformula.notes import Note
from psformula.study.stage import Stage


def _scores_differ(stage: Stage, estimator: ScoreAdjusted) -> bool:
    """Whether the matched arms' mean logits differ by a quarter of what chance alone would give unmatched rows."""
    weights, logits = stage.weights * estimator.implied_weights(stage), estimator.logits(stage)
    logits = logits * (weights > 0)
    spreads = np.sqrt(np.atleast_2d(np.cov(logits, aweights=weights[0])).diagonal())
    differences = np.ptp(stage.arm_totals(weights * logits) / stage.arm_totals(weights), axis=1)
    return bool((differences > spreads * 0.5 / np.sqrt(np.count_nonzero(weights)) + 1e-9).any())


def residual_bias(stage: Stage, estimator: Estimator, estimate: Estimate) -> list[Note]:
    """A mark, if regression on the score among the matched rows shifts the `estimate` materially."""
    if isinstance(estimator, ScoreAdjusted):
        return _curvature(stage, estimator, estimate)
    holds_the_scores_terms = estimator.support.reads_covariates and stage.outcome.models.is_bare
    if not (isinstance(estimator, Matcher) and estimator.is_inexact) or holds_the_scores_terms:
        return []
    contrasts = stage.outcome.contrasts
    try:
        if not _scores_differ(stage.full, with_score := adjusted_for_the_score(estimator)):
            return []
        means = stage.full.estimate(with_score.means)
        adjusted = plain_values(compare(means, contrasts), means, contrasts.scale)[0]
    except PsformulaError:  # A model that cannot be fitted shows nothing.
        return []
    if not is_material(adjusted - estimate.values, estimate):
        return []
    if estimator.support.reads_covariates:
        remedy = "Put all of the score's terms in the outcome formula, crossed with the exposure"
    elif estimator.uses_each_row_once:
        remedy = "Report matching_adjusted, which ate(design.match(...), ...) gives"
    else:
        remedy = "Match on the score, or pass the matched sample to ate() with covariates in the outcome formula"
    text = f"It cannot be trusted: the matched arms still differ in their scores, by enough to bias it. {remedy}."
    return [Note("mark", text)]


def _curvature(stage: Stage, estimator: ScoreAdjusted, estimate: Estimate) -> list[Note]:
    """A mark, if the straight line in the logit has a gap between the arms to bridge, and a curve would differ."""
    try:
        if not _scores_differ(stage.full, estimator):
            return []
        shift = shift_beyond_chance(stage, estimator.means(stage), replace(estimator, curved=True).means(stage))
    except PsformulaError:
        return []
    text = (
        "It cannot be trusted: the matched arms differ in their scores, and the outcome is not straight in the score's "
        "logit. Match with replacement, or within a narrow caliper."
    )
    return [Note("mark", text)] * is_material(shift, estimate)
