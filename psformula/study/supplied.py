"""Scores that the user supplies, each column given to the level that it describes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from psformula.errors import PsformulaError, counted, is_number, label_of, listing
from psformula.formula.scope import Scope
from psformula.notes import Note
from psformula.study.exposure import Exposure, Levels
from psformula.study.nuisance import SuppliedDoses, SuppliedProbabilities
from psformula.study.rows import Rows
from psformula.study.study import Nuisance

#: The log-likelihood by which one reading of unnamed columns must beat every other.
DECISIVE = 5.0


class ScoreColumn(NamedTuple):
    """`source` is a column's name, or one number. `heading` is what the user called it, if anything."""

    source: str | float
    heading: Any = None
    #: Whether the heading is a dict's key, and so must be a level.
    is_level: bool = False


def score_columns(scores: Any, scope: Scope) -> list[ScoreColumn]:
    def one(given: Any, heading: Any = None) -> ScoreColumn:
        if is_number(given):
            return ScoreColumn(float(given), heading)
        if isinstance(given, str):
            return ScoreColumn(scope.table.name_of(given), given if heading is None else heading)
        name = "scores" if heading is None else f"scores[{heading}]"
        return ScoreColumn(scope.adopt(name, given), getattr(given, "name", None) if heading is None else heading)

    if isinstance(scores, Mapping | pd.DataFrame):
        return [one(given, key)._replace(is_level=isinstance(scores, Mapping)) for key, given in scores.items()]
    if isinstance(scores, list | tuple) and scores and all(isinstance(name, str) for name in scores):
        return [one(name) for name in scores]
    if np.ndim(scores) == 2:
        columns = np.asarray(scores).T
        headings = getattr(scores, "columns", [None] * len(columns))
        return [one(column, k)._replace(heading=headings[k]) for k, column in enumerate(columns)]
    return [] if scores is None else [one(scores)]


def read_scores(columns: list[ScoreColumn], rows: Rows, exposure: Exposure) -> tuple[Nuisance, list[Note]]:
    sources = (column.source for column in columns)
    data = np.stack([rows.numeric(s) if isinstance(s, str) else np.full(len(rows), s) for s in sources])
    count = max(len(exposure.levels), 1)
    if len(data) != count and (len(data), count) != (1, 2):
        raise PsformulaError(
            "`scores` has the wrong number of columns.",
            f"Found {len(data)} for a {exposure.name} exposure.",
            "Give the probability of treatment, a probability for each of several levels, or the expected dose.",
        )
    if not isinstance(exposure, Levels):
        return SuppliedDoses(data, f"the expected {exposure.label}"), []
    both = np.concatenate([data, 1 - data]) if len(data) < count else data
    if both.min() < 0 or np.abs(both.sum(axis=0) - 1).max() > 1e-4:
        raise PsformulaError(
            "`scores` are not probabilities.",
            f"They run from {data.min():.4g} to {data.max():.4g}.",
            "Give numbers between 0 and 1 that, for several levels, sum to 1 in each row.",
        )
    levels = _levels_of(both, columns, exposure)
    values = both[np.argsort(levels)]
    meaning = " and ".join(
        f"{_shown(column, k, len(columns))} the probability of {exposure.describe(level)}"
        for k, (column, level) in enumerate(zip(columns, levels, strict=False))
    )
    if impossible := int((values[exposure.by_row, np.arange(values.shape[1])] == 0).sum()):
        raise PsformulaError(
            "`scores` contradict the exposure.",
            f"With {meaning}, the observed level has a probability of 0 in {counted(impossible)}.",
            "Give the probabilities unrounded, or name their levels, as in scores={level: column}.",
        )
    return SuppliedProbabilities(values, meaning), _reversal_notes(values, exposure)


def _reversal_notes(values: np.ndarray, exposure: Levels) -> list[Note]:
    for level, scores in reversed(list(enumerate(values))):
        if scores[exposure.by_row == level].mean() < scores[exposure.by_row != level].mean() - 0.02:
            text = (
                f"The supplied scores are read as the probability of {exposure.describe(level)}, yet are lower there."
            )
            return [Note("data", text + " To say which level they describe, pass scores={level: column}.", warn=True)]
    return []


def _shown(column: ScoreColumn, place: int, count: int) -> str:
    if isinstance(column.source, float):
        return f"{column.source:g} as"
    return f"{column.source if column.heading is not None or count == 1 else f'column {place + 1}'} as"


def _levels_of(data: np.ndarray, columns: list[ScoreColumn], exposure: Levels) -> tuple[int, ...]:
    """The level of each row of `data`: as named or, where the usual readings differ, as the exposures show."""

    def completed(levels: list[int | None]) -> tuple[int, ...] | None:
        if len(levels) < len(data) and levels[0] is not None:
            levels = [levels[0], 1 - levels[0]]
        return tuple(levels) if set(levels) == set(range(len(data))) else None  # type: ignore[arg-type]

    if columns[0].is_level:
        named = completed([exposure.position(column.heading, "scores") for column in columns])
        if named is None:
            raise PsformulaError(
                "`scores` names a level twice.", f"Found {listing(c.heading for c in columns)}.", "Name each once."
            )
        return named
    # One column headed 0 or 1 is more likely a frame's default heading than a level.
    headings = [c.heading if len(columns) > 1 or isinstance(c.heading, str) else None for c in columns]
    if named := completed([_level_named(heading, exposure, r"{}") for heading in headings]):
        return named
    hinted = completed([_level_named(heading, exposure, r".*[\W_]{}\)?") for heading in headings])
    readings = list(dict.fromkeys([*filter(None, [hinted]), *_usual_readings(len(columns), exposure)]))
    # Each column's log-likelihood in the rows of each level.
    fits = np.array([np.bincount(exposure.by_row, np.log(column + 1e-300)) for column in data])
    likelihoods = np.array([fits[range(len(data)), reading].sum() for reading in readings])
    best = fits[scipy.optimize.linear_sum_assignment(fits, maximize=True)].sum() if len(columns) > 1 else -np.inf
    plausible = [r for r, fit in zip(readings, likelihoods, strict=True) if fit > max(best, *likelihoods) - DECISIVE]
    arranged = [data[np.argsort(reading)] for reading in plausible]
    if not plausible or (hinted not in plausible and not all(np.allclose(other, arranged[0]) for other in arranged)):
        raise PsformulaError(
            f"`scores` do not say which level of {exposure.label} they are the probability of.",
            f"Its levels are {listing(exposure.levels)}, and the data fit "
            + ("more than one reading." if plausible else "another order than theirs."),
            f"Name them, as in scores={{{exposure.levels[-1]!r}: ...}}.",
        )
    return plausible[0]


def _level_named(heading: Any, exposure: Levels, pattern: str) -> int | None:
    if heading is None:
        return None
    found = [
        k
        for k, level in enumerate(exposure.levels)
        if re.fullmatch(pattern.format(re.escape(label_of(level))), label_of(heading).strip())
    ]
    return max(found, key=lambda k: len(label_of(exposure.levels[k])), default=None)


def _usual_readings(columns: int, exposure: Levels) -> list[tuple[int, ...]]:
    """None depends on `reference`. Sorted order is that of scikit-learn's ``predict_proba``."""
    places = tuple(range(len(exposure.levels)))
    if not exposure.named_by_labels:
        return [(0, 1), (1, 0)]
    if columns == 1:
        return [(1, 0)]
    keys = exposure.levels if len(set(map(type, exposure.levels))) == 1 else list(map(str, exposure.levels))
    return [places, tuple(sorted(places, key=keys.__getitem__))]
