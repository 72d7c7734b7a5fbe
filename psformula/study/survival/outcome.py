"""What is estimated of a time to event: a risk, survival or restricted mean at a horizon, or a hazard ratio."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, is_number, require
from psformula.formula.formulas import OutcomeFormula
from psformula.formula.syntax import RightSide
from psformula.models.families import POISSON
from psformula.notes import Note
from psformula.numerics.autodiff import Traced
from psformula.study.contrasts import Contrasts
from psformula.study.events import Events
from psformula.study.exposure import Exposure
from psformula.study.outcome import Outcome
from psformula.study.request import Request
from psformula.study.rows import Rows
from psformula.study.study import Study
from psformula.study.survival.follow_up import FollowUp, read_follow_up
from psformula.study.survival.status import CENSORED, COMPETING, EVENT

#: The most times at which a whole curve is given.
CURVE_TIMES = 60
#: With fewer at risk, one event could make a rare outcome seem common.
FEWEST_FOR_RARITY = 20


@dataclass(eq=False, kw_only=True)
class TimeToEvent(Outcome):
    """`y` takes censored rows to have no event. It serves to count events, and no estimate is its mean."""

    follow_up: FollowUp

    name, is_mean, censoring_prose = "time-to-event", False, "Cox regression"

    @property
    def label(self) -> str:
        surv: Any = self.formula.surv
        return (surv.status or surv.stop).label

    @property
    def event_text(self) -> str:
        """A comparison, such as ``status == 2``, names the event by itself."""
        surv: Any = self.formula.surv
        return self.label if self.event is True and not surv.status.column else super().event_text

    @property
    def model_prose(self) -> str:
        return "Cox regression" + ", with another for the competing events," * self.follow_up.competes

    @property
    def details(self) -> str:
        return "a time to event"

    @property
    def horizon(self) -> float:
        return np.nan

    @property
    def has_delayed_entry(self) -> bool:
        return self.follow_up.start is not None

    @property
    def last_time(self) -> float:
        """The time until which people must be able to be followed."""
        raise NotImplementedError

    @property
    def dropouts(self) -> np.ndarray:
        """Which rows' censoring a model of censoring describes. What comes after the last time that counts cannot."""
        raise NotImplementedError

    @property
    def _weights_over_time(self) -> str:
        return (self.formula.censoring is not None) * (
            " Each weight changed over time, by the stabilised inverse probability of remaining uncensored (Robins "
            "and Finkelstein 2000)."
        )

    def _taken(self, rows: np.ndarray) -> Self:
        return replace(self, y=self.y[:, rows], follow_up=self.follow_up.take(rows))

    def arms_without_events(self, study: Study) -> list[str]:
        arms = enumerate(study.exposure.arms)
        return [study.exposure.describe(k) for k, arm in arms if not (self.follow_up.status[arm] == EVENT).any()]


@dataclass(eq=False, kw_only=True)
class HazardRatio(TimeToEvent):
    """Its "means" are the arms' hazards, up to a factor that they share."""

    name, has_averages = "hazard-ratio", False
    censoring_period = ", up to the last event"

    @cached_property
    def last_time(self) -> float:
        """That of three quarters of the events. Hardly anyone need be left for the very last."""
        return float(np.quantile(self.follow_up.stop[self.follow_up.status == EVENT], 0.75))

    @property
    def dropouts(self) -> np.ndarray:
        return self.follow_up.dropouts(self.follow_up.stop[self.follow_up.status == EVENT].max())

    def mean_and_sd(self, weights: np.ndarray) -> tuple[float, float]:
        """Of having had the event by the end of follow-up, or by when too few are left to tell."""
        everyone = slice(0, len(weights))
        at_risk = self.follow_up.risk_sets(everyone, "any event").at_risk(np.ones((1, len(weights))))[0]
        rises = self.follow_up.incidence(everyone, weights[None])[1][0]
        risk = float(rises[at_risk >= min(FEWEST_FOR_RARITY, at_risk.max() / 2)].sum())
        return risk, max(risk * (1 - risk), 0) ** 0.5

    def observed(self, rows: slice | np.ndarray, weights: np.ndarray) -> dict[str, float]:
        follow_up = self.follow_up
        time = follow_up.stop[rows] - (0 if follow_up.start is None else follow_up.start[rows])
        return {"events": int(self.y[0, rows].sum()), "person-time": round(time.sum())}

    @property
    def measure(self) -> str:
        return "Cause-specific hazard ratio for" if self.follow_up.competes else "Hazard ratio for"

    @property
    def weighted_prose(self) -> str:
        entry = ", with delayed entry" * self.has_delayed_entry
        return (
            "Hazard ratios come from a Cox regression on the exposure, under any weights of the estimator, with "
            f"Efron's method for ties{entry}.{self._weights_over_time}"
        )

    @property
    def evalue_scale(self) -> str:
        return "hazard_ratio"

    def on(self, study: Study) -> Self:
        outcome = super().on(study)
        if lacking := outcome.arms_without_events(study):
            raise PsformulaError(
                "The hazard ratio cannot be estimated: an arm has no events.",
                f"There are none where {lacking[0]}.",
                "Compare risks instead, by giving times=.",
            )
        return outcome


