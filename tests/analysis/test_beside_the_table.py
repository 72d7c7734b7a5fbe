"""What stands beside the table is true: the statsmodels results, E-values, notes and advice."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE, assert_same, cohort, refused
from scipy.optimize import brentq

import psformula as psf


def test_errors_under_weights_and_clusters_are_those_of_svyglm():
    """From R's survey 4.5: svyglm(formula, svydesign(~1 or ~year, weights = ~w))."""
    data = pd.read_csv(REFERENCE / "formulas" / "data.csv").eval("w = re74 / 10 + 500")
    weighted = psf.propensity("treat ~ age + x", data, weights="w")
    clustered = psf.ate("treat ~ age + x", "y ~ treat + age", data, weights="w", cluster="year", link="probit")
    assert_same(weighted.propensity_model.bse, [0.3704149, 0.0066778097, 0.14158772], 1e-6)
    assert_same(clustered.propensity_model.bse, [0.21005786, 0.0036410239, 0.10359638], 1e-6)
    assert_same(clustered.outcome_model.bse, [0.23114909, 0.2602416, 0.0047379301], 1e-6)
    assert "cluster" in str(clustered.outcome_model.summary())


def test_a_multinomial_models_errors_follow_clusters(data):
    copies = psf.propensity("arm ~ x", pd.concat([data.assign(site=data.index)] * 4), cluster="site")
    single = psf.propensity("arm ~ x", data.assign(w=3000), weights="w")
    assert_same(copies.propensity_model.bse, single.propensity_model.bse, 1e-6)
    assert_same(single.propensity_model.bse, psf.propensity("arm ~ x", data).propensity_model.bse, 0.1)


def test_the_statsmodels_results_predict_from_raw_columns(data):
    result = psf.ate("arm ~ ns(x, 3) + g", "y ~ arm * scale(v) + factor(k)", data, estimators="regression")
    new = data.iloc[[5, 3], ::-1]
    assert_same(result.propensity_model.predict(new), result.scores.loc[new.index])
    model = result.outcome_model
    assert_same(model.get_prediction(new).predicted_mean, model.fittedvalues[new.index])
    assert_same(model.predict(model.model.data.orig_exog.iloc[:, ::-1]), model.fittedvalues)
    assert_same(
        model.predict(data.assign(arm="b")).mean() - model.predict(data.assign(arm="a")).mean(),
        result.tidy()["estimate"][0],
    )
    assert model.predict(new.assign(v=[np.nan, 1])).isna().tolist() == [True, False]
    with refused("outside `levels`: 77"):
        model.predict(new.assign(k=77))


@pytest.mark.parametrize("reference", [0, 1])
def test_the_evalue_of_a_risk_difference_allows_for_both_risks(reference):
    """The least bias factor at which VanderWeele and Ding's interval for p1 - B p0 reaches 0."""
    data = pd.DataFrame({"t": [1, 1, 0, 0], "y": [1, 0, 1, 0]}).loc[np.repeat(range(4), [60, 440, 20, 480])]
    bias = brentq(lambda b: 0.12 - 0.04 * b - 1.959964 * np.sqrt((0.12 * 0.88 + 0.04 * 0.96 * b**2) / 500), 1, 3)
    found = psf.ate("t ~ 1", "y ~ t", data, estimators="naive", inference="sandwich", reference=reference).evalue()
    assert_same(found["evalue_limit"], [bias + np.sqrt(bias * (bias - 1))], 1e-6)


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
@pytest.mark.parametrize("inference", ["auto", "bootstrap"])
def test_the_limit_of_an_evalue_is_1_just_where_the_interval_holds_0(data, z, inference):
    table = psf.ate(f"{z} ~ x", f"event ~ {z}", data, inference=inference, draws=60, seed=1).evalue()
    assert ((table["evalue_limit"] > 1) == (table["conf_low"] * table["conf_high"] > 0)).all()
    assert (table["evalue_limit"] <= table["evalue"]).all()


def test_the_truncation_note_gives_the_cap(data):
    weights = psf.propensity("t ~ x", data, estimand="ATT").weights()[data["t"] == 0]
    note = psf.ate("t ~ x", "y ~ t", data, estimand="ATT", estimators=psf.IPW(0.6)).tidy()["note"][0]
    assert weights.quantile(0.6) < 1 and f"capped at {weights.quantile(0.6):.3g})" in note


@pytest.mark.parametrize(
    ("z", "options"), [("t", {}), ("t", {"estimand": "ATT"}), ("t", {"estimand": "ATO"}), ("arm", {}), ("dose", {})]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_balance_note_is_the_balance_tables_worst_row(z, options, seed):
    data = cohort(400, seed).assign(w=lambda d: np.exp(-1.5 * d["x"].abs()))
    scores = psf.propensity(f"{z} ~ k", data).scores
    design = psf.propensity(f"{z} ~ x + log(cost) + g", data, weights="w", scores=scores, **options)
    table = design.balance().tidy().query("estimator == 'ipw'")
    worst = table["correlation" if z == "dose" else "smd"].abs().max()
    stated = re.findall(r"Poor balance.* of (\d\.\d\d)", " ".join(note.text for note in design.notes))
    assert stated == [f"{worst:.2f}"] * bool(worst > 0.1)


def test_a_match_that_leaves_imbalance_says_so(data):
    with pytest.warns(psf.PsformulaWarning, match="Poor balance after matching"):
        assert "Poor balance" in str(
            psf.propensity("t ~ x", data.assign(t=data["x"] + data["v"] > -1)).match(replace=False)
        )


def test_an_error_mentions_the_rows_that_were_dropped(data):
    data["second"] = data["g"].where((data["t"] == 0) | (data.index < 1))
    with refused(r"had been dropped for gaps \(second: "):
        psf.ate("t ~ x + second", "y ~ t", data)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_complete_separation_is_named_in_large_data(link):
    with refused("do not overlap.*Separation by x"):
        psf.ate("t ~ x", "y ~ t", cohort(20_000).assign(t=lambda d: d["x"] > 0), link=link)


@pytest.mark.parametrize(
    ("propensity", "options", "advice"),
    [
        ("t ~ x", {"estimators": "ipwra"}, '"weighted_regression"'),
        ("t ~ x", {"estimators": "nnmatch"}, "mahalanobis"),
        ("t ~ x", {"estimand": "atet"}, '"ATT"'),
        ("t ~ x", {"estimand": "pomeans"}, "apo"),
        ("t ~ x + i.g", {}, r"factor\(g\)"),
        ("t ~ c.x", {}, "write x"),
        ("t ~ x#v", {}, "a:b"),
        ("t ~ x ## i.g", {}, r"a\*b"),
        ("t ~ x v", {}, "nothing joins x and v"),
        ("t + event ~ x", {}, "one exposure.*interaction"),
        ("t ~ x + cluster(site)", {}, "cluster="),
        ("t ~ s(x)", {}, r"ns\("),
        ("t ~ I(g == c('east', 'west'))", {}, "%in%"),
        ("t ~ I(x == NA)", {}, r"is\.na"),
        ("t ~ I(1 < k < 4)", {}, "&"),
        ("t ~ max(x, 0)", {}, "pmax"),
    ],
)
def test_habits_from_other_software_get_the_right_advice(data, propensity, options, advice):
    with refused(advice):
        psf.ate(propensity, "y ~ t", data, **options)
