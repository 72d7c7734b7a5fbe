"""One estimate from those of several completed data sets, or of several splits into folds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.inference.estimate import Estimate
from psformula.notes import Note

FEWEST_DF = 3


def pooled(estimates: Sequence[Estimate], complete_df: float) -> Estimate:
    """By Rubin's rules."""
    m = len(estimates)
    result = _averaged(estimates, 1 + 1 / m, "completed data sets")
    if not result.has_failed:
        within = np.mean([estimate.errors**2 for estimate in estimates], axis=0)
        missing_share = np.nan_to_num(np.maximum(1 - within / result.errors**2, 0))
        own_df = [np.broadcast_to(complete_df if e.df is None else e.df, within.shape) for e in estimates]
        result.df = _barnard_rubin(missing_share, m, np.mean(own_df, axis=0))
        result.missing_information = missing_share + (1 - missing_share) * 2 / (result.df + 3)
    return result


def over_splits(estimates: Sequence[Estimate]) -> Estimate:
    """The mean method of Chernozhukov and others (2018)."""
    result = _averaged(estimates, 1 - 1 / len(estimates), "splits")
    if all(estimate.by_cluster is not None for estimate in estimates):
        result.by_cluster = np.mean([estimate.by_cluster for estimate in estimates], axis=0)  # type: ignore[arg-type]
    return result


def _averaged(estimates: Sequence[Estimate], share_between: float, what: str) -> Estimate:
    """Its variance is their mean variance, plus so much of that between them. Ratios are averaged as logarithms."""
    if failed := [estimate for estimate in estimates if estimate.has_failed]:
        text = f"It failed in {len(failed)} of the {len(estimates)} {what}."
        return replace(failed[0], notes=[*failed[0].notes, Note("failure", text)])
    values, means = np.array([e.values for e in estimates]), np.array([e.means for e in estimates])
    variance = np.mean([e.errors**2 for e in estimates], axis=0) + share_between * values.var(axis=0, ddof=1)

    def covariance(matrices: list[Any]) -> np.ndarray:
        return np.mean(matrices, axis=0) + share_between * np.cov(means.T)

    movers, covariances = [e.mover for e in estimates if e.mover], [e.covariance for e in estimates]
    kind = Counter(estimate.kind for estimate in estimates).most_common(1)[0][0]
    typical = next(estimate for estimate in estimates if estimate.kind == kind)
    result = replace(typical, values=values.mean(axis=0), means=means.mean(axis=0), errors=np.sqrt(variance))
    result.draws = result.mover = result.covariance = None
    if all(matrix is not None for matrix in covariances):
        result.covariance = covariance(covariances)
    if 2 * len(movers) > len(estimates):
        mover = movers[0]._replace(means=result.means, covariance=covariance([own.covariance for own in movers]))
        result.mover = mover if mover.holds_its_means else None
    result.estimand = max((estimate.estimand for estimate in estimates), key=len)
    result.notes, result.widened = pooled_notes(e.notes for e in estimates), any(e.widened for e in estimates)
    result.rows = round(np.mean([estimate.rows for estimate in estimates]))
    return result


def _barnard_rubin(missing_share: np.ndarray, m: int, complete_df: np.ndarray) -> np.ndarray:
    observed = complete_df * (complete_df + 1) / (complete_df + 3) * (1 - missing_share)
    # The formula falls towards 0 where the complete data have few, which no pooled variance does.
    return np.maximum(1 / (missing_share**2 / (m - 1) + 1 / observed), np.minimum(complete_df, min(m - 1, FEWEST_DF)))


def pooled_notes(by_data_set: Iterable[Sequence[Note]]) -> list[Note]:
    """Of each kind of note, those of the first data set that has any."""
    found: dict[tuple[str, bool], list[Note]] = {}
    for notes in by_data_set:
        for note in notes:
            found.setdefault((note.code, note.warn), [n for n in notes if (n.code, n.warn) == (note.code, note.warn)])
    return [note for notes in found.values() for note in notes]
