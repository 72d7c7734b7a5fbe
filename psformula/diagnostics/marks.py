"""What no interval can mend. A mark says that a row cannot be trusted, and why."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from psformula.estimators.base import Estimator
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.study.learning.options import is_auto, name_of
from psformula.study.scores import DoseScore, LevelScore, Score
from psformula.study.stage import Stage

#: A departure is plain when it is this many of its standard errors, and large as well.
PLAIN = 4.0
LARGE_SKEWNESS, LARGE_KURTOSIS, LARGE_TREND, LARGE_MISCALIBRATION = 0.2, 0.5, 0.1, 0.25


class Mark(NamedTuple):
    """It falls on the rows whose estimator it `concerns`, unless it `spares_ato` and they estimate that."""

    note: Note
    concerns: Callable[[Estimator], bool]
    spares_ato: bool = False
    #: Whether it is the dose's density that the data contradict.
    of_density: bool = False

    def falls_on(self, estimator: Estimator, estimand: str) -> bool:
        return self.concerns(estimator) and not (self.spares_ato and estimand.startswith("ATO"))


def impossible_average(stage: Stage, means: np.ndarray) -> list[Note]:
    low, high = stage.outcome.bounds
    slack = 1e-6 * (high - low)
    outside = means[(means < low - slack) | (means > high + slack)]
    if not len(outside):
        return []
    text = (
        f"It cannot be trusted: it rests on an average outcome of {outside[0]:,.6g}, outside the outcome's range "
        f"({low:,.6g} to {high:,.6g}). Its model extrapolates, or a few weights dominate."
    )
    return [Note("mark", text)]


@singledispatch
def score_marks(score: Score, stage: Stage) -> list[Mark]:
    """Where the data contradict the score."""
    raise NotImplementedError


@score_marks.register
def _(score: LevelScore, stage: Stage) -> list[Mark]:
    if score.linearisation is not None:
        return []
    for level in score.exposure.scored_levels:
        chance = raw(score.probabilities[level])[0].clip(1e-6, 1 - 1e-6)
        residual = (score.exposure.codes == level) - chance
        if marks := _miscalibration(stage, np.log(chance / (1 - chance)), residual, chance * (1 - chance)):
            return marks
    return []


@score_marks.register
def _(score: DoseScore, stage: Stage) -> list[Mark]:
    expected = raw(score.conditional.mean)[0]
    residual = score.doses - expected
    marks = _not_normal(stage, expected, residual)
    if score.linearisation is None:
        marks += _miscalibration(
            stage, expected / residual.var(), residual, np.full(len(residual), residual.var()), 1 / residual.std()
        )
    return marks


def _miscalibration(
    stage: Stage, index: np.ndarray, residual: np.ndarray, variance: np.ndarray, unit: float = 1.0
) -> list[Mark]:
    """One Newton step for the intercept and the slope of the exposure on the score's `index` (Cox 1958).

    For honest scores they are 0 and 1. The intercept is judged in `unit`s of the index.
    """
    weights = stage.study.sampling.weights[0]

    def excess(column: np.ndarray) -> float:
        """The step along a column; 0 unless it is plain."""
        contributions = weights * column * residual
        error = np.linalg.norm(stage.study.sampling.by_unit(contributions[None] - contributions.mean()))
        return contributions.sum() / (weights * variance @ column**2) if abs(contributions.sum()) > PLAIN * error else 0

    slope = excess(index - np.average(index, weights=weights * variance)) if np.ptp(index) > 0 else 0
    intercept = excess(np.ones(len(index))) / unit
    if max(abs(slope), abs(intercept)) <= LARGE_MISCALIBRATION:
        return []
    if abs(slope) <= LARGE_MISCALIBRATION:
        cause = (
            f'are too {"low" if intercept > 0 else "high"} on average, as after class_weight="balanced" or resampling'
        )
    elif slope < 0:
        cause = "are more extreme than the exposure bears out"
    elif stage.study.learns_score:
        cause = "are less extreme than the exposure bears out"
    else:
        cause = "predict the exposure better than they claim to, as when a flexible model scores its own training rows"
    source, remedy = (
        "supplied",
        "Supply calibrated scores that were predicted for held-out rows, or let the formula fit them",
    )
    if stage.study.learns_score:
        learner = stage.study.learning.learners.score  # type: ignore[union-attr]
        is_calibrated = is_auto(learner) or name_of(learner) == "CalibratedClassifierCV"
        source = "learned"
        remedy = (
            "Let the formula fit them" if is_calibrated else 'Wrap the learner in CalibratedClassifierCV, or use "auto"'
        )
    text = f"The {source} scores cannot be trusted, nor any overlap that they show: they {cause}. {remedy}."
    return [Mark(Note("mark", text, warn=True), lambda estimator: estimator.uses_score)]


def _not_normal(stage: Stage, expected: np.ndarray, residual: np.ndarray) -> list[Mark]:
    weights = stage.study.sampling.weights[0] / stage.study.sampling.weights.sum()

    def standard(values: np.ndarray) -> np.ndarray:
        centred = values - weights @ values
        return centred / np.sqrt(weights @ centred**2)

    r = standard(residual)
    squares = r * r
    # Each statistic, its variance in one row of normal data, and the least that matters.
    departures = {
        "is skewed": (weights @ (squares * r), 6, LARGE_SKEWNESS),
        "has tails unlike a normal's": (weights @ (squares * squares) - 3, 24, LARGE_KURTOSIS),
        "varies more in some rows than in others": (weights @ (squares * standard(expected)), 2, LARGE_TREND),
    }
    # Where whole clusters share a dose, each cluster counts as one row.
    clustering = np.square(stage.study.sampling.by_unit((weights * r)[None])).sum() / np.square(weights * r).sum()
    rows = effective_size(weights) / max(clustering, 1)
    instead = "ps_regression" if stage.score.linearisation is None else "entropy_balancing"
    instead = instead if stage.outcome is None or stage.outcome.family.linear else "regression"
    for words, (size, variance, large) in departures.items():
        if abs(size) > max(large, PLAIN * np.sqrt(variance / rows)):
            text = (
                f"It cannot be trusted: it needs a normal density, and given the covariates the dose {words}. Prefer "
                f"{instead}, which needs no density, or transform the dose."
            )
            return [Mark(Note("mark", text), lambda estimator: estimator.support.needs_density, of_density=True)]
    return []
