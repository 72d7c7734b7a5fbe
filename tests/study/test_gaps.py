"""Missing values: dropped, weighted for, given indicators, or imputed."""

import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, cohort, fit, numbers, refused
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit

import psformula as psf
from psformula.inference.estimate import Estimate
from psformula.inference.pooling import pooled

SCORE, FEW = "t ~ x + v + g", psf.Impute(3)


def with_gaps(names, n=500, seed=0):
    """They are missing at random, given the outcome or, for the outcome itself, a covariate."""
    data, rng = cohort(n, seed), np.random.default_rng([seed, 1])
    data["time"], data["status"] = rng.exponential(np.exp(-0.5 * data["x"])), rng.binomial(1, 0.7, n)
    cause = {name: data["x"] if name in ("y", "event") else (data["y"] - 4) / 2 for name in names}
    return data.assign(**{name: data[name].mask(rng.random(n) < expit(cause[name] - 1.6)) for name in names})


def test_dropping_says_whom_the_estimate_is_about_and_how_the_others_differ():
    data = with_gaps(["x"])
    lost, text = data["x"].isna(), " ".join(str(psf.ate(SCORE, "y ~ t", data)).split())
    assert f"among the {(~lost).sum()} with complete data" in text and "all rows" not in text
    assert f"mean y {data['y'][lost].mean():.4g} against {data['y'][~lost].mean():.4g}" in text


def test_losing_over_half_needs_a_choice(data):
    data.loc[:250, "x"] = np.nan
    with refused('over half.*251 of 500.*"drop".*"impute" or "indicator"'):
        psf.ate(SCORE, "y ~ t", data)
    assert_same(fit(data, missing="drop"), fit(data[251:]))
    assert psf.ate(psf.propensity(SCORE, data, missing="drop"), "y ~ t").n == 249


@pytest.mark.parametrize("terms", ["x + v + g", "x * g + log(cost)", "x:v + I(x^2) + factor(k)"])
def test_indicators_equal_those_written_by_hand_whatever_fills_the_gaps(terms):
    data = with_gaps(["x", "g", "k"], 1500)
    gap = data["x"].isna()
    by_hand = data.assign(x=data["x"].fillna(7), m=1 * gap, g=data["g"].fillna("none"), k=data["k"].fillna(0))
    written = {"x + v + g": "x + m + v + g", "x * g + log(cost)": "(x + m) * g + log(cost)"}.get(
        terms, f"{terms} + m + m:v"
    )
    options = {"estimators": ["regression", "ipw", "aipw"]}
    assert_same(
        fit(data, f"t ~ {terms}", missing="indicator", **options), fit(by_hand, f"t ~ {written}", **options), 1e-6
    )


def test_indicators_state_their_assumption_and_leave_table1_true():
    data = with_gaps(["x"])
    design = psf.propensity(SCORE, data, missing="indicator")
    row = design.table1().tidy().query("variable == 'x' and sample == 'before'")
    assert_same(row[["mean", "missing"]], data.groupby("t")["x"].agg(["mean", lambda x: x.isna().sum()]))
    assert "removes confounding only if" in str(design) and "an indicator" in psf.ate(design, "y ~ t").methods()


@pytest.mark.parametrize(("z", "y"), [("t", "y"), ("t", "event"), ("arm", "y"), ("dose", "y")])
def test_the_model_for_missing_outcomes_enters_every_smooth_error(z, y):
    data, step = with_gaps([y]).assign(site=lambda d: d["site"] % 3), 1e-5
    names = ["naive", "regression", "ps_regression", "g_estimation", "ipw", "aipw", "weighted_regression"]
    names += [] if z == "dose" else ["ipw_ht", "bang_robins", "tmle", "cbps"]
    call = partial(
        fit, propensity=f"{z} ~ x + v", outcome=f"{y} ~ {z}", censoring=f"~ {z} + x", weights="w", estimators=names
    )

    def moved(site, by):
        return call(data.assign(w=data["w"] * (1 + by * (data["site"] == site))))[:, 0]

    slopes = [(moved(site, step) - moved(site, -step)) / (2 * step) for site in range(3)]
    assert_same(call(data, cluster="site")[:, 1], np.linalg.norm(slopes, axis=0), 1e-3)
    draws = psf.ate(
        f"{z} ~ x + v",
        f"{y} ~ {z}",
        data,
        **{k: v for k, v in call.keywords.items() if k not in ("propensity", "outcome")},
        cluster="site",
        inference="jackknife",
    ).draws
    assert_same(draws.iloc[0], call(data[data["site"] != 0])[:, 0], 2e-3)


