"""How well the exposure groups overlap, and what the weights cost."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from psformula.models.autodiff import raw
from psformula.models.scores import effective_size
from psformula.study.stage import Stage


def shown_scores(stage: Stage) -> np.ndarray:
    """The probability of treatment, each level's probability, or the expected dose; of shape (k, n)."""
    if not stage.study.discrete:
        return raw(stage.dose_score.mean)
    probabilities = np.concatenate(list(map(raw, stage.score.probabilities)))
    if stage.study.known_scores is not None:
        probabilities = stage.study.known_scores
    return probabilities[1:] if len(probabilities) == 2 else probabilities


def overlap_table(stage: Stage, weights: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each weighting and level. The scores' range is over the rows that have weight."""
    study, scores, rows = stage.study, shown_scores(stage), []
    for label, balancing in {"unadjusted": np.ones(study.n), **weights}.items():
        for level, arm in enumerate(study.arms):
            combined = study.weights[0, arm] * balancing[arm]
            score = scores[min(level, len(scores) - 1), arm][combined > 0]
            rows.append(
                {
                    "estimator": label,
                    "level": study.exposure.levels[level] if study.discrete else np.nan,
                    "n": len(score),
                    "ess": effective_size(combined),
                    "max_weight": balancing[arm].max(),
                    "max_share": combined.max() / combined.sum(),
                    "min_score": score.min(),
                    "max_score": score.max(),
                }
            )
    return pd.DataFrame(rows)


class Strain(NamedTuple):
    """What inverse weighting does to the arm that it strains most.

    `effective` is that arm's effective sample size. `expected` is the one that the scores imply, which also
    counts the heavy weights that this sample happened to miss.
    """

    level: int
    rows: int
    effective: float
    expected: float


def strains(stage: Stage) -> list[Strain]:
    study, case = stage.study, stage.study.weights[0]
    combined = raw(stage.balanced_weights)[0]
    if not study.discrete:
        explained = max(1 - raw(stage.dose_score.variance).item() / np.cov(study.sample.dose, aweights=case, ddof=0), 0)
        # The normal model's E[w²] is (1 - R²) / sqrt(1 - 4R²), and infinite from R² = 1/4.
        expected = effective_size(case) * np.sqrt(max(1 - 4 * explained, 0)) / max(1 - explained, 1e-12)
        return [Strain(0, study.n, effective_size(combined), expected)]
    tilted = case if stage.score.tilt is None else case * raw(stage.score.tilt)[0]
    squares, size = tilted * tilted, tilted.sum()
    return [
        Strain(level, arm.stop - arm.start, effective_size(combined[arm]), size**2 / (squares / raw(p)[0]).sum())
        for level, (arm, p) in enumerate(zip(study.arms, stage.score.probabilities, strict=True))
    ]
