"""Regression of the outcome on the score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from psformula.errors import require, require_choice
from psformula.estimators.base import Basis, Conventional, Remarks, Support
from psformula.formula.columns import Column
from psformula.formula.tree import SCORE
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, raw
from psformula.study.prediction import FittedRegression
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage, per_outcome
from psformula.study.varying import varying_columns

RELATIVE_STEP = 1e-5
MODEL_MUST_BE_RIGHT = "Its model for the outcome, given the score, must be right."


def additive_remarks(stage: Stage, additive: bool, otherwise: str | None = None) -> Remarks:
    """With two levels, one coefficient for the effect estimates the overlap-weighted one.

    Otherwise a right score is not enough: the estimator's model of the effect must be right too, and its label says so.
    """
    estimand, constant = stage.study.target.name, additive and stage.outcome.contrasts.scale == "difference"
    if constant and len(stage.study.exposure.levels) == 2:
        text = (
            f"The overlap-weighted effect, which is the {estimand.replace('ATO', 'ATE')} when the effect is constant."
        )
        return Remarks((Note("estimand", text),), "ATO")
    same = constant and estimand != "ATE" and "With one coefficient for each level, it is the same for every estimand."
    notes = tuple(Note("estimand", text) for text in (otherwise, same) if text)
    return Remarks(notes, f"{estimand} ({'if constant' if constant else 'as modelled'})", Basis.SCORE_AND_EFFECT)


class _Model(NamedTuple):
    """The columns that do not read the score and, for each score, those that do and its range."""

    fixed: Regressors
    by_score: list[list[Column]]
    ranges: list[tuple[float, float]]


@per_outcome
def _model(stage: Stage, estimator: "PSRegression") -> _Model:
    if estimator.terms == "ps":
        return _Model(stage.outcome.models.written, [], [])
    encoder, formula = stage.study.encoder, stage.outcome.formula
    require(SCORE in formula.score_terms[estimator.terms].inputs, "terms", estimator.terms, "formula terms in `ps`")
    side, scores = formula.terms.plus(formula.score_terms[estimator.terms]), estimator.scores(stage, None)
    by_score = [encoder.columns(side, score[0]) for score in scores]
    fixed = [column for column in by_score[0] if not column.uses_score]
    varying = [[column for column in columns if column.uses_score] for columns in by_score]
    encoder.check_size(sum(map(len, varying)))
    regressors = Regressors(stage.study.bases, fixed, encoder.offset(side.offsets))
    return _Model(regressors, varying, [(score.min(), score.max()) for score in scores])


@dataclass(frozen=True)
class PSRegression(Conventional):
    r"""The outcome formula with terms in the score added, standardised: the mean of :math:`\hat\mu(z, e(X))`.

    Parameters
    ----------
    terms : str
        Formula terms in the score, which is called ``ps``, such as ``"treat * bs(ps, df=4)"``. With K
        levels ``ps`` stands for the K - 1 probabilities of the levels other than the reference.
    score : {"mean", "density"}
        For a dose: its expected value, or its density, taken at the target dose in predictions.
    """

    terms: str = "ps"
    score: str = "mean"

    name, title = "ps_regression", "regression on the propensity score"
    support = Support(model="written")
    citation = "Rosenbaum and Rubin 1983"

    def __post_init__(self) -> None:
        require(isinstance(self.terms, str) and "ps" in self.terms, "terms", self.terms, "formula terms in `ps`")
        require_choice("score", self.score, ("mean", "density"))

    @property
    def suits_options(self) -> bool:
        return self.score == "mean"

    def description(self) -> str:
        shape = "as a linear term" if self.terms == "ps" else f"through the terms {self.terms}, where ps is the score"
        density = " taken as the density of the dose and" * (self.score == "density")
        return f"{self.title},{density} entered {shape}"

    def score_terms(self) -> tuple[str, ...]:
        return () if self.terms == "ps" else (self.terms,)

    def scores(self, stage: Stage, point: Any) -> list[Traced]:
        """What ``ps`` stands for, at `point` or at the observed exposure."""
        probabilities = stage.score_as_covariate.probabilities
        base = stage.outcome.contrasts.reference if len(probabilities) > 2 else 0
        return [p for level, p in enumerate(probabilities) if level != base]

    def score_scale(self, stage: Stage, score: np.ndarray) -> Any:
        """The size of a change in the score, for the derivatives of its terms."""
        return np.maximum(score * (1 - score), 1e-9 * score)

    def _extras(self, stage: Stage, point: Any) -> list[Traced]:
        scores, model = self.scores(stage, point), _model(stage, self)
        if not model.by_score:
            return scores
        exposure, extras = None if point is None else stage.study.exposure.at(point), []
        for columns, score, limits in zip(model.by_score, scores, model.ranges, strict=True):
            if any(part.variable.uses_score and part.variable.levels for c in columns for part in c.parts):
                score = clip(score, *limits)  # Categories of the score end where the data's scores do.
            step = RELATIVE_STEP * self.score_scale(stage, raw(score))
            extras += varying_columns(stage.study.encoder, columns, SCORE, score, step, exposure)
        return extras

    def model(self, stage: Stage) -> FittedRegression:
        return stage.regress(self, _model(stage, self).fixed, extras=self._extras(stage, None))

    def curve(self, stage: Stage) -> Callable[[Any], Traced]:
        """The mean prediction, as a function of the exposure."""
        model = self.model(stage)
        return lambda point: stage.average(model.predict(point, self._extras(stage, point)))

    def means(self, stage: Stage) -> list[Traced]:
        return stage.at_each_point(self.curve(stage))

    def remarks(self, stage: Stage) -> Remarks:
        model = _model(stage, self)
        crossed = any(column.uses_exposure for columns in model.by_score for column in columns)
        additive = stage.outcome.family.linear and model.fixed.effect_is_constant and not crossed
        return additive_remarks(stage, additive, MODEL_MUST_BE_RIGHT)
