"""Designs in which the shapes of the score and the outcome are unknown. The covariates are x1, x2 and so on."""

from functools import cache

import designs
import numpy as np
import pandas as pd
from scipy.special import expit

import psformula as psf


def _frame(x, z, y):
    return pd.DataFrame({f"x{k + 1}": column for k, column in enumerate(x)} | {"z": z, "y": y})


def kang_schafer(n, rng):
    return psf.datasets.kang_schafer(n, rng)[["x1", "x2", "x3", "x4", "z", "y"]].assign(y=lambda d: d["y"] - 9 * d["z"])


def straight(n, rng):
    x = rng.normal(size=(8, n))
    z = rng.binomial(1, expit(0.4 * x[0] - 0.4 * x[1] + 0.2 * x[2]))
    return _frame(x, z, rng.normal(z + x[0] - 0.5 * x[1] + x[3]))


def smooth(n, rng):
    x = rng.normal(size=(6, n))
    shared = np.sin(1.5 * x[0]) + 0.4 * x[1] ** 2 + 0.5 * x[2] * x[3]
    z = rng.binomial(1, expit(0.5 * shared.clip(-3, 3) - 0.4))
    return _frame(x, z, rng.normal(z + shared + x[4]))


def steps(n, rng):
    x = rng.normal(size=(16, n))
    shared = (
        (x[0] > 0) * (x[3] < 0.3) + 1.0 * (x[5] > 0.5) - 1.0 * (x[1] < 0) * (x[7] > 0) * (x[2] > -0.5) + 0.4 * abs(x[4])
    )
    z = rng.binomial(1, expit(1.2 * shared - 1.2))
    return _frame(x, z, rng.normal(z + 3 * shared, 0.5))


@cache
def _real_covariates():
    names = ["age", "wt71", "wt82_71", "smokeintensity", "smokeyrs", "education", "sex", "race", "exercise", "active"]
    x = psf.datasets.nhefs()[names].astype(float)
    return ((x - x.mean()) / x.std()).to_numpy().T


def drawn_shapes(n, rng):
    """Each data set has its own sum of steps, curves and products of NHEFS's covariates, and its own noise."""
    x = _real_covariates()[:, rng.integers(1566, size=n)]
    x[:6] += 0.1 * rng.normal(size=(6, n))
    shapes = (
        lambda a, b, c: 1.0 * (a > rng.normal(0, 0.5)),
        lambda a, b, c: 1.5 * (a > rng.normal(0, 0.5)) * (b < rng.normal(0, 0.5)),
        lambda a, b, c: 2.0 * (a > -0.3) * (b < 0.3) * (c > -0.3),
        lambda a, b, c: np.sin(2 * a),
        lambda a, b, c: 0.5 * (a * b).clip(-3, 3),
        lambda a, b, c: 0.5 * a,
    )
    shared = sum(rng.choice([-1, 1]) * shapes[k](*x[rng.permutation(10)[:3]]) for k in rng.integers(6, size=4))
    shared = (shared - shared.mean()) / shared.std()
    z = rng.binomial(1, expit(rng.uniform(0.4, 1) * shared - 0.4))
    return _frame(x, z, rng.normal(z + 2 * shared, rng.choice([0.5, 1, 2])))


def two_humps(n, rng):
    """The outcome is near 0 or 10, and its chance rises by a tenth."""
    x = rng.uniform(-2, 2, size=(8, n))
    shared = 0.5 * np.abs(x[0]) + 0.6 * (x[1] > 0.5) + 0.2 * x[2] * x[3] - 0.7
    z = rng.binomial(1, expit(shared))
    return _frame(x, z, 10.0 * rng.binomial(1, 0.1 * z + 0.9 * expit(1.5 * shared)) + rng.normal(0, 0.1, n))


def ridges(n, rng):
    x = rng.normal(size=(5, n))
    shared = np.tanh(2 * (x[0] + x[1] - x[2])) + np.maximum(x[3], x[4])
    z = rng.binomial(1, expit(0.5 * shared - 0.5))
    return _frame(x, z, rng.normal(z + shared))


#: Each has an effect of 1, and this many rows. The last two had no part in choosing any learner or threshold.
DESIGNS = {
    "straight lines": (straight, 1000),
    "smooth curves": (smooth, 2000),
    "interactions and thresholds": (designs.thresholds, 2000),
    "steps among 16 covariates": (steps, 1500),
    "Kang and Schafer, with poor overlap": (kang_schafer, 2000),
    "shapes drawn at random, on real covariates": (drawn_shapes, 1500),
    "an outcome with two humps": (two_humps, 2000),
    "a ridge and a maximum": (ridges, 3000),
}
