"""Estimators that do not use the score."""

from dataclasses import dataclass

from psformula.estimators.base import Estimator, Support
from psformula.estimators.curves import marginal_curve
from psformula.models.autodiff import Traced
from psformula.study.stage import Stage


@dataclass(frozen=True)
class Naive(Estimator):
    """The mean of :math:`Y` where :math:`Z = z`; for a dose, a fit of the outcome formula's terms in it alone."""

    name = "naive"
    support = Support(conventional=True, needs_overlap=False, score=False)

    def means(self, stage: Stage) -> list[Traced]:
        if stage.study.discrete and stage.noise is None:
            return stage.arm_means(stage.weights)
        return marginal_curve(stage, stage.regress(self, stage.study.marginal))


@dataclass(frozen=True)
class Regression(Estimator):
    r"""Standardisation: the mean of :math:`\hat\mu(z, X)` over the target population."""

    name = "regression"
    support = Support(outcome_model=True, conventional=True, score=False)
    citation = "Robins 1986"

    def means(self, stage: Stage) -> list[Traced]:
        if stage.study.discrete:
            return [stage.average(prediction) for prediction in stage.predictions]
        return stage.outcome.standardised()
