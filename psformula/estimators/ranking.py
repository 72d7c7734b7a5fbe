"""Rows in order of a score, with ties found although rounding may have split them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from psformula.models.autodiff import raw
from psformula.study.stage import Stage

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


def ranking(stage: Stage, level: int = 1, replicate: int | None = None) -> Ranking:
    """By the score that balances `level`: in the full data or, if given, in that replicate of the stage.

    For levels this is a log odds: of treatment, of `level` against the rest, or against the focal level.
    For a dose it is the expected dose, in standard deviations of the dose.
    """
    study = stage.study
    level = level if study.exposure.kind == "multi" else 1

    def rank() -> Ranking:
        def row(values: np.ndarray) -> np.ndarray:
            return raw(values)[min(replicate or 0, len(values) - 1)]

        if not study.discrete:
            return Ranking.of((row(stage.dose_score.mean) - study.sample.dose.mean()) / study.sample.dose.std())
        scores, focal = [row(p) for p in stage.score.probabilities], stage.question.target.focal
        others = [p for k, p in enumerate(scores) if k != level]
        against = scores[focal] if focal not in (None, level) else sum(others[1:], others[0])
        return Ranking.of(np.log(scores[level] / against))

    return rank() if replicate is not None else study.once(("ranking", level), rank)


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