def test_weights_for_missing_outcomes_remove_their_bias_in_every_row():
    data = with_gaps(["y"], 30_000).assign(y=lambda d: d["y"] + d["t"] * d["x"])
    truth = numbers(psf.ate(SCORE, "y ~ t", cohort(30_000).assign(y=lambda d: d["y"] + d["t"] * d["x"])))[1:, 0]
    result = psf.ate(SCORE, "y ~ t", data, censoring="~ t + x")
    assert result.n == 30_000 and np.abs(numbers(result)[1:, 0] - truth).max() < 0.05
    assert np.abs(numbers(psf.ate(SCORE, "y ~ t", data))[1:, 0] - truth).min() > 0.1
    assert (result.weights()[data["y"].isna()] == 0).all() and result.weights().sum() == pytest.approx(60_000, rel=0.01)
    assert result.overlap().tidy().query("estimator == 'ipw'")["n"].sum() == data["y"].count()
    assert result.balance().tidy().query("estimator == 'ipw'")["mean_level"].iloc[0] == pytest.approx(0, abs=0.03)


def test_censoring_that_cannot_apply_is_refused_or_noted(data):
    assert "nothing to model" in str(psf.ate(SCORE, "y ~ t", data, censoring="~ x"))
    with refused("no chance that their outcome is seen"):
        psf.ate(SCORE, "y ~ t", data.assign(y=data["y"].mask(data["g"] == "west")), censoring="~ g")
    with refused("none for a rate"):
        psf.ate(
            SCORE, "count ~ t + offset(log(cost))", data.assign(count=data["count"].mask(data["k"] == 1)), censoring="x"
        )
    with refused("`censoring`"):
        psf.ate(SCORE, "y ~ t", data, censoring="seen ~ x")


def test_pooling_is_that_of_rs_mice():
    """mice 3.19.0: pool.scalar(c(1.1, 1.4, 0.9), c(0.04, 0.05, 0.045), n = 50, k = 2)."""
    pairs = ((1.1, 0.04), (1.4, 0.05), (0.9, 0.045))
    found = pooled([Estimate("sandwich", np.array([q]), np.array([0, q]), np.sqrt([u])) for q, u in pairs], 48)
    assert_same(
        [found.errors**2, found.df, found.missing_information], [[0.129444444444], [3.634234048384], [0.757162209518]]
    )


def completed(names, m=3):
    data = with_gaps(names)
    return [
        data.fillna(
            {name: data[name].dropna().sample(500, replace=True, random_state=k).set_axis(data.index) for name in names}
        )
        for k in range(m)
    ]


@pytest.mark.parametrize(
    ("z", "y", "options"),
    [
        ("t", "y", {}),
        ("t", "event", {"scale": "ratio", "by": "I(k > 2)"}),
        ("arm", "y", {"weights": "w", "trim": (0.1, 0.9)}),
        ("dose", "y", {}),
        ("t", "count", {"family": "poisson", "estimand": "ATT"}),
        ("t", "Surv(time, status)", {}),
        ("t", "Surv(time, status)", {"times": [0.5, 1], "measure": "rmst"}),
    ],
)
def test_completed_frames_are_pooled_by_rubins_rules_in_every_row(z, y, options):
    frames, call = (
        completed(["x", "g"]),
        partial(psf.ate, f"{z} ~ x + v + g", f"{y} ~ {z}", inference="sandwich", **options),
    )
    linked = np.log if "scale" in options or (y.startswith("Surv") and not options) else np.asarray
    values, errors = np.array([numbers(call(frame)) for frame in frames]).transpose(2, 0, 1)
    values, table = linked(values), call(frames).tidy()
    variance = np.mean(errors**2, axis=0) + 4 / 3 * values.var(axis=0, ddof=1)
    assert_same(linked(table["estimate"]), values.mean(axis=0))
    assert_same(table["std_error"] ** 2, variance)
    if not options:
        share = 1 - np.mean(errors**2, axis=0) / variance
        df = 1 / (share**2 / 2 + 501 / (498 * 499 * (1 - share)))
        assert_same(linked(table["conf_high"]) - values.mean(axis=0), stats.t.ppf(0.975, df) * np.sqrt(variance))


