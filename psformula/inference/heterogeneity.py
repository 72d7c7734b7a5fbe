"""A Wald test that an effect is the same in every subgroup."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy


class Subgroup(NamedTuple):
    """An estimate, its standard error, and that error's degrees of freedom, which may be infinite."""

    value: float
    error: float
    df: float
    #: Its influence values, summed within each of the whole data's clusters; None without clusters.
    by_cluster: np.ndarray | None


class Test(NamedTuple):
    """The Wald `statistic` on `df` degrees of freedom. `df_error` are those of its variances; NaN for a χ² test."""

    statistic: float
    df: int
    p_value: float
    df_error: float


def heterogeneity(subgroups: Sequence[Subgroup], design_df: int | None) -> Test:
    """Subgroups are independent unless they share clusters. `design_df` are those of the clusters, if there are any.

    Estimated variances make the statistic larger than a χ². For independent subgroups it is referred to Welch's (1951)
    F, and otherwise to Hotelling's, which Korn and Graubard (1990) call the adjusted Wald test.
    """
    count, df = len(subgroups), max(len(subgroups) - 1, 0)
    values, errors, own_df = (np.array([subgroup[k] for subgroup in subgroups]) for k in range(3))
    correlation, steps = _correlation(subgroups), np.diff(np.eye(count), axis=0)
    covariance = steps @ (correlation * np.outer(errors, errors)) @ steps.T
    if count < 2 or not np.isfinite(covariance).all():
        return Test(np.nan, df, np.nan, np.nan)
    statistic = float(steps @ values @ np.linalg.lstsq(covariance, steps @ values)[0])
    precisions = 1 / np.maximum(errors, 1e-9 * errors.max() + 1e-150) ** 2
    noise = float(np.sum((1 - precisions / precisions.sum()) ** 2 / own_df))
    df_error = min((count**2 - 1) / (3 * noise) if noise else np.inf, design_df or np.inf)
    if np.isinf(df_error):
        return Test(statistic, df, float(scipy.special.chdtrc(df, statistic)), np.nan)
    if np.count_nonzero(correlation) == count:
        ratio = statistic / (df + 2 * df * (count - 2) / (3 * df_error))
    elif df_error >= df:
        ratio, df_error = statistic * (df_error - df + 1) / (df_error * df), df_error - df + 1
    else:  # There are too few clusters to estimate the covariance of so many subgroups.
        return Test(statistic, df, np.nan, np.nan)
    return Test(statistic, df, float(scipy.special.fdtrc(df, df_error, ratio)), df_error)


def _correlation(subgroups: Sequence[Subgroup]) -> np.ndarray:
    correlation = np.eye(len(subgroups))
    known = [k for k, own in enumerate(subgroups) if own.by_cluster is not None and own.by_cluster.any()]
    if known:
        influences = np.array([subgroups[k].by_cluster for k in known])
        influences /= np.linalg.norm(influences, axis=1, keepdims=True)
        correlation[np.ix_(known, known)] = influences @ influences.T
    return correlation
