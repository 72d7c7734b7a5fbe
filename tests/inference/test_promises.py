"""Limits that are in order and agree with their p-value, their degrees of freedom, and tests that keep their size."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, by_estimator, cohort, errors_from, numbers
from scipy import stats
from scipy.special import expit
from statsmodels.stats.oneway import anova_generic

import psformula as psf

pytestmark = pytest.mark.filterwarnings("ignore::psformula.PsformulaWarning")


def awkward_call(rng):
    """Few or skewed data, with a covariate that makes models extrapolate."""
    n = rng.choice([25, 60, 400])
    data = pd.DataFrame({"x": rng.lognormal(0, 1.5, n), "site": rng.integers(rng.choice([4, 30]), size=n)})
    data["z"] = rng.random(n) < expit(0.4 * np.log(data["x"]) - 0.5)
    happens = rng.random(n) < rng.choice([0.08, 0.4])
    data["y"] = happens * (rng.lognormal(3, 1.2, n) if rng.random() < 0.5 else 1.0)
    options = {"scale": rng.choice(["difference", "ratio"]), "conf_level": rng.choice([0.5, 0.9, 0.95]), "seed": 1}
    options["inference"] = rng.choice(["auto", "auto", "auto", "bootstrap", "jackknife"])
    options |= {"draws": 99} if options["inference"] == "bootstrap" else {}
    options |= {"cluster": "site"} if rng.random() < 0.3 else {}
    if rng.random() < 0.3:
        data["x"], options["missing"] = data["x"].mask(rng.random(n) < 0.2), psf.Impute(2)
    return partial(psf.ate, "z ~ x", "y ~ z", data, **options)


@pytest.mark.parametrize("seed", range(6))
def test_limits_hold_the_estimate_and_agree_with_the_p_value(seed):
    rng, checked = np.random.default_rng(seed), 0
    for call in (awkward_call(rng) for _ in range(10)):
        try:
            rows = call().tidy().dropna(subset=["conf_low", "p_value"])
        except psf.PsformulaError:
            continue
        null, alpha = float(call.keywords["scale"] == "ratio"), 1 - call.keywords["conf_level"]
        assert (rows["conf_low"].le(rows["estimate"]) & rows["estimate"].le(rows["conf_high"])).all(), call.keywords
        rows = rows[~np.isclose(rows["p_value"], alpha, atol=1e-6)]
        assert ((rows["conf_low"] > null) | (rows["conf_high"] < null)).equals(rows["p_value"] < alpha), call.keywords
        checked += len(rows)
    assert checked > 30


def test_df_is_that_of_the_limits_and_is_printed_when_it_matters():
    few = psf.ate("t ~ x", "y ~ t", cohort().assign(site=lambda d: d["site"] % 8), cluster="site")
    rows = few.tidy()
    assert_same((rows["conf_high"] - rows["estimate"]) / rows["std_error"], stats.t.ppf(0.975, rows["df"]))
    many = psf.ate("t ~ x", "y ~ t", cohort(3000))
    assert " df " in str(few) and " df " not in str(many) and many.tidy()["df"].isna().all()


def test_imputation_leaves_a_few_degrees_of_freedom():
    data = cohort().assign(site=lambda d: d["site"] % 4, y=lambda d: d["y"].mask(d["k"] < 4))
    assert psf.ate("t ~ x", "y ~ t", data, cluster="site", missing=psf.Impute(5), seed=1).tidy()["df"].min() > 1.5


def test_a_surveys_subgroup_has_the_degrees_of_freedom_of_its_own_strata():
    """R's survey package counts the clusters less the strata that hold its rows."""
    data = cohort(3000).assign(stratum=lambda d: d["site"] // 2, part=lambda d: d["site"] < 8)
    options = {"cluster": "site", "survey_strata": "stratum", "by": "part", "inference": "sandwich"}
    assert list(psf.ate("t ~ x", "y ~ t", data, estimators="ipw", **options).tidy()["df"]) == [26, 4]


def test_with_a_term_for_each_cluster_only_those_count_in_which_the_exposure_varies():
    data = cohort(1200).assign(site=np.arange(1200) // 20)
    data["t"] = np.where(data["site"] < 5, data.index % 2, data["site"] % 2)
    result = psf.ate("t ~ 1", "y ~ t + factor(site)", data, cluster="site", estimators="regression")
    assert result.tidy()["df"].item() == pytest.approx(4)


def test_scores_as_covariates_are_no_wider_than_weights_when_whole_clusters_are_exposed():
    data = cohort(1500).assign(t=lambda d: d["site"] < 3)
    errors = by_estimator(psf.ate("t ~ x + v", "y ~ t", data, cluster="site"))["std_error"]
    assert errors[["bang_robins", "ps_regression"]].max() < 2 * errors["aipw"]


def test_heterogeneity_of_small_independent_subgroups_is_welchs_test():
    rows = psf.ate("t ~ 1", "y ~ t", cohort(90), by="g", estimators="naive")
    table = rows.tidy()
    sizes = table["df"].to_numpy() + 1
    expected = anova_generic(table["estimate"].to_numpy(), table["std_error"].to_numpy() ** 2 * sizes, sizes)
    assert rows.heterogeneity()["p_value"].item() == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("options", [{"estimators": "ipw"}, {"estimators": psf.Matching(caliper=0.05)}])
def test_heterogeneity_keeps_its_size_with_few_shared_clusters(options):
    def p_value(seed):
        data = cohort(600, seed).assign(site=lambda d: d["site"] % 10, y=lambda d: d["x"] + d["v"] + np.sin(d["site"]))
        return psf.ate("t ~ x", "y ~ t", data, by="k", cluster="site", **options).heterogeneity()["p_value"].item()

    p_values = np.array(list(map(p_value, range(60))))
    assert np.isfinite(p_values).all() and (p_values < 0.05).sum() <= 6


def skewed_dose(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    dose = rng.lognormal(0.15 * x, 0.5)
    return pd.DataFrame({"x": x, "dose": dose, "y": rng.normal(0.5 * dose + 3 * x)})


def test_a_dose_that_is_not_normal_gets_a_primary_row_without_a_density_whatever_the_outcome():
    data = skewed_dose()
    result = psf.ate("dose ~ x", "y ~ dose", data)
    assert (
        result.primary == psf.ate("dose ~ x", "y ~ dose", data.assign(y=data.index % 7)).primary == "entropy_balancing"
    )
    assert not by_estimator(result)["marked"]["entropy_balancing"] and by_estimator(result)["marked"]["aipw"]
    assert errors_from(0.5, result)["entropy_balancing"] < 3 and "hirano_imbens" not in by_estimator(result).index
    assert psf.ate("dose ~ x", "y ~ dose", cohort()).primary == "aipw"


def test_the_error_of_a_balanced_dose_is_near_the_jackknifes():
    call = partial(psf.ate, "dose ~ x", "y ~ dose", skewed_dose(1500), estimators="entropy_balancing")
    assert_same(numbers(call(inference="sandwich")), numbers(call(inference="jackknife")), rtol=0.1)


def test_scores_that_are_too_high_throughout_are_marked():
    data = cohort(3000)
    scores = psf.propensity("t ~ x + v", data).scores
    call = partial(psf.ate, "t ~ x + v", "y ~ t", data, estimators="ipw_ht")
    assert "too high on average" in call(scores=expit(np.log(scores / (1 - scores)) + 0.6)).tidy()["note"].item()
    assert not call(scores=scores).tidy()["marked"].item()


@pytest.mark.parametrize("z", ["t", "dose"])
def test_unequal_sampling_weights_are_not_poor_overlap(z):
    data = cohort(3000).assign(w=lambda d: np.where(d["site"] < 8, 20, 1))
    assert not psf.ate(f"{z} ~ x + v", f"y ~ {z}", data, weights="w", estimators="aipw").tidy()["marked"].any()


def test_an_outlier_with_most_of_the_weight_marks_only_the_rows_that_divide_by_the_score():
    data = cohort(3000)
    data.loc[data.index[data["t"] == 0][0], "x"] = 16
    table = by_estimator(psf.ate("t ~ x + v + g", "y ~ t", data))
    assert table["marked"][["ipw", "aipw"]].all() and not table["marked"][["regression", "stratification"]].any()
    assert not table["df"]["stratification"] < 30


def test_a_normal_dose_that_whole_clusters_share_is_not_called_skewed():
    def is_marked(seed):
        data = cohort(2000, seed).assign(dose=lambda d: np.random.default_rng(seed).normal(size=60)[d["site"]])
        return psf.ate("dose ~ x", "y ~ dose", data, cluster="site", estimators="ipw").tidy()["marked"].item()

    assert sum(map(is_marked, range(20))) <= 1


def test_a_balanced_dose_allows_for_an_effect_that_varies():
    data = skewed_dose(20_000).assign(y=lambda d: d["y"] + 0.5 * d["dose"] * d["x"])
    result = psf.ate("dose ~ x", "y ~ dose", data, estimators=["entropy_balancing", "matching"])
    assert errors_from(0.5 + 0.5 * data["x"].mean(), result)["entropy_balancing"] < 3
    assert result["matching"]["estimand"] == "ATE (if constant)"


def test_a_balanced_dose_takes_whole_weights_as_repeated_rows():
    data = skewed_dose(600).assign(w=lambda d: 1 + d.index % 3)
    call = partial(psf.ate, "dose ~ x", "y ~ dose", estimators="entropy_balancing")
    assert_same(numbers(call(data, weights="w"))[:, 0], numbers(call(data.loc[data.index.repeat(data["w"])]))[:, 0])


def test_with_shared_clusters_heterogeneity_is_hotellings_test():
    data = cohort(3000).assign(site=lambda d: d["site"] % 12)
    test = psf.ate(
        "t ~ x", "y ~ t", data, by="g", cluster="site", estimators="ipw", inference="sandwich"
    ).heterogeneity()
    assert test["p_value"].item() == pytest.approx(stats.f.sf(test["statistic"].item() * 10 / 22, 2, 10))


@pytest.mark.parametrize(("slope", "is_poor"), [(0, False), (2, True)])
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_oversampling_an_arm_neither_makes_nor_hides_poor_overlap(slope, is_poor, estimand):
    data = cohort(3000).assign(t=lambda d: np.random.default_rng(0).random(3000) < expit(slope * d["x"]))
    result = psf.ate("t ~ x", "y ~ t", data.assign(w=np.where(data["t"], 1, 8)), weights="w", estimand=estimand)
    assert result["aipw"]["marked"] == is_poor


def test_the_primary_row_of_a_skewed_dose_suits_the_outcome_formula():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 20_000)})
    data["dose"] = 0.2 * data["x"] + np.exp(0.3 * data["x"]) * rng.normal(size=20_000)
    data["y"] = rng.normal(data["dose"] * (1 + data["x"]) + data["x"] ** 2)
    data["bent"], data["count"] = (
        data["y"] - data["dose"] * data["x"],
        rng.poisson(np.exp(0.2 * data["dose"] + data["x"])),
    )
    for outcome, options, truth, primary in (
        ("bent ~ dose + x + I(x^2)", {}, 1, "entropy_balancing"),
        ("y ~ (dose + I(dose^2)) * x + I(x^2)", {}, 1 + data["x"].mean(), "g_estimation"),
        ("count ~ dose", {"family": "poisson", "scale": "ratio"}, np.exp(0.2), "regression"),
    ):
        result = psf.ate("dose ~ x", outcome, data, **options)
        assert result.primary == primary and errors_from(truth, result, bool(options))[primary] < 3
