"""A table of the strata that an estimator compares within."""

from functools import partial

import numpy as np
import pandas as pd

from psformula.estimators.base import Stratifies
from psformula.estimators.strata.cells import Cells
from psformula.study.stage import Stage


def _cell_means(cells: Cells, stage: Stage) -> list[np.ndarray]:
    return [cells.means(stage.y).ravel()]


def strata_table(stage: Stage, estimator: Stratifies) -> pd.DataFrame:
    exposure, partitions, tables = stage.study.exposure, estimator.partitions(stage), []
    for k, (strata, scores) in enumerate(zip(partitions, stage.score.shown, strict=False)):
        cells, shares = Cells.of(stage, strata, stage.weights), estimator.shares(stage, strata)
        count, levels = cells.weights.shape[1:]
        ranges = pd.Series(scores).groupby(strata).agg(["min", "max"])
        table = pd.DataFrame(
            {
                "stratum": np.repeat(np.arange(1, count + 1), levels),
                "level": list(exposure.levels or [np.nan]) * count,
                "n": np.bincount(cells.codes, minlength=count * levels),
                "share": np.repeat(shares / shares.sum(), levels),
                "min_score": np.repeat(ranges["min"].to_numpy(), levels),
                "max_score": np.repeat(ranges["max"].to_numpy(), levels),
            }
        )
        if stage.outcome is not None and stage.outcome.is_plain:
            table["mean"] = np.where(table["n"] > 0, stage.estimate(partial(_cell_means, cells))[0], np.nan)
        if (labels := estimator.cell_labels(stage)) is not None:
            table.insert(1, "cell", np.repeat(labels, levels))
        if len(partitions) > 1:
            table.insert(0, "strata_of", exposure.levels[k])
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
