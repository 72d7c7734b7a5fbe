"""Matching and stratification against brute force."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, fit, numbers, refused
from scipy.spatial.distance import cdist
from scipy.special import logit

import psformula as psf


def distances(data, terms, distance):
    """All of them, between rows, and their standard deviation."""
    if distance == "mahalanobis":
        x = data[terms.split(" + ")].to_numpy(float)
        return cdist(x, x, "mahalanobis", VI=np.linalg.inv(np.cov(x.T))), 1
    score = psf.propensity(f"t ~ {terms}", data).scores.to_numpy()
    points = logit(score) if distance == "logit" else score
    return np.abs(points[:, None] - points), points.std(ddof=1)


def effect(data, shares, estimand):
    """From each row's weights on the others."""
    t, y = data["t"].to_numpy(), data["y"].to_numpy()
    rows = {"ATE": t >= 0, "ATT": t == 1, "ATC": t == 0}[estimand] & (shares.sum(axis=1) > 0)
    return np.mean((2 * t[rows] - 1) * (y[rows] - shares[rows] @ y / shares[rows].sum(axis=1)))


@pytest.mark.parametrize("terms", ["x + v", "k + w + event"])
@pytest.mark.parametrize("distance", ["score", "logit", "mahalanobis"])
@pytest.mark.parametrize(
    ("estimand", "neighbors", "caliper", "exact"),
    [("ATE", 1, None, None), ("ATT", 4, 0.1, None), ("ATC", 2, None, "site")],
)
def test_with_replacement(data, terms, distance, estimand, neighbors, caliper, exact):
    apart, spread = distances(data, terms, distance)
    t, site = data["t"].to_numpy(), data["site"].to_numpy()
    apart[(t[:, None] == t) | (apart > (caliper or np.inf) * spread) | ((site[:, None] != site) & bool(exact))] = np.inf
    chosen = np.isfinite(apart) & (apart <= np.sort(apart)[:, [neighbors - 1]] + 1e-11)
    estimator = psf.Matching(neighbors, caliper=caliper, distance=distance, exact=exact)
    result = psf.ate(f"t ~ {terms}", "y ~ t", data, estimators=estimator, estimand=estimand)
    assert_same(numbers(result)[0, 0], effect(data, chosen, estimand))
    weights, pairs = result.weights("matching"), result.matches().pairs
    means = [np.average(data["y"][t == z], weights=weights[t == z]) for z in (0, 1)]
    assert_same(means[1] - means[0], numbers(result)[0, 0])
    assert chosen[pairs["row"], pairs["match"]].all() and len(pairs) == chosen[pairs["row"].unique()].sum()
    assert_same(pairs["distance"], apart[pairs["row"], pairs["match"]], 1e-6)


def test_mahalanobis_matching_in_many_dimensions(data):
    rng, names = np.random.default_rng(0), [f"u{k}" for k in range(12)]
    data = data.join(pd.DataFrame(rng.binomial(1, 0.3, (len(data), 12)), columns=names))
    apart, t = distances(data, " + ".join(names), "mahalanobis")[0], data["t"].to_numpy()
    apart[t[:, None] == t] = np.inf
    found = fit(data, f"t ~ {' + '.join(names)}", estimators=psf.Matching(2, distance="mahalanobis"))
    assert_same(found[0, 0], effect(data, apart <= np.sort(apart)[:, [1]] + 1e-11, "ATE"))


@pytest.mark.parametrize("distance", ["score", "mahalanobis"])
@pytest.mark.parametrize(("neighbors", "caliper", "exact"), [(1, None, None), (2, 0.2, None), (1, None, "g")])
def test_without_replacement(data, distance, neighbors, caliper, exact):
    design = psf.propensity("t ~ x + v", data)
    apart, spread = distances(data, "x + v", distance)
    g = data["g"].to_numpy()
    apart[:, data["t"] == 1] = np.inf
    apart[(apart > (caliper or np.inf) * spread) | ((g[:, None] != g) & bool(exact))] = np.inf
    expected = set()
    for row in list(design.scores[data["t"] == 1].sort_values(ascending=False).index) * neighbors:
        if np.isfinite(apart[row]).any():
            expected.add((row, nearest := apart[row].argmin()))
            apart[:, nearest] = np.inf
    pairs = design.match(neighbors, replace=False, caliper=caliper, distance=distance, exact=exact).pairs
    assert set(zip(pairs["row"], pairs["match"], strict=True)) == expected


