"""Each estimator against its definition, computed with statsmodels, and against known truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, cohort, fit, numbers, refused
from scipy.special import expit
from scipy.stats import norm

import psformula as psf

links = sm.families.links


def standardised(model, data, **values):
    return model.predict(data.assign(**values)).mean()


@pytest.mark.parametrize(
    ("link", "reference"), [("logit", links.Logit), ("probit", links.Probit), ("cloglog", links.CLogLog)]
)
def test_scores_are_maximum_likelihood_and_ipw_is_its_formula(data, link, reference):
    model = smf.glm("t ~ x + g", data, family=sm.families.Binomial(reference())).fit(tol=1e-13)
    result = psf.ate("t ~ I(x * 1e6) + g", "y ~ t", data, link=link, estimators=["ipw", "ipw_ht"])
    assert_same(result.scores, model.fittedvalues, 1e-6)
    treated, untreated = data["t"] / result.scores, (1 - data["t"]) / (1 - result.scores)
    assert_same(result.weights(), treated + untreated)
    normalised = np.average(data["y"], weights=treated) - np.average(data["y"], weights=untreated)
    assert_same(numbers(result)[:, 0], [normalised, ((treated - untreated) * data["y"]).mean()])


@pytest.mark.parametrize(
    ("y", "family", "reference"),
    [
        ("y", "gaussian", sm.families.Gaussian()),
        ("event", None, sm.families.Binomial()),
        ("count", "poisson", sm.families.Poisson()),
        ("cost", "gamma", sm.families.Gamma(links.Log())),
        ("event", *[sm.families.Binomial(links.Probit())] * 2),
        ("count", *[sm.families.NegativeBinomial(alpha=0.5)] * 2),
        ("cost", *[sm.families.Gaussian(links.Log())] * 2),
    ],
)
def test_regression_and_the_inspectable_model_match_statsmodels(data, y, family, reference):
    model = smf.glm(f"{y} ~ t * x + g", data, family=reference).fit(tol=1e-14)
    result = psf.apo("t ~ x", f"{y} ~ t * x + g", data, family=family, estimators="regression")
    assert_same(numbers(result)[:, 0], [standardised(model, data, t=level) for level in (0, 1)], 1e-6)
    ours = result.outcome_model
    assert_same(ours.params[model.params.index], model.params, 1e-5)
    assert_same(ours.bse[model.params.index], model.bse, 1e-5)
    assert_same([ours.aic, ours.df_resid], [model.aic, model.df_resid], 1e-6)
    assert_same(ours.fittedvalues, model.fittedvalues, 1e-6)
    assert "t:x" in str(ours.summary())


def test_the_propensity_model_matches_statsmodels(data):
    binary = psf.propensity("t ~ x + v", data).propensity_model
    expected = smf.glm("t ~ x + v", data, family=sm.families.Binomial()).fit()
    assert_same([binary.params, binary.bse], [expected.params, expected.bse], 1e-5)
    design = psf.propensity("arm ~ x + v", data)
    expected = sm.MNLogit(data["arm"], sm.add_constant(data[["x", "v"]])).fit(disp=False)
    assert_same([design.propensity_model.params, design.propensity_model.bse], [expected.params, expected.bse], 1e-6)
    assert_same(design.scores[["a", "b", "c"]], expected.predict(), 1e-6)
    assert "arm=c" in str(design.propensity_model.summary())
    assert_same(psf.propensity("dose ~ x", data).propensity_model.bse, smf.ols("dose ~ x", data).fit().bse)


def test_badly_scaled_powers_give_the_scores_of_scaled_ones(data):
    data = data.assign(income=np.exp(data["x"]) * 2e4, year=1990 + 3 * data["k"] + data["v"])
    raw = psf.propensity("t ~ poly(income, 4, raw=TRUE) + year + I(year^2) + I(year^3)", data)
    assert_same(raw.scores, psf.propensity("t ~ poly(income, 4) + poly(year, 3)", data).scores, 1e-6)
    assert_same(raw.propensity_model.fittedvalues, raw.scores, 1e-6)


def test_known_scores_give_the_two_estimators_of_a_trial(data):
    treated, untreated = data["y"][data["t"] == 1], data["y"][data["t"] == 0]
    expected = [treated.mean() - untreated.mean(), (treated.sum() - untreated.sum()) / (0.5 * len(data))]
    for scores in (0.5, np.full(len(data), 0.5), "half"):
        found = fit(data.assign(half=0.5), "t ~ 1", scores=scores, estimators=["ipw", "ipw_ht"])
        assert_same(found[:, 0], expected)
    assert np.isfinite(fit(data, "t ~ 1", scores=0.5)).all()


@pytest.mark.parametrize("z", ["t", "arm", "dose"])
def test_supplying_the_fitted_scores_gives_the_same_estimates(data, z):
    formulas = (f"{z} ~ x + v", f"y ~ {z}")
    names = ["ipw", "aipw", "ps_regression", "stratification", "matching"]
    scores = psf.propensity(formulas[0], data).scores.sample(frac=1, random_state=0)
    assert_same(
        fit(data, *formulas, scores=scores, estimators=names)[:, 0], fit(data, *formulas, estimators=names)[:, 0]
    )


def test_bang_robins_contrast_form(data):
    e = psf.propensity("t ~ x + v", data).scores
    model = smf.ols("y ~ t + x + h", data.assign(h=data["t"] / e - (1 - data["t"]) / (1 - e))).fit()
    expected = standardised(model, data, t=1, h=1 / e) - standardised(model, data, t=0, h=-1 / (1 - e))
    assert_same(fit(data, "t ~ x + v", "y ~ t + x", estimators=psf.BangRobins("contrast"))[0, 0], expected)


def test_score_terms_and_their_estimand(data):
    data = data.assign(e=psf.propensity("t ~ x + v", data).scores, ps=0)
    model = smf.ols("y ~ t * bs(e, df=4) + k", data).fit()
    options = {"estimators": {"spline": psf.PSRegression("t * bs(ps, df=4)"), "line": "ps_regression"}}
    table = psf.ate("t ~ x + v", "y ~ t + k", data, **options).tidy()
    assert_same(table["estimate"][0], standardised(model, data, t=1) - standardised(model, data, t=0))
    assert table["estimand"].tolist() == ["ATE (as modelled)", "ATO"]


def test_score_regression_with_several_levels_uses_every_score(data):
    scores = psf.propensity("arm ~ x + v", data).scores
    model = smf.ols("y ~ arm + b + c", data.join(scores)).fit()
    for estimator in ("ps_regression", psf.PSRegression("I(2 * ps)")):
        assert_same(fit(data, "arm ~ x + v", "y ~ arm", estimators=estimator)[:, 0], model.params.iloc[1:3])


def test_g_estimation_with_an_effect_modifier_solves_its_equations(data):
    t, x, e = data["t"], data["x"], psf.propensity("t ~ x + v", data).scores
    columns, instruments = (np.column_stack([np.ones(len(data)), x, z, z * x]) for z in (t, t - e))
    *_, main, modifier = np.linalg.solve(instruments.T @ columns, instruments.T @ data["y"])
    found = fit(data, "t ~ x + v", "y ~ t * x", estimators="g_estimation", estimand="ATT")
    assert_same(found[0, 0], main + modifier * x[t == 1].mean())


def test_the_density_score_is_taken_at_the_target_dose(data):
    dose_model = smf.ols("dose ~ x + v", data).fit()
    density = norm(dose_model.fittedvalues, dose_model.resid.std(ddof=0)).pdf
    model = smf.ols("y ~ dose + r", data.assign(r=density(data["dose"]))).fit()
    result = psf.apo("dose ~ x + v", "y ~ dose", data, at=[-1, 1], estimators=psf.PSRegression(score="density"))
    assert_same(numbers(result)[:, 0], [standardised(model, data, dose=z, r=density(z)) for z in (-1, 1)])


@pytest.mark.parametrize("outcome", ["y ~ dose + x", "y ~ (dose + I(dose^2)) * x", "y ~ dose + I(dose * x)"])
def test_the_doubly_robust_curve_equals_its_quadratic_definition(data, outcome):
    dose, dose_model = data["dose"], smf.ols("dose ~ x + v", data).fit()
    model = smf.ols(outcome.replace("^", "**"), data).fit()
    densities = norm.pdf(dose.to_numpy()[:, None], dose_model.fittedvalues, dose_model.resid.std(ddof=0))
    everyone = pd.merge(data[["dose"]], data[["x"]], how="cross")
    curve = model.predict(everyone).to_numpy().reshape(len(data), -1).mean(axis=1)
    pseudo = model.resid * densities.mean(axis=1) / np.diag(densities) + curve
    expected = np.polyval(np.polyfit(dose, pseudo, 2 if "^" in outcome else 1), [-1, 1])
    assert_same(numbers(psf.apo("dose ~ x + v", outcome, data, at=[-1, 1], estimators="aipw"))[:, 0], expected, 1e-6)


def test_dose_strata_fit_the_formula_within_each(data):
    strata = pd.qcut(psf.propensity("dose ~ x + v", data).scores, 4)
    slopes = [smf.ols("y ~ dose + k", rows).fit().params["dose"] for _, rows in data.groupby(strata, observed=True)]
    assert_same(fit(data, "dose ~ x + v", "y ~ dose + k", estimators=psf.Stratification(4))[0, 0], np.mean(slopes))


def test_the_slope_is_the_average_derivative(data):
    b = smf.ols("y ~ dose * x + I(dose**2)", data).fit().params
    expected = b["dose"] + b["dose:x"] * data["x"].mean() + 2 * b["I(dose ** 2)"] * data["dose"].mean()
    assert_same(fit(data, "dose ~ x", "y ~ dose * x + I(dose^2)", estimators="regression")[0, 0], expected)
    rate = smf.poisson("count ~ dose + x", data).fit(disp=False).params["dose"]
    found = fit(data, "dose ~ x", "count ~ dose + x", estimators="regression", family="poisson", scale="ratio")
    assert_same(found[0, 0], np.exp(rate))


@pytest.mark.parametrize("name", ["entropy_balancing", "cbps"])
@pytest.mark.parametrize("z", ["t", "arm"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATO"])
def test_balancing_weights_balance_exactly(data, name, z, estimand):
    focal = data[z].max() if estimand == "ATT" else None
    design = psf.propensity(f"{z} ~ x * v + g", data, estimand=estimand, focal=focal)
    assert design.balance(estimators=name).tidy().query("estimator == @name")["smd"].abs().max() < 1e-8


def test_balance_without_a_solution_is_refused():
    data = pd.DataFrame(
        {"t": [0] * 20 + [1] * 20, "x": [*np.linspace(0, 1, 20), *np.linspace(0.9, 3, 20)], "y": range(40)}
    )
    for name in ("entropy_balancing", "cbps"):
        with refused("no solution"):
            psf.ate("t ~ x", "y ~ t", data, estimand="ATT", estimators=name)


def test_truncation_is_counted_and_labelled(data):
    weights = psf.propensity("t ~ x + v", data).weights()
    result = psf.ate("t ~ x + v", "y ~ t", data, estimators=psf.IPW(truncate=(0.02, 0.98)))
    assert_same(result.weights(), weights.clip(*weights.quantile([0.02, 0.98])))
    row = result.tidy().iloc[0]
    assert row["estimand"] == "ATE (truncated)" and "Truncated 20 weights" in row["note"]


@pytest.mark.parametrize(("score", "outcome"), [("x + I(x^2)", "x"), ("x", "x + I(x^2)")])
@pytest.mark.parametrize("seed", [0, 1])
def test_double_robustness(score, outcome, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, 20_000)
    t = rng.binomial(1, expit(0.5 * x + 0.5 * x**2 - 0.7))
    data = pd.DataFrame({"x": x, "t": t, "y": rng.normal(x + x**2 + t)})
    names = ["aipw", "bang_robins", "weighted_regression", "tmle", "regression" if outcome == "x" else "ipw"]
    estimate, error = fit(data, f"t ~ {score}", f"y ~ t + {outcome}", estimators=names).T
    assert (np.abs(estimate - 1) < 3.5 * error).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("options", [{}, {"estimand": "ATT", "focal": "c"}, {"estimand": "ATO"}])
def test_every_estimator_recovers_the_levels(options):
    data = cohort(12_000).assign(y=lambda d: d["y"] - d["t"] - d["dose"])
    table = psf.ate("arm ~ x + v + g", "y ~ arm", data, **options).tidy()
    covers = (table["estimate"] - table["level"].map({"b": 1, "c": 2})).abs() < 3.5 * table["std_error"]
    assert covers.tolist() == (table["estimator"] != "naive").tolist()


def test_every_estimator_recovers_a_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 20_000)
    dose = rng.normal(0.3 * x)
    data = pd.DataFrame({"x": x, "dose": dose, "y": rng.normal(dose + 0.5 * dose**2 + x, 0.5)})
    for terms in ("dose + I(dose^2)", "bs(dose, df=4)"):
        table = psf.ate("dose ~ x", f"y ~ {terms}", data, at=[0, -1, 1]).tidy().query("estimator != 'hirano_imbens'")
        allowed = 3.5 * table["std_error"].fillna(0.04)
        covers = (table["estimate"] - table["level"] - 0.5).abs() < allowed
        assert covers.tolist() == (table["estimator"] != "naive").tolist()


def test_hirano_imbens_recovers_a_curve_where_its_model_is_right():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    dose = rng.normal(0.8 * x)
    data = pd.DataFrame({"x": x, "dose": dose, "y": rng.normal(dose + 5 * norm.pdf(dose - 0.8 * x), 0.5)})
    doses = np.array([-1.0, 0.0, 2.0])
    estimate, error = numbers(psf.apo("dose ~ x", "y ~ dose", data, at=doses, estimators="hirano_imbens")).T
    assert (np.abs(estimate - doses - 5 * norm.pdf(doses, scale=np.sqrt(1.64))) < 3.5 * error).all()


@pytest.mark.parametrize("covariates", [1, 3, 20])
def test_any_number_of_covariates_in_either_formula(covariates):
    data = cohort(1500).join(pd.DataFrame(np.random.default_rng(1).normal(size=(1500, covariates))).add_prefix("u"))
    propensity = "t ~ " + " + ".join(f"u{k}" for k in range(covariates))
    assert fit(data, propensity).shape == fit(data, propensity, "y ~ t + x + v").shape == (12, 2)


def test_g_estimation_does_not_depend_on_how_the_exposure_is_coded(data):
    expected = fit(data, outcome="y ~ t * x", estimators="g_estimation")
    assert_same(fit(data.assign(t=data["t"] + 1), outcome="y ~ t * x", estimators="g_estimation"), expected)
    assert_same(fit(data, outcome="y ~ 0 + factor(t) + factor(t):x", estimators="g_estimation"), expected)
