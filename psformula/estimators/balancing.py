"""Weights that balance the propensity design's columns exactly."""

from dataclasses import dataclass

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import ANY_OUTCOME, Basis, ImpliesWeights, Support
from psformula.models.families import LOGIT, POISSON
from psformula.models.multinomial import Balancing
from psformula.numerics.autodiff import Traced, raw
from psformula.study.nuisance import MultinomialModel, ParametricScore
from psformula.study.scores import Linearisation
from psformula.study.stage import Stage


@dataclass(frozen=True)
class ExactBalance(ImpliesWeights):
    """IPW with the weights of `_weights`."""

    support = Support(outcomes=ANY_OUTCOME, default=False, weighting="balancing")

    def _weights(self, stage: Stage) -> Traced:
        raise NotImplementedError

    def obstacle(self, stage: Stage) -> str | None:
        terms = stage.study.terms
        if not isinstance(stage.study.score_model, ParametricScore):
            return "it fits its own weights, and cannot use supplied scores"
        if () not in terms.terms or terms.offsets:
            return "it needs a propensity formula with an intercept and no offset"
        return super().obstacle(stage)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(stage.weights * self._weights(stage))

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return raw(self._weights(stage))[0]

    def _no_solution(self, finding: str) -> PsformulaError:
        return PsformulaError(
            f"Exact balance has no solution for {self.name}.",
            finding,
            'Balance fewer terms, or merge rare categories. Of the estimands, "ATO" is the easiest to balance.',
        )


@dataclass(frozen=True)
class EntropyBalancing(ExactBalance):
    r"""IPW with weights :math:`\exp(\lambda_z' x)` that give each arm the target population's means of :math:`x`.

    For a dose, the outcome formula's terms in it are fitted with such weights. They leave those terms, the dose and its
    square uncorrelated with :math:`x`, and keep all their means (Tübbicke 2022). It is then in the default table.
    """

    name, title = "entropy_balancing", "entropy balancing"
    support = Support(outcomes=ANY_OUTCOME, default=False, score=False, weighting="balancing")
    citation = "Hainmueller 2012"

    def basis(self, stage: Stage) -> str:
        """Its weights are log-linear, as those of a logit are only for a focal level."""
        is_logit = getattr(stage.study.score_model, "family", LOGIT) is LOGIT
        if stage.study.target.overlap:
            return Basis.BOTH
        return Basis.SCORE if is_logit and stage.study.target.focal is not None else Basis.LINEAR_OUTCOME

    def _weights(self, stage: Stage) -> Traced:
        """Σ x (t - 1{Z = z} exp(λ'x)) = 0 is a Poisson score, with an offset of -∞ outside the arm."""
        study, exposure, share = stage.study, stage.study.exposure, stage.study.in_target * 1.0
        if study.target.overlap:
            share = stage.score.tilt * (1 if stage.score.no_chance is None else ~stage.score.no_chance.any(axis=0))

        def weights(level: int) -> Traced:
            if level == study.target.focal:
                return np.ones(raw(stage.weights).shape)
            failure = self._no_solution(
                f"No positive weights give the rows with {exposure.describe(level)} the target's means."
            )
            offset = np.where(exposure.codes == level, 0, -np.inf)
            fit, _ = stage.fitter(of_design=True).glm(
                (self, level),
                study.propensity,
                POISSON,
                stage.design_weights,
                share,
                lambda _: failure,
                offset,
                from_zero=True,
            )
            return POISSON.mean(study.propensity.index(fit.coef, fit.own_pull))

        return stage.at_own_level([weights(level) for level in range(len(exposure.arms))])


@dataclass(frozen=True)
class CBPS(ExactBalance):
    r"""IPW with logit coefficients that solve :math:`\sum (w_z - w_0)\,x = 0`: the just-identified CBPS."""

    name, title = "cbps", "weighting by the covariate balancing propensity score"
    citation = "Imai and Ratkovic 2014"

    def obstacle(self, stage: Stage) -> str | None:
        other_link = getattr(stage.study.score_model, "family", LOGIT) is not LOGIT
        return super().obstacle(stage) or ("it uses the logit link" if other_link else None)

    def _weights(self, stage: Stage) -> Traced:
        study, model, weights = stage.study, MultinomialModel(LOGIT), stage.design_weights
        levels, target = model.response(study), study.target
        equations = Balancing(study.propensity.observed, raw(weights), levels, target.focal, target.overlap)
        failure = self._no_solution("No logit coefficients give the arms equal weighted means.")
        fit = stage.fitter(of_design=True).fit(self, equations, [weights], lambda _: failure)
        return model.at(study, fit.coef, weights, Linearisation(study.propensity, fit, LOGIT)).weights
