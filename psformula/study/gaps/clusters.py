"""What a row's cluster says of its missing value, as predictors for an imputation model."""

import numpy as np
from numpy.random import Generator

from psformula.study.gaps.regressions import Regression


def cluster_predictors(
    x: np.ndarray, known: np.ndarray, y: np.ndarray, clusters: np.ndarray, rng: Generator
) -> np.ndarray:
    """Two predictors for each of the responses `y`, of shape (k, known rows); in all, of shape (2k, n).

    One is the cluster's mean prediction from `x`, since relations between clusters may differ from those within. The
    other is a draw of the cluster's random intercept. Donors and recipients share it, so that imputed values are as
    alike within a cluster as observed ones are.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    count, pool, found = int(clusters.max()) + 1, Regression(x[:, known]), [np.empty((0, x.shape[1]))]
    for response, predicted in zip(y, pool.index(pool.least_squares(y), x), strict=True):
        spread = response.std() or 1.0
        means = (np.bincount(clusters, predicted) / np.bincount(clusters))[clusters]
        both = Regression(np.array([np.ones(len(known)), predicted[known] / spread, means[known] / spread]))
        residuals = response - both.least_squares(response)[0] @ both.x
        found.append(np.array([means, _random_intercepts(residuals, clusters[known], count, rng)[clusters]]) / spread)
    return np.concatenate(found)


def _random_intercepts(residuals: np.ndarray, clusters: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """A draw of each cluster's intercept, with the two variances estimated by a one-way analysis of variance."""
    sizes, rows = np.bincount(clusters, minlength=count), len(residuals)
    present = np.count_nonzero(sizes)
    if not 1 < present < rows:
        return np.zeros(count)
    means = np.bincount(clusters, residuals, count) / np.maximum(sizes, 1)
    within = np.square(residuals - means[clusters]).sum() / (rows - present)
    mean_square = sizes @ means**2 / rng.chisquare(present - 1)
    between = max(mean_square - within, 0) * (present - 1) / (rows - sizes @ sizes / rows)
    reliability = between * sizes / (between * sizes + within + 1e-300)
    centre = np.sqrt((between + within * present / rows) / present) * rng.standard_normal() * (between > 0)
    return centre + reliability * (means - centre) + np.sqrt(between * (1 - reliability)) * rng.standard_normal(count)