def test_diagnostics_and_the_report_are_pooled(tmp_path):
    frames = completed(["x", "g"])
    design, each = psf.propensity(SCORE, frames), [psf.propensity(SCORE, frame) for frame in frames]
    assert_same(design.balance("cost").tidy()["smd"], np.mean([d.balance("cost").tidy()["smd"] for d in each], axis=0))
    assert_same(design.table1().tidy()["smd"], np.mean([d.table1().tidy()["smd"] for d in each], axis=0))
    assert_same(design.overlap().tidy()["ess"], np.mean([d.overlap().tidy()["ess"] for d in each], axis=0))
    assert_same(design.scores.loc[2], each[1].scores)
    assert set(design.match().pairs["imputation"]) == {1, 2, 3} and len(design.propensity_model) == 3
    result = psf.ate(design, "y ~ t")
    assert_same(numbers(result), numbers(psf.ate(SCORE, "y ~ t", frames)))
    assert "FMI" in str(result) and "Rubin's rules" in result.report(tmp_path / "r.md").read_text("utf-8")
    assert (
        psf.apo(design, "Surv(time, status) ~ t", estimators="ipw").plot(Figure())
        and psf.compare({"a": result}).tidy() is not None
    )


def test_frames_that_differ_in_kind_are_refused(data):
    for other, message in (
        (data[1:], "the size"),
        (data.assign(event=data["event"].mask(data.index == 0, 0.5)), "the outcome"),
        (data.assign(t=data["t"].map({0: "no", 1: "yes"})), "the exposure"),
        (data.assign(g=data["k"]), "For g it has numbers"),
    ):
        with refused(f"data set 2: It is unlike.*{message}"):
            psf.ate(SCORE, "event ~ t", [data, other])
    with refused("two or more"):
        psf.ate(SCORE, "y ~ t", [data])
    with refused("`missing`"):
        psf.ate(SCORE, "y ~ t", [data, data], missing="impute")


def test_imputation_removes_the_bias_of_dropping():
    data, call = with_gaps(["x", "g"], 12_000), partial(psf.apo, SCORE, "y ~ t", estimators="aipw", seed=1)
    whole, imputed, dropped = (numbers(r)[:, 0] for r in (call(cohort(12_000)), call(data, missing=FEW), call(data)))
    assert np.abs(imputed - whole).max() < 0.02 < 0.2 < np.abs(dropped - whole).min()


def test_imputed_values_are_observed_ones_and_the_data_are_left_alone():
    data = with_gaps(["x", "g", "k"])
    before = data.copy()
    rows = psf.propensity("t ~ x + g + factor(k)", data, missing=FEW, seed=1).match().data
    assert data.equals(before) and rows[["x", "g", "k"]].notna().all(axis=None)
    assert all(rows[name].isin(data[name].dropna()).all() for name in ("x", "g", "k"))
    first = rows.loc[1]
    assert first["x"].equals(data["x"][first.index].fillna(first["x"]))


