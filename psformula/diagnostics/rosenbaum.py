"""Rosenbaum's (2002) bounds: the largest p-value that hidden bias of a given size could give in matched pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

LARGEST_GAMMA = 1e6


@dataclass(frozen=True)
class Bounds:
    """`differences` are the pairs', turned so that their mean is not negative."""

    differences: np.ndarray
    binary: bool

    @classmethod
    def of(cls, differences: np.ndarray, binary: bool) -> "Bounds":
        return cls(differences if differences.sum() >= 0 else -differences, binary)

    @property
    def test(self) -> str:
        return "McNemar's exact test" if self.binary else "Wilcoxon's signed-rank test"

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Sizes that differ only by rounding are tied."""
        sizes = np.abs(self.differences)
        sizes = np.round(sizes / (sizes.max() or 1), 10)
        return scipy.stats.rankdata(sizes) * (sizes > 0)

    def p_upper(self, gamma: np.ndarray | float) -> np.ndarray:
        """One-sided, if one of a pair's rows may have `gamma` times the other's odds of exposure."""
        chance, positive = gamma / (1 + gamma), self.differences > 0
        if self.binary or not self._ranks.any():
            return scipy.stats.binom.sf(positive.sum() - 1, np.count_nonzero(self.differences), chance)
        excess = self._ranks[positive].sum() - chance * self._ranks.sum()
        return scipy.special.ndtr(-excess / np.sqrt(chance * (1 - chance) * (self._ranks @ self._ranks)))

    def critical_gamma(self, level: float = 0.05) -> float:
        """Where the bound reaches `level`; 1 if it is there without any bias."""
        if self.p_upper(1.0) >= level:
            return 1.0
        return scipy.optimize.brentq(lambda gamma: self.p_upper(gamma) - level, 1, LARGEST_GAMMA)
