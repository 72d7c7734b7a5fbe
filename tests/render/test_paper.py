"""From a result to a paper: the primary row, Table 1, comparisons, labels and the methods paragraph."""

import io
import re
import warnings
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, refused
from matplotlib.figure import Figure

import psformula as psf
from psformula.estimators.catalogue import CATALOGUE, EstimatorName

SCORE = "t ~ x + v + g"


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_literal_names_are_the_catalogues():
    assert set(get_args(EstimatorName)) == set(CATALOGUE)


def test_the_primary_row_is_fixed_in_advance(data):
    assert psf.ate(SCORE, "y ~ t", data).primary == psf.apo("dose ~ x", "y ~ dose", data).primary == "aipw"
    assert psf.ate(SCORE, "y ~ t", data, estimators={"mine": "ipw", "other": "aipw"}).primary == "mine"
    few_treated = psf.ate(SCORE, "y ~ t", data.drop(data.index[data["t"] == 1][4:]))
    assert few_treated.primary == "aipw" and few_treated.tidy().set_index("estimator")["estimate"].isna()["aipw"]


def test_the_table_shows_each_arm_and_the_formula_once(data):
    result = psf.ate(SCORE, "event ~ t", data)
    text, treated = result.summary(), data[data["t"] == 1]["event"]
    adjusted = result.tidy().set_index("estimator")["apo_level"]["aipw"]
    assert re.search(rf"t = 1 +{len(treated)} +{treated.sum()} +{treated.mean():.3f} +{adjusted:.3f}", text)
    assert text == str(result) and text.count("x + v + g") == 1 and "x + v + g" not in str(result.balance())
    assert re.search(r"Doubly robust.*\naipw \(primary\)", text)


def test_table1_before_is_what_pandas_gives(data):
    data["other"] = data["cost"].where(data["k"] > 1)
    table = psf.propensity("t ~ x + g + event", data).table1(extra="other", median="other").tidy()
    before, arms = table.query("sample == 'before'").set_index(["variable", "category"]).sort_index(), data.groupby("t")
    assert_same(before.loc["x", ["mean", "sd"]], arms["x"].agg(["mean", "std"]))
    assert_same(before.loc["event", "count"], arms["event"].sum())
    assert_same(before.loc[("g", "west"), "percent"], 100 * (data["g"] == "west").groupby(data["t"]).mean())
    assert_same(before.loc["other", ["q1", "median", "q3"]], arms["other"].quantile([0.25, 0.5, 0.75]).unstack())
    assert_same(before.loc["other", "missing"], data["other"].isna().groupby(data["t"]).sum())
    moments = arms["other"].agg(["mean", "var"])
    assert_same(before.loc["other", "smd"], np.ptp(moments["mean"]) / np.sqrt(moments["var"].mean()))


@pytest.mark.parametrize("options", [{}, {"estimand": "ATT"}, {"estimand": "ATO"}, {"weights": "w"}, {"by": "event"}])
def test_table1_after_agrees_with_the_balance_table(data, options):
    design = psf.propensity(SCORE, data, **options)
    table = design.table1().tidy().query("sample == 'after' and level == 1")
    balance = design.balance().tidy().query("estimator == 'ipw'")
    assert_same(table["smd"], balance["smd"].abs())
    assert_same(table["mean"].fillna(table["percent"] / 100), balance["mean_level"])


def test_table1_of_pairs_describes_the_matched_rows(data):
    matched = psf.propensity("t ~ x + event", data).match(replace=False, caliper=0.1)
    after, arms = matched.table1().tidy().query("sample == 'after'"), matched.data.groupby("t")
    assert_same(after.query("variable == 'x'")[["n", "mean", "sd"]], arms["x"].agg(["size", "mean", "std"]))
    assert len(re.findall("^event", str(matched.table1()), re.MULTILINE)) == 1


@pytest.mark.parametrize("z", ["arm", "dose"])
def test_table1_takes_any_exposure(data, z):
    assert f"{data['x'][data['arm'] == 'a' if z == 'arm' else slice(None)].mean():.1f}"[-3:] in str(
        psf.ate(f"{z} ~ x + g", f"y ~ {z}", data).table1()
    )


def test_subgroups_from_an_expression_are_those_of_its_column(data):
    data.loc[:9, "v"] = np.nan
    column = data.assign(old=(data["v"] > 0.5).where(data["v"].notna()))
    result = psf.ate("t ~ x", "y ~ t", data, by="I(v > 0.5)")
    assert_same(result.tidy()["estimate"], psf.ate("t ~ x", "y ~ t", column, by="old").tidy()["estimate"])
    assert result.n == 490 and "not v > 0.5" in str(result)


