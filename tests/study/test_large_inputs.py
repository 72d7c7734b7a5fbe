"""The paths for large factors, many levels and long curves give the numbers of the plain ones."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_same, cohort, numbers, refused

import psformula as psf
from psformula.models import multinomial
from psformula.numerics import basis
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


@pytest.mark.parametrize(
    ("score", "outcome", "options"),
    [
        ("t ~ x + factor(h)", "y ~ t", {"estimand": "ATT"}),
        ("t ~ of_h + factor(h) + g", "event ~ t", {"weights": "w", "cluster": "site"}),
        ("t ~ 0 + factor(h)", "y ~ t * factor(h) + x", {"cluster": "h"}),
        ("t ~ x + factor(h) + I((2000 + of_h)^2)", "y ~ t * x + factor(h)", {"inference": "naive"}),
        ("t ~ x + factor(h)", "gaps ~ t + factor(h)", {"censoring": "~ x"}),
        ("t ~ x + factor(h)", "y ~ t", {"estimators": ["cbps", "entropy_balancing"]}),
        ("t ~ x + factor(h)", "Surv(cost, event) ~ t", {"times": 2, "estimators": "aipw"}),
        ("rare ~ x + factor(h)", "y ~ rare", {"estimand": "ATT", "estimators": ["ipw", "aipw"]}),
        ("arm ~ factor(h) + x", "y ~ arm + x + factor(h)", {"inference": "bootstrap", "draws": 4, "seed": 1}),
        ("arm ~ factor(h) + x", "y ~ arm", {"cluster": "site", "estimators": "aipw"}),
        ("dose ~ factor(h) + x", "y ~ dose", {}),
        (["t ~ x + factor(h)", "event ~ t + factor(h)"], ["y ~ t + factor(h)", "y ~ t * event + factor(h)"], {}),
    ],
)
def test_a_factor_kept_sparse(data, score, outcome, options, monkeypatch):
    data = data.assign(gaps=data["y"].mask(data["k"] == 1), rare=data["t"] * (data["h"] % 7 > 0))
    expected = psf.ate(score, outcome, data, **options)
    monkeypatch.setattr(basis, "VERY_MANY_CATEGORIES", 20)
    found = psf.ate(score, outcome, data, **options)
    assert_same(numbers(found), numbers(expected), rtol=1e-6)
    assert found.tidy()["inference"].equals(expected.tidy()["inference"])


def test_a_sparse_factor_has_the_same_jackknife_groups_and_coefficients(monkeypatch):
    def results():
        rows = cohort(2100).assign(h=lambda d: d["site"] % 20)
        result = psf.ate("t ~ x + factor(h)", "y ~ t", rows, estimators="regression", inference="jackknife")
        return np.r_[numbers(result)[0], result.propensity_model.params, result.outcome_model.bse]

    expected = results()
    monkeypatch.setattr(basis, "VERY_MANY_CATEGORIES", 20)
    assert_same(results(), expected)


@pytest.fixture(scope="module")
def hospitals():
    return cohort(60_000).assign(h=lambda d: d.index % 2500, beds=lambda d: d["h"] % 17)


def test_thousands_of_levels_give_the_within_estimator_in_little_memory(hospitals):
    within = hospitals[["y", "t", "x"]] - hospitals.groupby("h")[["y", "t", "x"]].transform("mean")
    slope = np.linalg.lstsq(within[["t", "x"]], within["y"])[0][0]

    def check():
        result = psf.ate("t ~ x", "y ~ t + beds + x + factor(h)", hospitals, estimators="regression")
        assert_same(numbers(result)[0, 0], slope)
        assert "constant or redundant: beds." in str(result)

    assert peak(check) < 2500**2 * 8


@pytest.mark.parametrize(
    "options", [{"estimators": psf.Matching(distance="mahalanobis")}, {"estimators": "cut_feedback"}]
)
def test_what_writes_out_a_huge_factor_is_refused(hospitals, options):
    with refused("Too many design columns to write out.*Mahalanobis"):
        psf.ate("t ~ factor(h)", "y ~ t", hospitals.assign(t=hospitals.index // 2500 % 2), **options)


def test_a_love_plot_shows_the_worst_of_very_many_lines(hospitals):
    ax = psf.propensity("t ~ x + factor(h)", hospitals[hospitals["h"] < 200], estimand="ATO").balance().plot()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert len(names) == 150 and "x" in names and "150 largest of 201" in ax.get_xlabel()


def test_g_estimation_needs_only_the_coefficients_that_reach_the_effect(data):
    options = {"estimators": "g_estimation", "cluster": "h", "inference": "jackknife"}
    result = psf.ate("t ~ x", "y ~ t + factor(h)", data, **options)
    without = psf.ate("t ~ x", "y ~ t + factor(h)", data[data["h"] != 0], estimators="g_estimation")
    assert_same(result.draws.iloc[0, 0], numbers(without)[0, 0])
    alone = data.assign(h=np.where(data.index == 0, 99, data["h"]))
    for at in ([0, 1], None):
        with refused("cannot predict"):  # Its one row's dose is fitted exactly, which leaves no instrument.
            psf.ate("dose ~ factor(h)", "y ~ dose:factor(h)", alone, estimators="g_estimation", at=at)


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
