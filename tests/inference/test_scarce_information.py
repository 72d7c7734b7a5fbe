"""The default interval where an arm has few rows, clusters or events."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, cohort, numbers
from scipy import stats

import psformula as psf

pytestmark = pytest.mark.filterwarnings("ignore::psformula.PsformulaWarning")


def first(result):
    return result.tidy().iloc[0]


def two_by_two(events, sizes):
    y = [np.arange(size) < count for count, size in zip(events, sizes, strict=True)]
    return pd.DataFrame({"z": np.repeat([0, 1], sizes), "y": np.concatenate(y) * 1})


def sites(seed, exposed=3):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(30), 10)
    data = pd.DataFrame({"site": site, "z": (site < exposed) * 1, "x": rng.normal(size=300)})
    return data.assign(y=data["z"] + data["x"] + rng.normal(size=30)[site] + rng.normal(size=300))


def test_a_thin_regression_has_the_hc2_error():
    data = cohort(80)
    row = first(psf.ate("t ~ x", "y ~ t + x + v", data, estimators="regression"))
    assert row["inference"] == "bell_mccaffrey"
    assert_same(row["std_error"], smf.ols("y ~ t + x + v", data).fit().HC2_se["t"])


def test_equal_clusters_give_welchs_error_for_their_means():
    data = sites(0)
    means = data.groupby(["z", "site"])["y"].mean()
    row = first(psf.ate("z ~ 1", "y ~ z", data, cluster="site", estimators="naive"))
    assert_same(row["std_error"], np.hypot(means[0].sem(), means[1].sem()))
    df = (1 / 3 + 1 / 27) ** 2 / (1 / (3**2 * 2) + 1 / (27**2 * 26))  # Imbens and Kolesár's (2016) closed form.
    assert_same(row["conf_high"] - row["estimate"], stats.t.ppf(0.975, df) * row["std_error"])
    assert_same(row["p_value"], 2 * stats.t.sf(abs(row["estimate"]) / row["std_error"], df))


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "site"}])
def test_the_correction_lies_between_the_sandwich_and_the_jackknife(z, options):
    call = partial(
        psf.ate, f"{z} ~ x + v", f"y ~ {z}", cohort(160), estimators=["regression", "ipw", "aipw"], **options
    )
    auto, plain, jackknife = (numbers(call(inference=kind)) for kind in ("auto", "sandwich", "jackknife"))
    assert_same(auto[:, 0], plain[:, 0])
    assert (plain[:, 1] < auto[:, 1]).all() and (auto[:, 1] < 1.01 * jackknife[:, 1]).all()


@pytest.mark.parametrize("inference", ["auto", "sandwich", "jackknife", "bootstrap", "bayesian_bootstrap"])
def test_one_exposed_cluster_has_no_interval(inference):
    table = psf.ate(
        "z ~ x", "y ~ z", sites(0, 1), cluster="site", inference=inference, estimators=["ipw", "aipw"]
    ).tidy()
    assert table["estimate"].notna().all() and table["note"].str.contains("only one cluster").all()
    assert table[["std_error", "conf_low", "conf_high", "p_value"]].isna().all(axis=None)


def test_the_other_levels_keep_their_intervals():
    table = psf.apo("z ~ x", "y ~ z", sites(0, 1), cluster="site", estimators="ipw").tidy()
    assert table["conf_low"].notna().tolist() == [True, False]


def test_no_events_in_an_arm_is_no_evidence():
    data = two_by_two([6, 0], [520, 130])
    risk = psf.apo("z ~ 1", "y ~ z", data, estimators="naive").tidy().iloc[1]
    assert risk["conf_low"] == 0 and risk["conf_high"] == pytest.approx(stats.beta.ppf(0.975, 0.5, 130.5), rel=0.06)
    table = psf.ate("z ~ 1", "y ~ z", data).tidy()
    assert (table["p_value"] > 0.15).all() and (table["conf_high"] > 0).all()
    assert psf.ate("z ~ 1", "y ~ z", data, estimators="ipw", reference=1).evalue()["evalue_limit"][0] == 1


def test_few_events_get_the_mover_limits_of_jeffreys_intervals():
    events, sizes = np.array([12, 9]), np.array([4000, 1000])
    risks, (low, high) = events / sizes, stats.beta.ppf([[0.025], [0.975]], events + 0.5, sizes - events + 0.5)
    row = first(psf.ate("z ~ 1", "y ~ z", two_by_two(events, sizes), estimators="naive"))
    below, above = np.hypot(risks[1] - low[1], high[0] - risks[0]), np.hypot(high[1] - risks[1], risks[0] - low[0])
    assert row["inference"] == "mover"
    assert_same([row["estimate"] - row["conf_low"], row["conf_high"] - row["estimate"]], [below, above], 0.003)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
@pytest.mark.parametrize("seed", range(3))
def test_p_values_limits_and_evalues_of_few_events_agree(scale, seed):
    data = cohort(600, seed).assign(y=lambda d: (d["y"] > d["y"].quantile(0.9)) * 1)
    call = partial(psf.ate, "t ~ x", "y ~ t", data, estimators="ipw", scale=scale)
    row, null = first(call()), float(scale != "difference")
    at_p = first(call(conf_level=1 - row["p_value"]))
    assert row["inference"].endswith("mover")
    assert min(abs(at_p["conf_low"] - null), abs(at_p["conf_high"] - null)) < 1e-6
    assert (call().evalue()["evalue_limit"][0] > 1) == (row["p_value"] < 0.05)


def test_limits_mirror_when_the_event_is_the_common_value():
    data = cohort(600).assign(y=lambda d: (d["y"] > d["y"].quantile(0.97)) * 1)
    rare, common = (
        psf.ate("t ~ x", "y ~ t", data, event=event).tidy().query("estimator != 'ipw_ht'") for event in (1, 0)
    )
    assert_same(rare["conf_low"], -common["conf_high"], 1e-5)


@pytest.mark.parametrize("inference", ["auto", "sandwich", "jackknife", "naive"])
def test_limits_of_a_risk_stay_within_0_and_1(inference):
    table = psf.apo("z ~ 1", "y ~ z", two_by_two([1, 39], [40, 40]), inference=inference).tidy()
    assert table["conf_low"].min() >= 0 and table["conf_high"].max() <= 1


def revenue(n, rng):
    z = rng.random(n) < 0.1
    return pd.DataFrame({"z": z, "y": (rng.random(n) < 0.04) * rng.lognormal(0, 1.3, n) * (1 + z)})


def test_a_skewed_outcome_with_a_real_effect_is_covered():
    call = partial(psf.ate, "z ~ 1", "y ~ z", estimators="naive")
    analyses = {kind: partial(call, inference=kind) for kind in ("auto", "sandwich")}
    study = psf.simulate(revenue, analyses, truth=0.04 * np.exp(1.3**2 / 2), n=5000, replicates=300, seed=1)
    coverage = study.tidy().set_index("analysis")["coverage"]
    assert 0.92 < coverage["auto"] < 0.99 and coverage["sandwich"] < 0.88


def test_skewed_limits_follow_the_outcomes_units():
    data = revenue(3000, np.random.default_rng(0))
    limits = [
        psf.ate("z ~ 1", "y ~ z", data.assign(y=y)).tidy()[["conf_low", "conf_high"]].to_numpy()
        for y in (data["y"], 7 - 100 * data["y"])
    ]
    assert_same(-100 * limits[0][:, ::-1], limits[1], 1e-6)


@pytest.mark.parametrize(("rows", "events"), [(300, 25), (100, 40)])
def test_rounding_does_not_choose_the_interval_of_a_count_that_is_just_enough(rows, events):
    data = cohort(rows + 400).assign(t=np.repeat([1, 0], [rows, 400]))
    data["event"] = np.r_[np.arange(rows) < events, np.arange(400) < 150]
    for seed in range(8):
        shuffled = data.sample(frac=1, random_state=seed).assign(w=0.1 * (seed + 1))
        result = psf.ate("t ~ x", "event ~ t", shuffled, weights="w", estimators="naive")
        assert result.tidy()["inference"].item() == "sandwich"


@pytest.mark.parametrize(("n", "exposed"), [(1200, 0.04), (20_000, 0.015)])
def test_matching_has_much_the_same_error_when_each_row_is_called_a_cluster(n, exposed):
    """With a rare exposure the strata behind the clustered error hold two or three exposed rows each."""

    def errors(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=n)
        data = pd.DataFrame({"x": x, "z": rng.random(n) < exposed * np.exp(x / 3), "y": rng.normal(x), "row": range(n)})
        return [numbers(psf.ate("z ~ x", "y ~ z", data, estimators="matching", cluster=c))[0, 1] for c in (None, "row")]

    by_rows, by_clusters = np.mean([errors(seed) for seed in range(6)], axis=0)
    assert by_clusters == pytest.approx(by_rows, rel=0.1)
