"""The imputation model holds all that the analysis does. Each case is biased, or too precise, without some part."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import cohort, errors_from, numbers, refused
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import psformula as psf

impute = partial(psf.ate, missing=psf.Impute(4), seed=1, estimators="aipw")


def study(confounding, n=12_000, noise=lambda rng, n: rng.normal(size=n)):
    """The effect is 1, and a function of `x`, `v` and `region` confounds it."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, n), "v": rng.normal(size=n), "region": rng.integers(1, 5, n)})
    data["site"], shared = 10 * data["region"] + rng.integers(6, size=n), confounding(data)
    data["p"] = expit(0.6 * (shared - shared.mean()))
    data["z"] = rng.binomial(1, data["p"])
    return data.assign(y=data["z"] + 1.5 * shared + noise(rng, n))


def without(data, name, log_odds=-0.6):
    return data.assign(**{name: data[name].mask(np.random.default_rng(1).random(len(data)) < expit(log_odds))})


@pytest.mark.parametrize(
    ("terms", "name", "options"),
    [
        ("factor(region)", "y", {"survey_strata": "region"}),
        ("factor(site)", "y", {"cluster": "site"}),
        ("I(region %in% 1:2)", "y", {}),
        ("I(region %in% 1:2)", "region", {}),
        ("ifelse(region < 3, 1, 0)", "region", {}),
        ("is_north", "y", {}),
        ("1", "y", {"scores": "p"}),
    ],
)
def test_a_confounder_counts_however_it_is_given(terms, name, options):
    data = study(lambda d: 2.0 * (d["region"] < 3))
    is_north = (data["region"] < 3).to_numpy()  # noqa: F841
    result = psf.ate(f"z ~ {terms}", "y ~ z", without(data, name), **impute.keywords, **options)
    assert result.n == len(data) and errors_from(1, result).item() < 3


@pytest.mark.parametrize("name", ["y", "x", "v"])
@pytest.mark.parametrize(
    ("terms", "confounding"),
    [
        ("x + I(x^2) + v", lambda d: d["x"] ** 2 + 0.5 * d["v"]),
        ("x * v", lambda d: d["x"] * d["v"]),
        ("I(x * v)", lambda d: d["x"] * d["v"]),
        ("ns(x, 5) + v", lambda d: 1.5 * np.sin(2 * d["x"]) + 0.5 * d["v"]),
    ],
    ids=["square", "product", "function of two", "spline"],
)
def test_curves_and_products_are_kept(terms, confounding, name):
    data = study(confounding)
    log_odds = -0.6 + (0.5 * data["x"] if name == "y" else 0.3 * (data["y"] - data["y"].mean()))
    assert errors_from(1, impute(f"z ~ {terms}", "y ~ z", without(data, name, log_odds))).item() < 3


def test_a_skewed_outcome_is_not_explained_by_extreme_covariates():
    data = study(lambda d: 0.6 * d["x"] * d["v"], noise=lambda rng, n: rng.lognormal(0, 1.3, n))
    found, whole = (numbers(impute("z ~ x * v", "y ~ z", rows))[0] for rows in (without(data, "v"), data))
    assert found[0] == pytest.approx(whole[0], abs=whole[1]) and found[1] < 1.3 * whole[1]


def test_with_learners_curves_are_added():
    quadratic = partial(make_pipeline, PolynomialFeatures())
    learners = psf.Learners(quadratic(LogisticRegression()), quadratic(LinearRegression()), folds=2)
    data = without(study(lambda d: d["x"] ** 2 + 0.5 * d["x"] * d["v"]), "y")
    assert errors_from(1, impute("z ~ x + v", "y ~ z", data, learners=learners)).item() < 3


def test_a_right_score_still_suffices_where_the_outcome_is_imputed():
    data = study(lambda d: 2 * d["x"]).assign(y=lambda d: d["y"] + np.exp(1.5 * d["x"]))
    assert errors_from(1, impute("z ~ x", "y ~ z", without(data, "y"), estimators="ipw")).item() < 3


@pytest.mark.parametrize("name", ["y", "x"])
def test_the_curve_of_a_dose_is_kept(name):
    data = study(lambda d: d["x"]).assign(z=lambda d: 0.3 * d["x"] + d["v"])
    data["y"] = np.random.default_rng(2).normal(0.5 * data["z"] ** 2 + data["x"] * (1 + data["z"]))
    result = impute("z ~ x", "y ~ z * x + I(z^2)", without(data, name), at=[0, 2], estimators="regression")
    assert errors_from(2 + 2 * data["x"].mean(), result).item() < 3


@pytest.mark.parametrize("name", ["count", "x"])
def test_a_rate_keeps_its_person_time(name):
    data, rng = study(lambda d: d["x"]), np.random.default_rng(2)
    data["years"] = rng.uniform(0.2, 5, len(data))
    data["count"] = rng.poisson(data["years"] * np.exp(0.7 * data["x"]) * 2.0 ** data["z"])
    gappy = without(data, name, 1 - data["years"] * (1 - 0.5 * data["z"]))
    assert (
        errors_from(2, impute("z ~ x", "count ~ z + offset(log(years))", gappy, scale="ratio"), ratio=True).item() < 3
    )


