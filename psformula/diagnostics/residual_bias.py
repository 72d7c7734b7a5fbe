"""The mark for a match that leaves enough imbalance to bias its estimate."""

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Matcher
from psformula.estimators.matching.adjusted import adjusted_for_the_score
from psformula.inference.contrasts import compare, plain_values
from psformula.inference.estimate import Estimate
from psformula.inference.shift import is_material
from psformula.notes import Note
from psformula.study.stage import Stage


def residual_bias(stage: Stage, estimator: Estimator, estimate: Estimate) -> list[Note]:
    """A mark, if regression on the score among the matched rows shifts the `estimate` materially."""
    if not (isinstance(estimator, Matcher) and estimator.is_inexact):
        return []
    contrasts = stage.outcome.contrasts
    try:
        means = stage.full.estimate(adjusted_for_the_score(estimator).means)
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
