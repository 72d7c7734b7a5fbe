"""An outcome's events in each arm. For a skewed quantity, the few values that carry its mean count as such."""

from typing import NamedTuple

import numpy as np

from psformula.models.scores import effective_size


class Events(NamedTuple):
    """Each array has one value for each arm."""

    #: How many equal events would give a mean as skewed as this one.
    number: np.ndarray
    #: What one more event would add to the mean.
    step: np.ndarray
    #: The factor on the variance of an arm whose events are more alike than those of all arms: it lacks its largest.
    lacking: np.ndarray


def of_amounts(amounts: np.ndarray, weights: np.ndarray, arms: list[slice]) -> Events:
    """`amounts` lie between 0 and 1. They are measured from the nearer end, and those not at that end are events."""
    amounts = amounts if amounts.mean() <= 0.5 else 1 - amounts
    rows, chance, mean, square, variance, concentration = np.transpose([_moments(amounts[a], weights[a]) for a in arms])
    # One plus the squared coefficient of variation of the events' sizes: 1 where they are equal.
    unevenness = np.nan_to_num(chance * square / mean**2, nan=1.0)
    pooled_unevenness = np.average(unevenness, weights=rows * chance + 1e-300)
    lacking = np.maximum(pooled_unevenness / unevenness, 1)
    # An event's size is the variance over that of a 0/1 outcome with the same mean: the arm's own, or all arms'.
    binary = np.maximum(mean * (1 - mean), 1e-12)
    pooled_size = (rows @ (square - mean**2) + 1e-12) / (rows @ binary)
    step = np.maximum(lacking * variance / binary, min(pooled_size, 1) * concentration)
    return Events(np.minimum(mean, 1 - mean) / step, step, lacking)


def by_skewness(y: np.ndarray, weights: np.ndarray, arms: list[slice]) -> np.ndarray:
    """Each arm's effective rows over the squared skewness within arms. For a rare event, that is their number."""
    residuals = np.concatenate([own - own.mean() for own in (y[arm][weights[arm] > 0] for arm in arms)])
    squares = np.square(residuals / np.abs(residuals).max())
    skewness = (squares @ residuals) / np.abs(residuals).max() / len(residuals) / squares.mean() ** 1.5
    return np.array([effective_size(weights[arm]) for arm in arms]) / skewness**2


def _moments(amounts: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    shares = weights / weights.sum()
    mean, concentration = shares @ amounts, shares @ shares
    deviations = shares * (amounts - mean)
    return 1 / concentration, shares @ (amounts > 0), mean, shares @ amounts**2, deviations @ deviations, concentration


def of_counts(counts: np.ndarray, times: np.ndarray, weights: np.ndarray, arms: list[slice]) -> Events:
    """Those of a rate."""
    events, time, squares = np.transpose(
        [(weights[a] @ counts[a], weights[a] @ times[a], weights[a] ** 2 @ times[a]) for a in arms]
    )
    return Events(events * time / squares, squares / time**2, np.ones(len(arms)))