def test_a_strong_covariate_of_a_time_to_event_is_imputed_without_bias():
    data, rng = study(lambda d: d["x"] + d["v"], 15_000), np.random.default_rng(2)
    event = rng.exponential(np.exp(-1.2 * data["x"] - data["v"]))
    data = data.assign(time=np.minimum(event, 2), status=event < 2)
    result = impute("z ~ x + v", "Surv(time, status) ~ z", without(data, "x", 0), times=1, estimators="regression")
    assert errors_from(0, result).item() < 3 and "Bartlett" in result.methods()


@pytest.mark.parametrize("feature", ["delayed entry", "competing event"])
def test_the_likelihood_of_a_time_is_that_of_the_analysis(feature):
    data, rng = study(lambda d: d["x"], 30_000), np.random.default_rng(2)
    data["time"] = rng.exponential(np.exp(-data["x"]))
    if feature == "delayed entry":
        data = data.assign(start=rng.uniform(0, 1.5, len(data)) * data["z"] * (data["v"] > -1), status=1)
        data, surv = data[data["time"] > data["start"]], "Surv(start, time, status) ~ z"
    else:
        rival = rng.exponential(0.5 * np.exp(1.5 * data["x"]))
        data = data.assign(status=1 + (rival < data["time"]), time=np.minimum(data["time"], rival))
        surv = "Surv(time, factor(status, 0:2)) ~ z"
    call = partial(impute, "z ~ x", surv, times=0.7, event=1, estimators="regression")
    found, whole = (numbers(call(rows))[0] for rows in (without(data, "x", 0.5), data))
    assert found[0] == pytest.approx(whole[0], abs=2 * whole[1])


@pytest.mark.parametrize("name", ["y", "x"])
def test_no_difference_between_subgroups_is_invented(name):
    data = study(lambda d: d["x"]).assign(y=lambda d: d["y"] - 3 * d["x"] * (d["v"] > 0), half=lambda d: d["v"] > 0)
    assert errors_from(1, impute("z ~ x", "y ~ z", without(data, name), by="half")).max() < 3


def test_a_subgroup_with_no_donors_borrows_and_says_so(data):
    data["x"] = data["x"].mask((data["g"] == "west") | (data["k"] == 1))
    with pytest.warns(psf.PsformulaWarning, match="west.*all the subgroups together"):
        assert impute("t ~ x", "y ~ t", data, by="g").n == 500


@pytest.mark.parametrize("binary", [False, True])
def test_imputed_outcomes_vary_between_clusters_as_observed_ones_do(binary):
    rng, site = np.random.default_rng(0), np.tile(np.arange(200), 20)
    data = pd.DataFrame({"site": site, "z": site % 2, "x": rng.normal(size=4000)})
    data["y"] = rng.normal(data["x"] + rng.normal(size=200)[site])
    data["y"] = 1.0 * (data["y"] > 0) if binary else data["y"]
    call = partial(impute, "z ~ x", "y ~ z", cluster="site", missing=psf.Impute(10))
    assert 0.97 < numbers(call(without(data, "y", 0)))[0, 1] / numbers(call(data))[0, 1] < 1.2


def test_with_no_predictors_the_error_is_that_of_the_observed_rows():
    data = without(study(lambda d: 0 * d["x"], 1000), "y", 0.4)
    imputed = numbers(impute("z ~ 1", "y ~ z", data, missing=psf.Impute(200)))[0, 1]
    assert imputed == pytest.approx(numbers(psf.ate("z ~ 1", "y ~ z", data, missing="drop"))[0, 1], rel=0.08)


def test_a_column_that_is_matched_exactly_is_imputed_too(data):
    data["g"] = data["g"].mask(data["k"] == 1)
    matched = psf.propensity("t ~ x + g", data, missing=psf.Impute(2), seed=1).match(method="optimal", exact="g")
    assert psf.ate(matched, "y ~ t").n == 500


def test_a_term_that_asks_for_gaps_keeps_them(data):
    data["x"] = data["x"].mask(data["k"] == 1)
    assert "nothing to impute" in str(impute("t ~ ifelse(is.na(x), 0, x)", "y ~ t", data))
    with refused("x cannot be imputed while a term reads its gaps"):
        impute("t ~ x + is.na(x)", "y ~ t", data)


@pytest.mark.parametrize("name", [".imp", "_mi_m", "_Imputation_", "Imputation_", "imp"])
def test_stacked_imputations_are_refused_and_the_remedy_works(name):
    frames = [cohort().assign(x=lambda d, k=k: d["x"] + 0.01 * k * (d["k"] == 1), **{name: k}) for k in (1, 2, 3)]
    stacked = pd.concat(frames, ignore_index=True)
    with refused("stacked in one frame.*groupby"):
        psf.ate("t ~ x", "y ~ t", stacked)
    assert psf.ate("t ~ x", "y ~ t", [d for k, d in stacked.groupby(name) if k > 0]).n == 500


def test_stacked_imputations_are_known_by_their_index(data):
    frames = {k: data.assign(x=data["x"] + 0.01 * k * (data["k"] == 1)) for k in (1, 2, 3)}
    with refused("stacked in one frame"):
        psf.ate("t ~ x", "y ~ t", pd.concat(frames, names=["imputation", "row"]))


def test_a_column_that_is_only_named_like_an_imputations_number_is_no_obstacle(data):
    assert psf.ate("imp ~ x", "y ~ imp", data.assign(imp=data.index % 2)).n == 500


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_list_with_the_unimputed_frame_is_refused(data, name):
    for frames, number in (([without(data, name), data, data], 1), ([data, data, without(data, name)], 3)):
        with refused(f"Data set {number} of the list has not been imputed"):
            psf.ate("t ~ x", "y ~ t", frames)
