"""Overlap and balance for an exposure at several times."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError, counted, listing
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.study.histories.visits import visit
from psformula.study.stage import Stage

#: Stabilised weights have exploded if their effective size is under this share of the rows.
LEAST_SHARE = 0.15
FEW_FOLLOWERS = 20


def weighted_visits(stage: Any, stabilised: bool = False) -> Iterator[tuple[Stage, np.ndarray]]:
    """Each time's stage, with its rows' weights so far. Only unstabilised ones balance the earlier exposures."""
    for time, weights in enumerate(stage.stabilised if stabilised else stage.unstabilised):
        stayed = stage.retained[time - 1] if time else 1
        yield stage.visits[time], visit(stage, time).own(weights * stayed)[0]


def visits_with_a_choice(stage: Any) -> Iterator[tuple[Stage, np.ndarray]]:
    """For balance. Rows whose exposure is settled by their past, as when nobody stops, have no counterparts."""
    for own, weights in weighted_visits(stage):
        no_chance = own.score.no_chance
        yield own, weights if no_chance is None else weights * ~no_chance.any(axis=0)[0]


def by_time(
    visits: Iterable[tuple[Stage, np.ndarray]], table: Callable[[Stage, np.ndarray], pd.DataFrame]
) -> pd.DataFrame:
    tables = []
    for time, (own, weights) in enumerate(visits, start=1):
        tables.append(table(own, weights))
        tables[-1].insert(0, "exposure", own.study.exposure.label)
        tables[-1].insert(0, "time", time)
    return pd.concat(tables)


def followers_table(stage: Any) -> pd.DataFrame:
    """For each history and time, who has kept to it so far and stayed, and their effective number."""
    history, rows = stage.history, []
    for number, level in enumerate(history.levels):
        for time in stage.times:
            weights = (stage.weights * stage.unstabilised[time] * stage.retained[time])[
                0, history.follows(number, time)
            ]
            rows.append((level, time + 1, len(weights), effective_size(weights) if len(weights) else 0.0))
    return pd.DataFrame(rows, columns=["history", "time", "n", "ess"])


def require_positivity(stage: Any) -> None:
    """Only the histories asked for must be possible. So it does no harm if, say, nobody ever stops."""
    history = stage.history
    for time, own in enumerate(stage.visits[:-1]):
        if (no_chance := own.score.no_chance) is None:
            continue
        for number, codes in enumerate(history.asked):
            so_far = history.follows(number, time - 1)[visit(stage, time).rows]
            if stranded := int((no_chance[codes[time], 0] & so_far).sum()):
                terms = listing(own.study.propensity.leading_terms(own.score.linearisation.fit.drift), 4, quote=False)
                raise PsformulaError(
                    f"Not everyone could have followed {history.describe(number)}.",
                    f"Separation by {terms} leaves {counted(stranded)} who had so far with no chance of "
                    f"{own.study.exposure.describe(codes[time])}.",
                    "Ask for other histories with `at`, merge rare categories, or leave those rows out.",
                )


def _expected_size(stage: Any, number: int) -> float:
    """The effective number of a history's followers that the scores promise, were the times' chances independent.

    A sample that lacks its heaviest rows shows a large effective size, and is the one whose interval fails.
    """
    history, case, size = stage.history, stage.weights[0], 1.0
    for time, (own, weights) in enumerate(weighted_visits(stage)):
        so_far = own.weights[0] * weights * history.follows(number, time - 1)[visit(stage, time).rows]
        size /= np.average(1 / own.score.probabilities[history.asked[number, time]][0], weights=so_far)
    return size * case[history.completers].sum() / case[history.groups[number]].mean()


def explosion(stage: Any, needed: Callable[[float], float]) -> str | None:
    """Where the weights rest on few rows, if they do: among one history's followers, or all who have the outcome."""
    history = stage.history
    for number, rows in enumerate(history.group_sizes):
        if rows >= FEW_FOLLOWERS and (size := _expected_size(stage, number)) < needed(rows):
            return f"the {rows:,} with {history.describe(number)} can be expected to count as {size:,.0f}"
    size, rows = effective_size(stage.followed(stage.balancing)[0]), len(history.completers)
    return f"the {rows:,} who have the outcome count as {size:,.0f}" if size < LEAST_SHARE * rows else None


def follower_notes(history: Any) -> list[Note]:
    few = [
        f"{len(rows):,} for {history.describe(k)}" for k, rows in enumerate(history.groups) if len(rows) < FEW_FOLLOWERS
    ]
    text = (
        f"Few people follow a history that was asked for ({listing(few, 4, quote=False)}), so its results are fragile."
    )
    return [Note("rows", text, warn=True)] * bool(few)
