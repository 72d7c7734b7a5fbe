"""A fitted Cox model: each row's relative hazard, and each arm's baseline."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from psformula.models.cox import baseline_jumps
from psformula.numerics.autodiff import Traced, clip, concatenate, exp, gather, running_totals
from psformula.numerics.risk_sets import RiskSets
from psformula.study.prediction import FittedRegression

#: Cumulative hazards stop here before they are exponentiated: no row at risk comes near it.
LARGEST_HAZARD = 300.0


def inverse_survival(cumulative_hazard: Traced) -> Traced:
    """1 over the chance of getting through so much hazard."""
    return exp(clip(cumulative_hazard, 0, LARGEST_HAZARD))


class Baseline(NamedTuple):
    """A cumulative hazard that rises by `jumps`, of shape (R, times). `reached` has a 0 before their running totals."""

    times: np.ndarray
    jumps: Traced
    reached: Traced

    @classmethod
    def of(cls, times: np.ndarray, jumps: Traced) -> "Baseline":
        return cls(times, jumps, running_totals(concatenate([np.zeros((len(jumps), 1)), jumps], axis=1)))

    def at(self, times: np.ndarray) -> Traced:
        return gather(self.reached, np.searchsorted(self.times, times, "right"))

    def before(self, times: np.ndarray) -> Traced:
        return gather(self.reached, np.searchsorted(self.times, times, "left"))


class Hazards:
    """`strata` are the arms, or all rows as one."""

    def __init__(self, regression: FittedRegression, weights: Traced, strata: list[tuple[slice, RiskSets]]) -> None:
        self.regression, self._weights, self.strata = regression, weights, strata

    @cached_property
    def index(self) -> Traced:
        return self.regression.index()

    @cached_property
    def relative(self) -> Traced:
        """At each row's own exposure."""
        return exp(self.index)

    def relative_at(self, level: int) -> Traced:
        return exp(self.regression.index(level))

    @cached_property
    def _baselines(self) -> list[Baseline]:
        return [
            Baseline.of(sets.times, baseline_jumps(sets, self._weights[:, rows], self.index[:, rows]))
            for rows, sets in self.strata
        ]

    def baseline(self, level: int) -> Baseline:
        return self._baselines[min(level, len(self.strata) - 1)]
