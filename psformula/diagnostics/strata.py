"""A table of the strata that an estimator compares within."""

import numpy as np
import pandas as pd

from psformula.diagnostics.overlap import shown_scores
from psformula.errors import label_of
from psformula.estimators.stratification import Cells, Exact, Stratification
from psformula.study.stage import Stage


def strata_table(stage: Stage, estimator: Stratification | Exact) -> pd.DataFrame:
    study, partitions, scores, tables = stage.study, estimator.partitions(stage), shown_scores(stage), []
    for k, strata in enumerate(partitions):
        cells = Cells.of(stage, strata, study.weights)
        count, levels = cells.means.shape[1:]
        target = (cells.complete() if isinstance(estimator, Exact) else cells).target[0]
        ranges = pd.Series(scores[k if len(partitions) > 1 else 0]).groupby(strata).agg(["min", "max"])
        table = pd.DataFrame(
            {
                "stratum": np.repeat(np.arange(1, count + 1), levels),
                "level": list(study.exposure.levels or [np.nan]) * count,
                "n": np.bincount(strata * levels + study.codes, minlength=count * levels),
                "share": np.repeat(target / target.sum(), levels),
                "min_score": np.repeat(ranges["min"].to_numpy(), levels),
                "max_score": np.repeat(ranges["max"].to_numpy(), levels),
            }
        )
        if study.y.size:
            table["mean"] = np.where(table["n"] > 0, cells.means.ravel(), np.nan)
        if isinstance(estimator, Exact):
            table.insert(1, "cell", np.repeat(_cell_labels(stage, strata), levels))
        if len(partitions) > 1:
            table.insert(0, "strata_of", study.exposure.levels[k])
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _cell_labels(stage: Stage, strata: np.ndarray) -> list[str]:
    sample, cohort = stage.study.sample, stage.study.cohort
    rows = sample.rows[np.unique(strata, return_index=True)[1]]
    columns = {
        cohort.scope.names[a]: cohort.columns[a].take(rows).series() for a in cohort.formulas.propensity_terms.inputs
    }
    return [", ".join(f"{name} = {label_of(column[k])}" for name, column in columns.items()) for k in range(len(rows))]
