"""Rows that no interval can mend are marked, and sound ones are not."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort
from scipy.special import expit

import psformula as psf

pytestmark = pytest.mark.filterwarnings("ignore::psformula.PsformulaWarning")


def marked(result):
    return set(result.tidy().query("marked")["estimator"])


def few_like_the_treated(n=4000):
    """Every treated row has its like among the controls, and most controls have none among the treated."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random(n) < 0.2, rng.normal(size=n), rng.normal(-4, 1, n))
    z = rng.binomial(1, expit(1.2 * x - 2))
    return pd.DataFrame({"x": x, "z": z, "y": z + x + rng.normal(size=n)})


def test_poor_overlap_marks_every_row_about_that_population():
    result = psf.ate("z ~ x", "y ~ z", few_like_the_treated())
    assert set(result.tidy()["estimator"]) - marked(result) == {"naive", "ps_regression", "g_estimation"}
    assert 'Prefer estimand="ATT" or estimand="ATO"' in result.tidy().set_index("estimator")["note"]["tmle"]
    assert not marked(psf.ate("z ~ x", "y ~ z", few_like_the_treated(), estimand="ATT"))


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
@pytest.mark.parametrize("seed", range(3))
def test_sound_data_are_not_marked(z, seed):
    assert not marked(psf.ate(f"{z} ~ x + v + g", f"y ~ {z}", cohort(1000, seed)))


def test_an_average_that_the_outcome_cannot_have_is_marked():
    data = cohort().assign(y=lambda d: 1e6 + d["y"])
    assert marked(psf.ate("t ~ x + v", "y ~ t", data)) == {"ipw_ht"}


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (lambda rng, x: rng.poisson(np.exp(0.8 + 0.2 * x)), "is skewed"),
        (lambda rng, x: rng.uniform(-2, 2, len(x)), "tails"),
        (lambda rng, x: rng.normal(0, np.exp(0.15 * x)), "varies more"),
    ],
)
def test_rows_that_need_a_normal_dose_are_marked_when_it_is_not(noise, words):
    data = cohort(2000)
    data["dose"] = 0.1 * data["x"] + noise(np.random.default_rng(1), data["x"])
    result = psf.ate("dose ~ x", "y ~ dose", data, exposure="continuous")
    assert {"ipw", "aipw"} <= marked(result) and not marked(result) & {"regression", "ps_regression", "g_estimation"}
    assert words in str(result)


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
def test_scores_that_have_seen_the_exposure_are_marked(z):
    data = cohort(1500)
    honest = psf.propensity(f"{z} ~ x + v + g", data).scores
    seen = pd.get_dummies(data[z]) if z == "arm" else data[z]
    results = [psf.ate(f"{z} ~ x", f"y ~ {z}", data, scores=s) for s in (honest, 0.4 * seen + 0.6 * honest)]
    assert not marked(results[0])
    assert {"ps_regression", "stratification", "ipw", "aipw"} <= marked(results[1]) and "naive" not in marked(
        results[1]
    )


def test_no_square_is_advised_for_a_binary_variable():
    data = cohort(1000).assign(b=lambda d: (d["x"] + d["t"] > 1) * 1)
    with pytest.warns(psf.PsformulaWarning, match="b keeps .* try its interactions"):
        psf.ate("t ~ b", "y ~ t", data, scores=0.45, estimators="ipw")


def test_tidy_gives_the_rows_and_averages_behind_each_estimate():
    data = cohort()
    result = psf.ate("t ~ x", "y ~ t", data, estimand="ATT")
    table = result.tidy().set_index("estimator")
    averages = psf.apo("t ~ x", "y ~ t", data, estimand="ATT").tidy().pivot(index="estimator", columns="level")
    assert_same(table.loc[averages.index, ["apo_reference", "apo_level"]], averages["estimate"])
    assert np.isnan(table["apo_level"]["g_estimation"])
    assert table["n"]["ipw"] == 500 and table["n"]["matching"] == (result.weights("matching") > 0).sum() < 500
    assert psf.ate("dose ~ x", "y ~ dose", data).tidy()["apo_level"].isna().all()
