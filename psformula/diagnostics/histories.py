"""Overlap and balance for an exposure at several times."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError, counted, listing
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import raw
from psformula.study.histories.visits import visit
from psformula.study.stage import Stage

#: Weights have exploded if they leave less than this share of the rows that they are given to.
LEAST_SHARE = 0.15
FEW_FOLLOWERS = 20


def weighted_visits(stage: Any, stabilised: bool = False) -> Iterator[tuple[Stage, np.ndarray]]:
    """Each time's stage, with its rows' weights so far. Only unstabilised ones balance the earlier exposures."""
    for time, weights in enumerate(stage.stabilised if stabilised else stage.unstabilised):
        stayed = stage.retained[time - 1] if time else 1
        yield stage.visits[time], visit(stage, time).own(weights * stayed)[0]


def by_time(stage: Any, table: Callable[[Stage, np.ndarray], pd.DataFrame], stabilised: bool = False) -> pd.DataFrame:
    tables = []
    for time, (own, weights) in enumerate(weighted_visits(stage, stabilised), start=1):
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


def explosion(stage: Any) -> str | None:
    """Where the weights rest on few rows, if they do: among all who have the outcome, or one history's followers."""
    history, weights = stage.history, raw(stage.followed(stage.balancing))[0]
    groups = {f"with {history.describe(k)}": rows for k, rows in enumerate(history.groups) if len(rows) > 1}
    for where, rows in ({"who have the outcome": history.completers} | groups).items():
        if (size := effective_size(weights[rows])) < LEAST_SHARE * len(rows):
            return f"they leave an effective size of {size:,.0f} from the {len(rows):,} {where}"
    return None


def follower_notes(history: Any) -> list[Note]:
    few = [
        f"{len(rows):,} for {history.describe(k)}" for k, rows in enumerate(history.groups) if len(rows) < FEW_FOLLOWERS
    ]
    text = (
        f"Few people follow a history that was asked for ({listing(few, 4, quote=False)}), so its results are fragile."
    )
    return [Note("rows", text, warn=True)] * bool(few)
