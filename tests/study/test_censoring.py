"""Dropout and delayed entry: against R, against a known truth, and the marks for ignoring them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, by_estimator, errors_from, followed, numbers, refused
from scipy.special import expit

import psformula as psf

WEIGHTING = ["stratification", "matching", "ipw"]


@pytest.mark.parametrize(
    ("call", "surv", "options", "expected"),
    [
        (psf.ate, "time, status", {"censoring": "~ t + x"}, [0.5290214573]),
        (psf.ate, "time, status", {"censoring": "I(k > 2) ~ t + x"}, [0.5214263174]),
        (psf.apo, "time, status", {"censoring": "~ t + x", "times": 1}, [0.6360209411, 0.4274646657]),
        (psf.apo, "time, status", {"censoring": "I(k > 2) ~ t + x", "times": 1}, [0.6339247039, 0.4197887214]),
        (psf.apo, "start, time, status", {"estimators": "regression", "times": 1}, [0.7976699957, 0.6017211356]),
        (psf.apo, "time, cause", {"estimators": "regression", "times": 1, "event": 1}, [0.3337561981, 0.2485646487]),
    ],
)
def test_agreement_with_r(call, surv, options, expected):
    """survival 3.8-12: coxph(), survfit() and, for the weights, survSplit() at every period."""
    data = followed(600, periods=6)
    data["start"] = np.floor(data["time"] * 6 * (data["k"] - 1) / 5) / 6
    assert_same(
        numbers(call("t ~ x + v", f"Surv({surv}) ~ t", data, **{"estimators": "ipw", **options}))[:, 0], expected
    )


def trial(n=20_000, seed=0, window=0.0):
    """No effect. Treated people at high risk drop out, and the study ends at 6 or within a `window` before it."""
    rng = np.random.default_rng(seed)
    x, a = rng.normal(size=n), rng.integers(2, size=n)
    event, dropout = rng.exponential(10 * np.exp(-0.8 * x)), rng.exponential(10 * np.exp(-x * a))
    time = np.min([event, dropout, 6 - window * rng.random(n)], axis=0)
    return pd.DataFrame({"x": x, "a": a, "time": time, "status": 1 * (time == event), "lost": time == dropout})


def in_trial(data, score="a ~ 1", **options):
    return psf.ate(score, "Surv(time, status) ~ a", data, **options)


@pytest.mark.parametrize("options", [{"times": 5}, {"times": 5, "measure": "rmst"}, {}])
def test_a_right_model_of_dropout_suffices(options):
    for data, censoring in ((trial(), "~ a * x"), (trial(window=4), "lost ~ a * x")):
        result = in_trial(data, censoring=censoring, **options)
        off = errors_from(1 - bool(options), result, ratio=not options)
        assert off[off.index.isin([*WEIGHTING, "aipw"])].max() < 3 < off["naive"] and not result.tidy()["marked"].any()


@pytest.mark.parametrize("estimator", ["ipw", "aipw"])
def test_censoring_after_the_horizon_changes_no_risk(estimator):
    data = trial(3000)
    late = (data["time"] >= 5) & (data["status"] == 0)
    moved = data.assign(time=data["time"].mask(late, 5 + 3 * expit(data["x"])))
    call = partial(in_trial, times=5, censoring="~ a * x", estimators=estimator, inference="sandwich")
    assert_same(numbers(call(moved)), numbers(call(data)))


@pytest.mark.parametrize("options", [{"times": 5.8}, {}])
def test_dropout_mixed_with_the_end_of_the_study_is_marked(options):
    with pytest.warns(psf.PsformulaWarning, match='primary.*censoring="lost'):
        results = [
            in_trial(trial(seed=k, window=1), censoring="~ a * x", estimators="ipw", **options) for k in range(3)
        ]
    unmarked = [result for result in results if not result.tidy()["marked"].item()]
    assert len(unmarked) < 2 and all(errors_from(1 - bool(options), r, not options).item() < 2 for r in unmarked)


def recruited_over_years(n=30_000, selective=0.0, trend=0.0):
    """No effect. There is one closing date, the drug gains favour with the year, and the risk may have a `trend`."""
    rng = np.random.default_rng(1)
    x, year = rng.normal(size=n), rng.uniform(size=n)
    a = rng.binomial(1, expit(2 * (year - 0.5) + 0.3 * x))
    event = rng.exponential(np.exp(-0.5 * x - trend * (year - 0.5)) / 0.15)
    dropout = rng.exponential(np.exp(-selective * x * a) / 0.08)
    time = np.min([event, dropout, 8 - 6 * year], axis=0)
    data = pd.DataFrame({"x": x, "year": year, "a": a, "time": time})
    return data.assign(status=1 * (time == event), lost=time == dropout)


@pytest.mark.parametrize("options", [{"times": 3}, {"times": 5, "censoring": "lost ~ a"}])
def test_a_year_of_entry_that_does_not_bear_on_the_risk_does_no_harm(options):
    result = in_trial(recruited_over_years(), "a ~ x + year", estimators="ipw", **options)
    assert errors_from(0, result).item() < 3 and not result.tidy()["marked"].item()


@pytest.mark.parametrize("censoring", [None, "lost ~ a"])
def test_a_year_of_entry_that_bears_on_the_risk_needs_the_outcome_model(censoring):
    options = {"times": 5, "censoring": censoring, "estimators": ["regression", "ipw"]}
    data = recruited_over_years(60_000, trend=2)
    result = psf.apo("a ~ x + year", "Surv(time, status) ~ a", data, **options)
    assert list(result.tidy()["marked"]) == [False, False, True, True]


def test_censoring_on_a_covariate_of_the_outcome_formula_alone_is_marked():
    table = by_estimator(psf.ate("a ~ 1", "Surv(time, status) ~ a + x", trial(), times=5))
    assert table["marked"]["ipw"] and not table["marked"]["aipw"] and "of the outcome model" in table["note"]["ipw"]
    call = partial(psf.ate, "a ~ 1", "Surv(time, status) ~ a + x", trial(), times=5, estimators="ipw")
    assert call(censoring="~ a")["ipw"]["marked"] and not call(censoring="~ a * x")["ipw"]["marked"]


def test_a_model_of_censoring_with_no_terms_changes_nothing():
    call = partial(in_trial, trial(2000), estimators="ipw")
    assert_same(numbers(call(censoring="~ 1"))[:, 0], numbers(call())[:, 0], 1e-3)


def test_selective_dropout_among_rows_of_no_weight_is_not_marked():
    rng = np.random.default_rng(0)
    data = trial(40_000).assign(eligible=rng.random(40_000) < 0.5)
    harmless = trial(40_000, seed=1).assign(x=rng.normal(size=40_000), eligible=data["eligible"])
    data = data.mask(data["eligible"], harmless).assign(w=lambda d: np.where(d["eligible"], 1, 1e-4))
    call = partial(in_trial, data, "a ~ x * eligible", times=5, estimators="ipw")
    assert call().tidy()["marked"].item() and not call(weights="w").tidy()["marked"].item()


@pytest.mark.parametrize("options", [{"times": 5}, {}])
def test_ignored_censoring_is_marked_only_where_it_matters_and_the_remedy_works(options):
    data = trial(8000)
    table = by_estimator(in_trial(data, "a ~ x", **options))
    assert list(table.index[table["marked"]]) == WEIGHTING and 'censoring="~ a"' in table["note"]["ipw"]
    mended = in_trial(data, "a ~ x", censoring="~ a", **options)
    assert not mended.tidy()["marked"].any() and errors_from(1 - bool(options), mended, not options)["ipw"] < 3
    harmless = data.assign(status=data["status"].mask(~data["lost"], np.random.default_rng(1).integers(2, size=8000)))
    unrelated = harmless.assign(x=harmless["x"].sample(frac=1, random_state=0).to_numpy())
    assert not in_trial(unrelated, "a ~ x", **options).tidy()["marked"].any()


def test_a_whole_curve_is_marked_throughout():
    table = psf.apo("a ~ x", "Surv(time, status) ~ a", trial(5000), estimators=["ipw", "regression"]).tidy()
    assert table["marked"].equals(table["estimator"] == "ipw")


@pytest.mark.parametrize("options", [{"times": 5}, {}])
def test_the_steps_of_a_long_follow_up_agree_with_the_exact_weights(monkeypatch, options):
    call = partial(in_trial, trial(3000), "a ~ x", censoring="~ a", estimators=["ipw", "regression"], **options)
    stepped = numbers(call())
    monkeypatch.setattr("psformula.study.survival.steps.MOST_STEPS", 10_000)
    assert 0 < np.abs((numbers(call()) - stepped) / stepped[:, 1:]).max() < 0.01


def test_a_few_dropouts_do_not_stop_a_model_of_many_terms():
    data = followed(300).assign(
        status=lambda d: 1 * (d.index > 4), time=lambda d: d["full"] * (1 - 0.9 * (d.index < 5))
    )
    call = partial(psf.ate, "t ~ poly(x, 3) + v + g + factor(k)", "Surv(time, status) ~ t", data, times=1)
    result = call(censoring="~ t")
    assert any("too few dropouts" in note.text for note in result.notes) and np.isfinite(numbers(result)).all()
    assert by_estimator(result)["estimate"]["ipw"] == pytest.approx(by_estimator(call())["estimate"]["ipw"], abs=0.003)


def test_who_dropped_out_may_be_unknown_only_where_there_was_an_event():
    data = trial(1000, window=3)
    call = partial(in_trial, censoring="lost ~ a * x", estimators="ipw")
    labelled = data.assign(lost=data["lost"].map({True: "yes", False: "no"}).where(data["status"] == 0))
    assert_same(numbers(call(labelled)), numbers(call(data)))
    assert "for the dropouts (lost)" in call(data).methods()
    with refused("missing in .* censored row"):
        call(data.assign(lost=data["lost"].where(data["time"] < 5)))


def entrants(n=15_000, late=(0.1, 0.8), earliest=0.0):
    """No effect. These shares of the arms enter late, whatever their risk."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    a, event = rng.binomial(1, expit(0.7 * x)), rng.exponential(np.exp(-x) / 0.15)
    start = rng.uniform(0, 4, n) * (rng.random(n) < np.where(a, late[1], late[0])) + earliest * a
    data = pd.DataFrame({"x": x, "a": a, "start": start, "stop": np.minimum(event, start + 6)})
    return data.assign(status=1 * (event == data["stop"]))[event > start]


