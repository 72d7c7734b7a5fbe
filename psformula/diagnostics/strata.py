"""A table of the strata that an estimator compares within."""

import numpy as np
import pandas as pd

from psformula.diagnostics.overlap import shown_scores
from psformula.errors import label_of
from psformula.estimators.stratification import Cells, Exact, Stratification
from psformula.formula.syntax import RightSide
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
            time = 1 if study.time is None else Cells.of(stage, strata, study.weights, study.time).means.ravel()
            table["mean"] = np.where(table["n"] > 0, cells.means.ravel() / time, np.nan)
        if isinstance(estimator, Exact):
            table.insert(1, "cell", np.repeat(_cell_labels(stage, strata), levels))
        if len(partitions) > 1:
            table.insert(0, "strata_of", study.exposure.levels[k])
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _cell_labels(stage: Stage, strata: np.ndarray) -> list[str]:
    sample, rows = stage.study.sample, np.unique(strata, return_index=True)[1]
    columns = []
    for variable in map(sample.variable, RightSide(sample.cohort.formulas.propensity_terms.terms).expressions):
        values = np.atleast_2d(sample.sorted(variable.data))[0, rows]
        shown = values if variable.levels is None else [variable.levels[code] for code in values]
        columns.append(
            [f"{variable.expression.unwrapped.column or variable.label} = {label_of(value)}" for value in shown]
        )
    return [", ".join(column[k] for column in columns) for k in range(len(rows))]
