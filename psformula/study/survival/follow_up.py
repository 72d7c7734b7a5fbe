"""When each row entered and left, and why it left: what ``Surv()`` says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from psformula.errors import PsformulaError, counted
from psformula.formula.expression import Expression
from psformula.formula.formulas import OutcomeFormula
from psformula.formula.variables import left_side
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, clip, exp, log, running_totals
from psformula.numerics.risk_sets import RiskSets
from psformula.study.rows import Rows
from psformula.study.survival.periods import require_one_row_each
from psformula.study.survival.status import CENSORED, COMPETING, EVENT, read_dropout, read_status

Failure = Literal["event", "competing event", "any event"]
#: Times are tied if they differ by less than this share of a typical time. It is the tolerance of R's survival.
TIED = 1.5e-8


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Arrays have one value for each row. `start` is None if all were followed from time 0."""

    start: np.ndarray | None
    stop: np.ndarray
    status: np.ndarray
    #: Whether any of the data's rows had a competing event.
    competes: bool
    #: The censored rows that the user named as dropouts, or None if they named none.
    named_dropouts: np.ndarray | None = None
    _sets: dict[Any, RiskSets] = field(default_factory=dict, repr=False)

    def take(self, rows: np.ndarray | slice) -> "FollowUp":
        start, named = (None if values is None else values[rows] for values in (self.start, self.named_dropouts))
        return FollowUp(start, self.stop[rows], self.status[rows], self.competes, named)

    def risk_sets(self, rows: slice, failure: Failure) -> RiskSets:
        """At one time the event comes first, then competing events, then dropout, and last any other censoring."""
        if (key := (rows.start, rows.stop, failure)) not in self._sets:
            status = self.status[rows]
            fails = (
                status != CENSORED if failure == "any event" else status == (EVENT if failure == "event" else COMPETING)
            )
            earlier = status == EVENT if failure == "competing event" else None
            self._sets[key] = RiskSets(self._start_of(rows), self.stop[rows], fails, earlier)
        return self._sets[key]

    def _start_of(self, rows: slice) -> np.ndarray | None:
        return None if self.start is None else self.start[rows]

    def dropouts(self, horizon: float) -> np.ndarray:
        """Which rows' censoring is modelled: those that the user named, or else all before the `horizon`."""
        return (self.status == CENSORED) & (self.stop < horizon) if self.named_dropouts is None else self.named_dropouts

    def dropout_sets(self, rows: slice, dropouts: np.ndarray) -> RiskSets:
        """The risk sets in which these `dropouts` fail. A row with an event at the same time has already left."""
        return RiskSets(self._start_of(rows), self.stop[rows], dropouts[rows], self.status[rows] != CENSORED)

    def other_censoring_sets(self, rows: slice, dropouts: np.ndarray) -> RiskSets:
        """The risk sets of the censored rows that are not among these `dropouts`."""
        fails = ((self.status == CENSORED) & ~dropouts)[rows]
        return RiskSets(self._start_of(rows), self.stop[rows], fails, ~fails)

    def incidence(self, rows: slice, weights: Traced) -> tuple[np.ndarray, Traced]:
        """The times of any event, and the rise of the event's risk at each, of shape (R, times).

        This is Aalen and Johansen's estimate under the rows' `weights`, and Kaplan and Meier's if no events compete.
        """
        sets = self.risk_sets(rows, "any event")
        hazard = sets.hazards(weights)
        log_staying = log(clip(1 - hazard, 1e-12, 2))
        free_before = exp(running_totals(log_staying) - log_staying)
        if self.competes:
            hazard = sets.hazards(weights, self.status[rows] == EVENT)
        return sets.times, free_before * hazard

    def known_until(self, rows: np.ndarray | slice) -> float:
        """The last time of these rows or, if none was then left to be censored, for ever."""
        stop, status = self.stop[rows], self.status[rows]
        return float(stop.max()) if (status[stop == stop.max()] == CENSORED).any() else np.inf

    def at_risk(self, rows: slice | np.ndarray, times: np.ndarray) -> np.ndarray:
        """How many are still followed at each of a few `times`."""
        entered = (lambda _: True) if (start := self.start) is None else (lambda time: start[rows] <= time)
        return np.array([(entered(time) & (self.stop[rows] >= time)).sum() for time in times])

    def left_before(self, rows: slice, weights: np.ndarray, horizon: float) -> tuple[float, float]:
        """Halfway from their last event to the `horizon`: the chance of getting so far, and how many are followed."""
        sets, stop = self.risk_sets(rows, "any event"), self.stop[rows]
        horizon, hazards = min(horizon, stop[weights > 0].max()), sets.hazards(weights[None])[0]
        time = (sets.times[(hazards > 0) & (sets.times <= horizon)].max(initial=0) + horizon) / 2
        followed = weights[(stop >= time) & (True if self.start is None else self.start[rows] < time)]
        return np.prod(1 - hazards[sets.times < time]), effective_size(followed) if followed.any() else 1.0


