"""What must not change a result, for every estimator and kind of exposure."""

import numpy as np
import pandas as pd
import pytest
from helpers import EXPOSURES, assert_same, cohort, fit, followed, numbers, refused
from sklearn.linear_model import LogisticRegression, Ridge

import psformula as psf
from psformula.estimators.catalogue import CATALOGUE
from psformula.study.exposure import Binary

cases = pytest.mark.parametrize(
    ("z", "y", "options"),
    [
        ("t", "y", {}),
        ("t", "event", {"estimand": "ATT", "scale": "ratio", "link": "probit"}),
        ("t", "count", {"estimand": "ATO", "family": "poisson", "weights": "w", "cluster": "site"}),
        ("arm", "y", {}),
        ("arm", "event", {"estimand": "ATT", "focal": "b"}),
        ("dose", "y", {}),
    ],
)


@cases
@pytest.mark.parametrize("seed", [1, 2])
def test_rows_terms_units_dtypes_and_unused_columns(z, y, options, seed):
    data = cohort(seed=seed)
    expected = fit(data, f"{z} ~ x + I(x^2) + v + k + g", f"{y} ~ {z}", **options)
    changed = {
        "row order": data.sample(frac=1, random_state=seed),
        "units": data.assign(x=data["x"] * 1e6 + 3e6, v=data["v"] / 1e7, k=data["k"] + 2000),
        "dtypes": data.convert_dtypes().astype({"k": "int8", "g": "category"}),
        "unused columns": data.assign(empty=np.nan, odd=[[1]] * len(data), infinite=np.inf),
        "index": data.set_axis(["same"] * len(data)),
    }
    for other in changed.values():
        assert_same(fit(other, f"{z} ~ x + I(x^2) + v + k + g", f"{y} ~ {z}", **options), expected)
    assert_same(fit(data, f"{z} ~ g + I(x^2) + k + v + x", f"{y} ~ {z}", **options), expected)


NEWER = {
    "hazard ratio with dropout": ("Surv(time, status) ~ t", {"censoring": "~ t * x"}),
    "named dropout": ("Surv(time, status) ~ t", {"times": 1, "censoring": "I(k > 2) ~ t", "weights": "w"}),
    "delayed entry": ("Surv(start, time, status) ~ t", {"cluster": "site"}),
    "competing events": ("Surv(start, time, cause) ~ t", {"times": 1, "event": 2, "measure": "time_lost"}),
    "missing outcomes": ("gappy ~ t", {"censoring": "~ t + x", "by": "event"}),
    "rate in a survey": ("count ~ t + offset(log(cost))", {"weights": "w", "survey_strata": "k"}),
    "learners": (
        "y ~ t",
        {
            "learners": psf.Learners(
                LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12), Ridge(1e-9), folds="k"
            )
        },
    ),
}


@pytest.mark.parametrize("route", ["formulas", "design", "matched"])
@pytest.mark.parametrize("case", NEWER)
def test_rows_units_dtypes_and_routes_with_the_newer_features(case, route):
    data, (outcome, options) = followed(600, periods=8), NEWER[case]
    data = data.assign(start=data["time"] * (data["k"] - 1) / 6, gappy=data["y"].where(data["site"] % 4 > 0))
    of_design = {key: value for key, value in options.items() if key in ("weights", "cluster", "survey_strata", "by")}
    question = {key: value for key, value in options.items() if key not in of_design}

    def analysed(rows, route):
        if route == "formulas":
            return psf.ate("t ~ x + v + g", outcome, rows, seed=1, **options).tidy()
        design = psf.propensity("t ~ x + v + g", rows, **of_design)
        is_matched = route == "matched" and "learners" not in options
        return psf.ate(design.match(replace=False) if is_matched else design, outcome, seed=1, **question).tidy()

    expected, columns = analysed(data, route.replace("design", "formulas")), ["estimate", "conf_low", "conf_high"]
    for other in (
        data.sample(frac=1, random_state=0),
        data.assign(x=data["x"] * 100 + 300, w=data["w"] * 7),
        data.convert_dtypes().astype({"g": "category"}).set_axis(["same"] * len(data)),
    ):
        found = analysed(other, route)
        assert_same(found[columns], expected[columns], 1e-5)
        assert found["marked"].equals(expected["marked"])


@pytest.mark.parametrize("score", ["t ~ x + v + g", "t ~ x * v + I(x^2) + g"])
def test_units_and_dtypes_change_no_imputed_donor(data, score):
    data = data.assign(x=data["x"].where(data["site"] % 5 > 0), g=data["g"].where(data["k"] > 1))
    options = {"missing": psf.Impute(8), "seed": 1, "estimators": "aipw"}
    (expected, error), others = fit(data, score, **options)[0], (data.convert_dtypes(), data.assign(y=data["y"] * 4))
    assert_same(fit(others[0], score, **options)[0], [expected, error])
    assert_same(fit(others[1], score, **options)[0], [4 * expected, 4 * error])
    assert fit(data.iloc[::-1], score, **options)[0, 0] == pytest.approx(expected, abs=error)


@pytest.mark.parametrize("n", [150, 2500])
def test_the_jackknife_does_not_depend_on_row_order_or_seed(n):
    data, options = cohort(n), {"inference": "jackknife", "estimators": ["ipw", "aipw", "stratification"]}
    assert_same(fit(data.sample(frac=1, random_state=0), seed=2, **options), fit(data, seed=1, **options), 1e-5)


