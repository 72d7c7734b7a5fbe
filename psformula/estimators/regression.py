"""Estimators that do not use the score."""

from dataclasses import dataclass

from psformula.estimators.base import ANY_OUTCOME, Conventional, Support
from psformula.numerics.autodiff import Traced
from psformula.study.stage import Stage


@dataclass(frozen=True)
class Naive(Conventional):
    """The mean of :math:`Y` where :math:`Z = z`; for a dose, a fit of the outcome formula's terms in it alone."""

    name, title = "naive", "an unadjusted comparison"
    support = Support(outcomes=ANY_OUTCOME, score=False, adjusts=False, needs_overlap=False)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.crude_means()

    def regression_means(self, stage: Stage) -> list[Traced]:
        return stage.standardised(stage.regress(self, stage.outcome.models.marginal))


@dataclass(frozen=True)
class Regression(Conventional):
    r"""Standardisation: the mean of :math:`\hat\mu(z, X)` over the target population."""

    name, title = "regression", "regression standardisation"
    support = Support(model="implied", score=False)
    citation = "Robins 1986"

    def means(self, stage: Stage) -> list[Traced]:
        return [stage.average(prediction) for prediction in stage.predictions]
