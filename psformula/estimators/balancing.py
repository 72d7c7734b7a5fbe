"""Weights that balance the propensity design's columns exactly."""

from dataclasses import dataclass

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import DISCRETE, Estimator, Support
from psformula.models.autodiff import Traced, raw
from psformula.models.families import LOGIT, POISSON
from psformula.models.multinomial import Balancing
from psformula.models.scores import DiscreteScore
from psformula.study.stage import Stage
from psformula.study.study import Study


@dataclass(frozen=True)
class ExactBalance(Estimator):
    """IPW with the weights of `_weights`."""

    support = Support(DISCRETE, default=False)

    def _weights(self, stage: Stage) -> Traced:
        raise NotImplementedError

    def obstacle(self, study: Study) -> str | None:
        terms = study.cohort.formulas.propensity_terms
        if study.known_scores is not None:
            return "it fits its own weights, and cannot use supplied scores"
        if () not in terms.terms or terms.offsets:
            return "it needs a propensity formula with an intercept and no offset"
        return super().obstacle(study)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(stage.weights * self._weights(stage))

    def balancing_weights(self, stage: Stage) -> np.ndarray:
        return raw(self._weights(stage))[0]

    def _no_solution(self, finding: str) -> PsformulaError:
        return PsformulaError(
            f"Exact balance has no solution for {self.name}.",
            finding,
            'Balance fewer terms, merge rare categories, or choose estimand="ATO".',
        )


@dataclass(frozen=True)
class EntropyBalancing(ExactBalance):
    r"""IPW with weights :math:`\exp(\lambda_z' x)` that give each arm the target population's means of :math:`x`."""

    name = "entropy_balancing"
    support = Support(DISCRETE, default=False, score=False)
    citation = "Hainmueller 2012"

    def _weights(self, stage: Stage) -> Traced:
        """Σ x (t - 1{Z = z} exp(λ'x)) = 0 is a Poisson score, with an offset of -∞ outside the arm."""
        study, focal = stage.study, stage.question.target.focal
        share = stage.score.tilt if stage.question.target.overlap else (study.codes == focal) | (focal is None)
        if stage.question.target.overlap and stage.no_chance is not None:
            share = share * ~stage.no_chance.any(axis=0)
        weights = []
        for level in range(len(study.arms)):
            if level == focal:
                weights.append(np.ones(raw(stage.weights).shape))
                continue
            failure = self._no_solution(
                f"No positive weights give the rows with {study.exposure.describe(level)} the target's means."
            )
            offset = np.where(study.codes == level, 0, -np.inf)
            fit = stage.regress(
                (self, level),
                study.propensity,
                stage.score_weights,
                y=share * 1.0,
                family=POISSON,
                offset=offset,
                failure=failure,
            )
            weights.append(POISSON.mean(fit.index()))
        return stage.at_own_level(weights)


@dataclass(frozen=True)
class CBPS(ExactBalance):
    r"""IPW with logit coefficients that solve :math:`\sum (w_z - w_0)\,x = 0`: the just-identified CBPS."""

    name = "cbps"
    citation = "Imai and Ratkovic 2014"

    def obstacle(self, study: Study) -> str | None:
        return "it uses the logit link" if study.question.link.link != LOGIT.link else super().obstacle(study)

    def _weights(self, stage: Stage) -> Traced:
        target = stage.question.target
        equations = Balancing(*stage.multinomial_inputs(), target.focal, target.overlap)
        failure = self._no_solution("No logit coefficients give the arms equal weighted means.")
        fit = stage.fit(self, equations, [stage.score_weights], failure)
        return DiscreteScore(stage.multinomial_at(fit.coef), stage.study.arms, target).weights