@dataclass(eq=False, kw_only=True)
class Risk(TimeToEvent):
    """It is estimated at each of the `horizons`, or along the whole curve if there are none. `time` is one of them."""

    horizons: tuple[float, ...]
    time: float = np.nan
    #: Where data are imputed, the times of a whole curve that all the completed data sets choose among.
    shared_times: tuple[float, ...] = ()
    #: On a study, the outcome is at the last time, and these are at the others.
    earlier: Sequence["Risk"] = field(init=False, repr=False, default=())

    loses_time: ClassVar[bool] = False
    bounds = limits_of_mean = (0.0, 1.0)
    noun: ClassVar[str] = "risk"
    censoring_period = ", up to the horizon"

    @property
    def measure(self) -> str:
        scale = self.contrasts.scale
        return (
            f"Standardised {self.noun} for"
            if scale is None
            else f"{self.noun.capitalize()} {scale.replace('_', ' ')} for"
        )

    @property
    def horizon(self) -> float:
        return self.time

    @property
    def last_time(self) -> float:
        return self.time

    @property
    def dropouts(self) -> np.ndarray:
        return self.follow_up.dropouts(self.time)

    def mean_and_sd(self, weights: np.ndarray) -> tuple[float, float]:
        times, rises = self.follow_up.incidence(slice(0, len(weights)), weights[None])
        mean, square = (rises[0] @ self.loss(times) ** power for power in (1, 2))
        return self.from_loss(mean), max(square - mean**2, 0) ** 0.5

    @property
    def weighted_prose(self) -> str:
        curves = "Aalen-Johansen" if self.follow_up.competes else "Kaplan-Meier"
        entry = ", with delayed entry" * self.has_delayed_entry
        return f"Weighted curves are {curves} estimates{entry}.{self._weights_over_time}"

    def observed(self, rows: slice | np.ndarray, weights: np.ndarray) -> dict[str, float]:
        stop, status = self.follow_up.stop[rows], self.follow_up.status[rows]
        counts = {
            "events": (status == EVENT) & (stop <= self.time),
            "censored": (status == CENSORED) & (stop < self.time),
        }
        counts |= {"competing": (status == COMPETING) & (stop <= self.time)} if self.follow_up.competes else {}
        return {name: int(flags.sum()) for name, flags in counts.items()}

    def events(self, weights: np.ndarray, arms: list[slice]) -> Events:
        """One of the few who are still followed stands for many, so that one more late event moves a risk far."""
        counted = super().events(weights, arms)
        if self.loses_time:
            return counted
        reaching, followed = np.transpose([self.follow_up.left_before(arm, weights[arm], self.time) for arm in arms])
        step = np.maximum(counted.step, reaching / followed)
        return counted._replace(number=np.minimum(counted.number * counted.step / step, followed), step=step)

    def loss(self, times: np.ndarray) -> np.ndarray:
        """What an event at each of these `times` costs. Every measure follows from the mean of that."""
        return 1.0 * (times <= self.time)

    def from_loss(self, loss: Traced) -> Traced:
        return loss

    def on(self, study: Study) -> Self:
        outcome = super().on(study)
        if not outcome.horizons:
            if study.rows.table.incomplete is not None:
                outcome.shared_times = self._curve_times([slice(None)])
            return outcome._at(outcome._curve_times(study.exposure.arms))
        shortest_first = sorted(enumerate(study.exposure.arms), key=lambda arm: outcome.follow_up.known_until(arm[1]))
        for level, arm in shortest_first:
            outcome.require_followed(arm, study.exposure.describe(level), outcome.horizons)
        return outcome._at(outcome.horizons)

    def require_followed(self, rows: np.ndarray | slice, arm: str, horizons: tuple[float, ...]) -> None:
        start, last = self.follow_up.start, self.follow_up.known_until(rows)
        first = -np.inf if start is None else start[rows].min()
        if not first < min(horizons) <= max(horizons) <= last:
            late = max(horizons) > last
            raise PsformulaError(
                f"The time {max(horizons) if late else min(horizons):g} lies outside an arm's follow-up.",
                f"Where {arm}, follow-up {f'ends at {last:g}' if late else f'starts at {first:g}'}.",
                "Give `times` within it, in the units of the data.",
            )

    def as_far_as(self, study: Study, samples: Sequence[np.ndarray]) -> Self:
        """A whole curve, over the time for which each arm of each of these `samples` of the rows was followed."""
        arms = [arm.start + np.flatnonzero(used[arm]) for used in samples for arm in study.exposure.arms]
        return self._at(self._curve_times(arms))

    def _curve_times(self, arms: Sequence[Any]) -> tuple[float, ...]:
        """The times of events while every arm is followed, thinned evenly, and the end of that period."""
        follow_up = self.follow_up
        first = -np.inf if follow_up.start is None else max(follow_up.start[arm].min() for arm in arms)
        last = min(follow_up.stop[arm].max() for arm in arms)
        if shared := tuple(time for time in self.shared_times if first < time <= last):
            return shared
        times = np.unique(follow_up.stop[follow_up.status == EVENT])
        times = np.append(times[(max(first, 0) < times) & (times < last)], last)
        return tuple(times[np.unique(np.linspace(0, len(times) - 1, CURVE_TIMES).round().astype(int))].tolist())

    def _at(self, times: tuple[float, ...]) -> Self:
        outcomes = [replace(self, time=time) for time in times]
        for outcome in outcomes:
            outcome.models, outcome.store = self.models, self.store
        outcomes[-1].earlier = outcomes[:-1]
        return outcomes[-1]

    @property  # type: ignore[misc]
    def y(self) -> np.ndarray:
        """Made when asked for, so that a curve does not hold a column for each of its times."""
        return self.from_loss(self.loss(self.follow_up.stop) * (self.follow_up.status == EVENT))[None]

    @y.setter
    def y(self, _: np.ndarray) -> None:
        """It follows from the follow-up."""


