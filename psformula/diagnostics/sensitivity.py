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


def as_risk_ratio(
    values: np.ndarray, scale: str, rare: bool = True, sd: float = 1.0, risk: np.ndarray | None = None
) -> np.ndarray:
    """An effect on the approximate scale of a risk ratio. A difference of risks needs the reference `risk`."""
    if scale == "difference":
        return np.exp(RATIO_PER_SD * values / sd) if risk is None else np.maximum(1 + values / risk, 0)
    return values if scale == "ratio" or rare else np.sqrt(values)
