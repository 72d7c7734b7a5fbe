"""Posterior draws for a score model and a normal outcome model that contains the score."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psformula.models.bayes.chains import CHAINS, WARM_UP, hamiltonian
from psformula.models.families import Logit
from psformula.numerics.operators import Design


class Moments(NamedTuple):
    """All that the outcome's likelihood needs of R sets of scores b: V'b, b'b and b'y."""

    with_design: np.ndarray
    square: np.ndarray
    with_outcome: np.ndarray


class OutcomePosterior:
    """y ~ Normal(Vβ + φb, σ²), for a whitened V, a normal prior of the given precision on (β, φ) and 1/σ² on σ².

    It works with the residuals of y on V, so its coefficients are departures from `centre`.
    """

    def __init__(self, design: Design, y: np.ndarray, precision: np.ndarray, with_score: bool) -> None:
        self.design, self.n, self.precision, self.with_score = design, design.n, precision, with_score
        least_squares = design.transposed_times(y) / self.n
        self.y = (y - design.times(least_squares))[0]
        self.square, self.centre = self.y @ self.y, np.append(least_squares, 0)
        self._gram = np.diag([*[float(self.n)] * design.width, 0])

    def moments(self, scores: np.ndarray) -> Moments:
        return Moments(self.design.transposed_times(scores), np.vecdot(scores, scores), scores @ self.y)

    def gram(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """W'W and W'y, for W = (V, b). A redundant score is cut off from the rest."""
        gram, cross = (
            np.tile(self._gram, (len(moments.square), 1, 1)),
            np.zeros((len(moments.square), len(self._gram))),
        )
        gram[:, -1, -1] = moments.square if self.with_score else self.n
        if self.with_score:
            gram[:, -1, :-1] = gram[:, :-1, -1] = moments.with_design
            cross[:, -1] = moments.with_outcome
        return gram, cross

    def conditional(self, gram: np.ndarray, cross: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the coefficients, given σ²."""
        covariance = np.linalg.inv(gram / variance[:, None, None] + self.precision)
        linear = cross / variance[:, None] - self.precision @ self.centre
        return (covariance @ linear[:, :, None])[:, :, 0], covariance

    def residual_square(self, gram: np.ndarray, cross: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self.square + np.vecdot(coef, (gram @ coef[:, :, None])[:, :, 0] - 2 * cross)

    def coefficients(
        self, gram: np.ndarray, cross: np.ndarray, variance: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        mean, covariance = self.conditional(gram, cross, variance)
        coef = mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*mean.shape, 1)))[:, :, 0]
        coef[:, -1] *= self.with_score
        return coef

    def variance(self, gram: np.ndarray, cross: np.ndarray, coef: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.residual_square(gram, cross, coef) / rng.chisquare(self.n, len(coef))

    def draw(self, moments: Moments, rng: np.random.Generator) -> np.ndarray:
        """One draw for each set of scores: exact under a flat prior, else the end of a short Gibbs chain."""
        gram, cross = self.gram(moments)
        best = np.linalg.solve(gram, cross[:, :, None])[:, :, 0]
        freedom = self.n - self.design.width - self.with_score
        coef = self.coefficients(
            gram, cross, self.residual_square(gram, cross, best) / rng.chisquare(freedom, len(best)), rng
        )
        for _ in range(20 if self.precision.any() else 0):
            coef = self.coefficients(gram, cross, self.variance(gram, cross, coef, rng), rng)
        return coef


class NormalExposure:
    """z ~ Normal(Xγ, σ²), for a whitened X, with a normal prior of the given precision on γ."""

    def __init__(self, design: Design, z: np.ndarray, precision: np.ndarray) -> None:
        self.design, self.n = design, design.n
        self.best = design.transposed_times(z[None])[0] / self.n
        self.square = float(np.sum((z - design.times(self.best[None])) ** 2))
        self.prior, self.axes = np.linalg.eigh(precision)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        return self.design.times(coef)

    def coefficients(
        self,
        variance: np.ndarray,
        rng: np.random.Generator,
        weight: np.ndarray | float = 0,
        pull: np.ndarray | float = 0,
    ) -> np.ndarray:
        """Given σ², and a further normal likelihood with precision `weight` times I and linear term `pull`."""
        precision = self.n / variance[:, None] + weight + self.prior
        linear = (self.n * self.best / variance[:, None] + pull) @ self.axes
        return (linear / precision + rng.standard_normal(precision.shape) / np.sqrt(precision)) @ self.axes.T

    def variance(self, coef: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (self.square + self.n * np.sum((coef - self.best) ** 2, axis=1)) / rng.chisquare(self.n, len(coef))

    def draw(self, length: int, thin: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws, of shape (length, chains, p)."""
        coef = self.coefficients(self.square / rng.chisquare(self.n - len(self.best), length * CHAINS), rng)
        for _ in range(20 if self.prior.any() else 0):
            coef = self.coefficients(self.variance(coef, rng), rng)
        return coef.reshape(length, CHAINS, -1)

    def draw_jointly(
        self, outcome: OutcomePosterior, length: int, thin: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gibbs sampling of both models' coefficients, on sufficient statistics."""
        across = outcome.design.transposed_times(self.design.columns())
        with_outcome = self.design.transposed_times(outcome.y[None])[0]

        def moments(coef: np.ndarray) -> Moments:
            return Moments(coef @ across, self.n * np.vecdot(coef, coef), coef @ with_outcome)

        gamma = self.draw(1, 1, rng)[0]
        beta, kept = outcome.draw(moments(gamma), rng), []
        gram, cross = outcome.gram(moments(gamma))
        for _ in range((WARM_UP + length) * thin):
            variance, phi = outcome.variance(gram, cross, beta, rng), beta[:, -1:]
            pull = phi * (with_outcome - beta[:, :-1] @ across.T) / variance[:, None]
            gamma = self.coefficients(self.variance(gamma, rng), rng, self.n * phi**2 / variance[:, None], pull)
            gram, cross = outcome.gram(moments(gamma))
            beta = outcome.coefficients(gram, cross, variance, rng)
            kept.append((gamma, beta))
        gammas, betas = zip(*kept[WARM_UP * thin :: thin], strict=True)
        return np.array(gammas), np.array(betas)


class BinaryExposure:
    """z ~ Bernoulli(link(Xγ)). No exact draws exist, so they come from Hamiltonian Monte Carlo."""

    def __init__(
        self,
        design: Design,
        z: np.ndarray,
        precision: np.ndarray,
        link: Logit,
        best: np.ndarray,
        covariance: np.ndarray,
    ) -> None:
        self.design, self.z, self.precision, self.link = design, z, precision, link
        self.covariance = np.linalg.inv(np.linalg.inv(covariance) + precision)
        self.best = self.covariance @ np.linalg.solve(covariance, best)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        return self.link.inverse(self.design.times(coef))

    def _log_density(self, coef: np.ndarray, outcome: Callable[[np.ndarray], tuple] | None = None) -> tuple:
        index = self.design.times(coef)
        scores, shrinkage = self.link.inverse(index), coef @ self.precision
        value = np.log(np.where(self.z > 0, scores, 1 - scores)).sum(axis=1) - np.vecdot(coef, shrinkage) / 2
        by_index, others = self.link.residual(index, self.z), []
        if outcome is not None:
            more, by_score, by_variance = outcome(scores)
            value, by_index, others = (
                value + more,
                by_index + by_score * self.link.derivative(index, scores),
                [by_variance],
            )
        return value, np.column_stack([self.design.transposed_times(by_index) - shrinkage, *others])

    def draw(self, length: int, thin: int, rng: np.random.Generator) -> np.ndarray:
        return hamiltonian(self._log_density, self.best, self.covariance, length, thin, rng)

    def draw_jointly(
        self, outcome: OutcomePosterior, length: int, thin: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample γ and log σ² with the outcome's coefficients integrated out; then draw those exactly."""

        def log_density(state: np.ndarray) -> tuple:
            variance = np.exp(state[:, -1])

            def marginal(scores: np.ndarray) -> tuple:
                gram, cross = outcome.gram(outcome.moments(scores))
                mean, covariance = outcome.conditional(gram, cross, variance)
                misfit, full = outcome.residual_square(gram, cross, mean) / variance, mean + outcome.centre
                penalty = np.vecdot(full, full @ outcome.precision)
                value = np.linalg.slogdet(covariance)[1] - outcome.n * state[:, -1] - misfit - penalty
                with_phi = mean * mean[:, -1:] + covariance[:, -1]
                by_score = mean[:, -1:] * outcome.y - outcome.design.times(with_phi[:, :-1]) - with_phi[:, -1:] * scores
                by_variance = misfit + (gram * covariance).sum(axis=(1, 2)) / variance - outcome.n
                return value / 2, by_score / variance[:, None], by_variance / 2

            return self._log_density(state[:, :-1], marginal)

        gram, cross = outcome.gram(outcome.moments(self.scores(self.best[None])))
        variance = outcome.residual_square(gram, cross, np.linalg.solve(gram[0], cross[0])[None]) / outcome.n
        covariance = np.pad(self.covariance, (0, 1))
        covariance[-1, -1] = 2 / outcome.n
        states = hamiltonian(log_density, np.append(self.best, np.log(variance)), covariance, length, thin, rng)
        betas = [
            outcome.coefficients(*outcome.gram(outcome.moments(self.scores(state[:, :-1]))), np.exp(state[:, -1]), rng)
            for state in states
        ]
        return states[:, :, :-1], np.array(betas)