def test_a_comparison_holds_each_results_numbers(data):
    design = psf.propensity(SCORE, data)
    results = {"All": psf.ate(design, "event ~ t"), "By": psf.ate(design, "event ~ t", by="I(k > 2)")}
    both = psf.compare(results)
    table = both.tidy()
    assert_same(table["estimate"], pd.concat(result.tidy() for result in results.values())["estimate"])
    primary = table.query("primary")
    assert primary["events"].tolist() == [data["event"].sum(), *data.groupby(data["k"] > 2)["event"].sum()]
    p_value = results["By"].heterogeneity().set_index("estimator")["p_value"]["aipw"]
    assert primary["p_interaction"].iloc[-1] == p_value and f"{p_value:.3f}" in str(both)
    ax = both.plot(Figure())
    assert [name.strip() for name in ticks(ax)] == ["All", "By", "not k > 2", "k > 2"]
    assert_same(ax.lines[0].get_xdata()[[0, 2, 3]], primary["estimate"])


def test_specifications_stand_in_columns_with_errors_in_parentheses(data):
    results = {"Short": psf.ate("t ~ x", "y ~ t", data), "Long & wide": psf.ate(SCORE, "y ~ t", data[:400])}
    errors = psf.compare(results).tidy().query("primary")["std_error"]
    latex = psf.compare(results).to_latex(caption="50% more", label="tab:main")
    assert " & ".join(f"({error:.3f})" for error in errors) in latex and r"N & 500 & 400 \\" in latex
    assert all(part in latex for part in (r"\toprule", r"\caption{50\% more}\label{tab:main}", r"Long \& wide"))
    assert "tmle" in str(psf.compare(results, estimators="all")) and "tmle" not in str(psf.compare(results))


def test_unlike_quantities_get_a_panel_each(data):
    results = {s: psf.ate(SCORE, "event ~ t", data, scale=s) for s in ("difference", "ratio", "odds_ratio")}
    assert [ax.get_xscale() for ax in psf.compare(results).plot(Figure()).figure.axes] == ["linear", "log"]


def test_a_comparison_counts_the_events_of_the_matched_rows(data):
    result = psf.ate(SCORE, "event ~ t", data, estimand="ATT", estimators=psf.Matching(replace=False, caliper=0.1))
    row, matched = psf.compare({"m": result}).tidy().iloc[0], result.matches().data
    assert (row["n"], row["events"]) == (len(matched), matched["event"].sum())


def test_what_cannot_be_compared_or_named_is_refused(data):
    result = psf.ate(SCORE, "y ~ t", data, estimators="ipw")
    for call in (
        lambda: psf.compare([result]),
        lambda: psf.compare({}),
        lambda: psf.compare({"a": result}, estimators="aipw"),
        lambda: psf.compare({"a": result}, layout="wide"),
        lambda: result.table1(median="y"),
        lambda: result.table1(extra="x:v"),
        lambda: result.table1(estimator="regression"),
        lambda: result.to_latex(label="a}b"),
        lambda: result.plot(labels=["x"]),
    ):
        with refused("cannot be used"):
            call()
    for key in ("xx", "t = 2"):
        with refused("names nothing"):
            result.summary(labels={key: "Age"})


def test_labels_reach_every_table_plot_and_report_and_no_tidy_table(data, tmp_path):
    labels = {"x": "Age <b>", "t = 1": "Surgery", "y": "Pain", "ipw": "IPTW", "g = west": "The West"}
    result = psf.ate(psf.propensity(SCORE, data, labels=labels), "y ~ t")
    assert all(words in str(result) for words in ("Pain", "Surgery", "IPTW"))
    for table in (result.table1(), result.balance()):
        assert "Age <b>" in str(table) and "The West" in table.to_latex() and "<b>" not in table.to_html()
    assert "Age <b>" in ticks(result.balance().plot(Figure())) and "IPTW" in ticks(result.plot(Figure()))
    assert "Years" in ticks(result.balance().plot(Figure(), labels={"x": "Years"}))
    assert "Surgery" in result.overlap().plot(Figure()).get_xlabel()
    assert "Age &lt;b&gt;" in result.report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert "x" in set(result.table1().tidy()["variable"])


def test_a_love_plot_shows_a_yes_no_variable_once(data):
    design = psf.propensity("t ~ x + smokes", data.assign(smokes=np.where(data["v"] > 0, "yes", "no")))
    assert sorted(ticks(design.balance().plot(Figure()))) == ["smokes: yes", "x"]


def test_overlap_after_matching_shows_the_matched_rows(data):
    design = psf.propensity(SCORE, data)
    matched = design.match(replace=False, caliper=0.1)
    scores = design.scores[(matched.weights > 0) & (data["t"] == 1)]
    shares, edges, _ = matched.overlap().plot(Figure()).patches[0].get_data()
    assert_same(shares, np.histogram(scores, edges)[0] / len(scores))


@pytest.mark.parametrize("factor", [0.001, 0.8, 0.99, 1.02, 1.5, 40])
def test_ratios_have_ticks_on_both_sides_of_1(data, factor):
    data["size"] = (100 + data["v"]) * factor ** data["t"]
    found = psf.ate("t ~ x", "size ~ t", data, scale="ratio", estimators="ipw").plot(Figure()).get_xticks()
    assert found.min() < 1 < found.max() and np.isclose(found, 1).any() and len(found) <= 7