def read_follow_up(
    formula: OutcomeFormula, rows: Rows, event: Any, horizons: Sequence[float] = ()
) -> tuple[FollowUp, Any, list[Note]]:
    """The follow-up, the status's value that is the event, and notes on how they were read."""
    surv = formula.surv
    assert surv is not None
    times = _tied(np.array([_times(time, rows) for time in (surv.start, surv.stop) if time is not None]), horizons)
    start, stop = None if surv.start is None else times[0], times[-1]
    if surv.start is not None and (empty := int((stop <= start).sum())):
        raise PsformulaError(
            "Follow-up must end after it starts.",
            f"{surv.stop.label} is not above {surv.start.label} in {counted(empty)}.",
            "Write Surv(start, stop, status), and correct or leave out those rows.",
        )
    if surv.status is None:
        status, cause, notes = np.full(len(stop), EVENT), None, list[Note]()
        if event is not None:
            raise PsformulaError("`event` has no status to pick from.", "Surv() has one argument.", "Add the status.")
    else:
        status, cause, notes = read_status(surv.status, rows, event)
    if start is not None and start.any():
        require_one_row_each(start, stop, status == CENSORED, rows)
    else:
        start = None
    dropouts = None
    if formula.dropout is not None:
        dropouts, more = read_dropout(formula.dropout, rows, status == CENSORED)
        notes += more
    return FollowUp(start, stop, status, bool((status == COMPETING).any()), dropouts), cause, notes


def _tied(times: np.ndarray, horizons: Sequence[float]) -> np.ndarray:
    """`times`, with those that differ only by rounding made equal: to a horizon if one is among them."""
    distinct = np.unique(np.append(times, horizons))
    starts_a_run = np.diff(distinct, prepend=-np.inf) > TIED * np.median(distinct[distinct <= times.max()])
    runs, kept = np.cumsum(starts_a_run) - 1, distinct[starts_a_run]
    kept[runs[np.searchsorted(distinct, horizons)]] = horizons
    moved = kept[runs] != distinct
    if not moved.any():
        return times
    places = pd.Index(distinct[moved]).get_indexer(times.ravel()).reshape(times.shape)
    return np.where(places < 0, times, kept[runs][moved][places])


def _times(expression: Expression, rows: Rows) -> Any:
    values = left_side(expression, rows.columns)
    is_date = expression.column in rows.table.kept and "date" in infer_dtype(rows.table.column(str(expression.column)))
    if values.levels is not None or values.kind == "logical" or is_date:
        raise PsformulaError(
            f"The time {expression.label} must be a length of follow-up, as a number.",
            f"It holds {'labels' if values.levels else 'dates' if is_date else 'true and false'}.",
            "Write Surv(time, status). For dates, subtract each row's date of origin first.",
        )
    if negative := int((values.data < 0).sum()):
        raise PsformulaError(
            "Times cannot be negative.",
            f"{expression.label} is below 0 in {counted(negative)}, down to {values.data.min():g}.",
            "Correct them, or replace codes for missing with NaN.",
        )
    return values.data
