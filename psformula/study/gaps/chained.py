"""Imputation by chained equations (van Buuren and Groothuis-Oudshoorn 2011). Each gap takes a donor row's value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from psformula.models import newton
from psformula.models.multinomial import Multinomial, softmax
from psformula.numerics.basis import Block
from psformula.numerics.operators import Design
from psformula.numerics.stacks import invert

SWEEPS, DONORS = 10, 5
#: Added to the diagonal of X'X for standardised columns, as a share of the rows, so that copies of a column do no harm.
RIDGE = 1e-5
#: A logit is solved only as far as its coefficients are about to be drawn at random.
TOLERANCE = 1e-6


class Variable(NamedTuple):
    """Numbers, or codes below `categories`; they mean nothing in the `gaps`."""

    data: np.ndarray
    gaps: np.ndarray
    categories: int = 0

    def take(self, rows: np.ndarray) -> "Variable":
        """With only the categories that those rows show."""
        data, gaps = self.data[rows], self.gaps[rows]
        if not self.categories:
            return Variable(data, gaps)
        seen = np.unique(data[~gaps])
        return Variable(np.searchsorted(seen, data), gaps, len(seen))

    def columns(self) -> np.ndarray:
        """As predictors, standardised by the rows that have a value; of shape (k, n)."""
        values = np.equal.outer(range(1, self.categories), self.data) if self.categories else self.data[None]
        known = values[:, ~self.gaps]
        spread = known.std(axis=1, keepdims=True)
        return (values - known.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, np.inf)


def donors(variables: Sequence[Variable], rng: Generator) -> list[np.ndarray]:
    """For each variable, the row whose value each row takes: itself, where it has one."""
    n, blocks = len(variables[0].data), [variable.columns() for variable in variables]
    ends = np.cumsum([1, *map(len, blocks)])
    predictors, found = np.vstack([np.ones((1, n)), *blocks]), [np.arange(n) for _ in variables]
    incomplete = [k for k, variable in enumerate(variables) if variable.gaps.any()]
    imputers = {k: (_Logit if variables[k].categories else _MeanMatcher)(variables[k]) for k in incomplete}

    def fill(k: int, chosen: np.ndarray) -> None:
        found[k][imputers[k].missing] = chosen
        predictors[ends[k] : ends[k + 1], imputers[k].missing] = blocks[k][:, chosen]

    for k, imputer in imputers.items():
        fill(k, rng.choice(imputer.known, len(imputer.missing)))
    for _ in range(SWEEPS if len(incomplete) > 1 else 1):
        for k, imputer in imputers.items():
            others = np.delete(predictors, slice(ends[k], ends[k + 1]), axis=0)
            fill(k, imputer.draw(others.take(imputer.known, axis=1), others.take(imputer.missing, axis=1), rng))
    return found


class _Imputer:
    def __init__(self, variable: Variable) -> None:
        self.known, self.missing = np.flatnonzero(~variable.gaps), np.flatnonzero(variable.gaps)
        self.y, self.categories = variable.data[self.known], variable.categories

    def draw(self, x_known: np.ndarray, x_missing: np.ndarray, rng: Generator) -> np.ndarray:
        raise NotImplementedError


def _normal_draw(information: np.ndarray, rng: Generator) -> np.ndarray:
    return np.linalg.solve(np.linalg.cholesky(information).T, rng.standard_normal(len(information)))


class _MeanMatcher(_Imputer):
    """Predictive mean matching: a row whose fitted value is near a prediction from drawn coefficients."""

    def draw(self, x_known: np.ndarray, x_missing: np.ndarray, rng: Generator) -> np.ndarray:
        width, n = x_known.shape
        y, gram = self.y - self.y.mean(), x_known @ x_known.T + RIDGE * n * np.eye(width)
        coef = np.linalg.solve(gram, x_known @ y)
        fitted = coef @ x_known
        sigma = np.linalg.norm(y - fitted) / np.sqrt(rng.chisquare(max(n - width, 1)))
        wanted = (coef + sigma * _normal_draw(gram, rng)) @ x_missing
        order = np.argsort(fitted)
        return self.known[order[_near(fitted[order], wanted, rng)]]


def _near(ordered: np.ndarray, wanted: np.ndarray, rng: Generator) -> np.ndarray:
    """For each value `wanted`, one of its nearest in `ordered` at random; and of tied ones, any."""
    count = min(DONORS, len(ordered))
    midpoints = (ordered[:-count] + ordered[count:]) / 2
    chosen = ordered[np.searchsorted(midpoints, wanted) + rng.integers(count, size=len(wanted))]
    return rng.integers(np.searchsorted(ordered, chosen, "left"), np.searchsorted(ordered, chosen, "right"))


class _Logit(_Imputer):
    """A multinomial logit. A few light rows of every category keep it finite (White, Daniel and Royston 2010)."""

    coef: np.ndarray | None = None

    def draw(self, x_known: np.ndarray, x_missing: np.ndarray, rng: Generator) -> np.ndarray:
        if self.categories == 1:
            return np.full(len(self.missing), self.known[0])
        equations = self._augmented(x_known)
        start = np.zeros((1, (self.categories - 1) * len(x_known))) if self.coef is None else self.coef
        ridge = RIDGE * np.eye(start.shape[1])[None]
        information = equations.hessian(equations.index(start)) + ridge if self.coef is None else self.information
        solved = newton.solve(equations, start, invert(information), ridge, TOLERANCE, len(self.y)).coef
        self.coef = solved if np.isfinite(solved).all() else start
        self.information: np.ndarray = equations.hessian(equations.index(self.coef)) + ridge
        drawn = (self.coef[0] + _normal_draw(self.information[0], rng)).reshape(self.categories - 1, -1)
        chances = softmax((drawn @ x_missing)[None])[0]
        codes = (np.cumsum(chances, axis=0)[:-1] < rng.random(len(self.missing))).sum(axis=0)
        return self.known[np.unique(self.y, return_index=True)[1][codes]]

    def _augmented(self, x: np.ndarray) -> Multinomial:
        """For each predictor and category, a row half a standard deviation to each side of the centre."""
        width = len(x)
        steps = np.hstack([np.eye(width), -np.eye(width)]) / 2
        steps[0] = 1
        added = np.repeat(np.arange(self.categories), 2 * width)
        weights = np.append(np.ones(len(self.y)), np.full(len(added), width / len(added)))
        design = Design([(Block(np.hstack([x, np.tile(steps, self.categories)])), np.eye(width))])
        return Multinomial(
            design, weights[None], 1.0 * np.equal.outer(range(self.categories), np.append(self.y, added))
        )
