"""The bias that matching without replacement leaves, its adjustment and its mark."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, by_estimator, errors_from, followed, numbers, refused
from scipy.special import expit, logit

import psformula as psf


def crowded(n=8000):
    """A third are treated, so those with high scores run out of controls. The effect on `y` is 1, and 0 on the rest."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    total = data.sum(axis=1)
    z, event = rng.binomial(1, expit(0.45 * total - 1)), rng.exponential(np.exp(-0.4 * total))
    outcomes = {
        "y": rng.normal(z + total),
        "event": rng.binomial(1, expit(0.7 * total)),
        "count": rng.poisson(np.exp(0.3 * total)),
    }
    return data.assign(z=z, time=np.minimum(event, 2), status=event < 2, years=1.0, **outcomes)


def matched(data, **options):
    return psf.propensity("z ~ a + b + c + d", data).match(**options)


@pytest.mark.parametrize("options", [{"method": "optimal"}, {"replace": False}])
@pytest.mark.parametrize(
    ("outcome", "truth", "question"),
    [
        ("y ~ z", 1, {}),
        ("event ~ z", 1, {"scale": "ratio"}),
        ("count ~ z + offset(log(years))", 0, {}),
        ("Surv(time, status) ~ z", 0, {"times": 1}),
        ("Surv(time, status) ~ z", 1, {"scale": "hazard_ratio"}),
    ],
)
def test_the_adjusted_estimate_is_primary_and_right_and_the_plain_one_is_marked(options, outcome, truth, question):
    result = psf.ate(matched(crowded(25_000), **options), outcome, **question)
    off = errors_from(truth, result, "scale" in question)
    assert result.primary == "matching_adjusted" and off["matching_adjusted"] < 2.5 < off["matching"]
    assert by_estimator(result)["marked"].to_dict() == {"matching": True, "matching_adjusted": False}


def test_it_is_the_regression_on_the_exposure_and_the_logit():
    design = psf.propensity("z ~ a + b + c + d", crowded(600))
    sample = design.match(method="optimal")
    rows = sample.data.assign(logit=logit(design.scores))
    rows["logit"] -= rows["logit"][rows["z"] == 1].mean()
    model = smf.ols("y ~ z * logit", rows).fit(cov_type="cluster", cov_kwds={"groups": rows["match_set"].astype(int)})
    estimate, error = numbers(psf.ate(sample, "y ~ z", inference="sandwich", estimators="matching_adjusted"))[0]
    assert estimate == pytest.approx(model.params["z"]) and error == pytest.approx(model.bse["z"], rel=0.02)


def test_a_close_match_is_not_marked_and_shows_its_balance_once():
    result = psf.ate(matched(crowded(), replace=False, caliper=0.02), "y ~ z")
    assert not result.tidy()["marked"].any() and set(result.balance().tidy()["estimator"]) == {"unadjusted", "matching"}
    with refused('"matching_adjusted" is for matching without replacement'):
        psf.ate(matched(crowded(500)), "y ~ z", estimators="matching_adjusted")


@pytest.mark.parametrize(
    "matcher",
    [psf.Matching(replace=False), psf.Matching(distance="mahalanobis"), psf.Exact(bins=dict.fromkeys("abcd", 4))],
)
def test_any_inexact_match_is_marked_and_its_remedy_works(matcher):
    data = crowded()
    assert psf.ate("z ~ a + b + c + d", "y ~ z", data, estimators=matcher, estimand="ATT").tidy()["marked"].item()
    adjusted = partial(psf.ate, psf.propensity("z ~ a + b + c + d", data, estimand="ATT").match(matcher))
    assert adjusted("y ~ z + a").tidy()["marked"].item()
    assert not (full := adjusted("y ~ z * (a + b + c + d)")).tidy()["marked"].item() and errors_from(1, full).item() < 3


@pytest.mark.parametrize("formula", ["y ~ z", "y ~ z + a"])
@pytest.mark.parametrize("only_the_matched_were_followed", [False, True])
def test_the_model_of_missing_outcomes_takes_effect(formula, only_the_matched_were_followed):
    data = crowded().assign(y=lambda d: d["y"] + 2 * d["z"] * d["b"])
    sample = matched(data, replace=False, caliper=0.05)
    truth = 1 + 2 * sample.data.query("z == 1")["b"].mean()
    unseen = np.random.default_rng(1).random(len(data)) < expit(data["b"] * (2 * data["z"] - 1) - 1)
    data["y"] = data["y"].mask(unseen | ((sample.weights == 0) & only_the_matched_were_followed))
    assert errors_from(truth, psf.ate(sample, formula, censoring="~ z * b")).max() < 3


def test_covariates_do_not_switch_off_the_model_of_dropout():
    data = followed(40_000)
    call = partial(psf.apo, psf.propensity("t ~ x + v", data).match(replace=False, caliper=0.05), times=2)
    truth = numbers(call("Surv(full) ~ t"))[:2, 0]
    plain, weighted = (numbers(call("Surv(time, status) ~ t + v", censoring=c))[:, 0] for c in (None, "~ t"))
    assert np.abs(weighted - truth).max() < 0.012 < np.abs(plain - truth).min()


@pytest.mark.parametrize("estimand", ["ATT", "ATC"])
@pytest.mark.parametrize("options", [{}, {"replace": False}])
def test_the_reference_turns_the_contrast_round_and_keeps_the_match(estimand, options):
    sample = matched(crowded(600), estimand=estimand, caliper=0.3, **options)
    swapped = psf.ate(sample, "y ~ z", reference=1)
    assert_same(numbers(swapped) * [-1, 1], numbers(psf.ate(sample, "y ~ z")))
    assert swapped.matches().weights.equals(sample.weights)


def test_a_curve_across_the_gap_between_the_arms_marks_the_adjusted_row_and_a_caliper_mends_it():
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    z = rng.binomial(1, expit(0.8 * x - 1))
    design = psf.propensity("z ~ x", pd.DataFrame({"x": x, "z": z, "y": rng.normal(x + 0.5 * x**2 + z)}))
    with pytest.warns(psf.PsformulaWarning, match="not straight in the score's logit"):
        psf.ate(design.match(replace=False), "y ~ z")
    mended = psf.ate(design.match(replace=False, caliper=0.1), "y ~ z")
    assert not by_estimator(mended)["marked"]["matching_adjusted"] and errors_from(1, mended).iloc[-1] < 3


def test_a_matched_results_weights_and_evalues_are_those_of_the_matched_rows(data):
    matched = psf.propensity("t ~ x + v", data).match(replace=False)
    result = psf.ate(matched, "y ~ t")
    pd.testing.assert_series_equal(result.weights(), matched.weights)
    others = data.assign(y=data["y"].where(matched.weights > 0, 10 * data["y"]))
    changed = psf.ate(psf.propensity("t ~ x + v", others).match(replace=False), "y ~ t")
    assert_same(changed.evalue()["evalue"], result.evalue()["evalue"])
