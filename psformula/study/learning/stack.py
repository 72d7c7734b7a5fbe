"""What ``"auto"`` fits: a few learners, combined by one regression on their held-out predictions.

That is the short-stacking of Ahrens, Hansen, Schaffer and Wiemann (2025). For a category the regression is logistic,
and so also calibrates the probabilities. This module is imported on use.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from psformula.study.learning.crossfit import Predictions, Task, cross_fit, fitted
from psformula.study.learning.features import Curves, CurvesAndRules

PENALTIES = np.logspace(-3, 5, 17)
ROWS_PER_COLUMN = 5
#: Models with hundreds of made-up columns are fitted to a sample of this size, and predict as many rows at a time.
MOST_ROWS = 20_000
#: Past this scikit-learn holds back a tenth of the rows to say when boosting should stop, so more steps are safe.
ROWS_TO_STOP_EARLY = 10_000


def stacked(task: Task) -> list[Predictions]:
    found = cross_fit(_candidates, task)
    for predictions, subset in zip(found, task.subsets, strict=True):
        predictions["stack"] = _combined(list(predictions.values()), task, subset)
    return found


def _candidates(task: Task, training: np.ndarray, new: np.ndarray) -> list[Predictions]:
    """Simple models for each subset alone, and flexible ones for all at once, which learn of one arm from another."""
    rows = np.random.default_rng(task.seed).permutation(np.flatnonzero(training))
    marks = np.transpose(task.subsets[1:]).reshape(len(task.y), -1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        shared = _flexible(task._replace(x=np.hstack([task.x, marks])), rows)
        found = []
        for mark, subset in zip(np.eye(len(task.subsets))[:, 1:], task.subsets, strict=True):
            marked = np.hstack([new, np.tile(mark, (len(new), 1))])
            found.append({name: predict(new) for name, predict in _simple(task, rows[subset[rows]]).items()})
            found[-1] |= {name: predict(marked) for name, predict in shared.items()}
    return found


def _rows_per_column(task: Task) -> float:
    """Halved training keeps the columns that the whole has."""
    return ROWS_PER_COLUMN if task.usable is None else ROWS_PER_COLUMN / 2


def _on_a_sample(learner: Any, task: Task, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    predict = fitted(learner, task, rows[:MOST_ROWS])
    return lambda x: np.concatenate(list(map(predict, np.array_split(x, len(x) // MOST_ROWS + 1))))


def _simple(task: Task, rows: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """A category tells too little to choose a penalty by, so the prior variance of its log odds is fixed."""

    def ridge(variance: float) -> Any:
        return LogisticRegression(C=variance / task.x.shape[1], max_iter=500) if task.classes else RidgeCV(PENALTIES)

    return {
        "ridge": fitted(make_pipeline(StandardScaler(), ridge(2)), task, rows),
        "ridge, with curves": _on_a_sample(
            make_pipeline(Curves(_rows_per_column(task)), StandardScaler(), ridge(0.2)), task, rows
        ),
    }


def _flexible(task: Task, rows: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """For a quantity, trees fit what a lasso leaves, since they are poor at smooth curves."""
    steps, root = 100 if len(rows) <= ROWS_TO_STOP_EARLY else 500, len(rows) ** 0.5
    if task.classes:
        size = {"max_iter": steps, "max_leaf_nodes": int(np.clip(root / 5, 3, 31)), "learning_rate": 0.05}
        return {"boosting": fitted(HistGradientBoostingClassifier(**size), task, rows)}
    penalised = LassoCV(alphas=12, cv=3, eps=5e-3, tol=1e-3)
    lasso = _on_a_sample(make_pipeline(CurvesAndRules(_rows_per_column(task)), StandardScaler(), penalised), task, rows)
    boosting = HistGradientBoostingRegressor(max_iter=steps, max_leaf_nodes=int(np.clip(root / 4, 3, 31)))
    trees = fitted(boosting, task._replace(y=task.y - lasso(task.x)[:, 0]), rows)
    return {"lasso, with rules": lasso, "boosting": lambda x: lasso(x) + trees(x)}


def _combined(predictions: list[np.ndarray], task: Task, subset: np.ndarray) -> np.ndarray:
    y, weights = task.y[subset], None if task.weights is None else task.weights[subset]
    if not np.ptp(y):
        return predictions[0]
    if not task.classes:
        x = np.hstack(predictions)
        return LinearRegression(positive=True).fit(x[subset], y, weights).predict(x)[:, None]
    logs = [np.log(np.maximum(own, 1e-6)) for own in predictions]
    x = np.hstack([own[:, 1:] - own[:, :1] for own in logs])
    return LogisticRegression(max_iter=500).fit(x[subset], y, weights).predict_proba(x)
