"""Nothing that one part of an analysis holds or changes reaches another."""

import numpy as np
import pytest
from helpers import assert_same, numbers, refused
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import psformula as psf

ROWS = {"estimators": ["regression", "ipw"]}


def test_an_outcome_formula_reads_the_script_as_it_is_now_and_a_design_as_it_was(data):
    limit, cuts, extra = 0, [-9, 0, 9], data["k"].to_numpy()

    def shape(x):
        return x**2

    design = psf.propensity("t ~ I(x > limit) + cut(v, cuts) + extra + shape(v)", data)
    limit, cuts, extra = 4, [-9, 1, 9], data["w"].to_numpy()  # noqa: F841

    def shape(x):  # noqa: F811
        return np.abs(x)

    found = psf.ate(design, "I(y > limit) ~ t + cut(v, cuts) + extra + shape(v)", **ROWS)
    score = "t ~ I(x > 0) + I(v > 0) + k + I(v^2)"
    assert_same(numbers(found), numbers(psf.ate(score, "I(y > 4) ~ t + I(v > 1) + w + abs(v)", data, **ROWS)))


def test_the_exposure_stays_the_designs(data):
    limit = 0
    design = psf.propensity("I(dose > limit) ~ x", data)
    limit = 4  # noqa: F841
    expected = psf.ate("I(dose > 0) ~ x", "I(y > 4) ~ I(dose > 0)", data, **ROWS)
    assert_same(numbers(psf.ate(design, "I(y > limit) ~ I(dose > limit)", **ROWS)), numbers(expected))


def learned(data, outcome, learner):
    return numbers(
        psf.ate("t ~ x + v", f"{outcome} ~ t", data, learners=psf.Learners(outcome=learner), seed=1, estimators="aipw")
    )


def test_a_learner_may_work_in_place(data):
    data["x"] = 10 * data["x"] + 50
    assert_same(*(learned(data, "y", make_pipeline(StandardScaler(copy=copy), Ridge())) for copy in (True, False)))


@pytest.mark.parametrize("outcome", ["event", "count"])
@pytest.mark.parametrize("learner", [RidgeClassifier(), make_pipeline(StandardScaler(), RidgeClassifier())])
def test_a_classifier_without_probabilities_is_refused(data, outcome, learner):
    with refused("classifier that gives no probabilities"):
        learned(data, outcome, learner)


def test_a_designs_function_keeps_the_variables_that_it_read(data):
    limit, data["y"] = 0, data["y"].mask(data["k"] == 1)

    def high(values):
        return 1.0 * (values > limit)

    design = psf.propensity("t ~ high(x)", data)
    limit = 1
    expected = psf.ate("t ~ I(x > 0)", "y ~ t + I(x > 1)", data, **ROWS)
    assert_same(numbers(psf.ate(design, "y ~ t + high(x)", **ROWS)), numbers(expected))
