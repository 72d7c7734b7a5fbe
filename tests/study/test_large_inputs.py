"""The paths for large factors, many levels and long curves give the numbers of the plain ones."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, cohort, numbers

import psformula as psf
from psformula.models import multinomial
from psformula.study import regressors, stage


@pytest.fixture(scope="module")
def data():
    data = cohort(2000)
    return data.assign(h=data["site"] % 20, of_h=np.sin(data["site"] % 20))


@pytest.mark.parametrize(
    ("score", "outcome", "options"),
    [
        ("t ~ x + factor(h)", "y ~ t", {}),
        ("t ~ of_h + factor(h) + g", "event ~ t", {"estimand": "ATT", "weights": "w", "cluster": "site"}),
        ("arm ~ factor(h) + of_h + x", "y ~ arm + x + factor(h)", {"inference": "bootstrap", "draws": 10, "seed": 1}),
        ("dose ~ 0 + factor(h) + x", "y ~ dose", {}),
        ("t ~ x + factor(h)", "Surv(cost, event) ~ t", {"times": 2}),
        ("t ~ factor(h)", "y ~ t", {"estimators": ["cbps", psf.Matching(distance="mahalanobis")]}),
    ],
)
def test_a_factor_kept_as_codes(data, score, outcome, options, monkeypatch):
    found = psf.ate(score, outcome, data, **options)
    monkeypatch.setattr(regressors, "MANY_INDICATORS", 1000)
    expected = psf.ate(score, outcome, data, **options)
    assert_same(numbers(found), numbers(expected), rtol=1e-6)
    assert found.notes == expected.notes


def peak(work):
    tracemalloc.start()
    work()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def test_a_large_factor_is_never_written_out():
    data = cohort(40_000).assign(h=lambda d: d.index % 200)
    assert peak(lambda: psf.ate("t ~ x + factor(h)", "y ~ t", data, estimators="aipw")) < 40_000 * 200 * 8 / 2


def test_the_hessian_of_many_levels(data, monkeypatch):
    data = data.assign(level=data["site"] % 7)
    found = numbers(psf.ate("factor(level) ~ x + v", "y ~ level", data, estimators="ipw", weights="w"))
    monkeypatch.setattr(multinomial, "FEW_LEVELS", 100)
    assert_same(found, numbers(psf.ate("factor(level) ~ x + v", "y ~ level", data, estimators="ipw", weights="w")))


@pytest.mark.parametrize("outcome", ["y", "event"])
def test_a_long_curve_keeps_nothing_for_each_dose(data, outcome, monkeypatch):
    names = ["regression", "stratification", "hirano_imbens"] if outcome == "y" else ["ps_regression", "g_estimation"]

    def curve(count):
        return numbers(
            psf.ate("dose ~ x + v", f"{outcome} ~ dose", data, estimators=names, at=np.linspace(-1, 1, count))
        )

    found = curve(35)
    assert peak(lambda: curve(60)) < 2 * peak(lambda: curve(10))
    monkeypatch.setattr(stage, "MOST_POINTS_KEPT", 1000)
    assert_same(found, curve(35))
