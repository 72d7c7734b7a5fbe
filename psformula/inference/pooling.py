"""Rubin's rules: one estimate from those of several completed data sets."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.inference.estimate import Estimate
from psformula.notes import Note


def pooled(estimates: Sequence[Estimate], complete_df: float) -> Estimate:
    """Ratios are pooled as logarithms. An estimate that fails in any data set fails."""
    if failed := [estimate for estimate in estimates if estimate.has_failed]:
        text = f"It failed in {len(failed)} of the {len(estimates)} completed data sets."
        return replace(failed[0], notes=[*failed[0].notes, Note("failure", text)])
    m, values = len(estimates), np.array([estimate.values for estimate in estimates])
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    variance = np.mean([estimate.errors**2 for estimate in estimates], axis=0) + between
    own_df = [np.broadcast_to(complete_df if e.df is None else e.df, variance.shape) for e in estimates]
    missing_share = np.nan_to_num(between / variance)
    df = _barnard_rubin(missing_share, m, np.mean(own_df, axis=0))
    means = np.array([estimate.means for estimate in estimates])

    def covariance(matrices: list[Any]) -> np.ndarray:
        return np.mean(matrices, axis=0) + (1 + 1 / m) * np.cov(means.T)

    movers, covariances = [e.mover for e in estimates if e.mover], [e.covariance for e in estimates]
    kind = Counter(estimate.kind for estimate in estimates).most_common(1)[0][0]
    typical = next(estimate for estimate in estimates if estimate.kind == kind)
    result = replace(typical, values=values.mean(axis=0), means=means.mean(axis=0), errors=np.sqrt(variance), df=df)
    result.draws = result.mover = result.covariance = None
    if all(matrix is not None for matrix in covariances):
        result.covariance = covariance(covariances)
    if 2 * len(movers) > m:
        result.mover = movers[0]._replace(
            means=result.means, covariance=covariance([mover.covariance for mover in movers])
        )
    result.estimand = max((estimate.estimand for estimate in estimates), key=len)
    result.notes, result.widened = pooled_notes(e.notes for e in estimates), any(e.widened for e in estimates)
    result.rows = round(np.mean([estimate.rows for estimate in estimates]))
    result.missing_information = missing_share + (1 - missing_share) * 2 / (df + 3)
    return result


def _barnard_rubin(missing_share: np.ndarray, m: int, complete_df: np.ndarray) -> np.ndarray:
    observed = complete_df * (complete_df + 1) / (complete_df + 3) * (1 - missing_share)
    return 1 / (missing_share**2 / (m - 1) + 1 / observed)


def pooled_notes(by_data_set: Iterable[Sequence[Note]]) -> list[Note]:
    """Of each kind of note, those of the first data set that has any."""
    found: dict[tuple[str, bool], list[Note]] = {}
    for notes in by_data_set:
        for note in notes:
            found.setdefault((note.code, note.warn), [n for n in notes if (n.code, n.warn) == (note.code, note.warn)])
    return [note for notes in found.values() for note in notes]
