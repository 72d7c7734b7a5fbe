"""Events per unit of person-time, and offsets that are not person-time."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, cohort, fit, numbers, refused

import psformula as psf

RATE = "events ~ {} + offset(log(years))"


def followed(n=800, seed=0):
    """Each unit or level of an exposure raises the rate by half, and shortens the follow-up, which x lengthens."""
    data, rng = cohort(n, seed), np.random.default_rng([seed, 1])
    return data.assign(level=data["arm"].map({"a": 0, "b": 1, "c": 2}), luck=rng.uniform(0.5, 1.5, n))


def exposed_to(z, data):
    amount, rng = data["level" if z == "arm" else z], np.random.default_rng(2)
    years = data["luck"] * np.exp(0.3 * data["x"] - 0.4 * amount)
    return data.assign(years=years, events=rng.poisson(years * np.exp(0.4 * data["x"]) * 1.5**amount))


@pytest.mark.parametrize(("z", "at"), [("t", [0, 1]), ("arm", ["a", "c"]), ("dose", [0, 1])])
def test_every_row_estimates_the_rate(z, at):
    """Person-time tilts a standard normal x by 0.3, so the rate at no exposure is exp(0.4 * 0.3 + 0.4² / 2)."""
    data = exposed_to(z, followed(20_000))
    table = psf.apo(f"{z} ~ x + v + g", RATE.format(z), data, at=at).tidy().query("estimator != 'hirano_imbens'")
    truth = np.exp(0.2) * 1.5 ** table["level"].map({0: 0, 1: 1, "a": 0, "c": 2})
    close = (table["estimate"] - truth).abs() < 3.5 * table["std_error"].fillna(0.03) + 0.01
    assert close[table["estimator"] != "naive"].all() and not close.all()
    assert {"ipw", "aipw", "matching", "stratification", "regression", "ps_regression"} < set(table["estimator"])


@pytest.mark.parametrize("z", ["t", "dose"])
def test_rows_equal_poisson_regressions(z):
    data = exposed_to(z, followed())
    result = psf.ate(f"{z} ~ x", RATE.format(f"{z} + v"), data, scale="ratio", inference="naive")

    def poisson(terms, weights=None, **options):
        model = smf.glm(
            f"events ~ {terms}", data, family=sm.families.Poisson(), exposure=data["years"], var_weights=weights
        )
        return model.fit(tol=1e-13, **options)

    models = {
        "naive": poisson(z),
        "regression": poisson(f"{z} + v"),
        "ipw": poisson(z, result.weights(), cov_type="HC0"),
    }
    table = result.tidy().set_index("estimator")
    for name, model in models.items():
        assert_same(
            table.loc[name, ["estimate", "std_error"]].astype(float), [np.exp(model.params[z]), model.bse[z]], 1e-6
        )
    assert_same(result.outcome_model.predict(data), models["regression"].fittedvalues, 1e-6)
    assert "Rate ratio for events, per unit of years" in str(result) and "g_estimation" not in table.index


@pytest.mark.parametrize("name", ["matching", "stratification", "entropy_balancing", "ipw_ht"])
def test_a_row_with_weights_is_weighted_events_over_weighted_time(name):
    data = exposed_to("t", followed())
    result = psf.apo("t ~ x", RATE.format("t"), data, estimators=name)
    totals = data[["events", "years"]].mul(result.weights(name), axis=0).groupby(data["t"]).sum()
    assert_same(numbers(result)[:, 0], totals["events"] / totals["years"])


def test_equal_times_give_the_errors_of_counts():
    data = exposed_to("t", followed()).assign(years=4.0)
    counts = psf.ate("t ~ x", "events ~ t", data, family="poisson", inference="sandwich").tidy()
    assert_same(
        4 * fit(data, "t ~ x", RATE.format("t")), counts.query("estimator != 'g_estimation'").iloc[:, 5:7], 1e-6
    )


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
def test_the_bootstrap_of_rates_agrees_with_the_sandwich(z):
    data, formulas = exposed_to(z, followed(1000)), (f"{z} ~ x", RATE.format(z))
    ratios = fit(data, *formulas, inference="bayesian_bootstrap", draws=200, seed=1) / fit(data, *formulas)
    assert np.abs(ratios - 1).max() < 0.25


def test_every_way_to_write_the_time():
    data = exposed_to("t", followed()).assign(log_years=lambda d: np.log(d["years"]))
    expected = fit(data, outcome=RATE.format("t"))
    assert_same(fit(data, outcome="events ~ offset(np.log(years)) + t"), expected)
    assert_same(fit(data, outcome="events ~ t + offset(log_years)", family="poisson"), expected)
    assert_same(
        fit(data, outcome="events ~ t + offset(log(years)) + offset(log(0 * k + 0.001))"), 1000 * expected, 1e-6
    )
    with refused("depends on the family"):
        psf.ate("t ~ x", "events ~ t + offset(log_years)", data)
    with refused("person-time in every row.*1 row"):
        psf.ate("t ~ x", RATE.format("t"), data.assign(years=data["years"].where(data.index > 0, 0)))
    with refused("is a rate"):
        psf.ate("t ~ x", "event ~ t + offset(log(years))", data, scale="odds_ratio")


def test_an_offset_that_is_no_time_reaches_each_row_or_leaves_it_out(data):
    result = psf.ate("t ~ x", "y ~ t + offset(cost)", data)
    assert "ipw" not in set(result.tidy()["estimator"]) and "no outcome model to hold the offset" in str(
        result
    ).replace("\n    ", " ")
    assert_same(numbers(result)[0, 0], fit(data, "t ~ x", "I(y - cost) ~ t", estimators="regression")[0, 0])
    with refused("hold the offset"):
        psf.ate("t ~ x", "y ~ t + offset(cost)", data, estimators="ipw")
