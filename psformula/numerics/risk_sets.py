"""Sums over the rows that are at risk at each time, in time and memory that grow with the rows alone."""

from functools import cached_property

import numpy as np

from psformula.numerics.autodiff import Traced, gather, group_totals, raw, running_totals


class RiskSets:
    """A row is at risk at u if start < u ≤ stop. `times` are those at which some row `fails`.

    Rows that `leave_first` are no longer at risk at their own time.
    """

    def __init__(
        self, start: np.ndarray | None, stop: np.ndarray, fails: np.ndarray, leave_first: np.ndarray | None = None
    ) -> None:
        order = np.argsort(stop)
        ordered = stop[order]
        #: The rows that fail, by time, and the position of each one's time.
        self.failing = order[fails[order]]
        is_new = np.diff(stop[self.failing], prepend=-np.inf) > 0
        self.times, self.own_time = stop[self.failing[is_new]], np.cumsum(is_new) - 1
        self._exits = np.empty(len(stop), dtype=np.intp)
        self._exits[order] = np.searchsorted(self.times, ordered, "right")
        if leave_first is not None:
            self._exits[leave_first] = np.searchsorted(self.times, stop[leave_first], "left")
        self._entries = None if start is None else np.searchsorted(self.times, start, "right")

    @cached_property
    def rank_in_tie(self) -> np.ndarray:
        """For each of the `failing` rows, how many of them come before it at its time."""
        return np.arange(len(self.failing)) - np.flatnonzero(np.diff(self.own_time, prepend=-1))[self.own_time]

    def at_risk(self, values: Traced) -> Traced:
        """Totals at each time: from (R, n) to (R, times)."""
        count = len(self.times) + 1
        changes = group_totals(values, self._exits, count)
        if self._entries is not None:
            changes = changes - group_totals(values, self._entries, count)
        return running_totals(changes[:, :0:-1])[:, ::-1]

    def failed(self, values: Traced) -> Traced:
        """Likewise, over the rows that fail then."""
        return self.by_time(gather(values, self.failing))

    def hazards(self, weights: Traced, counted: np.ndarray | None = None) -> Traced:
        """At each time, the share of those at risk who fail then; or who do, and are `counted`."""
        at_risk = self.at_risk(weights)
        return self.failed(weights if counted is None else weights * counted) / (at_risk + (raw(at_risk) <= 0))

    def by_time(self, of_failing: Traced) -> Traced:
        return group_totals(of_failing, self.own_time, len(self.times))

    def while_at_risk(self, values: np.ndarray) -> np.ndarray:
        """Each row's total over the times at which it is at risk: from (R, times) to (R, n)."""
        reached = np.zeros((len(values), len(self.times) + 1))
        np.cumsum(values, axis=1, out=reached[:, 1:])
        return reached.take(self._exits, axis=1) - (0 if self._entries is None else reached.take(self._entries, axis=1))
