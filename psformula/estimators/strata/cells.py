"""Each arm's mean within each stratum, and their average."""

from typing import NamedTuple

import numpy as np

from psformula.numerics.autodiff import Traced, gather, group_totals, raw, reshape, sum_along
from psformula.study.stage import Stage


class Cells(NamedTuple):
    """Each stratum's total `weights` by level, of shape (R, strata, K), and its `target` weight."""

    stage: Stage
    codes: np.ndarray
    case_weights: Traced
    weights: Traced
    target: Traced

    @classmethod
    def of(cls, stage: Stage, strata: np.ndarray, weights: Traced) -> "Cells":
        count, exposure = int(strata.max()) + 1, stage.study.exposure
        codes = strata * len(exposure.arms) + exposure.codes
        totals = reshape(group_totals(weights, codes, count * len(exposure.arms)), (-1, count, len(exposure.arms)))
        return cls(stage, codes, weights, totals, group_totals(stage.target, strata, count))

    def means(self, y: np.ndarray) -> Traced:
        sums = group_totals(self.case_weights * y, self.codes, raw(self.weights)[0].size)
        means = reshape(sums, self.weights.shape) / (self.weights + (raw(self.weights) == 0))
        return self.stage.corrected(means, self.case_weights, y, self.codes)

    def complete(self) -> "Cells":
        """With no target weight on strata that lack a level."""
        return self._replace(target=self.target * (raw(self.weights) > 0).all(axis=2))

    def average(self, y: np.ndarray) -> Traced:
        """Of shape (R, K); NaN where a stratum of the target population lacks the level."""
        lacking = ((raw(self.weights) == 0) & (raw(self.target) > 0)[:, :, None]).any(axis=1)
        shares = self.target / sum_along(self.target, axis=1, keepdims=True)
        return sum_along(self.means(y) * shares[:, :, None], axis=1) + np.where(lacking, np.nan, 0)

    def weighting(self) -> Traced:
        """Case weights under which each arm has the target's share of every stratum; NaN for an arm that lacks one."""
        empty, exposure = raw(self.weights) == 0, self.stage.study.exposure
        lacking = (empty & (raw(self.target) > 0)[:, :, None]).any(axis=1)[:, exposure.codes]
        factors = reshape(self.target[:, :, None] / (self.weights + empty), (len(empty), -1))
        return self.stage.restored(self.case_weights * gather(factors, self.codes), self.codes) + np.where(
            lacking, np.nan, 0
        )

    def row_weights(self) -> np.ndarray:
        weights = raw(self.weights)[0]
        return (raw(self.target)[0, :, None] / (weights + (weights == 0))).ravel()[self.codes]
