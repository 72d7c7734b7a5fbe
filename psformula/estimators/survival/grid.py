"""Sums over time for every row, on a grid that keeps their cost in proportion to the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from psformula.numerics.autodiff import Traced, group_totals, raw
from psformula.study.survival.hazards import Baseline

#: Every time is a knot, and the sums are exact, up to this many rows times knots. Past it, they keep `FEWEST_KNOTS`.
EXACT_CELLS, FEWEST_KNOTS = 10_000_000, 150


class Grid:
    """Bins that end at the `knots`, the last of which is the horizon.

    A sum over a bin is taken at the bin's weighted mean, so its error falls with the square of the number of knots.
    """

    def __init__(self, horizon: float, rows: int, *times: np.ndarray) -> None:
        knots = np.unique(np.concatenate(times))
        knots = np.append(knots[knots < horizon], horizon)
        if len(knots) > FEWEST_KNOTS and len(knots) * rows > EXACT_CELLS:
            knots = knots[np.linspace(0, len(knots) - 1, FEWEST_KNOTS).round().astype(int)]
        self.knots, self.widths = knots, np.diff(knots, prepend=0)

    def bins(self, times: np.ndarray) -> np.ndarray:
        """Times past the horizon are in one bin more."""
        return np.searchsorted(self.knots, times)

    def _totals(self, values: Traced, times: np.ndarray) -> Traced:
        return group_totals(values, self.bins(times), len(self.knots) + 1)[:, :-1]

    def mean_over_time(self, hazard: Baseline) -> Traced:
        """A cumulative `hazard`'s mean over the length of each bin."""
        bins: Any = np.minimum(self.bins(hazard.times), len(self.knots) - 1)
        shares = (self.knots[bins] - hazard.times) / np.where(self.widths > 0, self.widths, 1)[bins]
        return hazard.at(np.append(-1, self.knots[:-1])) + self._totals(hazard.jumps * shares, hazard.times)

    def mean_over_jumps(self, function: Callable[[np.ndarray], Traced], *hazards: Baseline) -> Traced:
        """In each bin, the mean of a `function` of time, weighted by the jumps of some cumulative `hazards`."""
        masses = sum(self._totals(hazard.jumps, hazard.times) for hazard in hazards)
        totals = sum(self._totals(hazard.jumps * function(hazard.times), hazard.times) for hazard in hazards)
        return totals / (masses + (raw(masses) == 0))
