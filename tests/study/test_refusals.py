"""Bad input gets the problem, the finding and the remedy; never a number or a library's traceback."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, fit, refused

import psformula as psf


@pytest.mark.parametrize(
    ("propensity", "outcome", "options", "message"),
    [
        ("t ~ sitte", "y ~ t", {}, "no column 'sitte'.*Did you mean 'site'"),
        ("y ~ t", "t ~ x", {}, "swapped"),
        ("y ~ t + x", "t ~ x", {}, "swapped"),
        ("t ~ x", "y ~ x", {}, "does not contain the exposure"),
        ("t ~ x + y", "y ~ t", {}, "outcome, y, is also used"),
        ("t ~ x + t", "y ~ t", {}, "exposure, t, is also used"),
        ("t + x", "y ~ t", {}, "left and to the right"),
        ("t ~ x", None, {}, "outcome"),
        ("I(t > 5) ~ x", "y ~ I(t > 5)", {}, "only one level"),
        ("k ~ x", "y ~ k", {}, r"factor\(k\).*exposure="),
        ("t ~ x", "g ~ t", {}, "more than two labels"),
        ("t ~ x", "I(0 * y) ~ t", {}, "does not vary"),
        ("t ~ x", "cbind(y, k) ~ t", {}, "one column"),
        ("t ~ x", "count ~ t", {"family": "binomial"}, "between 0 and 1"),
        ("t ~ x", "y ~ t", {"family": "gamma"}, "above 0"),
        ("t ~ x", "y ~ t", {"family": "logistic"}, "family"),
        ("t ~ x", "y ~ t", {"scale": "odds_ratio"}, "not binary"),
        ("t ~ x", "I(y - 99) ~ t", {"scale": "ratio", "estimators": "ipw"}, "ratio is not defined"),
        ("t ~ x", "I(event * t) ~ t", {"scale": "ratio", "estimators": "regression"}, "ratio is not defined"),
        ("t ~ x", "y ~ t", {"estimators": "aipv"}, "Did you mean 'aipw'"),
        ("t ~ x", "y ~ t", {"estimators": []}, "at least one"),
        ("t ~ x", "y ~ t", {"estimators": "hirano_imbens"}, "not defined for a binary"),
        ("t ~ x", "cost ~ t", {"estimators": "g_estimation", "scale": "ratio"}, "differences only"),
        ("t ~ x", "y ~ t", {"estimators": "matching", "estimand": "ATO"}, "not the ATO"),
        ("dose ~ x", "y ~ dose", {"estimators": "matching", "weights": "w"}, "sampling weights"),
        ("t ~ x", "y ~ t", {"estimators": psf.Matching(replace=False)}, "ATT"),
        ("t ~ x", "event ~ t", {"estimators": "joint"}, "normal outcome"),
        ("t ~ x", "y ~ t", {"estimand": "ATX"}, "estimand"),
        ("t ~ x", "y ~ t", {"focal": 1}, "focal"),
        ("t ~ x", "y ~ t", {"reference": 2}, "not a level"),
        ("t ~ x", "y ~ t", {"at": [0]}, "other than the reference"),
        ("t ~ x", "y ~ t", {"scores": 1.5}, "not probabilities"),
        ("t ~ x", "y ~ t", {"scores": 0}, "contradict"),
        ("t ~ x", "y ~ t", {"scores": [0.5, 0.5]}, "one value for each row"),
        ("t ~ x", "y ~ t", {"weights": "x"}, "0 or more"),
        ("t ~ x", "y ~ t", {"weights": "g"}, "must hold numbers"),
        ("t ~ x", "y ~ t", {"trim": (0.9, 0.1)}, "trim"),
        ("t ~ x", "y ~ t", {"trim": (0.98, 0.99)}, "too few rows"),
        ("t ~ x", "y ~ t", {"conf_level": 95}, "0.95"),
        ("t ~ x", "y ~ t", {"draws": 0}, "draws"),
        ("t ~ x", "y ~ t", {"n_jobs": 0}, "n_jobs"),
        ("t ~ x", "y ~ t", {"inference": "robust"}, "inference"),
        ("t ~ x", "y ~ t", {"cluster": "one"}, "clusters"),
        ("arm ~ x", "y ~ arm", {"estimand": "ATT"}, "focal="),
        ("arm ~ x", "y ~ arm", {"link": "probit"}, "binary"),
        ("arm ~ x", "y ~ arm", {"exposure": "continuous"}, "not continuous"),
        ("arm ~ x", "y ~ arm", {"scores": 0.3}, "number of columns"),
        ("arm ~ x + offset(v)", "y ~ arm", {}, "offset"),
        ("dose ~ x", "y ~ dose", {"estimand": "ATT"}, "continuous"),
        ("dose ~ x", "y ~ dose", {"trim": "crump"}, "truncate"),
        ("dose ~ x", "y ~ dose", {"reference": 0}, "`at`"),
        ("dose ~ x", "y ~ dose", {"estimators": "ipw_ht"}, "not defined for a continuous"),
        ("I(2 * x) ~ same", "y ~ I(2 * x)", {}, "determine the dose"),
    ],
)
def test_bad_requests(data, propensity, outcome, options, message):
    with refused(message):
        psf.ate(propensity, outcome, data.assign(one=1, same=data["x"]), **options)


@pytest.mark.parametrize(
    "build",
    [
        lambda: psf.Matching(neighbors=0),
        lambda: psf.Matching(caliper=-1),
        lambda: psf.Matching(bandwidth=0.1),
        lambda: psf.Matching(kernel="gaussian", neighbors=2),
        lambda: psf.Matching(order="data"),
        lambda: psf.Stratification(2.5),
        lambda: psf.IPW(truncate=(0.9, 0.1)),
        lambda: psf.PSRegression("x"),
        lambda: psf.BangRobins("both"),
        lambda: psf.Joint(outcome_prior_sd=0),
    ],
)
def test_bad_options_of_estimators(build):
    with refused("cannot be used"):
        build()


def test_what_is_not_data(data):
    for other, message in (
        (None, "not a data frame"),
        ("file.csv", "read_csv"),
        (data.head(0), "Too few"),
        (data.assign(x=np.nan), "x: 500"),
    ):
        with refused(message):
            psf.ate("t ~ x", "y ~ t", other)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_complete_separation(data, link, estimand):
    with refused("do not overlap.*Separation by x.*No estimand"):
        psf.ate("t ~ x", "y ~ t", data.assign(t=1 * (data["x"] > 0)), link=link, estimand=estimand)


@pytest.mark.parametrize("n", [500, 30_000])
def test_a_category_with_no_treated_rows_spoils_the_ate_but_not_the_att_or_ato(n):
    data = cohort(n)
    rural = data.index[data["t"] == 0][:3]
    data.loc[rural, "g"] = "rural"
    with refused(r'ATE cannot.*g\[T.rural\] leaves 3 rows.*no chance of t = 1.*"ATT" or estimand="ATO"'):
        psf.ate("t ~ x + g", "y ~ t", data)
    names = ["ipw", "ipw_ht", "weighted_regression", "entropy_balancing", "cbps"]
    for estimand in ("ATT", "ATO"):
        options = {"estimand": estimand, "estimators": names}
        assert_same(fit(data, **options), fit(data.drop(rural), **options), 1e-6)
        assert np.isfinite(fit(data, estimand=estimand)).all()
        assert "no chance of t = 1" in " ".join(str(psf.ate("t ~ x + g", "y ~ t", data, estimand=estimand)).split())
    assert_same(fit(data, trim=(0.001, 1)), fit(data.drop(rural)))


def test_separation_of_one_of_several_levels(data):
    data.loc[data.index[data["arm"] == "a"][:4], "g"] = "rural"
    with refused("no chance of arm = b.*focal='b'"):
        psf.ate("arm ~ g", "y ~ arm", data)


def test_an_outlier_is_not_separation(data):
    data.loc[data.index[data["t"] == 1][0], "x"] = 60
    with pytest.warns(psf.PsformulaWarning, match="Poor overlap.*expected effective size of 0"):
        assert np.isfinite(fit(data, estimators="ipw")).all()


def test_a_category_with_no_events_is_taken_at_its_limit(data):
    data.loc[data["g"] == "west", "event"] = 0
    result = psf.apo("t ~ x", "event ~ t + x + g", data, estimators="regression")
    rest = psf.apo("t ~ x", "event ~ t + x + g", data[data["g"] != "west"], estimators="regression")
    assert_same(result.tidy()["estimate"], rest.tidy()["estimate"] * rest.n / result.n)
    assert "predicts some rows perfectly (through g[T.west])" in str(result)


def test_a_default_estimator_that_fails_keeps_its_row_and_reason(data):
    data.loc[data.index[data["t"] == 0][:3], "g"] = "rural"
    table = psf.ate("t ~ x", "y ~ t * g", data).tidy().set_index("estimator")
    assert np.isnan(table.loc["regression", "estimate"]) and "t:g[T.rural]" in table.loc["regression", "note"]
    assert np.isfinite(table.loc["ipw", "std_error"])


def test_a_rare_level_is_named(data):
    data.loc[:5, "arm"] = "rare"
    with pytest.warns(psf.PsformulaWarning, match="only 6 rows have arm = rare"):
        psf.ate("arm ~ x", "y ~ arm", data, estimators="ipw")
    with refused("single row"):
        psf.ate("arm ~ x", "y ~ arm", data.drop(range(5)))


PAST_THE_LIMITS = """
import sys, numpy as np, pandas as pd, psformula as psf
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
rng = np.random.default_rng(0)
data = pd.DataFrame(rng.normal(size=(400_000, 25))).add_prefix("x")
data = data.assign(t=data.index % 2, many=data.index % 5000, some=data.index % 1500)
names = [f"x{k}" for k in range(1, 25)]
for propensity, outcome, options in [
    ("t ~ factor(many) + factor(some)", "x0 ~ t", {}),
    ("t ~ x1:factor(some)", "x0 ~ t", {}),
    ("t ~ x1", "x0 ~ t + x2 * factor(many)", {"estimators": "regression"}),
    ("t ~ " + "*".join(names), "x0 ~ t", {}),
    ("t ~ (" + "+".join(names) + ")^9", "x0 ~ t", {}),
    ("t ~ C(x1, contr.sum)", "x0 ~ t", {}),
    ("t ~ interaction(x1, many)", "x0 ~ t", {}),
    ("t ~ cr(x1, 1900)", "x0 ~ t", {}),
    ("t ~ I(many %in% 1:1e10)", "x0 ~ t", {}),
    ("t ~ poly(x1, 1e9)", "x0 ~ t", {}),
    ("t ~ bs(x1, df=1900)", "x0 ~ t", {}),
    ("factor(many) ~ x1", "x0 ~ many", {}),
    ("t ~ x1", "x0 ~ t", {"by": "many"}),
    ("t ~ x1", "x0 ~ t", {"draws": 10**9, "inference": "bootstrap"}),
    ("t ~ x1", "x0 ~ t", {"draws": 10**7, "inference": "bootstrap"}),
    ("x2 ~ x1", "x0 ~ x2", {"at": range(10**9)}),
]:
    try:
        psf.ate(propensity, outcome, data, **options)
    except psf.PsformulaError as error:
        print(error.args[0])
"""


def test_input_past_a_limit_is_refused_before_memory_is_taken():
    run = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS], capture_output=True, text=True, check=False)
    assert [line[:9] for line in run.stdout.splitlines()] == ["Too many "] * 16, run.stdout + run.stderr


def test_more_columns_than_rows():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 20))).add_prefix("x").assign(t=[0, 1] * 6)
    with refused("20 columns for 12 rows"):
        psf.ate("t ~ .", "x0 ~ t", data)


def test_an_arm_with_no_more_rows_than_coefficients_has_no_implied_model(data):
    small = pd.concat([data[data["t"] == 0], data[data["t"] == 1].head(3)])
    with refused("3 coefficients for the 3 rows with t = 1"):
        psf.ate("t ~ x + v", "y ~ t", small, estimators="aipw")
    assert np.isfinite(fit(small, "t ~ x + v", estimand="ATT", estimators="aipw")).all()


def test_terms_in_the_score_may_not_use_up_the_rows():
    with refused("6 columns for 6 rows"):
        psf.ate("dose ~ x", "y ~ dose", cohort(6), estimators="hirano_imbens", inference="naive")
