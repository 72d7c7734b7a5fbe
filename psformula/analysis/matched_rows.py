"""What a matched sample holds: its rows, their weights and sets, and who is linked to whom."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis import completed
from psformula.analysis.completed import over_imputations
from psformula.analysis.inspection import Source, by_row, only, stacked, with_estimators
from psformula.analysis.run import Analysis, Part, comparison_notes
from psformula.errors import PsformulaError, require
from psformula.estimators.base import Matcher
from psformula.study.stage import Stage


@over_imputations(lambda each: replace(each[0], completed=each))
@np.errstate(all="ignore")
def matched(analysis: Analysis, choice: Any, source: Source) -> Analysis:
    """The analysis with one matching estimator alone, and with that estimator's notes for its own."""
    analysis = with_estimators(analysis, choice, source)
    is_matching = isinstance(only(analysis.parts[0]), Matcher)
    require(is_matching, "estimator", choice, "a matching estimator, for a binary or multi-valued exposure")
    parts = [
        replace(part, notes=(*only(part).remarks(stage).notes, *comparison_notes(stage, only(part))))
        for part, stage in analysis.stages()
    ]
    return Analysis(replace(analysis.plan, notes=[]), parts)


@over_imputations(completed.by_index)
def weights(analysis: Analysis) -> pd.Series:
    return by_row(analysis, lambda part, stage: only(part).implied_weights(stage))[0].rename("weight")


@over_imputations(completed.by_index)
def rows(analysis: Analysis, source: Source) -> pd.DataFrame:
    def columns(part: Part, stage: Stage) -> np.ndarray:
        sets, positions = only(part).sets(stage), stage.study.positions
        # Any one of its rows' positions tells a set from those of other subgroups.
        names = np.full(len(positions), np.nan) if sets is None else pd.Series(positions).groupby(sets).transform("min")
        return np.array([positions, only(part).implied_weights(stage), names])

    found = by_row(analysis, columns)
    positions, weight, names = found[found[1] > 0].to_numpy().T
    data = source().to_pandas().iloc[positions.astype(np.intp)].copy()
    added = {"match_weight": weight, "match_set": pd.Series(names).rank(method="dense").astype("Int64").array}
    if taken := [name for name in added if name in data]:
        raise PsformulaError(
            "The matched rows cannot be given their weights and sets.",
            f"The data already have a column {taken[0]!r}.",
            "Rename or drop it before matching.",
        )
    return data.assign(**added)


@over_imputations(lambda each: pd.Series(each, pd.RangeIndex(1, len(each) + 1, name="imputation")))
def total_distance(analysis: Analysis) -> Any:
    return sum(only(part).total_distance(stage) for part, stage in analysis.stages())


@over_imputations(completed.by_column)
def pairs(analysis: Analysis) -> pd.DataFrame:
    def compute(part: Part, stage: Stage) -> pd.DataFrame:
        links, positions = only(part).links(stage), stage.study.positions
        return pd.DataFrame(links | {"row": positions[links["row"]], "match": positions[links["match"]]})

    table = stacked(analysis, compute).sort_values(["row", "distance", "match"], ignore_index=True)
    table = table.assign(row_position=table["row"], match_position=table["match"])
    labels = analysis.plan.table.index.to_flat_index()
    return table.assign(row=labels[table["row"]], match=labels[table["match"]]) if labels.is_unique else table
