"""The regressions of an imputation, each with coefficients drawn from an approximation to their posterior."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from psformula.models import newton
from psformula.models.cox import Cox, Efron
from psformula.models.families import LOGIT, Family
from psformula.models.glm import GLM
from psformula.models.multinomial import Multinomial
from psformula.numerics.basis import Block
from psformula.numerics.operators import Design
from psformula.numerics.risk_sets import RiskSets
from psformula.numerics.stacks import invert

#: A direction among the predictors is left out if its variance is under this share of the largest.
REDUNDANT = 1e-10
#: Coefficients that are drawn at random need to be found only so closely.
TOLERANCE = 1e-6


class Regression:
    """Of anything on the predictors `x`, of shape (p, n), whose first row is the constant. It centres `x` in place.

    Each method returns coefficients of shape (k, p), for `index`.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.x, self.n, self.centre = x, x.shape[1], np.append(0, x[1:].mean(axis=1))
        x -= self.centre[:, None]
        values, vectors = np.linalg.eigh(x @ x.T / self.n)
        kept = values > REDUNDANT * values[-1]
        #: From the coefficients of uncorrelated columns of variance 1 to those of `x`.
        self.whitening = vectors[:, kept] / np.sqrt(values[kept])
        self.rank = self.whitening.shape[1]

    def index(self, coef: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The linear predictors, of shape (k, rows), of other rows' uncentred `x`."""
        return coef @ x - (coef @ self.centre)[:, None]

    def least_squares(self, y: np.ndarray) -> np.ndarray:
        return (np.atleast_2d(y) @ self.x.T @ self.whitening) @ self.whitening.T / self.n

    def normal(self, y: np.ndarray, fitted: np.ndarray, rng: Generator) -> tuple[np.ndarray, float]:
        """A draw around the least squares coefficients, which are `fitted`, and of the residual standard deviation."""
        sigma = np.linalg.norm(y - fitted @ self.x) / np.sqrt(rng.chisquare(max(self.n - self.rank, 1)))
        return fitted + sigma / np.sqrt(self.n) * (self.whitening @ rng.standard_normal(self.rank)), sigma

    def generalised(self, y: np.ndarray, family: Family, rng: Generator | None) -> np.ndarray:
        """A GLM's coefficients: drawn by `rng`, or else at their mode."""
        weights, shrunk = self._with_prior(y[None], rng)
        return self._solved(GLM(self._design, family, weights, shrunk))

    def categorical(self, codes: np.ndarray, categories: int, rng: Generator | None) -> np.ndarray:
        """Likewise, for the log odds of each category against the first. Every category must occur."""
        if categories == 2:
            return self.generalised(1.0 * codes, LOGIT, rng)
        weights, shares = self._with_prior(1.0 * np.equal.outer(range(categories), codes), rng)
        return self._solved(Multinomial(self._design, weights, shares))

    def cox(self, sets: RiskSets, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw of a Cox model's coefficients, and of the baseline hazard that each row lived through."""
        weights = rng.standard_exponential((1, self.n))
        enough = len(sets.failing) > 2 * self.rank  # With fewer events the fit is apt to have no finite solution.
        coef = self._solved(Cox(self._design, weights, [(slice(0, self.n), sets)])) if enough else 0 * self.centre[None]
        efron = Efron.of(sets, weights)
        return coef, efron.exposure(efron.sizes(weights * np.exp(coef @ self.x)))[0]

    @cached_property
    def _design(self) -> Design:
        return Design([(Block(self.x), self.whitening)])

    def _with_prior(self, y: np.ndarray, rng: Generator | None) -> tuple[np.ndarray, np.ndarray]:
        """The weights of a Bayesian bootstrap, and `y` with one average row for each coefficient spread over all rows.

        Those rows keep the fit finite where the predictors separate the categories (Clogg and others 1991).
        """
        own, prior = np.ones((1, self.n)) if rng is None else rng.standard_exponential((1, self.n)), self.rank / self.n
        return own + prior, (own * y + prior * y.mean(axis=1, keepdims=True)) / (own + prior)

    def _solved(self, equations: Any) -> np.ndarray:
        start = equations.cold_start()
        ridge = 1e-9 * start.hessian
        coef = newton.solve(equations, start.coef, invert(start.hessian + ridge), ridge, TOLERANCE, start.scale).coef
        return np.where(np.isfinite(coef).all(), coef, start.coef).reshape(-1, self.rank) @ self.whitening.T
