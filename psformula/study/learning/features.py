"""The columns that the curved models of ``"auto"`` are linear in. This module is imported on use."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

#: Products and bends are added while they leave enough rows for each column, up to so many columns.
MOST_COLUMNS = 300
#: Where each column's curve may bend.
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_ROWS_FOR_RULES = 4000


class Curves(BaseEstimator):
    """Each column, held within its bulk, with bends at its quantiles and with the products of all pairs."""

    def __init__(self, rows_per_column: float) -> None:
        self.rows_per_column = rows_per_column

    def fit(self, x: np.ndarray, y: Any = None) -> Self:
        self.range_, self.centre_ = np.quantile(x, [0.005, 0.995], axis=0), x.mean(axis=0)
        knots, room = np.quantile(x, QUANTILES, axis=0), min(len(x) / self.rows_per_column, MOST_COLUMNS) - x.shape[1]
        inside = (knots > self.range_[0]) & (knots < self.range_[1])
        inside &= inside.sum() <= room
        self.bent_, self.knots_ = np.nonzero(inside)[1], knots[inside]
        self.degree_ = 2 if inside.sum() + x.shape[1] * (x.shape[1] + 1) / 2 <= room else 1
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        x = x.clip(*self.range_)
        products = PolynomialFeatures(self.degree_, include_bias=False).fit_transform(x - self.centre_)
        return np.hstack([products, np.maximum(x[:, self.bent_] - self.knots_, 0)])


class CurvesAndRules(BaseEstimator):
    """A rule says whether a row is in one node of some small boosted trees (Friedman and Popescu 2008).

    Boosting finds where the outcome jumps, and a linear model of the rules then gives each jump its full size.
    """

    def __init__(self, rows_per_column: float) -> None:
        self.rows_per_column = rows_per_column

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        self.curves_, self.scaler_ = Curves(self.rows_per_column).fit(x), StandardScaler().fit(x)
        small = {"n_estimators": 30, "max_depth": 2, "learning_rate": 0.3, "min_samples_leaf": 10, "random_state": 0}
        boosting = GradientBoostingRegressor(init=Ridge(), **small)
        boosting.fit(self.scaler_.transform(x[:MOST_ROWS_FOR_RULES]), y[:MOST_ROWS_FOR_RULES])
        self.trees_ = boosting.estimators_[:, 0]
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        scaled = self.scaler_.transform(x).astype(np.float32)
        rules = (tree.decision_path(scaled).toarray()[:, 1:] for tree in self.trees_)
        return np.hstack([self.curves_.transform(x), *rules])