@pytest.mark.parametrize("options", [{"times": 5}, {}])
def test_with_delayed_entry_the_cox_model_is_primary_and_the_weighted_curves_are_marked(options):
    result = psf.ate("a ~ x", "Surv(start, stop, status) ~ a", entrants(), **options)
    table, off = by_estimator(result), errors_from(1 - bool(options), result, not options)
    assert result.primary == "regression" and off["regression"] < 2.5 < off["ipw"]
    assert list(table.index[table["marked"]]) == WEIGHTING and "it assumes" in table["note"]["ipw"]
    matched = psf.ate(psf.propensity("a ~ x", entrants()).match(), "Surv(start, stop, status) ~ a", **options)
    assert matched.primary == "matching_adjusted" and errors_from(1 - bool(options), matched, not options).iloc[1] < 2.5


def test_entry_that_selects_nobody_is_not_marked():
    data = entrants().assign(x=lambda d: np.random.default_rng(1).normal(d["a"]))
    assert not psf.ate("a ~ x", "Surv(start, stop, status) ~ a", data, times=5).tidy()["marked"].any()


def test_an_arm_that_nobody_is_in_at_first_has_no_risk_but_has_a_hazard_ratio():
    data, outcome = entrants(earliest=1), "Surv(start, stop, status) ~ a"
    assert "Start the clock later" in by_estimator(psf.ate("a ~ x", outcome, data, times=5))["note"]["regression"]
    later = psf.ate("a ~ x", "Surv(pmax(start, 1), stop, status) ~ a", data[data["stop"] > 1], times=5)
    assert not by_estimator(later)["marked"]["regression"] and errors_from(0, later)["regression"] < 2.5
    assert errors_from(1, psf.ate("a ~ x", outcome, data), ratio=True)["regression"] < 2.5


