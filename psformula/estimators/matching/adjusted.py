"""Regression in a matched sample, which removes the bias of the imbalance that the match leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Remarks
from psformula.estimators.matching.sample import InMatchedSample
from psformula.estimators.survival.standardised import over_own_arms, over_populations
from psformula.formula.columns import INTERCEPT, Column, Part
from psformula.formula.expression import Expression
from psformula.formula.syntax import RightSide
from psformula.formula.variables import Variable
from psformula.notes import Note
from psformula.numerics.autodiff import Traced
from psformula.study.fitter import Store
from psformula.study.outcome_models import OutcomeModels
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage, per_outcome


class RegressionInMatchedSample(InMatchedSample):
    """The outcome model, fitted with the matching weights and standardised over the matched target rows."""

    title = "regression in the matched sample"
    support = replace(InMatchedSample.support, model="implied")

    def obstacle(self, stage: Stage) -> str | None:
        if not (stage.outcome.has_averages or stage.outcome.models.is_bare):
            return "covariates would make its hazard ratio a conditional one; leave them out, or give `times`"
        return super().obstacle(stage)

    def description(self) -> str:
        return f"regression standardisation after {super().description()}"

    def outcome_models(self, stage: Stage) -> OutcomeModels:
        return stage.outcome.models

    def takes_curves_from_its_model(self, stage: Stage) -> bool:
        """For a time to event. Otherwise the Cox model only corrects the arms' weighted curves for their imbalance."""
        return stage.outcome.formula.censoring is None

    def means(self, stage: Stage) -> list[Traced]:
        matched = stage.reweighted(self.implied_weights(stage), *_own_fits(stage, self))
        if stage.outcome.is_mean:
            return matched.standardised(matched.regress(self, matched.outcome.models.implied))
        in_target = over_populations(matched, [matched.target] * len(stage.outcome.points), matched.weights)
        if self.takes_curves_from_its_model(stage):
            return in_target
        by_level = zip(super().means(stage), in_target, over_own_arms(matched, matched.weights), strict=True)
        if stage.outcome.has_averages:
            return [observed + wanted - own for observed, wanted, own in by_level]
        return [observed * wanted / own for observed, wanted, own in by_level]


@dataclass(frozen=True)
class ScoreAdjusted(RegressionInMatchedSample):
    """The regression is on the exposure crossed with the logit of the score, which is taken as given."""

    #: Whether those terms are added to the outcome formula's covariates.
    beside_formula: bool = False
    #: Whether the logit's square is a term too. That serves only to check the straight line.
    curved: bool = False

    name, title = "matching_adjusted", "matching with regression on the score"
    support = InMatchedSample.support

    @property
    def uses_score(self) -> bool:
        return True

    @property
    def uses_family(self) -> bool:
        return True

    @property
    def is_inexact(self) -> bool:
        return False

    def description(self) -> str:
        return f"{InMatchedSample.description(self)}, then regression on the logit of the score in each arm"

    def particulars(self, stage: Stage) -> str:
        cox = "a Cox model's predictions for the target rows, less those for an arm's own, corrected that arm's result"
        cox += ", a step of psformula's own"
        return "; ".join(filter(None, [super().particulars(stage), cox * (not stage.outcome.is_mean)]))

    def outcome_coefficients(self, stage: Stage) -> int:
        return _own_fits(stage, self)[0].implied.observed.width

    def outcome_models(self, stage: Stage) -> OutcomeModels:
        formula, is_matched = stage.outcome.formula, self.implied_weights(stage) > 0
        bare = replace(formula, terms=RightSide(((), (formula.exposure,))))
        # An unmatched row can have a logit so large that its prediction, which has no weight, would overflow.
        logits = [row.clip(row[is_matched].min(), row[is_matched].max()) for row in self.logits(stage)]
        logits += [row**2 for row in logits if self.curved]
        return _WithLogits(stage.study, formula if self.beside_formula else bare, logits)

    def takes_curves_from_its_model(self, stage: Stage) -> bool:
        return self.beside_formula and super().takes_curves_from_its_model(stage)

    def means(self, stage: Stage) -> list[Traced]:
        return super().means(stage) if _can_be_fitted(stage, self) else InMatchedSample.means(self, stage)

    def remarks(self, stage: Stage) -> Remarks:
        text = "Its regression cannot be fitted, for want of matched rows or events, so it is the plain difference."
        remarks = super().remarks(stage)
        return remarks._replace(notes=(*remarks.notes, *[Note("method", text)] * (not _can_be_fitted(stage, self))))


@per_outcome
def _can_be_fitted(stage: Stage, estimator: ScoreAdjusted) -> bool:
    try:
        means = stage.estimate(partial(RegressionInMatchedSample.means, estimator))
    except PsformulaError:
        return False
    return bool(np.isfinite(means).all())


class _WithLogits(OutcomeModels):
    """Its outcome model is the formula as written, with a slope on each of the `logits` in each arm."""

    def __init__(self, study: Any, formula: Any, logits: Sequence[np.ndarray]) -> None:
        super().__init__(study, formula)
        self._logits = logits

    @cached_property
    def implied(self) -> Regressors:
        encoder, slopes = self._study.encoder, []
        for number, logit in enumerate(self._logits, start=1):
            name = f"logit {number} of the score"
            variable = Variable(Expression.of_column(name), {name: Values(encoder.in_data_order(logit), "number")})
            slopes.append(Column(name, name, (Part(variable, 0),)))
        arms = encoder.columns(RightSide(((), (self.formula.exposure,))))[1:]
        crossed = [arm.times(slope) for arm in arms for slope in slopes]
        written = [] if self.is_bare else encoder.columns(self.formula.terms)
        columns = list(dict.fromkeys([INTERCEPT, *arms, *written, *slopes, *crossed]))
        return Regressors(self._study.bases, columns, encoder.offset(self.formula.terms.offsets))


@per_outcome
def _own_fits(stage: Stage, estimator: RegressionInMatchedSample) -> tuple[OutcomeModels, Store]:
    """Its models, and a store for their fits, which are under other weights than those of the outcome's own."""
    return estimator.outcome_models(stage), {}


def adjusted_for_the_score(estimator: Estimator) -> ScoreAdjusted:
    """A matching estimator, with the score's terms added to any regression that it has."""
    if isinstance(estimator, InMatchedSample):
        return ScoreAdjusted(estimator.matcher, estimator.kept, estimator.support.reads_covariates)
    return ScoreAdjusted(estimator)  # type: ignore[arg-type]