@pytest.mark.parametrize("z", EXPOSURES.values())
def test_the_outcomes_units_carry_over(data, z):
    names = [name for name in psf.ate(f"{z} ~ x", f"y ~ {z}", data).tidy()["estimator"].unique() if name != "ipw_ht"]
    expected = fit(data, f"{z} ~ x + v", f"y ~ {z}", estimators=names)
    for factor, shift in ((1e-8, 0), (1e9, 0), (1, 1e4)):
        moved = fit(data.assign(y=data["y"] * factor + shift), f"{z} ~ x + v", f"y ~ {z}", estimators=names)
        assert_same(moved / factor, expected, 1e-6)


def test_the_doses_units_carry_over(data):
    moved = fit(data.assign(dose=data["dose"] * 1000 + 5e4), "dose ~ x + v", "y ~ dose")
    assert_same(moved * 1000, fit(data, "dose ~ x + v", "y ~ dose"), 1e-6)


@pytest.mark.parametrize("z", EXPOSURES.values())
def test_whole_sampling_weights_act_as_repeated_rows(data, z):
    kind = next(kind for kind, column in EXPOSURES.items() if column == z)
    names = ["naive", "regression", "ps_regression", "g_estimation", "ipw", "aipw", "weighted_regression"]
    names += [] if kind == "continuous" else ["ipw_ht", "bang_robins", "tmle", "entropy_balancing", "cbps"]
    formulas = (f"{z} ~ x + v", f"y ~ {z}")
    weighted = fit(data, *formulas, estimators=names, weights="w")
    repeated = data.assign(person=data.index).loc[data.index.repeat(data["w"])]
    assert_same(fit(repeated, *formulas, estimators=names, cluster="person"), weighted)
    assert_same(fit(data.assign(w=data["w"] * 1e5), *formulas, estimators=names, weights="w"), weighted)


def test_swapping_the_labels_negates_the_effect_and_exchanges_att_and_atc(data):
    names = [
        name for name, e in CATALOGUE.items() if Binary in e.support.exposures and "sandwich" in e.support.inference
    ]
    names = [name for name in names if name not in ("stratification", "exact")]
    for estimand, mirrored in (("ATE", "ATE"), ("ATT", "ATC")):
        swapped = fit(data.assign(t=1 - data["t"]), estimators=names, estimand=mirrored)
        assert_same(swapped * [-1, 1], fit(data, estimators=names, estimand=estimand))


def test_doubling_the_data_shrinks_the_sandwich_by_root_two(data):
    names = ["naive", "regression", "ipw", "aipw", "tmle"]
    assert_same(fit(pd.concat([data, data]), estimators=names) * [1, np.sqrt(2)], fit(data, estimators=names))


def test_the_estimate_is_the_same_under_every_inference(data):
    estimates = [
        fit(data.head(200), inference=kind, draws=20, seed=1)[:, 0]
        for kind in ("auto", "sandwich", "naive", "jackknife", "bootstrap", "bayesian_bootstrap")
    ]
    assert_same(estimates, np.broadcast_to(estimates[0], np.shape(estimates)), 1e-10)


def test_an_estimator_alone_equals_its_row_and_apo_differences_equal_ate(data):
    table = psf.ate("t ~ x + g", "y ~ t", data, inference="sandwich").tidy().set_index("estimator")
    for name, row in table.iterrows():
        assert_same(fit(data, "t ~ x + g", estimators=name)[0], [row["estimate"], row["std_error"]])
        if name != "g_estimation":
            means = numbers(psf.apo("t ~ x + g", "y ~ t", data, estimators=name, inference="sandwich"))[:, 0]
            assert_same(means[1] - means[0], row["estimate"])


def test_the_data_are_never_changed_and_later_edits_do_not_reach_the_result(data):
    def meddle(column):
        column[:] = 1.0 * (column > 0)
        return column

    data.loc[3, "x"] = np.nan
    before = data.copy(deep=True)
    result = psf.ate("t ~ x + meddle(v) + log(k, 2) + g", "y ~ t", data)
    balance = result.balance().tidy()
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, "x"] = 0.0
    pd.testing.assert_frame_equal(result.balance().tidy(), balance)


@pytest.mark.parametrize(("z", "column"), [("t", "y"), ("t", "x"), ("dose", "y"), ("dose", "dose")])
@pytest.mark.parametrize("sign", [-1, 1])
def test_extreme_units_give_the_same_answer_or_a_refusal(data, z, column, sign):
    def in_units(factor):
        found = fit(data.assign(**{column: data[column] * factor}), f"{z} ~ x + v", f"y ~ {z}")
        return found / {"y": factor, "dose": 1 / factor, "x": 1}[column]

    assert_same(in_units(10.0 ** (sign * 58)), in_units(1), 1e-6)
    with refused(f"values of {column} are too"):
        in_units(10.0 ** (sign * 200))


@pytest.mark.parametrize("estimator", ["regression", "stratification"])
def test_the_error_of_a_slope_under_separation_is_not_rounding_noise(estimator):
    data = cohort(400, 3).assign(h=lambda d: d["site"] % 30)
    data.loc[data["h"] < 3, "event"] = 0
    recoded = data.assign(h=29 - data["h"]).iloc[::-1]
    found = [fit(rows, "dose ~ x", "event ~ dose + x + factor(h)", estimators=estimator) for rows in (data, recoded)]
    assert_same(*found, rtol=1e-3)
