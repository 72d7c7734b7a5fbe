"""E-values (VanderWeele and Ding 2017)."""

import numpy as np

RARE = 0.15
RATIO_PER_SD = 0.91


def evalue_of_ratio(ratio: np.ndarray) -> np.ndarray:
    away = np.maximum(ratio, 1 / ratio)
    return away + np.sqrt(away * (away - 1))


def evalues(ratio: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a risk ratio, and for its limit nearer to 1."""
    nearer = np.where(ratio >= 1, np.maximum(low, 1), np.minimum(high, 1))
    return evalue_of_ratio(ratio), evalue_of_ratio(nearer)


def as_risk_ratio(values: np.ndarray, scale: str, rare: bool = True, sd: float = 1.0) -> np.ndarray:
    """A ratio of risks, odds or hazards, or a difference of means on the approximate scale of a risk ratio."""
    if scale == "difference":
        return np.exp(RATIO_PER_SD * values / sd)
    if scale == "ratio" or rare:
        return values
    root = np.sqrt(values)
    return root if scale == "odds_ratio" else (1 - 0.5**root) / (1 - 0.5 ** (1 / root))


def difference_as_ratio(limits: np.ndarray, reference: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A difference of risks d and its limits, of shape (3, k), as ratios to the `reference` risk p.

    A bias factor 1 + b moves d to d - bp. The limit is the b at which the interval of that touches 0, which
    allows for the error in both risks (Fieller's equation). `covariance`, (k, 2, 2), is that of d and p.
    """
    difference, ratios = limits[0], [1 + limits[0] / reference]
    for limit, side in zip(limits[1:], (-1, 1), strict=True):
        squared_critical = (limit - difference) ** 2 / covariance[:, 0, 0]
        quadratic = reference**2 - squared_critical * covariance[:, 1, 1]
        linear = difference * reference - squared_critical * covariance[:, 0, 1]
        constant = difference**2 - squared_critical * covariance[:, 0, 0]
        bias = constant / (linear - side * np.sqrt(linear**2 - quadratic * constant))
        ratios.append(np.where(limit * side >= 0, 1, 1 + bias))  # Only a limit between d and 0 has an E-value.
    return np.maximum(ratios, 0)