def test_other_scripts_give_at_most_one_warning(data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ax = psf.propensity(SCORE, data).balance().plot(Figure(), labels={"x": "年齢と体重", "v": "उम्र"})
        ax.figure.savefig(io.BytesIO())
    assert len(caught) <= 1 and "年齢と体重" in ticks(ax)


PAIRS = psf.Matching(2, replace=False, caliper=0.15, distance="logit", exact="g")
METHODS = [
    ({"estimators": "ipw"}, ["logistic regression of t on x, v and g", "Stefanski"], ["outcome model", "primary"]),
    ({"estimators": "regression"}, ["linear regression of y", "in each arm"], ["propensity score"]),
    ({"estimators": "ipw", "link": "probit", "scale": "ratio"}, ["probit link", "ratio of mean y"], ["logistic"]),
    ({"estimators": "ipw", "scores": 0.4}, ["were supplied"], ["was estimated"]),
    ({"estimators": "matching"}, ["1:1", "with replacement", "Imbens 2016"], ["2006", "caliper"]),
    ({"estimators": psf.Matching(distance="mahalanobis")}, ["Mahalanobis", "Imbens 2006"], ["2016", "was estimated"]),
    (
        {"estimators": PAIRS, "estimand": "ATT"},
        ["1:2", "without replacement", "caliper of 0.15", "logit of", "exactly on g", "matched sets", "(ATT)"],
        ["Abadie"],
    ),
    ({"estimators": psf.Matching(kernel="gaussian"), "draws": 37}, ["Gaussian kernel", "37 bootstrap"], ["Abadie"]),
    ({"estimators": psf.IPW(truncate=0.02)}, ["2% and 98% quantiles", "20 weights"], ["rimm"]),
    ({"estimators": psf.Stratification(7), "inference": "jackknife"}, ["7 strata", "jackknife"], ["sandwich"]),
    ({"estimators": "aipw", "trim": (0.25, 0.7), "conf_level": 0.9}, ["[0.25, 0.7]", "90% conf"], ["95%", "Crump"]),
    ({"estimators": "aipw", "weights": "w", "cluster": "site"}, ["weights (w)", "60 clusters"], []),
    ({"estimators": {"my_label": "ipw_ht", "b": "tmle"}}, ["primary estimator was Horvitz"], ["my_label", "tmle"]),
    ({"estimators": "ipw", "by": "event"}, ["each value of event"], []),
]


@pytest.mark.parametrize(("options", "said", "unsaid"), METHODS)
def test_the_methods_paragraph_is_that_calls(options, said, unsaid):
    data = cohort()
    data.loc[:11, "x"] = np.nan
    result = psf.ate(SCORE, "y ~ t", data, **options)
    text = result.methods()
    assert [words for words in said if words not in text] == [] == [words for words in unsaid if words in text]
    arms = data.loc[result.scores.index, "t"].value_counts()
    assert "Of 500 observations, 12 had a missing value" in text
    assert f"left {result.n} ({arms[0]} with t = 0 and {arms[1]} with t = 1)" in text
    used = result.tidy().query("estimator == @result.primary")["n"].sum()
    assert (f"used {used} of the {result.n}" in text) == (used < result.n)
    counts = {int(number) for number in re.findall(r"(?<![\d.:])\d{3}(?![\d.])", text)}
    weighted = (
        data.loc[result.scores.index, "t"][result.weights(result.primary) > 0] if used < result.n else data["t"][:0]
    )
    assert counts <= {500, result.n, 488 - result.n, used, *arms, *weighted.value_counts()}


def test_every_estimator_has_a_name_in_prose(data):
    text = psf.ate("t ~ g", "y ~ t", data, estimators="all", draws=50).methods()
    assert "_" not in text and all(estimator.title for estimator in CATALOGUE.values())


def test_the_report_opens_with_the_answer_and_its_flow_adds_up(data, tmp_path):
    data.loc[:11, "x"], data.loc[8:14, "y"], data.loc[20:22, "w"] = np.nan, np.nan, 0
    for options in ({"weights": "w"}, {"estimand": "ATT", "estimators": PAIRS}):
        result = psf.ate(SCORE, "y ~ t", data, trim=(0.2, 0.8), **options)
        text = result.report(tmp_path / "r.md").read_text(encoding="utf-8")
        row = result.tidy().query("estimator == @result.primary").iloc[0]
        assert f"{row['estimate']:.3f} (95% CI" in text[:200]
        left_out = [int(count) for count in re.findall(r"\| Left out.*?\| +(\d+)", text)]
        assert len(left_out) == 3 and 500 - sum(left_out) == row["n"] == int(re.search(r"Analysed +\| +(\d+)", text)[1])
