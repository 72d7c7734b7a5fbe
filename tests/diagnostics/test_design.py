"""The design stage, balance and overlap, subgroups and trimming."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, fit, numbers, refused
from scipy import stats

import psformula as psf


def test_a_design_carries_its_data_and_options_into_the_analysis(data):
    design = psf.propensity("t ~ x + g", data, estimand="ATT", link="probit", weights="w")
    expected = fit(data, "t ~ x + g", estimand="ATT", link="probit", weights="w")
    assert_same(fit(data, design), expected)
    assert_same(fit(None, design), expected)
    with refused("link"):
        psf.ate(design, "y ~ t", link="logit")
    with refused("outcome, x, is also used"):
        psf.ate(design, "x ~ t")
    assert "effective size" in str(design)


def test_gaps_in_the_outcome_refit_the_score(data):
    data.loc[:9, "y"] = np.nan
    with pytest.warns(psf.PsformulaWarning, match="refitted on the 490 rows"):
        found = fit(data, psf.propensity("t ~ x", data))
    assert_same(found, fit(data.dropna(), "t ~ x"))


def test_balance_has_each_variable_then_the_derived_terms(data):
    result = psf.ate(
        "t ~ log(cost) + factor(k) + g:x + I(v > 0)", "y ~ t", data.astype({"k": float}), inference="sandwich"
    )
    table = result.balance(extra="event + I(x^2) + cut(site, 2)").tidy()
    rows = table[table["estimator"] == "ipw"]
    names = [v if pd.isna(c) else f"{v}={c}" for v, c in zip(rows["variable"], rows["category"], strict=True)]
    assert names == [
        *["cost", "k=1", "k=2", "k=3", "k=4", "k=5", "v", "g=east", "g=north", "g=west", "x", "event", "site"],
        *["log(cost)", "I(v > 0)", "g[east]:x", "g[north]:x", "g[west]:x", "I(x^2)"],
        *["cut(site, 2)=(-0.059,29.5]", "cut(site, 2)=(29.5,59.1]"],
    ]
    assert {"unadjusted", "matching", "stratification", "aipw"} < set(table["estimator"])
    assert "regression" not in set(table["estimator"])


@pytest.mark.parametrize("column", ["x", "event", "cost", "k"])
def test_balance_statistics_by_hand(column):
    data = cohort(5000)
    design = psf.propensity("t ~ v + g", data)
    balance = design.balance(column)
    before, after = (row for _, row in balance.tidy().query("variable == @column").iterrows())
    arms, weights = ([data[column][data["t"] == z] for z in (1, 0)], [design.weights()[data["t"] == z] for z in (1, 0)])
    spread = np.sqrt(np.mean([arm.var(ddof=column != "event") for arm in arms]))
    means = [np.average(arm, weights=w) for arm, w in zip(arms, weights, strict=True)]
    assert_same([after["mean_level"], after["mean_reference"], after["smd"]], [*means, (means[0] - means[1]) / spread])
    assert_same(
        [before["smd"], before["ks"]], [(arms[0].mean() - arms[1].mean()) / spread, stats.ks_2samp(*arms).statistic]
    )
    signed = pd.concat([weights[0] / weights[0].sum(), -weights[1] / weights[1].sum()])
    assert_same(after["ks"], signed.groupby(data[column]).sum().cumsum().abs().max())
    assert "pooled unweighted SD" in str(balance)
    plotted = np.concatenate([line.get_xdata() for line in balance.plot().lines if line.get_marker() != "None"])
    assert_same(np.sort(plotted), np.sort(balance.tidy()["smd"]))


def test_a_constant_or_one_sided_covariate_keeps_its_row(data):
    data.loc[data.index[data["t"] == 0][:3], "g"] = "rural"
    design = psf.propensity("t ~ x + g + one", data.assign(one=7), estimand="ATT")
    table = design.balance().tidy()
    assert table["smd"].notna().all()
    rural = table[table["category"] == "rural"]
    assert rural["imbalanced"].tolist() == [True, False] and set(rural["note"]) == {"seen in one arm only"}
    assert "Constant: one" in str(design.balance())
    without = psf.propensity("t ~ x + g", data, estimand="ATT").balance().tidy()
    assert_same(table.query("variable != 'one'")["smd"], without["smd"])


def test_overlap_gives_sizes_and_ranges(data):
    result = psf.ate("arm ~ x", "y ~ arm", data, estimators="ipw")
    row = result.overlap().tidy().query("estimator == 'ipw' and level == 'b'").iloc[0]
    weights, scores = result.weights()[data["arm"] == "b"], result.scores["b"][data["arm"] == "b"]
    expected = [len(weights), weights.sum() ** 2 / (weights**2).sum(), weights.max(), scores.min(), scores.max()]
    assert_same(row[["n", "ess", "max_weight", "min_score", "max_score"]].astype(float), expected)


def test_the_main_table_says_poor_balance(data):
    skewed = data.assign(t=1 * (data["x"] ** 3 + 2 * data["v"] > 2))
    with pytest.warns(psf.PsformulaWarning, match="Poor balance after weighting: x") as caught:
        result = psf.ate("t ~ x", "y ~ t", skewed, estimators="ipw", scores=skewed["t"].mean())
    smd = result.balance().tidy()["smd"].iloc[-1]
    stated = re.search(r"difference of (\d\.\d+)", str(caught[0].message))[1]
    assert float(stated) == pytest.approx(smd, abs=0.01) and "Poor balance" in str(result)


def test_extreme_weights_mark_the_weighting_rows():
    with pytest.warns(psf.PsformulaWarning, match="weighting rows cannot be trusted"):
        table = psf.ate("z ~ x1*x2*x3", "y ~ z", psf.datasets.continuous_design(1000, 1)).tidy().set_index("estimator")
    marked = table["note"].str.contains("cannot be trusted")
    assert marked[["ipw", "aipw", "weighted_regression"]].all() and not marked[["regression", "g_estimation"]].any()


def test_subgroups_are_separate_analyses_with_a_test_of_their_difference(data):
    result = psf.ate("t ~ x + bs(v, df=4)", "y ~ t", data, by="event", inference="sandwich")
    parts = [fit(data[data["event"] == value], "t ~ x + bs(v, df=4)") for value in (0, 1)]
    assert_same(numbers(result), np.concatenate(parts))
    statistic = (parts[0][:, 0] - parts[1][:, 0]) ** 2 / (parts[0][:, 1] ** 2 + parts[1][:, 1] ** 2)
    assert_same(result.heterogeneity()["p_value"], stats.chi2.sf(statistic, 1))
    assert set(result.balance().tidy()["event"]) == set(result.propensity_model) == {0, 1}
    assert "does not differ by event" in str(result)


def test_subgroups_that_share_clusters_are_compared_as_dependent(data):
    twins = pd.concat([data.assign(twin=0), data.assign(twin=1, y=data["y"] + 0.1 * data["t"] + data["k"] / 50)])
    result = psf.ate("t ~ x", "y ~ t", twins.assign(pair=twins.index), by="twin", cluster="pair", estimators="ipw")
    (estimate, error), *_ = fit(data.assign(y=0.1 * data["t"] + data["k"] / 50), "t ~ x", estimators="ipw")
    assert_same(result.heterogeneity()["statistic"], [(estimate / error) ** 2], 1e-6)


def test_a_subgroup_that_cannot_be_analysed_keeps_its_rows(data):
    data.loc[data.index[data["t"] == 0][:9], "g"] = "rural"
    result = psf.ate("t ~ x", "y ~ t", data, by="g")
    rural = result.tidy().query("g == 'rural'")
    assert len(rural) == 12 and rural["estimate"].isna().all() and rural["note"].str.contains("no rows").all()
    named = psf.ate("t ~ x", "y ~ t", data, by="g", estimators="ipw").tidy()
    assert named["estimate"].isna().tolist() == (named["g"] == "rural").tolist()
    with refused("Where g = east.*does not apply"):
        psf.ate("t ~ x", "y ~ t", data, by="g", estimators="hirano_imbens")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_trimming_keeps_a_score_that_is_on_its_limit(link):
    exposed = np.concatenate([np.arange(100) < count for count in (10, 40, 90, 5)])
    data = pd.DataFrame({"g": np.repeat(list("abcd"), 100), "t": exposed})
    assert psf.propensity("t ~ g", data, trim=(0.1, 0.9), link=link).n == 300


def test_trimming_drops_refits_counts_and_labels(data):
    kept = data[psf.propensity("t ~ x + v + g", data).scores.between(0.25, 0.6)]
    assert_same(fit(data, trim=(0.25, 0.6)), fit(kept))
    result = psf.ate("t ~ x + v + g", "y ~ t", data, trim=(0.25, 0.6))
    assert result.tidy()["estimand"].str.endswith("(trimmed)").all() and result.scores.index.equals(kept.index)
    assert f"Trimmed {len(data) - len(kept)} of 500" in str(result)


def test_crumps_rule_minimises_the_variance():
    data = psf.datasets.binary_design(800, 1)
    score = psf.propensity("z ~ x1 + x2 + x3", data).scores
    burden = np.sort(1 / (score * (1 - score)))
    best = np.argmin(np.cumsum(burden) / np.arange(1, len(data) + 1) ** 2) + 1
    assert psf.propensity("z ~ x1 + x2 + x3", data, trim="crump").n == pytest.approx(best, abs=1)


def test_estimators_without_a_survey_error_say_so(data):
    for options in ({"weights": "w"}, {"cluster": "site"}):
        result = psf.ate("dose ~ x", "y ~ dose", data, **options)
        assert "matching" not in set(result.tidy()["estimator"]) and "matching is left out" in str(result)


def test_rows_of_no_weight_are_as_if_absent(data):
    data.loc[:20, "w"] = 0
    assert_same(fit(data, weights="w"), fit(data.iloc[21:], weights="w"))


def test_an_ato_of_few_rows_warns(data):
    with pytest.warns(psf.PsformulaWarning, match="ATO describes few.*effective size of"):
        fit(data.assign(t=1 * (data["x"] + data["v"] / 20 > 0)), "t ~ x", estimand="ATO", estimators="ipw")