def test_without_covariates_the_standardised_hazard_ratio_is_the_weighted_one():
    result = psf.ate("a ~ 1", "Surv(start, stop, status) ~ a", entrants(2000), estimators=["regression", "ipw"])
    assert_same(*numbers(result), rtol=1e-3)


def test_the_standardised_hazard_ratio_follows_the_estimand():
    """The drug halves the hazard where x is low and doubles it where x is high, which is where it is given."""
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=20_000)
    a = rng.binomial(1, 0.1 + 0.8 * x)
    data = pd.DataFrame({"x": x, "a": a, "time": rng.exponential(2.0 ** (a * (1 - 2 * x))), "status": 1})
    for estimand in ("ATT", "ATC"):
        result = in_trial(data, "a ~ x", estimand=estimand, estimators=["regression", "ipw"])
        (modelled, _), (weighted, error) = numbers(result)
        assert abs(np.log(modelled / weighted)) < 3 * error and (modelled > 1) == (estimand == "ATT")


def test_with_supplied_scores_and_delayed_entry_the_primary_row_uses_them():
    data = entrants(late=(0.01, 0.01)).assign(p=lambda d: expit(0.7 * d["x"]))
    result = psf.ate("a ~ 1", "Surv(start, stop, status) ~ a", data, scores="p", times=3)
    assert result.primary == "ipw" and errors_from(0, result)["ipw"] < 3


def test_a_cox_model_in_a_balanced_match_is_unmarked_and_says_what_it_assumes():
    matched = psf.propensity("a ~ x", entrants(5000)).match(replace=False, caliper=0.1)
    row = by_estimator(psf.ate(matched, "Surv(start, stop, status) ~ a", times=3)).loc["matching_adjusted"]
    assert not row["marked"] and "when someone entered says nothing" in row["note"]


def test_a_late_horizon_that_some_cannot_reach_marks_the_users_model_of_censoring():
    result = in_trial(recruited_over_years(5000), "a ~ x + year", times=6, censoring="~ a + year", estimators="ipw")
    assert "no chance of being followed" in result.tidy()["note"].item()


@pytest.mark.parametrize("options", [{"times": 5}, {}])
def test_one_dominant_weight_for_censoring_is_marked(options):
    data = trial(3000)
    data.loc[0, ["x", "a", "time", "status", "lost"]] = [3.6, 1, 4.5, 1, False]
    assert "one row has" in in_trial(data, censoring="~ a * x", estimators="ipw", **options)["ipw"]["note"]
