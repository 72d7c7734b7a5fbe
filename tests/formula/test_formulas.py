"""Formulas mean what they mean in R: each is checked against columns computed by hand."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, fit, numbers, refused

import psformula as psf


def scores(terms, data):
    return psf.propensity(f"t ~ {terms}", data).scores


def by_hand(data, *columns):
    design = sm.add_constant(np.column_stack(columns).astype(float))
    return sm.Logit(data["t"], design).fit(disp=False, tol=1e-12).predict()


def natural_spline(x, knots):
    """The truncated-power form (Hastie, Tibshirani and Friedman, equation 5.4)."""
    d = [(np.maximum(x - k, 0) ** 3 - np.maximum(x - knots[-1], 0) ** 3) / (knots[-1] - k) for k in knots[:-1]]
    return np.column_stack([x, *(column - d[-1] for column in d[:-1])])


MEANINGS = {
    "I(k^2)": lambda d: [d.k**2],
    "I(k**-1)": lambda d: [1 / d.k],
    "I(v + x^2)": lambda d: [d.v + d.x**2],
    "(x + v)^2": lambda d: [d.x, d.v, d.x * d.v],
    "x * v - x:v": lambda d: [d.x, d.v],
    "g/x": lambda d: [d.g == "north", d.g == "west", *(d.x * (d.g == g) for g in ("east", "north", "west"))],
    "x %in% g": lambda d: [*(d.x * (d.g == g) for g in ("east", "north", "west"))],
    "I(event & k > 3)": lambda d: [(d.event == 1) & (d.k > 3)],
    "I(x > 1 | k > 3 && v < 0)": lambda d: [(d.x > 1) | ((d.k > 3) & (d.v < 0))],
    "I(!event)": lambda d: [d.event == 0],
    "I((x > 0) + (x > 1))": lambda d: [1.0 * (d.x > 0) + (d.x > 1)],
    "I(g %in% c('east', \"west\"))": lambda d: [d.g != "north"],
    "I(k %in% 2:3)": lambda d: [d.k.isin([2, 3])],
    "I(g != 'a^(b' & k == '2')": lambda d: [d.k == 2],
    "I(2 * k %% 3)": lambda d: [d.k % 3],
    "I((2 * k) %% 3 + k %/% 4L)": lambda d: [2 * d.k % 3 + d.k // 4],
    "I(log(k, 10) + x)": lambda d: [np.log10(d.k) + d.x],
    "I(log(k, cost + 1))": lambda d: [np.log(d.k) / np.log(d.cost + 1)],
    "exp10(x / 3)": lambda d: [10 ** (d.x / 3)],
    "sqrt(abs(x)) + pmin(v, 0) + np.tanh(k)": lambda d: [np.sqrt(abs(d.x)), np.minimum(d.v, 0), np.tanh(d.k)],
    "ifelse(x > 0, 'hi', 'lo')": lambda d: [d.x > 0],
    "as.factor(k)": lambda d: [d.k == k for k in range(2, 6)],
    "relevel(factor(k), ref='3')": lambda d: [d.k == k for k in range(2, 6)],
    "C(g, contr.sum)": lambda d: [d.g == "north", d.g == "west"],
    "0 + g": lambda d: [d.g == "north", d.g == "west"],
    "cut(k, c(0, 2, 3, Inf))": lambda d: [d.k > 2, d.k > 3],
    "cut(k, c(1, 2, 5), include.lowest=TRUE)": lambda d: [d.k > 2],
    "cut(x, quantile(x, c(0, .5, 1)), include.lowest=T)": lambda d: [d.x > d.x.median()],
    "poly(x, 2) + scale(v)": lambda d: [d.x, d.x**2, d.v],
    "splines::bs(x, knots=c(0))": lambda d: [d.x, d.x**2, d.x**3, np.maximum(d.x, 0) ** 3],
    "ns(k, df=2)": lambda d: [natural_spline(d.k, np.quantile(d.k, [0, 0.5, 1]))],
    "ns(x, 3)": lambda d: [natural_spline(d.x, np.quantile(d.x, [0, 1 / 3, 2 / 3, 1]))],
    "k:I(x > 0)": lambda d: [d.k * (d.x > 0), d.k * (d.x <= 0)],
    "I((v + x).abs()) + x.clip(0, 1)": lambda d: [abs(d.v + d.x), d.x.clip(0, 1)],
    "x +\n log (k)": lambda d: [d.x, np.log(d.k)],
}


@pytest.mark.parametrize("terms", MEANINGS)
def test_terms(data, terms):
    assert_same(scores(terms, data), by_hand(data, *MEANINGS[terms](data)))


@pytest.mark.parametrize(
    "name", ["re.74", "x.size", "exp", "C", "I", "Intercept", "class", "ps", "weights", "âge", "_exposure"]
)
def test_awkward_names(data, name):
    renamed = data.rename(columns={"v": name})
    expected = fit(data, "t ~ v + exp(v) + C(g) + I(x * v)")
    assert_same(fit(renamed, f"t ~ {name} + exp({name}) + C(g) + I(x * {name})"), expected)


def test_backticks_and_names_that_are_never_evaluated(data):
    names = {"x": "a.10", "v": "a.1", "k": "a_1", "y": "gain (kg) ~ 1/0", "t": "quit?", "g": 7}
    renamed = data[list(names)].rename(columns=names)
    found = fit(renamed, "`quit?` ~ I(`a.10` + `a.1`) + center(a_1) + `7`", "`gain (kg) ~ 1/0` ~ `quit?`")
    assert_same(found, fit(data, "t ~ I(x + v) + k + g"))
    assert_same(fit(renamed, "`quit?` ~ .", "`gain (kg) ~ 1/0` ~ `quit?`"), fit(data, "t ~ x + v + k + g"))


def test_the_callers_variables_and_functions(data):
    def squared(column):
        return column**2

    C, log, cutoff, outside = 1.0, math.log, 0.5, data["v"].sample(frac=1, random_state=0)  # noqa: F841
    design = psf.propensity("t ~ C(g) + log(k) + squared(x) + I(x > cutoff) + outside + I(outside * x)", data)
    expected = scores("g + log(k) + I(x^2) + I(x > 0.5) + v + v:x", data)
    assert_same(design.scores, expected)
    assert_same(later_analysis(design).scores, expected)


def later_analysis(design):
    return psf.ate(design, "y ~ t")


@pytest.mark.parametrize("name", ["data", "options", "table", "cohort", "settings", "np", "log"])
def test_the_packages_own_variables_are_not_columns(name):
    with refused("no column"):
        psf.ate(f"qsmk ~ {name}", "wt71 ~ qsmk", psf.datasets.nhefs())


@pytest.mark.parametrize(
    ("left", "column"),
    [("y - x", lambda d: d.y - d.x), ("y^2", lambda d: d.y**2), ("-y", lambda d: -d.y), ("y/k", lambda d: d.y / d.k)]
    + [("y > 4", lambda d: 1 * (d.y > 4)), ("log(cost)", lambda d: np.log(d.cost))],
)
def test_the_left_side_is_arithmetic(data, left, column):
    assert_same(fit(data, outcome=f"{left} ~ t"), fit(data.assign(y=column(data))))


def test_exposures_that_are_expressions(data):
    expected = fit(data.assign(t=1 * (data["dose"] > 0)), "t ~ x", "y ~ t * x")
    assert_same(fit(data, "I(dose > 0) ~ x", "y ~ I(dose>0) * x"), expected)
    assert_same(fit(data, "dose > 0 ~ x", "y ~ I(dose > 0) + x + I((dose > 0) * x)"), expected)
    assert_same(fit(data, "log(cost) ~ x", "y ~ log(cost)"), fit(data.assign(z=np.log(data["cost"])), "z ~ x", "y ~ z"))
    coded = data.assign(arm=data["arm"].map({"a": 1, "b": 2, "c": 7}))
    for left, right in (("factor(arm)", "arm"), ("C(arm)", "factor(arm)")):
        assert_same(fit(coded, f"{left} ~ x", f"y ~ {right} * x"), fit(data, "arm ~ x", "y ~ arm * x"))
    assert psf.ate("relevel(arm, 'b') ~ x", "y ~ arm", data).tidy()["reference"].eq("b").all()
    with refused("does not contain the exposure"):
        psf.ate("I(dose > 0) ~ x", "y ~ dose", data)


def test_a_dot_leaves_out_every_column_with_another_role(data):
    data = data[["t", "y", "x", "g", "w", "site", "k"]].assign(e=0.4, k=data["k"].where(data.index > 5))
    options = {"weights": "w", "cluster": "site", "scores": "e"}
    assert_same(
        fit(data, "t ~ . - k", "scale(y) ~ . - k", **options), fit(data, "t ~ x + g", "scale(y) ~ t + x + g", **options)
    )
    with refused("no column 'typo'"):
        psf.ate("t ~ . - typo", "y ~ t", data)
    with refused("Name the columns"):
        psf.propensity("t ~ .", data)


@pytest.mark.parametrize(
    "terms",
    [
        "C(t) * x",
        "factor(t, labels=c('no', 'yes')) / x",
        "relevel(t, 1) * x",
        "center(t) * x",
        "cut(t, 2) * x",
        "I(t - mean(t)) * x",
        "t + x + I(t * (x - x.mean()))",
        "t + x + I(center(t) * center(t) * x)",
        "0 + C(t) + C(t):x",
    ],
)
@pytest.mark.parametrize("dtype", [int, bool, float])
def test_counterfactuals_keep_what_the_observed_data_set(data, terms, dtype):
    if dtype is bool and "cut" in terms:
        terms = "cut(as.numeric(t), 2) * x"
    assert_same(
        fit(data.astype({"t": dtype}), outcome=f"y ~ {terms}", estimators=["regression", "aipw"]),
        fit(data, outcome="y ~ t * x", estimators=["regression", "aipw"]),
    )


def test_interactions_without_their_main_effect_are_coded_in_full(data):
    model = smf.ols("y ~ t + t:g + x", data).fit()
    expected = (model.predict(data.assign(t=1)) - model.predict(data.assign(t=0))).mean()
    assert_same(fit(data, outcome="y ~ t + t:g + x", estimators="regression")[0, 0], expected)


@pytest.mark.parametrize("term", ["I(t - t.mean())", "t.rank()", "lag(t)"])
def test_terms_that_mix_the_exposures_of_rows_are_refused(data, term):
    with refused("cannot be used for prediction|undefined"):
        psf.ate("t ~ x", f"y ~ {term} + x", data, estimators="regression")


def test_offsets_have_no_coefficient(data):
    model = smf.glm("event ~ t + x", data, family=sm.families.Binomial(), offset=np.log(data["k"])).fit(tol=1e-13)
    result = psf.apo("t ~ x", "event ~ t + x + offset(log(k))", data, family="binomial", estimators="regression")
    expected = [model.predict(data.assign(t=t), offset=np.log(data["k"])).mean() for t in (0, 1)]
    assert_same(numbers(result)[:, 0], expected)
    assert_same(result.outcome_model.params, model.params, 1e-6)
    shifted = smf.glm("t ~ x", data, family=sm.families.Binomial(), offset=data["v"]).fit(tol=1e-13)
    assert_same(scores("x + offset(v)", data), shifted.fittedvalues)


def test_a_bare_outcome_formula_implies_a_model_and_prints_it(data):
    names = ["regression", "aipw", "bang_robins", "weighted_regression", "tmle"]
    assert_same(fit(data, estimators=names), fit(data, outcome="y ~ t * (x + v + g)", estimators=names))
    assert "adds the propensity terms, in each arm" in str(psf.ate("t ~ x + v + g", "y ~ t", data))
    assert "adds the propensity terms)" in str(psf.ate("dose ~ x + v", "y ~ dose", data))


@pytest.mark.parametrize("terms", ["x^2", "x**2", "v + (x)^2"])
def test_a_bare_power_warns(data, terms):
    with pytest.warns(psf.PsformulaWarning, match=r"I\(x\*\*2\)"):
        scores(terms, data)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + (1 | g)", "cluster="),
        ("x | g", "no meaning"),
        ("x +", "cannot be read"),
        ("log(x", "not closed"),
        ("x v", "cannot be read"),
        ("2 * x", "cannot be read"),
        ("2:x", "cannot be read"),
        ("x > 0", r"inside I\(\)"),
        ("lg(x)", "unknown function.*'log'"),
        ("log(x)", r"log\(x\).*undefined"),
        ("log(k - 1)", "-inf"),
        ("I(g * 2)", "labels"),
        ("C(g, levels=['east'])", "outside `levels`.*north|west"),
        ("cut(k, c(1, 3, 5))", "include.lowest"),
        ("relevel(g, 'south')", "reference level"),
        ("poly(k, 7)", "degree"),
        ("mean(x)", "for each row"),
        ("sqrt(k, x)", "argument"),
        ("x:offset(v)", "interaction"),
    ],
)
def test_formulas_that_cannot_be_meant_are_refused(data, terms, message):
    with refused(message):
        scores(terms, data)


def test_doses_outside_a_terms_range(data):
    with refused(r"log\(cost\) is undefined at -1"):
        psf.apo("cost ~ x", "y ~ log(cost)", data, at=[-1, 1], estimators="regression")
    with pytest.warns(psf.PsformulaWarning, match="9 in `at` lies outside"):
        result = psf.apo("dose ~ x", "y ~ ns(dose, 3)", data, at=[7, 8, 9], estimators="regression")
    assert np.diff(numbers(result)[:, 0], 2) == pytest.approx(0, abs=1e-9)
    with refused("no slope"):
        psf.ate("dose ~ x", "y ~ I(dose > 0)", data)


def test_redundant_columns_are_dropped_and_named(data):
    data = data.assign(one=0.1, same="a", twice=2 * data["x"])
    assert_same(fit(data, "t ~ x + one + same + twice + v + g"), fit(data))
    assert "redundant: one, same[a], twice" in str(psf.ate("t ~ x + one + same + twice", "y ~ t", data))
    with refused("cannot predict"):
        psf.ate("t ~ x", "y ~ t + copy", data.assign(copy=data["t"]), estimators="regression")


def test_a_dated_column_counts_in_days(data):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["site"], unit="D")
    for column in (dates, dates.dt.date, dates.dt.tz_localize("UTC"), dates - dates.min()):
        assert_same(scores("when", data.assign(when=column)), scores("site", data))
