"""Optimal, full and coarsened matching, calipers on covariates, and the matched sample as a design."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, cohort, numbers, refused
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

import psformula as psf

SCORE = "t ~ x + v + g"
MATCHERS = {
    "replacement": psf.Matching(neighbors=2),
    "greedy": psf.Matching(replace=False, caliper=0.1),
    "optimal": psf.Matching(method="optimal", exact="g"),
    "full": psf.Matching(method="full"),
    "covariate caliper": psf.Matching(caliper={"x": 0.2}),
    "kernel": psf.Matching(kernel="gaussian"),
    "coarsened": psf.Exact(bins={"x": [-0.5, 0.5], "v": 3}),
}
every_matcher = pytest.mark.parametrize("matcher", MATCHERS.values(), ids=list(MATCHERS))


@pytest.fixture(scope="module")
def data():
    data, rng = cohort(700), np.random.default_rng(1)
    return data.assign(time=rng.exponential(np.exp(0.3 * data["x"])), status=rng.binomial(1, 0.8, 700))


def design(data, **options):
    return psf.propensity(SCORE, data, **{"estimand": "ATT", **options})


def by_hand(rows, weights):
    means = [np.average(rows["y"][rows["t"] == z], weights=weights[rows["t"] == z]) for z in (0, 1)]
    return means[1] - means[0]


@every_matcher
@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y ~ t", {}),
        ("event ~ t", {"scale": "ratio"}),
        ("count ~ t + offset(log(cost))", {}),
        ("Surv(time, status) ~ t", {}),
        ("Surv(time, status) ~ t", {"times": [0.5, 1]}),
    ],
)
def test_a_matched_sample_gives_what_its_estimator_does(data, matcher, outcome, options):
    options |= {"draws": 20, "seed": 1}
    found = numbers(psf.ate(design(data).match(matcher), outcome, **options))
    expected = numbers(psf.ate(design(data), outcome, estimators=matcher, **options))
    assert np.isfinite(found).all()
    assert_same(found[: len(expected)], expected)


@every_matcher
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "site"}, {"weights": "w", "survey_strata": "k"}])
def test_the_rows_with_their_weights_give_the_estimate_plain_or_adjusted(data, matcher, options):
    matched = design(data, **options).match(matcher)
    rows = matched.data
    weights = rows["match_weight"] * (rows["w"] if "weights" in options else 1)
    plain, adjusted = (psf.ate(matched, f, draws=20).tidy().iloc[0] for f in ("y ~ t", "y ~ t * x + v"))
    assert_same(plain["estimate"], by_hand(rows, weights))
    model, treated = smf.wls("y ~ t * x + v", rows, weights=weights).fit(), rows[rows["t"] == 1]
    effects = model.predict(treated) - model.predict(treated.assign(t=0))
    assert_same(adjusted["estimate"], np.average(effects, weights=weights[treated.index]))
    assert adjusted["std_error"] > 0 and plain["std_error"] > 0 and adjusted["n"] == len(rows)


@pytest.mark.parametrize("options", [{"method": "optimal"}, {"method": "full"}, {"method": "full", "estimand": "ATE"}])
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t + x"])
def test_the_error_is_that_of_a_regression_clustered_by_set(data, options, formula):
    matched = design(data).match(**options)
    rows = matched.data
    sets = {"groups": rows["match_set"].astype(int)}
    model = smf.wls(formula, rows, weights=rows["match_weight"]).fit(cov_type="cluster", cov_kwds=sets)
    assert_same(numbers(psf.ate(matched, formula, inference="sandwich"))[0], [model.params["t"], model.bse["t"]])


def test_with_clusters_the_error_is_clustered_both_ways(data):
    matched = design(data, cluster="site").match(method="optimal")
    groups = {"groups": matched.data[["match_set", "site"]].to_numpy(dtype=int)}
    model = smf.ols("y ~ t", matched.data).fit(cov_type="cluster", cov_kwds=groups)
    assert_same(numbers(psf.ate(matched, "y ~ t", inference="sandwich"))[0], [model.params["t"], model.bse["t"]])


@pytest.mark.parametrize(
    "outcome", ["event ~ t + x", "count ~ t + x + offset(log(cost))", "Surv(time, status) ~ t + x"]
)
def test_adjusting_in_pairs_is_the_regression_row_of_the_matched_rows(data, outcome):
    matched, options = design(data).match(replace=False, caliper=0.1), {"times": [0.5, 1]} if "Surv" in outcome else {}
    expected = psf.ate(SCORE, outcome, matched.data, estimand="ATT", estimators="regression", **options)
    found = numbers(psf.ate(matched, outcome, **options))
    assert_same(found[:, 0], numbers(expected)[:, 0], rtol=1e-6)
    assert_same(found[:, 1], numbers(expected)[:, 1], rtol=0.15)


def test_a_category_that_no_matched_row_has_does_not_stop_the_regression(data):
    data = data.assign(g=data["g"].mask((data["t"] == 0) & (data["x"] < -1.5), "south"))
    matched = psf.propensity("t ~ x + v", data).match(replace=False, exact="g")
    for outcome, options in (("y", {}), ("event", {}), ("Surv(time, status)", {"times": 1})):
        found = numbers(psf.ate(matched, f"{outcome} ~ t + x + g", **options))
        alone = psf.ate(
            "t ~ 1", f"{outcome} ~ t + x + g", matched.data, estimand="ATT", estimators="regression", **options
        )
        assert_same(found[:, 0], numbers(alone)[:, 0])
        assert_same(found[:, 1], numbers(alone)[:, 1], rtol=0.15)


@every_matcher
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t + x"])
def test_unmatched_rows_may_lack_the_outcome(data, matcher, formula):
    data = data[(data["t"] == 0) | (data["x"] > 0.8)].copy()
    expected = psf.ate(matched := design(data).match(matcher), formula, draws=20).tidy()
    data["y"] = data["y"].where(matched.weights > 0)
    found = psf.ate(matched, formula, draws=20).tidy()
    assert_same(found["estimate"], expected["estimate"])
    assert found[["estimand", "n"]].equals(expected[["estimand", "n"]]) and (found["std_error"] > 0).all()


def test_matched_rows_that_lack_the_outcome_need_a_choice(data):
    data = data.assign(y=data["y"].mask(data.index % 10 == 0))
    matched = design(data).match(method="optimal")
    with refused("lacks y in .* matched rows.*censoring="):
        psf.ate(matched, "y ~ t")
    with pytest.warns(psf.PsformulaWarning, match="matched again"):
        again = psf.ate(matched, "y ~ t", missing="drop")
    assert_same(numbers(again), numbers(psf.ate(design(data.dropna()).match(method="optimal"), "y ~ t")))
    assert psf.ate(matched, "y ~ t", censoring="~ t + x").matches().data.index.equals(matched.data.index)


def test_subgroups_and_imputations_keep_their_own_sets(data):
    matched = design(data, by="g").match(method="full")
    assert matched.data.groupby("match_set")["g"].nunique().max() == 1
    parts = [design(rows).match(method="full") for _, rows in data.groupby("g")]
    assert_same(matched.total_distance, sum(part.total_distance for part in parts))
    assert_same(numbers(psf.ate(matched, "y ~ t + x")), np.vstack([numbers(psf.ate(p, "y ~ t + x")) for p in parts]))
    gappy = design(data.assign(x=data["x"].mask(data.index % 7 == 0)), missing=psf.Impute(3), seed=1)
    pooled = gappy.match(method="optimal")
    assert len(pooled.total_distance) == 3
    assert psf.ate(pooled, "y ~ t + v").tidy()["inference"].item() == "pooled_matched_sets"


@pytest.mark.parametrize("options", [{"method": "optimal", "neighbors": 2}, {"method": "full"}])
@pytest.mark.parametrize("more", [{}, {"distance": "mahalanobis"}, {"caliper": 0.3}, {"exact": "g"}])
def test_the_choice_among_equal_matchings_does_not_follow_row_order(data, options, more):
    data = data[(data["t"] == 0) | (data["k"] > 2)]
    sets = [design(rows).match(**options, **more).data for rows in (data, data.sample(frac=1, random_state=1))]
    first, second = ({frozenset(rows) for rows in own.groupby("match_set").groups.values()} for own in sets)
    assert first == second


@pytest.mark.parametrize("method", ["optimal", "full"])
def test_a_file_sorted_by_outcome_does_not_bias_the_match_among_ties(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(3, size=6000), "t": rng.binomial(1, 0.3, 6000), "y": rng.normal(size=6000)})
    matched = psf.propensity("t ~ factor(g)", data.sort_values("y"), estimand="ATT").match(method=method)
    estimate, error = numbers(psf.ate(matched, "y ~ t"))[0]
    assert abs(estimate) < 3 * error < 0.12


@pytest.mark.parametrize("distance", ["logit", "mahalanobis"])
@pytest.mark.parametrize("exact", [None, "g"])
def test_calipers_on_covariates_and_on_the_score_against_brute_force(data, distance, exact):
    fitted = psf.propensity("t ~ x + v", data, estimand="ATT")
    index, treated = logit(fitted.scores.to_numpy()), data["t"].to_numpy() == 1
    points = data[["x", "v"]].to_numpy()
    inverse = np.linalg.inv(np.cov(points.T))
    gaps = np.abs(index[:, None] - index)
    distances = gaps if distance == "logit" else cdist(points, points, "mahalanobis", VI=inverse)
    allowed = (gaps <= 0.05 * index.std(ddof=1)) & (cdist(data[["k"]], data[["k"]]) <= 1) & ~treated
    allowed &= (cdist(data[["cost"]], data[["cost"]]) <= 0.7) & (not exact or np.equal.outer(*[data["g"].tolist()] * 2))
    distances = np.where(allowed, distances, np.inf)
    options = {"distance": distance, "exact": exact, "caliper": {"logit": 0.05, "k": 1, "cost": 0.7}}

    def found(**more):
        return set(map(tuple, fitted.match(**options, **more).pairs[["row", "match"]].to_numpy()))

    nearest = {(i, j) for i in np.flatnonzero(treated) for j in np.argsort(distances[i])[:2] if allowed[i, j]}
    greedy = set()
    for i in np.flatnonzero(treated):
        if distances[i].min() < np.inf:
            greedy.add((i, j := distances[i].argmin()))
            distances[:, j] = np.inf
    assert found(neighbors=2) == nearest and found(replace=False, order="data") == greedy
    assert len(found(method="optimal")) >= len(greedy) > 20
    assert all(allowed[pair] for method in ("optimal", "full") for pair in found(method=method))


@pytest.mark.parametrize("options", [{"estimand": "ATE"}, {"estimand": "ATT"}, {"estimand": "ATT", "replace": False}])
def test_matching_is_for_the_population_when_the_arms_were_sampled_differently(options):
    rng = np.random.default_rng(0)
    x, v = rng.normal(size=(2, 200_000))
    t = rng.binomial(1, expit(0.4 * x + 0.3 * v - 1.5))
    people = pd.DataFrame({"x": x, "v": v, "t": t, "y": rng.normal(2 * x - v + t * (1 + x))})
    chance = 0.3 * expit(0.5 * v + 0.6 * x * (2 * t - 1) - 0.5 * t)
    sample = people.assign(w=1 / chance)[rng.random(len(x)) < chance]
    matched = psf.propensity("t ~ x + v", sample, weights="w").match(**options)
    estimate, error = numbers(psf.ate(matched, "y ~ t"))[0]
    assert abs(estimate - 1 - (x[t == 1].mean() if options["estimand"] == "ATT" else 0)) < 3 * error < 0.2


def test_bins_replace_every_term_of_their_column(data):
    def cells(formula, **options):
        return psf.propensity(formula, data).match(psf.Exact(**options)).weights

    expected = cells("t ~ cut(x, c(-9, 0, 9), right=FALSE) + g")
    assert_same(cells("t ~ x + I(x^2) + g", bins={"x": [0]}), expected)
    assert_same(cells("t ~ ns(x, 3)", bins={"x": [-np.inf, 0]}, exact="g"), expected)
    assert_same(cells("t ~ x + I(x^2) + factor(k) + event", bins="auto"), cells("t ~ x + k + event", bins={"x": 11}))


def test_the_report_and_methods_describe_the_match(data, tmp_path):
    result = psf.ate(design(data).match(method="optimal", caliper={"distance": 0.2, "x": 1}), "y ~ t + x")
    phrases = ("regression standardisation after optimal 1:1", "caliper of 1 in x", "clustered by matched set")
    assert all(phrase in result.methods() for phrase in phrases)
    page = result.report(tmp_path / "r.md").read_text("utf-8")
    assert "signed-rank" in page and "Observational Studies" in page
    assert result.matches().pairs.equals(design(data).match(method="optimal", caliper={"score": 0.2, "x": 1}).pairs)


def test_rosenbaums_bounds_go_in_the_direction_found(data):
    matched = design(data.assign(minus=-data["y"])).match(replace=False)
    assert_same(psf.ate(matched, "y ~ t").rosenbaum(), psf.ate(matched, "minus ~ t").rosenbaum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: design(d).match(method="optimal", replace=True), "`replace`"),
        (lambda d: design(d).match(method="optimal", order="data"), "`order`"),
        (lambda d: design(d).match(2, method="full"), "`neighbors`"),
        (lambda d: design(d).match(method="full", kernel="gaussian"), "`kernel`"),
        (lambda d: design(d).match(method="optimal", estimand="ATE"), "ATT"),
        (lambda d: psf.propensity("arm ~ x", d).match(method="full"), "multi-valued"),
        (lambda d: design(d).match(caliper={"g": 1}), "finite numbers.*exact"),
        (lambda d: design(d).match(caliper={"x": 0}), "`caliper`"),
        (lambda d: design(d).match(caliper={"agee": 1}), "no column"),
        (lambda d: design(d).match(caliper={"score": 1, "distance": 1}), "one for the distance"),
        (lambda d: psf.propensity("t ~ score", d.eval("score = x")).match(caliper={"score": 1}), "ambiguous"),
        (lambda d: design(cohort(25_000)).match(method="full", caliper=1), "100,000,000"),
        (lambda d: design(d).match(psf.Exact(bins={"g": [1]})), "finite numbers"),
        (lambda d: psf.Exact(bins={"x": "three"}), "`bins`"),
        (lambda d: design(d).match(psf.Exact(bins="auto")).pairs, "no pairs"),
        (lambda d: design(d.assign(match_set=1)).match().data, "already have"),
        (lambda d: psf.ate(design(d).match(), "y ~ t", estimators="ipw"), "`estimators`"),
        (lambda d: psf.ate(design(d).match(), "y ~ t", by="g"), "`by`.*before matching"),
        (lambda d: psf.ate(design(d).match(), "y ~ t", estimand="ATE"), "`estimand`"),
        (lambda d: psf.ate(design(d).match(), "Surv(time, status) ~ t + x"), "conditional"),
        (lambda d: psf.ate(design(d).match(), "y ~ t + x").outcome_model, "matched sample"),
        (lambda d: psf.ate(design(d).match(), "y ~ t").rosenbaum(), "1:1 without"),
        (lambda d: psf.ate(design(d).match(replace=False), "y ~ t").rosenbaum(0.5), "`gamma`"),
        (lambda d: psf.ate(design(d).match(replace=False), "y ~ t", cluster="site").rosenbaum(), "clusters"),
        (lambda d: psf.ate(design(d).match(replace=False), "Surv(time, status) ~ t").rosenbaum(), "hazard-ratio"),
    ],
)
def test_refusals(data, call, message):
    with refused(message):
        call(data)


def test_a_subgroup_that_failed_does_not_shift_the_others(data):
    data = data.assign(t=data["t"] * (data["g"] != "east"))
    found = numbers(psf.ate(design(data, by="g").match(replace=False), "y ~ t"))
    alone = [numbers(psf.ate(design(data[data["g"] == g]).match(replace=False), "y ~ t")) for g in ("north", "west")]
    assert np.isnan(found[:2]).all()
    assert_same(found[2:], np.vstack(alone))


@every_matcher
def test_a_matched_result_can_be_pickled(data, matcher):
    result = psf.ate(design(data).match(matcher), "y ~ t + x")
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_matched_rows_with_no_events(data):
    matched = design(data := data.copy()).match(replace=False, caliper=0.05)
    data["event"] = 1 * (matched.weights == 0)
    row = psf.ate(matched, "event ~ t", cluster="site").tidy().iloc[0]
    assert row["conf_low"] < row["estimate"] == 0 < row["conf_high"]


def test_adjusting_a_sample_matched_for_the_ato_tilts_it_once(data):
    matched = design(data, estimand="ATO").match(MATCHERS["coarsened"])
    rows, weights = matched.data, matched.data["match_weight"]
    model = smf.wls("y ~ t * x", rows, weights=weights).fit()
    effects = model.predict(rows.assign(t=1)) - model.predict(rows.assign(t=0))
    assert_same(numbers(psf.ate(matched, "y ~ t * x"))[0, 0], np.average(effects, weights=weights))
