"""Estimators that are consistent if either the score or the outcome model is right."""

from collections.abc import Iterable
from dataclasses import dataclass

import autograd.numpy as anp
import numpy as np

from psformula.errors import Note, require_choice
from psformula.estimators.base import DISCRETE, Estimator, Remarks, Support
from psformula.estimators.pseudo_outcome import doubly_robust_curve
from psformula.models.autodiff import Traced, clip, total
from psformula.models.families import LOGIT
from psformula.study.stage import Stage

BOTH_MODELS = Support(outcome_model=True, inverse_weights=True)
BOTH_MODELS_DISCRETE = Support(DISCRETE, outcome_model=True, inverse_weights=True)
TMLE_BOUND = 0.0005


def _augmented(stage: Stage, predictions: list[Traced]) -> list[Traced]:
    residual = stage.study.y - stage.at_own_level(predictions)
    correction = stage.arm_totals(stage.balanced_weights * residual) / total(stage.target)[:, None]
    return [stage.average(prediction) + correction[:, z] for z, prediction in enumerate(predictions)]


@dataclass(frozen=True)
class AIPW(Estimator):
    r"""Augmented IPW: :math:`\sum [t\,\hat\mu(z, X) + w_z (Y - \hat\mu(z, X))] / \sum t`, for target weights :math:`t`.

    For a dose, the pseudo-outcome of Kennedy et al. (2017) is regressed on the terms in the dose.
    """

    name = "aipw"
    support = BOTH_MODELS
    citation = "Robins, Rotnitzky and Zhao 1994"

    def means(self, stage: Stage) -> list[Traced]:
        if not stage.study.discrete:
            return doubly_robust_curve(stage)
        return _augmented(stage, stage.predictions)

    def baseline(self, stage: Stage) -> list[Traced]:
        return stage.predictions


@dataclass(frozen=True)
class Refitted(Estimator):
    """An outcome model refitted until its weighted residuals sum to 0, so that AIPW has nothing to add."""

    def baseline(self, stage: Stage) -> Iterable[Traced]:
        raise NotImplementedError

    def means(self, stage: Stage) -> list[Traced]:
        return [stage.average(prediction) for prediction in self.baseline(stage)]

    def event_means(self, stage: Stage) -> list[Traced]:
        """A rate's residuals sum to 0 at each row's own person-time, not at the predicted one: AIPW adds the rest."""
        return _augmented(stage, list(self.baseline(stage))) if stage.study.discrete else self.means(stage)


@dataclass(frozen=True)
class WeightedRegression(Refitted):
    """The outcome model fitted with the weights, then standardised. It is Stata's ``ipwra``."""

    name = "weighted_regression"
    support = BOTH_MODELS
    citation = "Wooldridge 2007"

    def baseline(self, stage: Stage) -> Iterable[Traced]:
        model = stage.regress(self, stage.study.outcome, stage.balanced_weights)
        return map(model.predict, stage.question.points)


def _clever_covariates(stage: Stage, level: int | None = None) -> list[Traced]:
    """1{Z = z} h(X) / f(z | X) for each z, with Z as observed or set to `level`."""
    levels = range(len(stage.study.arms))
    if level is None:
        return [stage.balancing * (stage.study.codes == z) for z in levels]
    return [stage.score.weight_at(z) if z == level else np.zeros((1, 1)) for z in levels]


@dataclass(frozen=True)
class BangRobins(Refitted):
    r"""The outcome model refitted with the covariates :math:`1\{Z = z\}\,h(X) / f(z \mid X)`, then standardised.

    Parameters
    ----------
    form : {"levels", "contrast"}
        One covariate for each level, or their differences from the reference level's.
    """

    form: str = "levels"

    name = "bang_robins"
    support = BOTH_MODELS_DISCRETE
    citation = "Bang and Robins 2005"

    def __post_init__(self) -> None:
        require_choice("form", self.form, ("levels", "contrast"))

    def _covariates(self, stage: Stage, level: int | None = None) -> list[Traced]:
        covariates = _clever_covariates(stage, level)
        if self.form == "levels":
            return covariates
        reference = covariates.pop(stage.question.reference)
        return [covariate - reference for covariate in covariates]

    def baseline(self, stage: Stage) -> list[Traced]:
        model = stage.regress(self, stage.study.outcome, extras=self._covariates(stage))
        return [model.predict(z, self._covariates(stage, z)) for z in range(len(stage.study.arms))]

    def remarks(self, stage: Stage) -> Remarks:
        if self.form == "levels" or stage.question.scale == "difference":
            return Remarks(stage.question.estimand)
        return Remarks(stage.question.estimand, (Note("The contrast form is doubly robust for differences only."),))


@dataclass(frozen=True)
class TMLE(Refitted):
    """Targeted maximum likelihood: a logistic fluctuation of the predictions along Bang and Robins' covariates.

    An outcome that is not binary is scaled to [0, 1], and its predictions bounded to [0.0005, 0.9995].
    """

    name = "tmle"
    support = BOTH_MODELS_DISCRETE
    citation = "van der Laan and Rubin 2006"

    def baseline(self, stage: Stage) -> list[Traced]:
        y, binomial = stage.study.y, stage.question.family.name == "binomial"
        low, span, bound = (0, 1, 1e-15) if binomial else (y.min(), np.ptp(y), TMLE_BOUND)
        scaled = [clip((prediction - low) * (1 / span), bound, 1 - bound) for prediction in stage.predictions]
        logits = [anp.log(prediction / (1 - prediction)) for prediction in scaled]
        fluctuation = stage.regress(
            self,
            None,
            y=(y - low) / span,
            family=LOGIT,
            extras=_clever_covariates(stage),
            offset=stage.at_own_level(logits),
        )
        updated = (logit + fluctuation.index(z, _clever_covariates(stage, z)) for z, logit in enumerate(logits))
        return [low + span * LOGIT.mean(logit) for logit in updated]