def test_one_seed_gives_one_answer_however_it_is_run():
    data, options = with_gaps(["x", "g", "y"]), {"missing": FEW, "seed": 5, "estimators": "ipw"}
    expected = numbers(psf.ate(SCORE, "y ~ t", data, **options))
    design = psf.propensity(SCORE, data, missing=FEW, seed=5)
    assert "outcome was not used" in design.notes[0].text and "outcome" not in psf.ate(design, "y ~ t").notes[0].text
    for result in (
        psf.ate(SCORE, "y ~ t", data, n_jobs=2, **options),
        psf.ate(SCORE, "y ~ t", pl.from_pandas(data), **options),
        psf.ate(design, "y ~ t", estimators="ipw"),
        psf.ate(pickle.loads(pickle.dumps(design)), "y ~ t", data, estimators="ipw"),
    ):
        assert result.n == 500
        assert_same(numbers(result), expected)
    assert not np.allclose(numbers(psf.ate(SCORE, "y ~ t", data, **options | {"seed": 6})), expected)
    assert not np.allclose(
        numbers(psf.ate(SCORE, "y ~ t", data, **options | {"missing": psf.Impute(3, ["cost"])})), expected
    )


@pytest.mark.parametrize(
    ("z", "y", "options"),
    [
        ("arm", "event", {"by": "I(k > 2)", "weights": "w"}),
        ("dose", "y", {"cluster": "site"}),
        ("t", "Surv(time, status)", {"times": 1}),
        ("t", "y", {"censoring": "~ t + x", "inference": "bootstrap", "draws": 20}),
        ("t", "y", {"survey_strata": "k", "weights": "w"}),
    ],
)
def test_imputation_crosses_the_other_options(z, y, options):
    data = with_gaps(["x", "g", "y", "event"])
    data.loc[:4, z] = np.nan
    result = psf.ate(f"{z} ~ x + v + g", f"{y} ~ {z}", data, missing=FEW, estimators=["ipw", "aipw"], **options)
    table = result.tidy()
    assert result.n == 495 and table["fmi"].between(0, 1).all() and (table["conf_low"] < table["estimate"]).all()
    assert "chained equations" in result.methods() and "missing, n" in str(result.table1())


def test_what_cannot_be_imputed_is_refused_or_noted(data):
    assert "nothing to impute" in str(psf.ate(SCORE, "y ~ t", data, missing="impute"))
    with refused("cannot be imputed.*t = 1"):
        psf.ate(SCORE, "y ~ t", data.assign(x=data["x"].mask(data["t"] == 1)), missing="impute")
    for call in (
        lambda: psf.Impute(1),
        lambda: psf.ate(SCORE, "y ~ t", data, missing="mean"),
        lambda: psf.propensity(SCORE, data, seed=1),
    ):
        with refused("cannot be used"):
            call()
    with refused("no column 'nope'"):
        psf.ate(SCORE, "y ~ t", data, missing=psf.Impute(auxiliary=["nope"]))


@pytest.mark.parametrize("outcome", ["y", "event"])
def test_a_category_whose_outcomes_are_all_missing_cannot_be_predicted(outcome):
    data = cohort()
    data[outcome] = data[outcome].mask(data["g"] == "west")
    with refused("cannot predict"):
        psf.ate("t ~ x", f"{outcome} ~ t + g", data, censoring="~ x", estimators="regression")


def test_imputations_that_trim_different_rows_can_be_compared():
    data = cohort()
    data["x"] = data["x"].mask(data.index % 4 == 0)
    result = psf.ate("t ~ x + v", "event ~ t", data, missing=psf.Impute(3), trim=(0.3, 0.6), seed=1, estimators="naive")
    assert 0 < psf.compare({"trimmed": result}).tidy()["events"].item() < data["event"].sum()


@pytest.mark.parametrize("score", ["t ~ x + v", ["t ~ x", "event ~ t + v"]])
def test_a_missing_outcome_borrows_nothing_from_another_subgroup(score):
    data = with_gaps(["y"], 900).assign(y=lambda d: d["y"] + 100 * (d["g"] == "west"))
    options = {"censoring": "~ t + x", "estimators": "tmle"}
    together = numbers(psf.ate(score, "y ~ t", data, by="g", **options))
    assert_same(together, [numbers(psf.ate(score, "y ~ t", own, **options))[0] for _, own in data.groupby("g")])