@pytest.mark.parametrize("kernel", ["epanechnikov", "gaussian"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_kernels(data, kernel, estimand):
    apart, spread = distances(data, "x + v", "score")
    u, t = apart / (0.15 * spread), data["t"].to_numpy()
    shares = (np.exp(-(u**2) / 2) if kernel == "gaussian" else np.maximum(1 - u**2, 0)) * (t[:, None] != t)
    estimator = psf.Matching(kernel=kernel, bandwidth=0.15)
    row = psf.ate("t ~ x + v", "y ~ t", data, estimators=estimator, estimand=estimand, draws=100, seed=1).tidy().iloc[0]
    assert_same(row["estimate"], effect(data, shares, estimand), 1e-6)
    assert row["inference"] == "bootstrap"
    assert row["std_error"] == pytest.approx(
        fit(data, "t ~ x + v", estimators="ipw", estimand=estimand)[0, 1], rel=0.25
    )


def test_several_levels_match_on_each_levels_own_score(data):
    scores, y = psf.propensity("arm ~ x + v", data).scores, data["y"].to_numpy()
    for focal in (None, "b"):
        rows, expected = data["arm"].eq(focal) | (focal is None), []
        for level, score in scores.items():
            score = (score if focal is None else score / (score + scores[focal])).to_numpy()
            pool = np.flatnonzero(data["arm"] == level)
            imputed = y if level == focal else y[pool[np.abs(score[:, None] - score[pool]).argmin(axis=1)]]
            expected.append(imputed[rows].mean())
        result = psf.apo(
            "arm ~ x + v", "y ~ arm", data, estimators="matching", estimand="ATT" if focal else "ATE", focal=focal
        )
        assert_same(numbers(result)[:, 0], expected)


@pytest.mark.parametrize("terms", ["x + v", "k"])
def test_a_curve_matches_on_dose_and_score(data, terms):
    expected_dose = psf.propensity(f"dose ~ {terms}", data).scores
    b, dose = (column.to_numpy() / column.std() for column in (expected_dose, data["dose"]))
    table = psf.apo(f"dose ~ {terms}", "y ~ dose", data, at=[-1, 0.3], estimators="matching").tidy()
    for row in table.itertuples():
        nearest = ((b[:, None] - b) ** 2 + (dose - row.level / data["dose"].std()) ** 2).argmin(axis=1)
        assert_same(row.estimate, data["y"].to_numpy()[nearest].mean())
        assert np.isnan(row.conf_low) and "no valid one is known" in row.note


def test_each_treated_row_gets_its_own_k_controls():
    data = cohort(1000).query("t == 0 or k == 1")
    matched = psf.propensity("t ~ x + v", data).match(3, replace=False)
    assert matched.pairs["match"].is_unique and (matched.pairs.groupby("row").size() == 3).all()
    assert set(matched.pairs["row"]) == set(data.index[data["t"] == 1])
    pd.testing.assert_frame_equal(matched.data[data.columns], data[matched.weights > 0])
    assert len(matched.data) == 4 * data["t"].sum()


def test_a_caliper_states_its_width_and_unmatched_rows_restrict_the_estimand(data):
    estimator = psf.Matching(caliper=0.005, distance="logit")
    with pytest.warns(psf.PsformulaWarning, match="went unmatched"):
        result = psf.ate("t ~ x + v", "y ~ t", data, estimand="ATT", estimators=estimator)
    width, row, pairs = 0.005 * logit(result.scores).std(), result.tidy().iloc[0], result.matches().pairs
    assert f"SD of the logit of the score, a width of {width:.4g}" in row["note"] and pairs["distance"].max() <= width
    assert row["estimand"] == "ATT (restricted)" and f"{data['t'].sum() - pairs['row'].nunique()} of" in row["note"]
    with refused("Too few rows can be matched"):
        psf.propensity("t ~ x + v", data).match(caliper=1e-9)


def test_matching_that_keeps_everyone_warns(data):
    equal = data.groupby("t").head(150)
    with pytest.warns(psf.PsformulaWarning, match="adjusted nothing"):
        psf.ate("t ~ x", "y ~ t", equal, estimand="ATT", estimators=psf.Matching(replace=False))


@pytest.mark.parametrize(
    "estimator",
    [
        psf.Matching(),
        psf.Matching(replace=False),
        psf.Matching(distance="mahalanobis"),
        psf.Matching(kernel="gaussian"),
    ],
)
@pytest.mark.parametrize("terms", ["x + v", "event + g"])
def test_memory_is_linear_in_the_rows_even_with_ties(estimator, terms):
    data = cohort(12_000)
    fit(data.head(200), estimators=estimator, estimand="ATT", draws=2)  # Imports and one-off allocations.
    tracemalloc.start()
    fit(data, f"t ~ {terms}", estimators=estimator, estimand="ATT", draws=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(data)


def test_with_a_saturated_score_every_method_is_exact_stratification(data):
    cells = data.groupby(["g", "event", "t"])["y"].mean().unstack()
    expected = np.average(cells[1] - cells[0], weights=data.groupby(["g", "event"]).size())
    names = ["exact", "stratification", "matching", "ipw", "aipw", "regression", "bang_robins"]
    found = fit(data, "t ~ g * event", estimators=names)
    assert_same(found[:, 0], [expected] * len(names))
    assert_same(found[[1, 3, 4, 5, 6], 1], [found[0, 1]] * 5)


def test_exact_counts_the_rows_in_incomplete_cells(data):
    complete = data.groupby("site")["t"].transform("nunique") == 2
    result = psf.ate("t ~ factor(site)", "y ~ t", data, estimators="exact", inference="sandwich")
    assert_same(numbers(result), fit(data[complete], "t ~ factor(site)", estimators="exact"))
    row, strata = result.tidy().iloc[0], result.strata("exact")
    assert row["estimand"] == "ATE (restricted)" and f"{(~complete).sum()} rows" in row["note"]
    assert strata["n"].sum() == len(data) and strata["cell"][0] == "site = 0"


@pytest.mark.parametrize("count", [None, 5, 400])
@pytest.mark.parametrize("scores", [None, "edge"])
def test_strata_hold_every_row_and_both_arms(data, count, scores):
    data = data.assign(edge=np.where((data["t"] == 0) & (data["k"] == 1), 0, data["k"] / 10))
    result = psf.ate("t ~ x", "y ~ t", data, estimators=psf.Stratification(count), estimand="ATT", scores=scores)
    strata = result.strata()
    assert strata["n"].sum() == len(data) and strata["n"].min() >= 2
    assert_same(numbers(result)[0, 0], (strata["share"] * strata["mean"] * (2 * strata["level"] - 1)).sum())
    assert f"{strata['stratum'].max()} strata" in result.methods()


def test_the_2016_error_gives_way_only_where_the_contrasts_variance_is_negative():
    def row(data, **options):
        return psf.ate("z ~ u1 + u2 + u3 + u4", "y ~ z", data, estimators="matching", **options).tidy().iloc[0]

    gave_way = []
    for seed in range(40):
        data = psf.datasets.kang_schafer(60, seed)
        adjusted, known = row(data, inference="sandwich"), row(data, inference="naive")
        gave_way.append("negative variance" in adjusted["note"])
        assert (
            adjusted["std_error"] == known["std_error"]
            if gave_way[-1]
            else 0 < adjusted["std_error"] < known["std_error"]
        )
    assert 0 < sum(gave_way) < 20
