"""What ``"auto"`` fits: a few learners, combined by one regression on their held-out predictions.

That is the short-stacking of Ahrens, Hansen, Schaffer and Wiemann (2025). For a category the regression is logistic,
and so also calibrates the probabilities. This module is imported on use.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

PENALTIES = np.logspace(-3, 5, 17)
#: A curved model has as many products and bends as leave it this many rows for each column, and no more columns.
ROWS_PER_COLUMN, MOST_COLUMNS = 5, 300
#: Where each column's curve may bend.
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


class Curved(BaseEstimator):
    """Each column, held within its bulk, with bends at its quantiles and with the products of all pairs."""

    def fit(self, x: np.ndarray, y: Any = None) -> Self:
        self.range_ = np.quantile(x, [0.005, 0.995], axis=0)
        self.centre_ = x.mean(axis=0)
        knots = np.quantile(x, QUANTILES, axis=0)
        inside = (knots > self.range_[0]) & (knots < self.range_[1])
        room = min(len(x) / ROWS_PER_COLUMN, MOST_COLUMNS) - x.shape[1]
        inside &= inside.sum() <= room
        self.bent_, self.knots_ = np.nonzero(inside)[1], knots[inside]
        self.degree_ = 1 + (inside.sum() + x.shape[1] * (x.shape[1] + 1) / 2 <= room)
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        x = x.clip(*self.range_)
        products = PolynomialFeatures(int(self.degree_), include_bias=False).fit_transform(x - self.centre_)
        return np.hstack([products, np.maximum(x[:, self.bent_] - self.knots_, 0)])


def _trees(kind: type, rows: int, leaves: float, **settings: Any) -> Any:
    """Past 10,000 rows scikit-learn keeps a tenth of them to say when to stop, so more steps are safe."""
    return kind(max_iter=100 if rows <= 10_000 else 500, max_leaf_nodes=int(np.clip(leaves, 3, 31)), **settings)


def _curved_ridge() -> Any:
    return make_pipeline(Curved(), StandardScaler(), RidgeCV(PENALTIES))


class BoostedRidge(RegressorMixin, BaseEstimator):
    """Trees are poor at smooth curves, so they fit what those leave."""

    def __init__(self, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(self, x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.curves_ = _curved_ridge().fit(x, y, ridgecv__sample_weight=sample_weight)
        self.trees_ = _trees(HistGradientBoostingRegressor, len(x), len(x) ** 0.5 / 3, random_state=self.random_state)
        self.trees_.fit(x, y - self.curves_.predict(x), sample_weight)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.curves_.predict(x) + self.trees_.predict(x)


def candidates(categorical: bool, rows: int, columns: int) -> dict[str, Any]:
    """A category tells less than a quantity, so its trees are smaller and slower, and its penalties fixed."""
    if not categorical:
        return {
            "ridge": make_pipeline(StandardScaler(), RidgeCV(PENALTIES)),
            "ridge, with curves": _curved_ridge(),
            "boosting": BoostedRidge(),
        }

    def logistic(prior_variance: float) -> LogisticRegression:
        return LogisticRegression(C=prior_variance, max_iter=500)

    return {
        "ridge": make_pipeline(StandardScaler(), logistic(2 / columns)),
        "ridge, with curves": make_pipeline(Curved(), StandardScaler(), logistic(0.2 / columns)),
        "boosting": _trees(HistGradientBoostingClassifier, rows, rows**0.5 / 6, learning_rate=0.05),
    }


def combined(predictions: list[np.ndarray], y: np.ndarray, used: np.ndarray, weights: Any, categorical: bool) -> Any:
    """From each candidate's held-out `predictions`, of shape (n, k), fitted on the rows that are `used`."""
    weights = None if weights is None else weights[used]
    if not categorical:
        x = np.hstack(predictions)
        return LinearRegression(positive=True).fit(x[used], y[used], weights).predict(x)[:, None]
    logs = [np.log(np.maximum(own, 1e-6)) for own in predictions]
    x = np.hstack([own[:, 1:] - own[:, :1] for own in logs])
    return LogisticRegression(max_iter=500).fit(x[used], y[used], weights).predict_proba(x)
