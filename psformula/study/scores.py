"""A fitted generalized propensity score, f(z | X): of levels, and of a dose. Arrays have shape (R, n)."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from psformula.models.families import Family
from psformula.models.fitting import Fit
from psformula.models.multinomial import FLOOR
from psformula.models.scores import Normal
from psformula.numerics.autodiff import Traced, exp, mean, raw, splice
from psformula.study.exposure import Levels, Target
from psformula.study.regressors import Regressors


class Linearisation(NamedTuple):
    """The parametric fit behind a score. Whatever needs its coefficients or their covariance must ask for it."""

    regressors: Regressors
    fit: Fit
    family: Family


class Score:
    linearisation: Linearisation | None
    #: The balancing weights.
    weights: Traced

    @property
    def coefficients(self) -> int:
        """How many were fitted, for each level."""
        return 0 if self.linearisation is None else self.linearisation.regressors.observed.width

    @property
    def shown(self) -> np.ndarray:
        """What users see of the full data's score, of shape (k, n)."""
        raise NotImplementedError

    def balancing_index(self, level: int, replicate: int = 0) -> np.ndarray:
        """The number on which rows are stratified or matched, to learn of `level`."""
        raise NotImplementedError

    def relative_to(self, full: Any) -> Traced:
        """A factor that is 1 for the `full` data's score, and carries the score's uncertainty into fixed strata.

        Reweighting within strata by it is, to first order, what moving the strata with the score does.
        """
        raise NotImplementedError


def _row(values: Traced, replicate: int) -> np.ndarray:
    """Supplied scores have one row for all replicates."""
    return raw(values)[min(replicate, len(values) - 1)]


class LevelScore(Score):
    """`no_chance`, of shape (K, R, n), marks the rows that have no chance of each level; None if there are none."""

    def __init__(
        self,
        probabilities: Sequence[Traced],
        exposure: Levels,
        target: Target,
        linearisation: Linearisation | None = None,
        no_chance: Any = None,
        own: Traced = None,
    ) -> None:
        self.probabilities, self.exposure, self.target = probabilities, exposure, target
        self.linearisation, self.no_chance, self._own = linearisation, no_chance, own

    @cached_property
    def tilt(self) -> Traced:
        """h(X), or None where it is 1."""
        if self.target.overlap:
            return 1 / reduce(add, (1 / p for p in self.probabilities))
        return None if self.target.focal is None else self.probabilities[self.target.focal]

    def weight_at(self, level: int) -> Traced:
        """h(X) / f(level | X) for every row."""
        if level == self.target.focal:
            return np.ones((1, len(self.exposure.codes)))
        return (1 if self.tilt is None else self.tilt) / self.probabilities[level]

    @cached_property
    def weights(self) -> Traced:
        """h(X) / f(Z | X)."""
        own = splice(self.probabilities, self.exposure.arms) if self._own is None else self._own
        return (1 if self.tilt is None else self.tilt) / own

    @property
    def failed(self) -> np.ndarray:
        """The replicates in which it could not be fitted; of shape (R,), or (1,) if they share it."""
        return np.isnan(raw(self.probabilities[0])[:, 0])

    @property
    def shown(self) -> np.ndarray:
        """The probability of treatment, or of each of several levels."""
        shown = np.concatenate([raw(self.probabilities[level]) for level in self.exposure.scored_levels])
        return np.where(shown > FLOOR, shown, 0)

    def balancing_index(self, level: int, replicate: int = 0) -> np.ndarray:
        """The log odds of `level` against the focal level, or else against the rest."""
        scores, focal = [_row(p, replicate) for p in self.probabilities], self.target.focal
        others = (p for k, p in enumerate(scores) if k != level)
        return np.log(scores[level] / (scores[focal] if focal not in (None, level) else reduce(add, others)))

    def relative_to(self, full: Any) -> Traced:
        return self.weights / raw(full.weights)


def outside_overlap(no_chance: np.ndarray, target: Target, weights: np.ndarray) -> np.ndarray:
    """The rows of `target`'s population that have no chance of some level; of shape (R, n)."""
    stranded = np.logical_or.reduce(no_chance)
    if target.overlap:
        return stranded & (stranded | (weights == 0)).all(axis=1, keepdims=True)
    return stranded if target.focal is None else stranded & ~no_chance[target.focal]


class DoseScore(Score):
    """The dose is normal around its `expected` value, with a variance estimated under the case weights."""

    def __init__(
        self, expected: Traced, doses: np.ndarray, case_weights: Traced, linearisation: Linearisation | None = None
    ) -> None:
        self.doses, self._case_weights, self.linearisation = doses, case_weights, linearisation
        self.conditional = self._normal_around(expected)

    def _normal_around(self, expected: Traced) -> Normal:
        residual = self.doses - expected
        return Normal(expected, mean(self._case_weights, residual * residual)[:, None])

    @cached_property
    def weights(self) -> Traced:
        """f(Z) / f(Z | X)."""
        marginal = self._normal_around(mean(self._case_weights, self.doses)[:, None])
        return exp(marginal.log_density(self.doses) - self.conditional.log_density(self.doses))

    @property
    def shown(self) -> np.ndarray:
        return raw(self.conditional.mean)

    def balancing_index(self, level: int, replicate: int = 0) -> np.ndarray:
        """The expected dose, in standard deviations of the dose."""
        return (_row(self.conditional.mean, replicate) - self.doses.mean()) / self.doses.std()

    def relative_to(self, full: Any) -> Traced:
        moved = Normal(self.conditional.mean, raw(full.conditional.variance))
        return exp(raw(full.conditional.log_density(self.doses)) - moved.log_density(self.doses))
