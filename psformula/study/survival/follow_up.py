"""When each row entered and left, and why it left: what ``Surv()`` says."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pandas.api.types import infer_dtype

from psformula.data.cleaning import Values
from psformula.data.codings import find_level, order_was_chosen
from psformula.errors import PsformulaError, counted, label_of, listing
from psformula.formula.expression import Expression
from psformula.formula.formulas import Surv
from psformula.formula.variables import left_side
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.risk_sets import RiskSets
from psformula.study.rows import Rows

CENSORED, EVENT, COMPETING = 0, 1, 2
#: "dropout" is censoring other than that of all who are left when follow-up ends.
Failure = Literal["event", "any event", "censoring", "dropout"]
_MEANS_CENSORED = re.compile(r"0|false|no|none|alive|(?:right[ -])?cens.*|no event|event[ -]free", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """`start` is None if all were followed from time 0."""

    start: np.ndarray | None
    stop: np.ndarray
    status: np.ndarray
    #: Whether any of the data's rows had a competing event.
    competes: bool
    _sets: dict[Any, RiskSets] = field(default_factory=dict, repr=False)

    def take(self, rows: np.ndarray) -> "FollowUp":
        return FollowUp(
            None if self.start is None else self.start[rows], self.stop[rows], self.status[rows], self.competes
        )

    def risk_sets(self, rows: slice, failure: Failure) -> RiskSets:
        """At one time, events come before censorings."""
        if (key := (rows.start, rows.stop, failure)) not in self._sets:
            status, stop = self.status[rows], self.stop[rows]
            censored = status == CENSORED
            fails = {
                "event": status == EVENT,
                "any event": ~censored,
                "censoring": censored,
                "dropout": censored & (stop < stop.max()),
            }
            start, events_first = None if self.start is None else self.start[rows], failure in ("censoring", "dropout")
            self._sets[key] = RiskSets(start, stop, fails[failure], ~censored if events_first else None)
        return self._sets[key]

    def known_until(self, rows: np.ndarray | slice) -> float:
        """The last time of these rows or, if none was then left to be censored, for ever."""
        stop, status = self.stop[rows], self.status[rows]
        return float(stop.max()) if (status[stop == stop.max()] == CENSORED).any() else np.inf

    def at_risk(self, rows: slice, times: np.ndarray) -> np.ndarray:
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


def read_follow_up(surv: Surv, rows: Rows, event: Any) -> tuple[FollowUp, Any, list[Note]]:
    """Also the status's value that is the event."""
    start, stop = None if surv.start is None else _times(surv.start, rows), _times(surv.stop, rows)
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
        status, cause, notes = _status(surv.status.label, left_side(surv.status, rows.columns), event)
    return FollowUp(start, stop, status, bool((status == COMPETING).any())), cause, notes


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


def _status(label: str, values: Values, event: Any) -> tuple[np.ndarray, Any, list[Note]]:
    coded = values.categories()
    levels = coded.levels or ()
    cause = None if event is None else find_level(levels, event, "event", label)
    censored, notes = _censoring_code(label, values, levels, cause)
    others = [place for place in range(len(levels)) if place != censored]
    if not others:
        raise PsformulaError(
            "There are no events.", f"{label} is {label_of(levels[0])} in every row used.", "Check the status's coding."
        )
    if cause is None and len(others) > 1:
        swapped = " If that is the time, write Surv(time, status)." * (len(others) > 5)
        raise PsformulaError(
            f"The status {label} has several kinds of event.",
            f"Found {listing(levels)}.",
            f"Name the one to study, as in event={levels[others[0]]!r}. The others then compete with it.{swapped}",
        )
    cause = others[0] if cause is None else cause
    if competing := [levels[place] for place in others if place != cause]:
        notes.append(Note("data", f"{label} = {listing(competing)} competes: after it, the event cannot happen."))
    codes = np.full(len(levels), COMPETING, dtype=np.int8)
    codes[[k for k in [censored] if k is not None]], codes[cause] = CENSORED, EVENT
    return codes[coded.data], levels[cause], notes


def _censoring_code(
    label: str, values: Values, levels: tuple[Any, ...], cause: int | None
) -> tuple[int | None, list[Note]]:
    names = list(map(label_of, levels))
    named = [place for place, name in enumerate(names) if _MEANS_CENSORED.fullmatch(name) and place != cause]
    if len(levels) > 1 and order_was_chosen(values) and cause != 0 and not named:
        return 0, []
    if len(named) == 1:
        return named[0], []
    if len(levels) == 1:
        return None, []
    if len(levels) == 2 and (cause is not None or names == ["1", "2"]):
        censored = 0 if cause is None else 1 - cause
        how = ", as in R" * (cause is None)
        return censored, [
            Note(
                "data", f"{label} = {names[censored]} is read as censored, and {names[1 - censored]} as the event{how}."
            )
        ]
    if values.kind == "category" and cause not in (None, 0):
        return 0, [Note("data", f"{label} = {names[0]} is read as censored, being its first level.", warn=True)]
    raise PsformulaError(
        f"The status {label} does not say which rows were censored.",
        f"Found {listing(levels)}.",
        f"Name the event, as in event={levels[-1]!r}."
        if len(levels) == 2
        else "Code censoring as 0, or make it the first level of a Categorical, and name the event with event=.",
    )
