"""Data and comparisons that several test files use."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import psformula as psf

REFERENCE = Path(__file__).parent / "reference"
NHEFS_TERMS = (
    "sex + race + age + I(age^2) + factor(education) + smokeintensity + I(smokeintensity^2) + smokeyrs"
    " + I(smokeyrs^2) + factor(exercise) + factor(active) + wt71 + I(wt71^2)"
)
EXPOSURES = {"binary": "t", "multi": "arm", "continuous": "dose"}


def cohort(n=500, seed=0):
    """Three exposures of one set of covariates, each of which adds 1 to `y` for each unit or level."""
    rng = np.random.default_rng(seed)
    x, v = rng.normal(size=(2, n))
    k, g = rng.integers(1, 6, n), rng.choice(["east", "north", "west"], n)
    index = 0.5 * x - 0.3 * v + 0.3 * (g == "west")
    t, dose = rng.binomial(1, expit(index - 0.3)), rng.normal(0.4 * index)
    level = (np.outer(index, [0, 0.6, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    y = rng.normal(3 + x + 0.5 * v + (g == "west") + t + level + dose)
    columns = {"x": x, "v": v, "k": k, "g": g, "t": t, "arm": np.array(["a", "b", "c"])[level], "dose": dose, "y": y}
    columns |= {
        "event": rng.binomial(1, expit(0.5 * x + 0.5 * t - 0.6)),
        "count": rng.poisson(np.exp(0.3 * x + 0.3 * t)),
    }
    columns |= {
        "cost": rng.gamma(3, np.exp(0.3 * x + 0.3 * t)),
        "w": rng.integers(1, 4, n),
        "site": rng.integers(0, 60, n),
    }
    return pd.DataFrame(columns)


def followed(n=400, seed=0, periods=None):
    """The cohort, with an event and a censoring that both depend on `x`. `full` is the time without censoring."""
    data, rng = cohort(n, seed), np.random.default_rng([seed, 1])
    time = rng.exponential(np.exp(0.4 * data["t"] - 0.5 * data["x"]))
    censored = np.minimum(rng.exponential(2 * np.exp(-0.6 * data["x"])), 3)
    if periods:
        time, censored = np.ceil(time * periods) / periods, np.ceil(censored * periods) / periods
    status = 1 * (time <= censored)
    return data.assign(time=np.minimum(time, censored), status=status, cause=status * rng.integers(1, 3, n), full=time)


def by_estimator(result):
    return result.tidy().set_index("estimator")


def errors_from(truth, result, ratio=False):
    """How many of its standard errors each estimate lies from the truth."""
    table, linked = by_estimator(result), np.log if ratio else np.asarray
    return ((linked(table["estimate"]) - linked(truth)) / table["std_error"]).abs()


def numbers(result):
    return result.tidy()[["estimate", "std_error"]].to_numpy()


def fit(data, propensity="t ~ x + v + g", outcome="y ~ t", **options):
    """Estimates and sandwich errors, all of which must exist."""
    values = numbers(psf.ate(propensity, outcome, data, **{"inference": "sandwich", **options}))
    assert np.isfinite(values).all()
    return values


def assert_same(first, second, rtol=1e-7):
    assert_allclose(first, second, rtol=rtol, atol=1e-10, equal_nan=False)


def refused(match):
    """Expect the package's error, with its problem, finding and remedy."""
    return pytest.raises(psf.PsformulaError, match=f"(?s){match}", check=lambda error: len(error.args) >= 3)
