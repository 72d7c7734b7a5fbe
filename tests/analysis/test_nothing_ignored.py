"""Every option and special term changes a row, or the row says why not, or the call is refused."""

import re

import numpy as np
import pytest
from helpers import cohort, refused

import psformula as psf
from psformula.estimators.catalogue import CATALOGUE

DATA = cohort(300).assign(guess=lambda d: 0.3 + d["k"] / 20)
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]
#: What is changed, and the words by which a row that stays the same must explain itself.
CHANGES = {
    "estimand": ({"estimand": "ATT"}, "estimand|ATT"),
    "overlap": ({"estimand": "ATO"}, "estimand|overlap-weighted"),
    "scale": ({"scale": "ratio"}, None),
    "family": ({"family": "gamma"}, "family"),
    "event": ({"event": 0}, None),
    "link": ({"link": "probit"}, "link"),
    "reference": ({"reference": 1}, None),
    "at": ({"at": [1, 0]}, None),
    "scores": ({"scores": "guess"}, "scores"),
    "weights": ({"weights": "w"}, None),
    "cluster": ({"cluster": "site"}, None),
    "trim": ({"trim": (0.3, 0.9)}, "Trimmed 0"),
    "conf_level": ({"conf_level": 0.8}, None),
    **{kind: ({"inference": kind}, "not valid|as known") for kind in ("jackknife", "naive")},
    **{kind: ({"inference": kind, "draws": 30}, "not valid") for kind in ("bootstrap", "bayesian_bootstrap")},
    "draws": ({"draws": 50}, "draws"),
    "covariate": ({"outcome": " + k"}, "covariates"),
    "interaction": ({"outcome": " * k"}, "covariates"),
    "no intercept": ({"outcome": " - 1"}, "intercept"),
    "person-time": ({"outcome": " + offset(log(k))"}, None),
    "offset": ({"outcome": " + offset(v)", "family": "gaussian"}, None),
    "score's offset": ({"propensity": " + offset(v / 3)"}, "offset"),
}
ESTIMATORS = {
    **{name: name for name in CATALOGUE},
    "mahalanobis": psf.Matching(distance="mahalanobis"),
    "truncated": psf.IPW(0.9),
}


def run(z, y, estimator, propensity="", outcome="", **options):
    terms = "g" if estimator == "exact" else "x + g"
    options = {"inference": "sandwich", "seed": 1, "estimators": estimator, **options}
    return psf.ate(f"{z} ~ {terms}{propensity}", f"{y} ~ {z}{outcome}", DATA, **options)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("z", ["t", "arm", "dose"])
def test_options_and_special_terms(z, name):
    bayesian, outcomes = name in ("joint", "cut_feedback", "two_step"), {}
    for label, (change, words) in CHANGES.items():
        if bayesian and z == "t" and label not in ("family", "scores", "weights", "offset"):
            continue  # Its sampler is slow, and a dose's shares all that could ignore an option.
        y = "event" if label == "event" else "cost"
        try:
            if y not in outcomes:
                outcomes[y] = run(z, y, ESTIMATORS[name]).tidy()[NUMBERS].to_numpy()
            result = run(z, y, ESTIMATORS[name], **change)
        except psf.PsformulaError:
            continue
        before, after = outcomes[y], result.tidy()[NUMBERS].to_numpy()
        if before.shape == after.shape and np.allclose(before, after, rtol=1e-9, atol=0, equal_nan=True):
            said = " ".join([*result.tidy()["note"], *map(str, result.notes)])
            assert is_same_model(z, name, label) or (words and re.search(words, said)), label
    assert outcomes or name not in set(run(z, "cost", "all", draws=20).tidy()["estimator"])


def is_same_model(z, name, label):
    """Changes that the row follows, to the same answer by arithmetic."""
    intercept_cancels = label == "no intercept" and (z == "arm" or name in ("ps_regression", "g_estimation"))
    no_score_to_hold_fixed = label == "naive" and name in ("exact", "mahalanobis")
    return intercept_cancels or no_score_to_hold_fixed


def test_a_default_estimator_that_an_option_rules_out_is_named(data):
    assert "matching is left out" in str(psf.ate("t ~ x", "y ~ t", data, estimand="ATO"))
    assert "g_estimation is left out" in str(psf.ate("t ~ x", "cost ~ t", data, scale="ratio"))
    assert "left out" not in str(psf.ate("t ~ x", "y ~ t", data))


def test_options_that_cannot_apply_are_refused(data):
    design = psf.propensity("t ~ x", data)
    for call in (
        lambda: design.match(psf.Matching(), caliper=0.1),
        lambda: design.match(psf.Matching(), replace=False),
        lambda: psf.propensity("dose ~ x", data).overlap().plot(estimator="ipw"),
        lambda: psf.evalue(1, scale="difference", sd=1, rare=True),
        lambda: psf.ate("t ~ x + offset(v)", "y ~ t", data, scores=0.5),
    ):
        with refused("cannot be used"):
            call()


def test_exact_stratifies_on_the_terms_as_written(data):
    found = psf.ate("t ~ I(x > 0)", "y ~ t", data, estimators=["exact", "ipw"]).tidy()["estimate"]
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("options", [{"estimators": "two_step"}, {"estimators": "ipw", "inference": "bootstrap"}])
def test_subgroups_draw_independently(data, options):
    twins = data.loc[np.tile(data.index, 2)].assign(twin=np.repeat([0, 1], len(data)))
    draws = psf.ate("dose ~ x", "y ~ dose", twins, by="twin", draws=500, seed=1, **options).draws
    assert abs(draws.corr().iloc[0, 1]) < 0.15


def test_an_outcome_model_that_leaves_out_confounders_says_so(data):
    notes = psf.ate("t ~ x + event", "y ~ t * event", data).tidy().set_index("estimator")["note"]
    assert re.search("leaves out x.*by=", notes["regression"]) and "leaves out" not in notes["aipw"]
