"""Estimators that are consistent if either the score or the outcome model is right."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psformula.errors import require_choice
from psformula.estimators.base import Estimator, ImpliesWeights, Remarks, Support, Widenable
from psformula.estimators.regression import Regression
from psformula.models.families import LOGIT
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, log, total
from psformula.study.prediction import FittedRegression
from psformula.study.scores import LevelScore
from psformula.study.stage import Stage

BOTH_MODELS = Support(model="implied", weighting="inverse")
TMLE_BOUND = 0.0005


def _augmented(stage: Stage, predictions: list[Traced], fitted: Traced) -> list[Traced]:
    residual = stage.y - fitted
    correction = stage.arm_totals(stage.followed(stage.balanced_weights) * residual) / total(stage.target)[:, None]
    return [stage.average(prediction) + correction[:, z] for z, prediction in enumerate(predictions)]


class TakesLearners(Estimator):
    support = replace(BOTH_MODELS, learners=True)

    def obstacle_with_learners(self, stage: Stage) -> str | None:
        if stage.study.learns_score and stage.study.target.overlap:
            return "its interval is not valid for an ATO whose population is that of a learned score"
        return None


@dataclass(frozen=True)
class AIPW(TakesLearners, ImpliesWeights, Widenable):
    r"""Augmented IPW: :math:`\sum [t\,\hat\mu(z, X) + w_z (Y - \hat\mu(z, X))] / \sum t`, for target weights :math:`t`.

    For a dose, the pseudo-outcome of Kennedy et al. (2017) is regressed on the terms in the dose.
    """

    name, title = "aipw", "augmented inverse probability weighting"
    citation = "Robins, Rotnitzky and Zhao 1994"

    def means(self, stage: Stage) -> list[Traced]:
        return _augmented(stage, stage.predictions, stage.fitted)

    def baseline(self, stage: Stage) -> list[Traced]:
        return stage.predictions


@dataclass(frozen=True)
class Refitted(ImpliesWeights, Widenable):
    """An outcome model refitted until its weighted residuals sum to 0, so that AIPW has nothing to add."""

    def baseline(self, stage: Stage) -> Iterable[Traced]:
        raise NotImplementedError

    def basis(self, stage: Stage) -> str:
        return super().basis(stage) if self.is_doubly_robust(stage) else Regression().basis(stage)

    def is_doubly_robust(self, stage: Stage) -> bool:
        """Only under a family's canonical link do the weighted residuals sum to 0."""
        return stage.outcome.family.is_canonical or not stage.outcome.predicts_as_fitted

    def means(self, stage: Stage) -> list[Traced]:
        if not stage.outcome.predicts_as_fitted:
            predictions = list(self.baseline(stage))
            return _augmented(stage, predictions, stage.at_own_level(predictions))
        return [stage.average(prediction) for prediction in self.baseline(stage)]


@dataclass(frozen=True)
class WeightedRegression(Refitted):
    """The outcome model fitted with the weights, then standardised. It is Stata's ``ipwra``."""

    name, title = "weighted_regression", "inverse-probability-weighted regression"
    support = BOTH_MODELS
    citation = "Wooldridge 2007"

    def model(self, stage: Stage) -> FittedRegression:
        return stage.regress(self, stage.outcome.models.implied, stage.balanced_weights)

    def baseline(self, stage: Stage) -> Iterable[Traced]:
        return map(self.model(stage).predict, stage.outcome.points)


def _clever_covariates(stage: Stage, score: LevelScore, level: int | None = None) -> list[Traced]:
    """1{Z = z} h(X) / f(z | X) for each z, with Z as observed or set to `level`."""
    levels = stage.outcome.points
    if level is None:
        return [score.weights * (stage.study.exposure.codes == z) for z in levels]
    return [score.weight_at(z) if z == level else np.zeros((1, 1)) for z in levels]


@dataclass(frozen=True)
class BangRobins(Refitted):
    r"""The outcome model refitted with the covariates :math:`1\{Z = z\}\,h(X) / f(z \mid X)`, then standardised.

    Parameters
    ----------
    form : {"levels", "contrast"}
        One covariate for each level, or their differences from the reference level's.
    """

    form: str = "levels"

    name, title = "bang_robins", "regression with inverse-score covariates"
    support = BOTH_MODELS
    citation = "Bang and Robins 2005"

    def __post_init__(self) -> None:
        require_choice("form", self.form, ("levels", "contrast"))

    def description(self) -> str:
        return self.title + ", in their contrast form" * (self.form == "contrast")

    def _covariates(self, stage: Stage, level: int | None = None) -> list[Traced]:
        covariates = _clever_covariates(stage, stage.score_as_covariate, level)
        if self.form == "levels":
            return covariates
        reference = covariates.pop(stage.outcome.contrasts.reference)
        return [covariate - reference for covariate in covariates]

    def baseline(self, stage: Stage) -> list[Traced]:
        model = stage.regress(self, stage.outcome.models.implied, extras=self._covariates(stage))
        return [model.predict(z, self._covariates(stage, z)) for z in stage.outcome.points]

    def remarks(self, stage: Stage) -> Remarks:
        robust = self.form == "levels" or stage.outcome.contrasts.scale == "difference"
        return Remarks(
            () if robust else (Note("estimand", "The contrast form is doubly robust for differences only."),)
        )


class UnitScale(NamedTuple):
    """The outcome's range as 0 to 1, with predictions kept a `bound` inside it."""

    low: float
    span: float
    bound: float

    @classmethod
    def of(cls, stage: Stage) -> "UnitScale":
        stays_inside = stage.outcome.family.name == "binomial" and not stage.study.learns_outcome
        return cls(0, 1, 1e-15) if stays_inside else cls(stage.y.min(), np.ptp(stage.y), TMLE_BOUND)

    def share(self, values: Traced) -> Traced:
        return (values - self.low) * (1 / self.span)

    def logit(self, prediction: Traced) -> Traced:
        share = clip(self.share(prediction), self.bound, 1 - self.bound)
        return log(share / (1 - share))

    def restored(self, logit: Traced) -> Traced:
        return self.low + self.span * LOGIT.mean(logit)


@dataclass(frozen=True)
class TMLE(TakesLearners, Refitted):
    """Targeted maximum likelihood: a logistic fluctuation of the predictions along Bang and Robins' covariates.

    An outcome that is not binary is scaled to [0, 1], and its predictions, like any learned ones, bounded to
    [0.0005, 0.9995].
    """

    name, title = "tmle", "targeted maximum likelihood"
    citation = "van der Laan and Rubin 2006"

    def is_doubly_robust(self, stage: Stage) -> bool:
        return True

    def baseline(self, stage: Stage) -> list[Traced]:
        scale = UnitScale.of(stage)
        fluctuation = stage.regress(
            self,
            None,
            y=scale.share(stage.y),
            family=LOGIT,
            extras=_clever_covariates(stage, stage.score),
            first_prediction=scale.logit(stage.fitted),
        )
        shifts = (fluctuation.index(z, _clever_covariates(stage, stage.score, z)) for z in stage.outcome.points)
        return [scale.restored(scale.logit(own) + shift) for own, shift in zip(stage.predictions, shifts, strict=True)]
