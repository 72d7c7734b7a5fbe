"""The variance that a sample hides by missing its rare, heavily weighted rows.

A sample without them has both a shifted estimate and a small error, so no resampling of it can help. But the
covariates of such rows are seen in the other arms. A working model of the outcome says how much each row would have
moved the estimate at every level, and the score how likely that level was. The variance so expected, less the one that
the same model gives at the levels that occurred, is what the sample missed. With a right score that difference
vanishes in large samples, whether or not the working model is right. The numbers below are set by simulation.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Widenable
from psformula.inference.contrasts import values_and_slopes
from psformula.inference.estimate import Estimate
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.numerics.operators import Design
from psformula.numerics.stacks import ridge_solved
from psformula.study.exposure import Levels
from psformula.study.outcome import Event, Quantity
from psformula.study.stage import Stage

# An error is widened if the sample missed more than this share of its variance.
LEAST_SHARE = 0.25
# Past this many standard errors a row counts linearly: its absence shifts the estimate by its mean, not its square.
LARGE_INFLUENCE = 0.6
# Nothing is computed unless one row, at some level, could hold this share of that arm's squared weights.
LEAST_DOMINANCE = 0.05
WIDENED = "The interval is widened for rare, heavily weighted rows, whose variance this sample understates."


def widen(stage: Stage, estimates: Sequence[tuple[Estimator, Estimate]]) -> None:
    """Add the missed variance to each error that needs it."""
    candidates = [(e, found) for e, found in estimates if isinstance(e, Widenable) and (found.errors > 0).all()]
    applies = (
        isinstance(stage.study.exposure, Levels)
        and isinstance(stage.outcome, Quantity | Event)
        and stage.outcome.is_plain
    )
    if (
        not (candidates and applies)
        or stage.study.target.overlap
        or not (assignments := Assignments(stage)).one_row_can_matter.any()
    ):
        return
    for estimator, estimate in candidates:
        variances, slopes = np.square(estimate.errors), values_and_slopes(estimate.means, stage.outcome.contrasts)[1]
        with suppress(PsformulaError):  # Without a working model there is nothing to widen by.
            missed = assignments.missed(estimator, slopes, variances)
            if missed.any():
                estimate.widened, estimate.errors = True, np.sqrt(variances + missed)
                if estimate.covariance is not None:
                    estimate.covariance = estimate.covariance * (1 + missed / variances).max()
                estimate.notes.append(Note("widened", WIDENED))


class Assignments:
    """Every row at every level of a discrete exposure. Arrays have shape (K, n)."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.study, self.focal = stage, stage.study, stage.study.target.focal
        self.chances = np.concatenate([raw(p) for p in stage.score.probabilities])
        self.share = self.study.sampling.weights[0] / raw(stage.target).sum()
        self.weights = self.share * (1 if self.focal is None else self.chances[self.focal]) / self.chances
        self._outcomes: dict[bool, np.ndarray] = {}

    @property
    def design(self) -> Design:
        return self.study.propensity.observed

    @cached_property
    def one_row_can_matter(self) -> np.ndarray:
        """At each level."""
        squares = np.square(self.weights)
        return squares.max(axis=1) > LEAST_DOMINANCE * np.vecdot(squares, self.chances)

    def missed(self, estimator: Widenable, slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """What to add to each comparison's variance, given its `slopes` in the levels' means; 0 if it is little."""
        baseline = estimator.baseline(self.stage)
        if baseline is None:
            return np.zeros(len(variances))
        outcomes = self._working_model(estimator.support.model == "implied")
        misfit = np.array([outcome - np.ravel(raw(fitted)) for outcome, fitted in zip(outcomes, baseline, strict=True)])
        missed = np.zeros(len(variances))
        for k, (slope, variance) in enumerate(zip(slopes, variances, strict=True)):
            if not self.one_row_can_matter[slope != 0].any():
                continue
            sizes = np.abs(self._influence(slope, misfit))
            squares = sizes * np.minimum(sizes, LARGE_INFLUENCE * np.sqrt(variance))
            missed[k] = np.vdot(squares, self.chances) - self._at_own_level(squares).sum()
        return np.where(missed > LEAST_SHARE * variances, missed, 0)

    def _at_own_level(self, values: np.ndarray) -> np.ndarray:
        return self.stage.at_own_level(list(values[:, None]))[0]

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Less each row's expectation over the levels, in place."""
        values -= np.einsum("kn,kn->n", self.chances, values)
        return values

    def _working_model(self, outcome_model: bool) -> np.ndarray:
        if outcome_model not in self._outcomes:
            levels = range(len(self.study.exposure.arms))
            self._outcomes[outcome_model] = np.array([self._fitted_in(level, outcome_model) for level in levels])
        return self._outcomes[outcome_model]

    def _fitted_in(self, level: int, outcome_model: bool) -> np.ndarray:
        """Least squares in one arm, on the score's columns and, if there is one, the outcome model's prediction."""
        regressors, arm, y = self.study.propensity, self.study.exposure.arms[level], self.stage.y
        responses = np.concatenate([y, raw(self.stage.predictions[level])]) if outcome_model else y
        centre = responses[:, arm].mean(axis=1, keepdims=True)
        own = regressors.in_arm(level)
        coef = ridge_solved(own.gram(np.ones((1, own.n))), own.transposed_times(responses[:, arm] - centre), 1e-10)
        fitted = centre + self.design.times(coef)
        if outcome_model:
            residual, added = responses - fitted
            if (size := added[arm] @ added[arm]) > 1e-12 * (residual[arm] @ residual[arm]):
                return fitted[0] + residual[arm] @ added[arm] / size * added
        return fitted[0]

    def _influence(self, slope: np.ndarray, misfit: np.ndarray) -> np.ndarray:
        """What each row's misfit would add to a comparison, at each level."""
        influence = slope[:, None] * misfit * self.weights
        if self.focal is not None:
            influence[self.focal] -= slope @ misfit * self.share
        influence = self._centred(influence)
        if self.stage.score.linearisation:
            influence -= self._absorbed_by_score(influence)
        return influence

    @cached_property
    def _log_odds_slope(self) -> np.ndarray | float:
        """The derivative of the log odds in the score's linear predictor."""
        link = self.stage.score.linearisation.family
        if link.link == "logit":
            return 1.0
        treated = self.chances[1].clip(1e-12, 1 - 1e-12)
        return link.derivative(link.index_of(treated), treated) / (treated * (1 - treated))

    def _absorbed_by_score(self, influence: np.ndarray) -> np.ndarray:
        """The regression of `influence` on the score's estimating function, which fitting the score takes away."""
        covariance = self.design.transposed_times(self.chances[1:] * influence[1:] * self._log_odds_slope)
        coef = (self.stage.score.linearisation.fit.inverse[0] @ covariance.ravel()).reshape(covariance.shape)
        log_odds = np.zeros(influence.shape)
        log_odds[1:] = self.design.times(coef) * (self._log_odds_slope * self.study.sampling.weights)
        return self._centred(log_odds)
