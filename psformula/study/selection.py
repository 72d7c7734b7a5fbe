"""Which rows an analysis can use. As in R, a row is dropped where a term has no value, whatever its columns hold."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psformula.data.cleaning import Values, require_finite
from psformula.errors import PsformulaError, counted, require
from psformula.formula.expression import Expression
from psformula.formula.tree import EXPOSURE, SCORE
from psformula.formula.variables import evaluate
from psformula.notes import Note


class Selection(NamedTuple):
    """`positions` is None for all rows. `gaps` counts missing values by column or term."""

    positions: np.ndarray | None
    gaps: dict[str, int]
    dropped: np.ndarray
    weightless: int
    notes: list[Note]


def column_gaps(columns: Mapping[str, Values]) -> dict[str, np.ndarray]:
    """Where each column that has gaps has them. Infinite values are refused."""
    found = {}
    for name, values in columns.items():
        if values.levels is None and np.isfinite(values.data.sum()):
            continue
        gaps = values.gaps()
        require_finite(values.data[~gaps], name)
        if gaps.any():
            found[name] = gaps
    return found


def select_rows(
    columns: Mapping[str, Values],
    left_sides: Sequence[Expression],
    terms: Sequence[Expression],
    required: Mapping[str, Values],
    weights: Values | None,
    total: int,
) -> Selection:
    """The first of `left_sides` is the exposure. `required` are the columns that options name."""
    by_column = column_gaps({**required, **columns})
    expressions = [*left_sides, *terms]
    deciding = [e for e in expressions if e.decides_its_gaps and SCORE not in e.inputs]
    strict = {*required, *(name for e in expressions if e not in deciding for name in e.inputs)}
    gaps = {name: rows for name, rows in by_column.items() if name in strict}
    dropped, notes = np.any([np.zeros(total, dtype=bool), *gaps.values()], axis=0), []
    weightless = _weightless(weights, total) & ~dropped
    for expression in deciding:
        own = [by_column[name] for name in expression.inputs if name in by_column and name not in strict]
        if not (own or expression.makes_gaps) or (dropped | weightless).all():
            continue
        missing = _term_gaps(expression, left_sides[0], columns, ~(dropped | weightless))
        if not expression.makes_gaps:  # Otherwise the value is undefined, as the log of -1 is, and is refused later.
            missing &= np.any(own, axis=0)
        if missing.any():
            gaps[expression.label], dropped = missing, dropped | missing
    for name in (name for name in by_column if name not in strict):
        using = [e for e in deciding if name in e.inputs]
        if using and (kept := int((by_column[name] & ~dropped & ~weightless).sum())):
            taken_for_no = any(e in left_sides and e.uses("%in%", "isin") and not e.uses("is.na") for e in using)
            text = f"Kept {counted(kept)} in which {name} is missing, since {using[0].label} has a value"
            notes.append(
                Note("rows", text + (": as in R, %in% takes a gap for FALSE." if taken_for_no else "."), taken_for_no)
            )
    counts = {name: int(rows.sum()) for name, rows in gaps.items()}
    if weightless.any():
        notes.append(Note("rows", f"Left out {counted(weightless.sum())} with a sampling weight of 0."))
    kept_rows = ~(dropped | weightless)
    if kept_rows.sum() < 3:
        raise PsformulaError(
            "Too few complete rows are left to analyse.",
            f"The data has {counted(total)}; missing values by column: {gaps_text(counts) or 'none'}.",
            "Leave out the columns with the most gaps, or impute them first.",
        )
    return Selection(
        None if kept_rows.all() else np.flatnonzero(kept_rows), counts, dropped, int(weightless.sum()), notes
    )


def gaps_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def _weightless(weights: Values | None, total: int) -> np.ndarray:
    if weights is None or weights.levels is not None:
        return np.zeros(total, dtype=bool)
    require(not (weights.data < 0).any(), "weights", float(np.nanmin(weights.data, initial=0)), "weights of 0 or more")
    return weights.data == 0


def _term_gaps(
    expression: Expression, exposure: Expression, columns: Mapping[str, Values], among: np.ndarray
) -> np.ndarray:
    def on_rows(term: Expression) -> Values:
        inputs = {name: on_rows(exposure) if name == EXPOSURE else columns[name].take(among) for name in term.inputs}
        return evaluate(term, inputs, {})[0]

    missing = np.zeros(len(among), dtype=bool)
    missing[among] = np.atleast_2d(on_rows(expression).gaps()).any(axis=0)
    return missing