class Survival(Risk):
    noun = "survival"

    @property
    def measure(self) -> str:
        return super().measure.removesuffix("for") + "without"

    def from_loss(self, loss: Traced) -> Traced:
        return 1 - loss


class TimeLost(Risk):
    """The area under the event's risk, up to the horizon."""

    counts_events, loses_time = False, True
    noun, preposition = "mean time", "lost to"

    @property
    def measure(self) -> str:
        start = {None: "", "difference": "Difference in ", "ratio": "Ratio of "}[self.contrasts.scale]
        return f"{start}{self.noun} {self.preposition}".capitalize()

    @property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return 0.0, self.time

    limits_of_mean = bounds

    def loss(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(self.time - times, 0)


class RestrictedMean(TimeLost):
    noun, preposition = "restricted mean time", "before"

    def from_loss(self, loss: Traced) -> Traced:
        return self.time - loss


AT_A_HORIZON = (Risk,)
MEASURES = {"risk": Risk, "survival": Survival, "rmst": RestrictedMean, "time_lost": TimeLost}


def read_time_to_event(
    formula: OutcomeFormula, rows: Rows, request: Request, exposure: Exposure, contrasts: Contrasts
) -> tuple[Outcome, list[Note]]:
    assert formula.surv is not None
    if not exposure.levels:
        raise PsformulaError(
            "A time to event is not supported for a continuous exposure.",
            f"{exposure.label} is read as a dose.",
            "Cut it into levels, as with cut().",
        )
    require(request.family is None, "family", request.family and request.family.name, "none with Surv()")
    require(not formula.offsets, "offset", formula.offsets_text, "none with Surv()")
    horizons = _horizons(request.times)
    follow_up, event, notes = read_follow_up(formula, rows, request.event, horizons)
    formula = replace(
        formula, terms=_with_constant(formula.terms), censoring=formula.censoring and _with_constant(formula.censoring)
    )
    censoring = request.censoring
    wanted = "none with delayed entry: put its terms in the outcome formula, whose Cox model then allows for them"
    require(censoring is None or follow_up.start is None, "censoring", censoring, wanted)
    shared = (formula, 1.0 * (follow_up.status == EVENT)[None], POISSON)
    if request.scale == "hazard_ratio":
        require(
            request.times is None, "times", request.times, "none for a hazard ratio, which is over all of follow-up"
        )
        require(request.measure is None, "measure", request.measure, "`times` too, with the horizons")
        return HazardRatio(*shared, contrasts._replace(scale="ratio"), event, follow_up=follow_up), notes
    has_times = request.times is not None or request.scale is None
    require(has_times, "scale", request.scale, "`times` too, with the horizons; or no scale, for the hazard ratio")
    kind = MEASURES[request.measure or "risk"]
    require(not kind.loses_time or request.scale != "odds_ratio", "scale", request.scale, '"difference" or "ratio"')
    if follow_up.competes and kind in (Survival, RestrictedMean):
        raise PsformulaError(
            f'measure="{request.measure}" is not defined where events compete.',
            "It would count those who had a competing event as event-free for ever.",
            f'Pass measure="{"time_lost" if kind.loses_time else "risk"}", which is of this event alone. For the time '
            f"free of every event, write the status as a comparison, as in Surv(time, status != 0).",
        )
    return kind(*shared, contrasts, event, follow_up=follow_up, horizons=horizons), notes


def _with_constant(side: RightSide) -> RightSide:
    """A Cox model's baseline is one, whatever the formula says."""
    return side if () in side.terms else replace(side, terms=((), *side.terms))


def _horizons(times: Any) -> tuple[float, ...]:
    if times is None:
        return ()
    listed = list(islice(times, limits.TIMES.most + 1)) if np.iterable(times) else [times]
    limits.TIMES.check(len(listed))
    valid = bool(listed) and all(is_number(time) and time > 0 for time in listed)
    require(
        valid, "times", times, "one time above 0 or several, as numbers in the units of the data; durations are in days"
    )
    return tuple(sorted(set(map(float, listed))))
