"""Limits for outcomes with few events, or with a few values that carry their mean.

Each mean gets Jeffreys' interval for a proportion, at its effective sample size (Korn and Graubard 1998). Those limits
are combined by the method of variance estimates recovery, MOVER (Newcombe 1998; Zou and Donner 2008).
"""

from typing import NamedTuple

import numpy as np
import scipy

from psformula.study.contrasts import Comparison, Contrasts

#: The normal deviate past which p-values are not told apart.
FARTHEST = 8.0


class Mover(NamedTuple):
    """`range` is the least that a mean can be, and the span above that. `event` is what one more would add to each."""

    means: np.ndarray
    covariance: np.ndarray
    event: np.ndarray
    range: tuple[float, float]
    contrasts: Contrasts

    @property
    def holds_its_means(self) -> bool:
        """Whether they lie within the `range`. Those of a model that extrapolates may not, and have no such limits."""
        shares = (self.means - self.range[0]) / self.range[1]
        return bool(((shares > -1e-9) & (shares < 1 + 1e-9)).all())

    def _own_limits(self, point: int, deviate: float) -> np.ndarray:
        """A mean between its limits."""
        floor, span = self.range
        share = np.clip((self.means[point] - floor) / span, 0, 1)
        spread, variance = share * (1 - share), self.covariance[point, point] / span**2
        event = self.event[point] / span
        # Half an event more, in the mean and in its variance, gives an arm with none the size that its weights imply.
        size = (spread + event / 2) / (variance + event**2 / 2)
        events, others, tail = share * size + 0.5, (1 - share) * size + 0.5, scipy.special.ndtr(-deviate)
        low, high = scipy.special.betaincinv(events, others, tail), scipy.special.betainccinv(events, others, tail)
        return floor + span * np.array([min(low, share) * (share > 1e-9), share, max(high, share)])

    def limits(self, comparison: Comparison, value: float, deviate: float) -> tuple[float, float]:
        """Around the estimate, `value`, on the scale of the comparison: ratios as logarithms."""
        point, reference = comparison[:2]
        low, centre, high = self._linked(self._own_limits(point, deviate))
        if reference is None:
            return min(low, value), max(high, value)
        other_low, other, other_high = self._linked(self._own_limits(reference, deviate))
        correlation = self.correlation(comparison)

        def recovered(first: float, second: float) -> float:
            return (
                np.sqrt(first**2 + second**2 - 2 * correlation * first * second) if first + second < np.inf else np.inf
            )

        below, above = recovered(centre - low, other_high - other), recovered(high - centre, other - other_low)
        # The second of each pair counts only for a ratio to a mean of 0.
        return min(np.fmax(value - below, low - other_high), value), max(
            np.fmin(value + above, high - other_low), value
        )

    def correlation(self, comparison: Comparison) -> float:
        point, reference = comparison[:2]
        if reference is None:
            return 0.0
        with_an_event = np.diag(self.covariance)[[point, reference]] + self.event[[point, reference]] ** 2 / 2
        return float(self.covariance[point, reference] / np.sqrt(with_an_event.prod()))

    def _linked(self, means: np.ndarray) -> np.ndarray:
        scale = self.contrasts.scale
        return (
            means if scale in (None, "difference") else np.log(means.clip(0) / (1 if scale == "ratio" else 1 - means))
        )

    def deviate_at_null(self, comparison: Comparison, value: float) -> float:
        """The normal deviate at which the nearer limit is 0, from which the p-value follows."""

        def nearer(deviate: float) -> float:
            return max(np.sign(value) * self.limits(comparison, value, deviate)[int(value < 0)], -1e300)

        if not nearer(0) > 0:
            return 0.0
        return FARTHEST if nearer(FARTHEST) > 0 else scipy.optimize.brentq(nearer, 0, FARTHEST, xtol=1e-9)
