"""Rows in order of a score, with ties found although rounding may have split them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

TIE = 1e-10


class Ranking(NamedTuple):
    """`values` are the distinct scores, ascending; `ranks` give each row's place among them."""

    values: np.ndarray
    ranks: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> "Ranking":
        order = np.argsort(scores)
        ascending = scores[order]
        first = np.concatenate([[True], np.diff(ascending) > TIE])
        ranks = np.empty(len(scores), dtype=np.intp)
        ranks[order] = np.cumsum(first) - 1
        return cls(ascending[first], ranks)

    def as_probability(self) -> "Ranking":
        return Ranking(scipy.special.expit(self.values), self.ranks)


def joint_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Dense codes for the combinations of several columns of codes, ordered by the first, then the second."""
    codes = np.zeros(1, dtype=np.intp)
    for column in columns:
        codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)[1]
    return codes


def quantile_strata(ranked: Ranking, weights: np.ndarray, count: int, rows: float) -> np.ndarray:
    """Each row's stratum, between quantiles (type 7) of `rows` rows with these weights.

    A score on a cut goes up.
    """
    rows = max(round(rows), 1)
    reached = np.cumsum(np.bincount(ranked.ranks, weights, len(ranked.values)))
    reached *= rows / reached[-1]
    position = (rows - 1) * np.arange(1, count) / count
    whole = np.floor(position)
    below, above = (ranked.values[np.searchsorted(reached, np.minimum(p, rows - 1) + 1e-6)] for p in (whole, whole + 1))
    cuts = below + (position - whole) * (above - below)
    return np.searchsorted(cuts, ranked.values, side="right")[ranked.ranks]


def merged(strata: np.ndarray, sizes: np.ndarray, least: int) -> np.ndarray:
    """Merge each stratum with the next until every column of `sizes`, (strata, arms), reaches `least`."""
    if sizes.min() >= least:
        return strata
    joined, current, held = np.empty(len(sizes), dtype=np.intp), 0, [0] * sizes.shape[1]
    for stratum, counts in enumerate(sizes.tolist()):
        joined[stratum], held = current, [a + b for a, b in zip(held, counts, strict=True)]
        if min(held) >= least:
            current, held = current + 1, [0] * len(held)
    return np.minimum(joined, max(current - 1, 0))[strata]
