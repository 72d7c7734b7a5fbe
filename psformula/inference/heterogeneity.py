"""A Wald test that an effect is the same in every subgroup."""

from collections.abc import Sequence

import numpy as np
import scipy


def heterogeneity(
    values: np.ndarray, errors: np.ndarray, by_cluster: Sequence[np.ndarray], design_df: int | None
) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and the p-value.

    Subgroups are independent unless they share clusters: `by_cluster` then gives each one's influence
    values, summed by cluster, from which their correlations follow. With a survey's `design_df` it is an F test.
    """
    correlation = np.eye(len(values))
    if by_cluster:
        unit = np.array([influence / np.linalg.norm(influence) for influence in by_cluster])
        correlation = unit @ unit.T
    steps = np.diff(np.eye(len(values)), axis=0)
    covariance = steps @ (correlation * np.outer(errors, errors)) @ steps.T
    if len(values) < 2 or not np.isfinite(covariance).all():
        return np.nan, max(len(values) - 1, 0), np.nan
    statistic = float(steps @ values @ np.linalg.lstsq(covariance, steps @ values)[0])
    df, special = len(steps), scipy.special
    return (
        statistic,
        df,
        float(special.fdtrc(df, design_df, statistic / df) if design_df else special.chdtrc(df, statistic)),
    )
