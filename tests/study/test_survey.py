"""Stratified samples. The expected errors are from R's survey 4.5: svydesign(nest = TRUE) with svyglm."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, numbers, refused
from scipy import stats

import psformula as psf

IN_R = dict(
    zip(
        ["whole", "subset", "rows", "jackknife", "df", "score"],
        [0.0808898980728, 0.3047754918654, 0.1200252818139, 0.0813377423636, 15.0000000000000, 0.0858751930494],
        strict=True,
    )
)


@pytest.fixture
def sample():
    i = np.arange(400)
    data = pd.DataFrame({"x": np.sin(i), "stratum": i % 5, "psu": i // 5 % (2 + i % 5), "w": 1 + i % 7})
    data["t"] = 1 * (np.cos(3 * i) + data["x"] / 2 > 0.1)
    return data.assign(
        y=data["t"] + data["x"] + np.sin(7 * i) + data["psu"] / 3, g=1 * ((i % 11 < 3) & (data["psu"] > 0))
    )


def ate(data, **options):
    design = {"weights": "w", "cluster": "psu", "survey_strata": "stratum", "estimators": "naive"}
    return psf.ate("t ~ x", "y ~ t", data, **design | options)


def test_errors_are_those_of_rs_survey(sample):
    assert_same(numbers(ate(sample))[0, 1], IN_R["whole"])
    assert_same(numbers(ate(sample, cluster=None))[0, 1], IN_R["rows"])
    assert_same(numbers(ate(sample, inference="jackknife"))[0, 1], IN_R["jackknife"])
    assert_same(ate(sample).propensity_model.bse["x"], IN_R["score"], 1e-6)


def test_subgroups_and_dropped_rows_keep_the_whole_design(sample):
    outside, plain = sample["g"] == 0, partial(ate, inference="sandwich")
    assert_same(numbers(plain(sample, by="g"))[1, 1], IN_R["subset"])
    assert_same(numbers(plain(sample.assign(x=sample["x"].mask(outside)), missing="drop"))[0, 1], IN_R["subset"])
    assert_same(numbers(plain(sample.assign(w=sample["w"] * ~outside)))[0, 1], IN_R["subset"])


def test_few_rows_are_corrected_for_leverage_under_strata_too(sample):
    part = ate(sample, by="g").tidy().iloc[1]
    assert part["inference"] == "bell_mccaffrey" and 1 < part["std_error"] / IN_R["subset"] < 1.1


@pytest.mark.parametrize("inference", ["auto", "sandwich", "jackknife", "bootstrap"])
def test_every_interval_has_the_designs_degrees_of_freedom(sample, inference):
    call = partial(ate, sample, estimators=["ipw", "aipw", "stratification"][: 2 + (inference != "jackknife")], seed=1)
    table = call(inference=inference, draws=400 if inference == "bootstrap" else None).tidy()
    assert_same((table["conf_high"] - table["estimate"]) / table["std_error"], stats.t.ppf(0.975, IN_R["df"]))
    assert_same(table["std_error"][:2], numbers(call(inference="sandwich"))[:2, 1], 0.15)


def test_the_design_is_described_and_inherited(sample):
    design = psf.propensity("t ~ x", sample, weights="w", cluster="psu", survey_strata="stratum")
    result = psf.ate(design, "y ~ t", estimators="ipw")
    assert_same(numbers(result), numbers(ate(sample.sample(frac=1, random_state=0), estimators="ipw")))
    assert "20 clusters (psu) in 5 strata (stratum), with 15 degrees" in result.methods() and "Survey:" in str(result)


def test_what_a_survey_cannot_have_is_refused(sample):
    with refused("one cluster.*stratum has 1 such value: 0"):
        ate(sample[(sample["stratum"] > 0) | (sample["psu"] == 0)])
    with refused("survey strata"):
        ate(sample, inference="bayesian_bootstrap")
    with refused("over 2,000 units"):
        ate(pd.concat([sample] * 6), cluster=None, inference="jackknife")
