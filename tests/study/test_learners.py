"""Cross-fitted learners, and each option beside them."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, cohort, numbers, refused
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import psformula as psf

LOGISTIC = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
LINEAR = psf.Learners(LOGISTIC, LinearRegression())
SCORE = "t ~ x + v"


@pytest.fixture(scope="module")
def data():
    return cohort(900).assign(fold=lambda d: d.index % 3)


def learned(data, score=SCORE, outcome="y ~ t", learners=LINEAR, **options):
    return psf.ate(score, outcome, data, **{"learners": learners, "seed": 1, "inference": "sandwich", **options})


class Spy(BaseEstimator):
    """It notes the first column of what it is fitted to, and of what it predicts."""

    seen = []

    def fit(self, x, y):
        self.trained_ = set(x[:, 0])
        return self

    def predict(self, x):
        Spy.seen.append((self.trained_, set(x[:, 0])))
        return x[:, -1]


def test_several_levels_with_weights_against_the_definitions(data):
    x, w, y, folds = data[["x", "v"]].to_numpy(), data["w"].to_numpy(), data["y"].to_numpy(), data["fold"].to_numpy()
    arms = np.equal.outer(data["arm"].tolist(), ["a", "b", "c"])
    e, m, pooled = np.empty((900, 3)), np.empty((900, 3)), np.empty(900)
    for held in np.equal.outer(range(3), folds):
        e[held] = LOGISTIC.fit(x[~held], data["arm"][~held], w[~held]).predict_proba(x[held])
        pooled[held] = LinearRegression().fit(x[~held], y[~held], w[~held]).predict(x[held])
        for k, rows in enumerate(arms.T & ~held):
            m[held, k] = LinearRegression().fit(x[rows], y[rows], w[rows]).predict(x[held])
    terms = m + arms / e * (y[:, None] - m)
    terms = terms[:, 1:] - terms[:, :1]
    effects = np.average(terms, axis=0, weights=w)
    errors = np.linalg.norm(w[:, None] * (terms - effects), axis=0) / w.sum()
    slopes = LinearRegression(fit_intercept=False).fit((arms - e)[:, 1:], y - pooled, w).coef_
    learners = psf.Learners(LOGISTIC, LinearRegression(), folds="fold")
    found = numbers(learned(data, "arm ~ x + v", "y ~ arm", learners, weights="w", estimators=["aipw", "g_estimation"]))
    assert_same(found[:2], np.transpose([effects, errors]), rtol=1e-6)
    assert_same(found[2:, 0], slopes, rtol=1e-6)


def test_no_row_or_cluster_is_predicted_by_a_fit_that_saw_it(data):
    Spy.seen.clear()
    learned(data, "t ~ site + x", learners=psf.Learners(outcome=Spy()), cluster="site", estimators="aipw")
    assert len(Spy.seen) == 2 * (5 + 2) and not any(trained & predicted for trained, predicted in Spy.seen)
    assert set().union(*(predicted for _, predicted in Spy.seen)) == set(data["site"])


def test_a_rare_level_reaches_every_fold(data):
    data = data.assign(t=data["site"] < 5)
    for seed in range(5):
        assert np.isfinite(numbers(learned(data, cluster="site", seed=seed))).all()
    with refused("lie in 4 of 5 folds"):
        learned(data.assign(t=data["site"] < 4), cluster="site")


def test_one_seed_gives_the_same_numbers_for_any_jobs_and_leaves_the_learners_alone(data):
    forests = psf.Learners(
        *(kind(10, min_samples_leaf=30) for kind in (RandomForestClassifier, RandomForestRegressor)), 2
    )
    first = numbers(learned(data, learners=forests))
    assert np.array_equal(first, numbers(learned(data, learners=forests, n_jobs=2)))
    assert not np.allclose(first[1:], numbers(learned(data, learners=forests, seed=2))[1:])
    assert forests.score.random_state is None and not hasattr(forests.score, "estimators_")


@pytest.mark.parametrize(
    ("roles", "kept"),
    [
        (("score", "outcome"), set()),
        (("score",), {"regression"}),
        (("outcome",), {"stratification", "matching", "ps_regression", "ipw", "ipw_ht"}),
    ],
)
def test_only_rows_with_valid_intervals_stay_and_they_are_near_the_parametric_ones(data, roles, kept):
    result = learned(data, learners=psf.Learners(**{role: getattr(LINEAR, role) for role in roles}))
    found, parametric = (r.tidy().set_index("estimator") for r in (result, learned(data, learners=None)))
    assert set(found.index) == {"naive", "g_estimation", "aipw", "tmle"} | kept and "is not valid" in str(result)
    assert ((found["estimate"] - parametric["estimate"]).dropna().abs() < 0.3 * found["std_error"].min()).all()
    assert (found["std_error"] / parametric["std_error"]).dropna().between(0.9, 1.1).all()
    assert all("does not use the learners" in found.loc[label, "note"] for label in kept)


def test_resampling_fits_no_learner_again(data):
    Spy.seen.clear()
    options = {"learners": psf.Learners(LOGISTIC, Spy()), "estimators": ["aipw", "tmle", "g_estimation"], "draws": 500}
    result = learned(data, inference="bootstrap", **options)
    assert len(Spy.seen) == 3 * (5 + 2) and "stay as they are" in str(result) and "held fixed" in result.methods()
    for other in ("sandwich", "jackknife"):
        assert_same(numbers(result), numbers(learned(data, inference=other, **options)), rtol=0.1)


def test_repeats_pool_splits_that_differ(data):
    once, thrice = (
        numbers(learned(data, learners=psf.Learners(LOGISTIC, LinearRegression(), repeats=r))) for r in (1, 3)
    )
    assert_same(once[0], thrice[0])
    assert (once[1:] != thrice[1:]).all()
    assert_same(once, thrice, rtol=0.05)


def test_losses_are_those_of_held_out_rows(data):
    result = learned(data, learners=psf.Learners(LOGISTIC, LinearRegression(), folds="fold"))
    chances = cross_val_predict(
        LOGISTIC, data[["x", "v"]], data["t"], cv=PredefinedSplit(data["fold"]), method="predict_proba"
    )
    losses = result.losses().groupby("model")["loss"].agg(list)
    assert_same(result.scores, chances[:, 1], rtol=1e-6)
    assert_same(losses["score"], [log_loss(data["t"], chances)] * 2, rtol=1e-6)
    assert_same(*losses["outcome"], rtol=1e-6)


def test_a_design_lends_its_learned_score_and_every_output_works(data, tmp_path):
    design = psf.propensity(SCORE, data, learners=psf.Learners(LOGISTIC, LinearRegression(), clip=0.2), by="g", seed=3)
    result = psf.ate(design, "event ~ t", scale="ratio")
    assert_same(result.scores, design.scores)
    assert result.scores.min() == pytest.approx(0.2) and result.tidy()["estimand"].iloc[-1] == "ATE (clipped)"
    assert result.balance().tidy().query("estimator == 'aipw'")["smd"].abs().max() < 0.25
    assert len(result.weights()) == len(data) and "cross-fitted" in result.report(tmp_path / "r.md").read_text("utf-8")
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.parametrize(
    "options",
    [{"trim": (0.2, 0.8)}, {"estimand": "ATT"}, {"missing": psf.Impute(2)}, {"weights": "w", "survey_strata": "k"}],
)
def test_other_options(data, options):
    data = data.assign(x=data["x"].mask(data.index % 10 == 0))
    found, parametric = (learned(data, learners=own, estimators="aipw", **options) for own in (LINEAR, None))
    assert_same(numbers(found), numbers(parametric), rtol=0.15)
    assert "Loss on held-out rows" in str(found)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    wide = cohort(120).assign(**{f"n{k}": rng.normal(size=120) for k in range(90)}, id=np.arange(120) // 3)
    score = "t ~ factor(id) + x + " + " + ".join(f"n{k}" for k in range(90))
    result = learned(
        wide, score, learners=psf.Learners(LogisticRegression(C=0.01), KNeighborsRegressor()), inference="auto"
    )
    assert np.isfinite(numbers(result)).all() and result.losses().query("learner == 'parametric'")["loss"].isna().all()


@pytest.mark.parametrize(("exposure", "outcome"), [("t", "y"), ("arm", "event")])
def test_auto_finds_what_the_formulas_miss(exposure, outcome):
    data, rng = cohort(1200), np.random.default_rng(1)
    hidden = (data["x"].abs() > 0.7) * 1.0
    data = data.assign(
        t=rng.binomial(1, 0.25 + 0.5 * hidden), y=rng.normal(2 * hidden), event=rng.binomial(1, 0.1 + 0.6 * hidden)
    )
    data["arm"] = data["t"] * rng.integers(1, 3, 1200)
    options = {"estimators": "aipw", "weights": "w", "exposure": "multi" if exposure == "arm" else None}
    formulas = f"{exposure} ~ x + v", f"{outcome} ~ {exposure}"
    found, parametric = (learned(data, *formulas, own, **options) for own in (psf.Learners("auto", "auto", 3), None))
    assert (np.abs(np.divide(*numbers(found).T)) < 3).all() and (np.divide(*numbers(parametric).T) > 5).all()
    losses = found.losses().set_index(["learner", "model"])["loss"]
    assert (losses["stack"] < losses["parametric"]).all()


def test_a_score_of_0_is_refused_only_where_it_would_be_divided_by(data):
    tree = psf.Learners(DecisionTreeClassifier(), LinearRegression())
    with refused("exactly 0 or 1.*clip=0.01"):
        learned(data, learners=tree)
    assert learned(data, learners=tree, estimators="g_estimation").tidy()["marked"].item()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: psf.Learners(score=SVC()), "no predict_proba.*Calibrated"),
        (lambda d: psf.Learners(outcome=LinearRegression), "parentheses"),
        (lambda d: psf.Learners(), "`score`"),
        (lambda d: psf.Learners(outcome="auto", clip=0.1), "`clip`"),
        (lambda d: psf.Learners("auto", folds="fold", repeats=2), "`repeats`"),
        (lambda d: psf.Learners("auto", repeats=1000), "1,000"),
        (lambda d: learned(d, learners=LOGISTIC), "`learners`"),
        (lambda d: learned(d, learners=None, scores=LOGISTIC.fit(d[["x"]], d["t"])), "this is a model.*Learners"),
        (lambda d: learned(d, estimators="ipw"), "not valid with a learned score"),
        (lambda d: learned(d, estimators="aipw", estimand="ATO"), "ATO"),
        (lambda d: psf.ate(psf.propensity(SCORE, d, learners=LINEAR).match(), "y ~ t"), "learned score"),
        (lambda d: learned(d, "dose ~ x", "y ~ dose"), "a dose"),
        (lambda d: learned(d, outcome="Surv(cost, event) ~ t"), "time to event"),
        (lambda d: learned(d, outcome="count ~ t + offset(log(cost))"), "rate"),
        (lambda d: learned(d.assign(y=d["y"].mask(d["k"] == 1)), censoring="~ x"), "`censoring`"),
        (lambda d: learned(d, scores=0.5), "`scores`"),
        (lambda d: learned(d, link="probit"), "`link`"),
        (lambda d: learned(d, outcome="count ~ t", family="poisson"), "poisson"),
        (lambda d: learned(d, "t ~ 1"), "covariates"),
        (lambda d: learned(d, outcome="y ~ t + I(t * x)", estimators="aipw"), "exposure inside"),
        (lambda d: learned(d, learners=psf.Learners(outcome=LOGISTIC), estimators="aipw"), "classifier"),
        (lambda d: learned(d, learners=psf.Learners(outcome=KNeighborsRegressor()), weights="w"), "sample_weight"),
        (lambda d: learned(d, learners=psf.Learners(outcome=KNeighborsRegressor(5000))), "failed.*n_neighbors"),
        (lambda d: learned(d, learners=psf.Learners(LOGISTIC, folds="fold"), cluster="site"), "cluster together"),
        (lambda d: learned(d).outcome_model, "learned"),
        (lambda d: learned(d, learners=None).losses(), "`learners`"),
    ],
)
def test_refusals(data, call, message):
    with refused(message):
        call(data)


def test_the_partially_linear_model_starts_its_limits_for_few_events_from_the_arms_risks(data):
    rare = data.assign(event=data["event"] * (data.index % 12 == 0))
    table = learned(
        rare, SCORE, "event ~ t", psf.Learners(LOGISTIC), inference="auto", estimators=["aipw", "g_estimation"]
    ).tidy()
    assert set(table["inference"]) == {"mover"}
    below, above = (abs(table[limit] - table["estimate"]) / table["std_error"] for limit in ("conf_low", "conf_high"))
    assert below[1] == pytest.approx(below[0], rel=0.1) and above[1] == pytest.approx(above[0], rel=0.1)


def test_learners_that_have_not_settled_are_marked_and_the_remedy_works():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(800, 4)), columns=list("abcd"))
    shared = 1.0 * ((data["a"] > 0) & (data["b"] < 0.3) & (data["c"] > -0.5))
    data["t"] = rng.binomial(1, 0.25 + 0.45 * shared)
    data["y"] = rng.normal(data["t"] + 5 * shared, 0.5)
    call = partial(psf.ate, outcome="y ~ t", data=data, learners="auto", seed=1, estimators="aipw")
    with pytest.warns(psf.PsformulaWarning, match="have not settled"):
        assert call("t ~ a + b + c + d").tidy()["marked"].item()
    mended = call("t ~ a + b + c + d + I(a > 0 & b < 0.3 & c > -0.5)").tidy().iloc[0]
    assert not mended["marked"] and mended["conf_low"] < 1 < mended["conf_high"]
