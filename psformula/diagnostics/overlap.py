"""How well the exposure groups overlap, and what the weights cost."""

import numpy as np
import pandas as pd

from psformula.models.scores import effective_size
from psformula.study.stage import Stage


def overlap_table(stage: Stage, weights: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each weighting and level. The scores' range is over the rows that have weight."""
    exposure, scores, rows = stage.study.exposure, stage.score.shown, []
    for label, balancing in {"unadjusted": np.ones(stage.study.n), **weights}.items():
        for level, (value, arm) in enumerate(zip(exposure.levels or [np.nan], exposure.arms, strict=True)):
            combined = stage.weights[0, arm] * balancing[arm]
            score = scores[min(level, len(scores) - 1), arm][combined > 0]
            rows.append(
                {
                    "estimator": label,
                    "level": value,
                    "n": len(score),
                    "ess": effective_size(combined),
                    "max_weight": balancing[arm].max(),
                    "max_share": combined.max() / combined.sum(),
                    "min_score": score.min(),
                    "max_score": score.max(),
                }
            )
    return pd.DataFrame(rows)
