"""Choosing, for each row that lacks a value, a donor: a row like it, whose value it takes."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from psformula.models.families import GAUSSIAN, Family
from psformula.models.multinomial import softmax
from psformula.study.gaps.regressions import Regression

#: Predictive mean matching chooses among so many of the nearest.
NEAREST = 5
#: A candidate's residual comes from among this share of the rows, so that its spread can vary with the prediction.
SHARE_FOR_RESIDUALS = 0.2
#: How many times more often the largest residuals are drawn. It sets how fast the chain mixes, and not where it ends.
MOST_FAVOUR = 100

#: From the predictors of some rows, of shape (p, rows), and a number of draws: donors, of shape (draws, rows).
Sampler = Callable[[np.ndarray, int], np.ndarray]
#: From those predictors, the rows' own places in the pool, and a number of draws: those places followed by candidates,
#: of shape (1 + draws, rows), and the logarithms of their importance weights.
Proposer = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


class Response(NamedTuple):
    """What a regression predicts: numbers of some `family` or, if it `is_categorical`, codes."""

    data: np.ndarray
    is_categorical: bool = False
    family: Family = GAUSSIAN

    def take(self, rows: np.ndarray) -> "Response":
        """Codes are renumbered, so that every category occurs."""
        data = self.data[rows]
        return self._replace(data=np.unique(data, return_inverse=True)[1] if self.is_categorical else data)

    @property
    def as_numbers(self) -> np.ndarray:
        """Of shape (k, n): its values, or an indicator of each category but the first."""
        return (
            1.0 * np.equal.outer(range(1, self.data.max() + 1), self.data) if self.is_categorical else self.data[None]
        )


def sampler(pool: Regression, response: Response, rng: Generator) -> Sampler:
    """Draws of donors from the `pool`, by their places in it, under one draw of the model's coefficients.

    A number comes from one of the few rows whose fitted value is nearest to the prediction: predictive mean matching.
    """
    y = response.data
    if response.is_categorical or not np.ptp(y):
        return _by_category(pool, np.unique(y, return_inverse=True)[1], rng)
    if response.family.linear:
        fitted = pool.least_squares(y - y.mean())
        drawn = pool.normal(y - y.mean(), fitted, rng)[0]
    else:
        fitted, drawn = (pool.generalised(y, response.family, source) for source in (None, rng))
    neighbours = _Neighbours(fitted[0] @ pool.x, rng)

    def sample(x: np.ndarray, draws: int) -> np.ndarray:
        first, count = neighbours.window(pool.index(drawn, x)[0], NEAREST)
        return neighbours.among_ties(first + rng.integers(count, size=(draws, len(first))))

    return sample


def proposer(pool: Regression, response: Response, rng: Generator) -> Proposer:
    """Like `sampler`, for candidates that are yet to be weighed, and so must reach every plausible value.

    A number is the one nearest to the prediction plus the residual of a row whose fitted value is fairly near. Large
    residuals are drawn more often than they occur, or else the rows that need an extreme value would seldom find one.
    """
    y = response.data
    if response.is_categorical or not np.ptp(y):
        sample = sampler(pool, response, rng)
        return lambda x, present, draws: (np.vstack([present, sample(x, draws)]), np.zeros((draws + 1, len(present))))
    drawn, sigma = pool.normal(y, pool.least_squares(y), rng)
    fitted, (values, examples) = drawn[0] @ pool.x, np.unique(y, return_index=True)
    favour = 1 + np.minimum(np.square(np.square((y - fitted) / (sigma + 1e-12))), MOST_FAVOUR)
    neighbours, midpoints = _Neighbours(fitted, rng, favour), (values[1:] + values[:-1]) / 2

    def propose(x: np.ndarray, present: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
        wanted = pool.index(drawn, x)[0]
        first, count = neighbours.window(wanted, max(int(SHARE_FOR_RESIDUALS * pool.n), NEAREST))
        like = neighbours.among_ties(neighbours.between(np.tile(first, (draws, 1)), first + count))
        donors = examples[np.searchsorted(midpoints, wanted + y[like] - fitted[like])]
        return np.vstack([present, donors]), -np.log(favour[np.vstack([present, like])])

    return propose


def _by_category(pool: Regression, codes: np.ndarray, rng: Generator) -> Sampler:
    examples = np.unique(codes, return_index=True)[1]
    if len(examples) == 1:
        return lambda x, draws: np.zeros((draws, x.shape[1]), dtype=np.intp)
    coef = pool.categorical(codes, len(examples), rng)

    def sample(x: np.ndarray, draws: int) -> np.ndarray:
        bounds = np.cumsum(softmax(pool.index(coef, x)[None])[0], axis=0)[:-1]
        return examples[(bounds[:, None] < rng.random((draws, x.shape[1]))).sum(axis=0)]

    return sample


class _Neighbours:
    """Rows in the order of their `fitted` values, each with a weight from a Bayesian bootstrap, times any `favour`.

    The weights carry the uncertainty that drawn coefficients cannot: that of the values among many like rows.
    """

    def __init__(self, fitted: np.ndarray, rng: Generator, favour: np.ndarray | None = None) -> None:
        self.order, self.rng, self._favour = np.argsort(fitted), rng, favour
        self.ordered = fitted[self.order]
        self.starts_a_tie = np.diff(self.ordered, prepend=-np.inf) > 1e-10 * np.abs(self.ordered).max()

    @cached_property
    def _running_weights(self) -> np.ndarray:
        weights = self.rng.standard_exponential(len(self.order))
        return np.append(0, np.cumsum(weights if self._favour is None else weights * self._favour[self.order]))

    def window(self, wanted: np.ndarray, count: int) -> tuple[np.ndarray, int]:
        """For each value `wanted`, the first place of the `count` nearest; and that count, or all if they are fewer."""
        count = min(count, len(self.order))
        return np.searchsorted((self.ordered[:-count] + self.ordered[count:]) / 2, wanted), count

    def between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """A place from each start to before its end, chosen in proportion to the weights."""
        points = self.rng.uniform(self._running_weights[starts], self._running_weights[ends])
        return (np.searchsorted(self._running_weights, points, "right") - 1).clip(starts, ends - 1)

    def among_ties(self, places: np.ndarray) -> np.ndarray:
        """The row at each place or, where several have its fitted value, any of those."""
        if self.starts_a_tie.all():
            return self.order[places]
        starts, ties = np.flatnonzero(np.append(self.starts_a_tie, True)), np.cumsum(self.starts_a_tie)[places] - 1
        return self.order[self.between(starts[ties], starts[ties + 1])]
