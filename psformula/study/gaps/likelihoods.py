"""How likely a row's exposure and outcome would be, if a covariate that it lacks had some other value."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from psformula.numerics.risk_sets import RiskSets
from psformula.study.gaps.donors import Response
from psformula.study.gaps.regressions import Regression
from psformula.study.survival.follow_up import FollowUp

#: A residual density's bandwidth, in standard deviations over the fifth root of the rows, and the bins that it is on.
BANDWIDTH, BINS = 2.0, 400
#: From linear predictors, of shape (draws, k, some rows), and those rows' places: shape (draws, some rows).
LogLikelihood = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Likelihood(NamedTuple):
    """A model of some `rows`, under one draw of its coefficients."""

    rows: np.ndarray
    #: Of shape (k, p), for uncentred predictors, with 0 for those that it does not use.
    coef: np.ndarray
    logarithm: LogLikelihood

    @classmethod
    def of(
        cls, rows: np.ndarray, model: Regression, coef: np.ndarray, used: np.ndarray, logarithm: LogLikelihood
    ) -> "Likelihood":
        on_all = np.zeros((len(coef), len(used)))
        on_all[:, used] = coef
        on_all[:, 0] -= coef @ model.centre
        return cls(rows, on_all, logarithm)

    def of_candidates(self, rows: np.ndarray, x: np.ndarray, changing: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The log likelihood of some `rows`, if `changes` were added to the `changing` ones of their predictors `x`.

        `changes` has shape (draws, changing, rows), and the result (draws, rows). Rows of other models get 0.
        """
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        own, found = np.flatnonzero(self.rows[places] == rows), np.zeros((len(changes), len(rows)))
        index = self.coef @ x[:, own] + self.coef[:, changing] @ changes[:, :, own]
        found[:, own] = self.logarithm(index, places[own])
        return found


def of_response(
    x: np.ndarray, used: np.ndarray, rows: np.ndarray, response: Response, rng: Generator
) -> Iterator[Likelihood]:
    """That of a regression on the `used` predictors, unless the `response` is the same in all these `rows`."""
    y, family = response.take(rows).data, response.family
    if len(rows) < 2 or not np.ptp(y):
        return
    model = Regression(x[np.ix_(used, rows)])
    if response.is_categorical:
        coef, logarithm = model.categorical(y, y.max() + 1, rng), _categorical(y)
    elif family.linear:
        centred = y - y.mean()
        coef = model.normal(centred, model.least_squares(centred), rng)[0]
        logarithm = _shifted(centred, centred - coef[0] @ model.x)
    else:
        coef = model.generalised(y, family, rng)
        mean = family.inverse(coef @ model.x)
        dispersion = float(np.sum((y - mean) ** 2 / family.variance(mean))) / max(model.n - model.rank, 1)
        logarithm = {"binomial": _share, "gamma": _gamma}.get(family.name, _count)(y, mean[0], dispersion)
    yield Likelihood.of(rows, model, coef, used, logarithm)


def of_times(
    x: np.ndarray, used: np.ndarray, rows: np.ndarray, follow_up: FollowUp, fails: np.ndarray, rng: Generator
) -> Iterator[Likelihood]:
    """That of a Cox model of who `fails`, unless none does. Those and `follow_up` are the `rows`' own."""
    if fails.any():
        model = Regression(x[np.ix_(used, rows)])
        coef, lived = model.cox(RiskSets(follow_up.start, follow_up.stop, fails), rng)

        def logarithm(index: np.ndarray, places: np.ndarray) -> np.ndarray:
            return fails[places] * index[:, 0] - lived[places] * np.exp(index[:, 0])

        yield Likelihood.of(rows, model, coef, used, logarithm)


def _shifted(y: np.ndarray, residuals: np.ndarray) -> LogLikelihood:
    """A linear model's, with a kernel estimate of the `residuals`' density.

    A normal density would explain every large cost or income by an extreme covariate. The estimate is made on the
    scale of asinh, where the long tails are short, and shrunk so that smoothing adds no variance.
    """
    low, centre, high = np.quantile(residuals, [0.25, 0.5, 0.75])
    spread = max(high - low, 1e-3 * residuals.std(), 1e-6 * y.std())
    scaled = np.arcsinh((residuals - centre) / spread)
    share = BANDWIDTH * len(y) ** -0.2
    bandwidth = share * max(scaled.std(), 0.1) / np.hypot(1, share)
    scaled = scaled.mean() + (scaled - scaled.mean()) / np.hypot(1, share)
    counts, edges = np.histogram(scaled, BINS, (scaled.min() - 5 * bandwidth, scaled.max() + 5 * bandwidth))
    density = scipy.ndimage.gaussian_filter1d(1.0 * counts, bandwidth / (edges[1] - edges[0]), mode="constant")
    grid = (edges[1:] + edges[:-1]) / 2
    logarithms = np.log((density + 1e-9) / np.cosh(grid))
    return lambda index, places: np.interp(np.arcsinh((y[places] - index[:, 0] - centre) / spread), grid, logarithms)


def _categorical(codes: np.ndarray) -> LogLikelihood:
    def logarithm(index: np.ndarray, places: np.ndarray) -> np.ndarray:
        log_odds = np.concatenate([np.zeros_like(index[:, :1]), index], axis=1)
        return log_odds[:, codes[places], np.arange(len(places))] - np.logaddexp.reduce(log_odds, axis=1)

    return logarithm


def _share(y: np.ndarray, _: np.ndarray, dispersion: float) -> LogLikelihood:
    """The binomial quasi-likelihood, for a proportion."""
    return lambda index, places: (y[places] * index[:, 0] - np.logaddexp(0, index[:, 0])) / dispersion


def _gamma(y: np.ndarray, _: np.ndarray, dispersion: float) -> LogLikelihood:
    return lambda index, places: -(y[places] * np.exp(-index[:, 0]) + index[:, 0]) / dispersion


def _count(y: np.ndarray, mean: np.ndarray, _: float) -> LogLikelihood:
    """The negative binomial's, which is Poisson's unless the counts vary more than that allows."""
    excess = max(float(np.mean((y - mean) ** 2 - y) / np.mean(mean**2)), 1e-6)

    def logarithm(index: np.ndarray, places: np.ndarray) -> np.ndarray:
        return y[places] * index[:, 0] + (y[places] + 1 / excess) * scipy.special.log_expit(
            -index[:, 0] - np.log(excess)
        )

    return logarithm
