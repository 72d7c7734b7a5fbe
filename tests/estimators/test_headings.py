"""With one model right and the other wrong, each row is consistent if its heading says that it needs only that one."""

import numpy as np
import pandas as pd
import pytest
from helpers import by_estimator, errors_from
from scipy.special import expit

import psformula as psf
from psformula.estimators.base import Basis

RIGHT, WRONG, N = "x + I(x^2)", "x", 30_000
#: The left side of the formula, the mean at a linear predictor, and how to draw an outcome with that predictor.
OUTCOMES = {
    "numeric": ("y", lambda index: index, lambda rng, index: rng.normal(index)),
    "binary": ("y", expit, lambda rng, index: rng.binomial(1, expit(index))),
    "count": ("y", np.exp, lambda rng, index: rng.poisson(np.exp(index))),
    "time": ("Surv(y)", lambda index: 1 - np.exp(-np.exp(index)), lambda rng, index: rng.exponential(np.exp(-index))),
}


def study(exposure, outcome, estimand):
    """The data, the call's options and the truth. The square of x confounds, and the effect varies with it."""
    rng, (_, mean, draw) = np.random.default_rng(0), OUTCOMES[outcome]
    x = rng.uniform(-1.5, 1.5, N)
    shared, chance = x**2 + 0.3 * x - 0.75, expit(0.9 * (x**2 + 0.3 * x - 0.75) - 0.5)

    def index(z):
        return 0.6 * shared + z * (0.3 + 0.3 * shared) - 0.5

    options = {"estimand": estimand} | ({"times": 1} if outcome == "time" else {})
    options |= {"family": "poisson"} if outcome == "count" else {}
    if exposure == "dose":
        z = rng.normal(0.35 * shared)
        truth, options = np.mean(mean(index(0.5)) - mean(index(0))), options | {"at": [0, 0.5]}
    elif exposure == "slope":
        z = rng.normal(0.35 * shared)
        truth = np.mean(mean(index(z + 1e-4)) - mean(index(z))) / 1e-4
    elif exposure == "three levels":
        z = (np.outer(shared, [0, 0.4, 0.8]) + rng.gumbel(size=(N, 3))).argmax(axis=1)
        truth, options = np.mean(mean(index(2)) - mean(index(0))), options | {"at": [2], "exposure": "multi"}
    else:
        z = rng.binomial(1, chance)
        tilt = {"ATE": None, "ATT": chance, "ATO": chance * (1 - chance)}[estimand]
        truth = np.average(mean(index(1)) - mean(index(0)), weights=tilt)
    return pd.DataFrame({"x": x, "z": z, "y": draw(rng, index(z))}), options, truth


def headings(result):
    """Each row's heading, as printed."""
    found, heading = {}, None
    for line in str(result).splitlines():
        if line.rstrip(": ") in vars(Basis).values():
            heading = line.rstrip(": ")
        elif heading and line and line.split()[0] in set(result.tidy()["estimator"]):
            found[line.split()[0]] = heading
    return pd.Series(found)


CASES = [(exposure, outcome, "ATE") for exposure in ("binary", "three levels") for outcome in OUTCOMES]
CASES += [("dose", "numeric", "ATE"), *(("slope", outcome, "ATE") for outcome in ("numeric", "binary", "count"))]
CASES += [("binary", outcome, estimand) for outcome in ("numeric", "binary") for estimand in ("ATT", "ATO")]


@pytest.mark.parametrize("right", [Basis.SCORE, Basis.OUTCOME])
@pytest.mark.parametrize(("exposure", "outcome", "estimand"), CASES)
def test_a_row_needs_no_more_than_its_heading_says(exposure, outcome, estimand, right):
    data, options, truth = study(exposure, outcome, estimand)
    score, terms = (RIGHT, WRONG) if right == Basis.SCORE else (WRONG, RIGHT)
    result = psf.ate(f"z ~ {score}", f"{OUTCOMES[outcome][0]} ~ z * ({terms})", data, **options)
    table, under, off = by_estimator(result), headings(result), errors_from(truth, result)
    promised = under.isin([right, Basis.EITHER]) & (table["estimand"] == estimand) & ~table["marked"] & off.notna()
    assert set(under.index) == set(table.index) and (off[promised] < 3.5).all(), off[promised]
    if estimand == "ATO":
        assert Basis.EITHER not in set(under)
    else:
        wrong = Basis.OUTCOME if right == Basis.SCORE else Basis.SCORE
        assert promised.sum() >= 2 and off[under == wrong].max() > 3.5
