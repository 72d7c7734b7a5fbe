"""Learners that are built of others get their weights and seeds as scikit-learn documents."""

from functools import partial

import pytest
import sklearn
from helpers import assert_same, numbers, refused
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import psformula as psf

pytestmark = pytest.mark.filterwarnings("ignore::psformula.PsformulaWarning")


def learned(data, response="y", weights="w", **roles):
    learners = psf.Learners(folds=2, **roles)
    return numbers(
        psf.ate("t ~ x + v", f"{response} ~ t", data, learners=learners, seed=1, estimators="aipw", weights=weights)
    )


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrapped",
    [
        make_pipeline(FunctionTransformer(), make_pipeline(FunctionTransformer(), Ridge())),
        GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=2),
        GridSearchCV(make_pipeline(FunctionTransformer(), Ridge()), {"ridge__alpha": [1.0]}, cv=2),
        make_pipeline(FunctionTransformer(), GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=2)),
        VotingRegressor([("only", make_pipeline(FunctionTransformer(), Ridge()))]),
    ],
)
def test_weights_reach_the_model_inside(data, wrapped, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        assert_same(learned(data, outcome=wrapped), learned(data, outcome=Ridge()))


def test_a_stack_with_its_default_final_estimator_gives_probabilities(data):
    stack = StackingClassifier([("only", LogisticRegression())], cv=2)
    found = learned(data, "event", score=make_pipeline(FunctionTransformer(), stack))
    assert found[0, 0] == pytest.approx(learned(data, "event", score=LogisticRegression())[0, 0], abs=found[0, 1])
    with refused("KNeighborsClassifier has no sample_weight"):
        learned(data, score=StackingClassifier([("only", make_pipeline(KNeighborsClassifier()))]))


@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(DecisionTreeRegressor(), {"min_samples_leaf": range(5, 40, 4)}, cv=KFold(2, shuffle=True)),
        GridSearchCV(Pipeline([("model", Ridge())]), {"model": [ExtraTreeRegressor()]}, cv=2),
        StackingRegressor([("only", Ridge())], cv=KFold(2, shuffle=True)),
    ],
)
def test_the_seed_reaches_inner_splitters_and_candidates(data, learner):
    call = partial(learned, data, weights=None, outcome=learner)
    assert (call() == call()).all()


def test_a_results_seed_reproduces_it_from_a_design_with_another(data):
    learners = psf.Learners(score=LogisticRegression(), folds=3)
    design = psf.propensity("t ~ x", data, learners=learners, seed=1)
    result = psf.ate(design, "y ~ t", seed=2, estimators="aipw")
    assert_same(
        numbers(result),
        numbers(psf.ate("t ~ x", "y ~ t", data, learners=learners, seed=result.seed, estimators="aipw")),
    )
