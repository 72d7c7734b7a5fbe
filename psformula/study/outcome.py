"""The kinds of outcome: a quantity, an event and a rate."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from psformula.data.cleaning import Values
from psformula.data.codings import find_level, natural_reference, order_was_chosen, require_workable_range
from psformula.errors import PsformulaError, counted, label_of, listing, require
from psformula.formula.formulas import OutcomeFormula
from psformula.formula.variables import evaluate, left_side, with_gaps
from psformula.models.families import GAUSSIAN, LOGIT, POISSON, Family
from psformula.notes import Note
from psformula.study.contrasts import Contrasts
from psformula.study.events import Events, by_skewness, of_amounts, of_counts
from psformula.study.fitter import Store
from psformula.study.outcome_models import OutcomeModels
from psformula.study.request import Request
from psformula.study.rows import Rows
from psformula.study.study import Study


@dataclass(eq=False)
class Outcome:
    """`y`, of shape (1, n), is in the data's order until `on` gives it to a study, with its models."""

    formula: OutcomeFormula
    y: np.ndarray
    family: Family
    contrasts: Contrasts
    #: The value that is coded 1, if there is one.
    event: Any = None
    #: 1 where it was observed, if rows are kept where it was not. There, `y` holds one of its values.
    seen: np.ndarray | None = None
    #: 1 where its being missing is modelled: in every row or, in a matched sample, only in the matched ones.
    sought: np.ndarray | float = 1.0
    models: OutcomeModels = field(init=False, repr=False)
    store: Store = field(init=False, repr=False, default_factory=dict)

    #: As users know it.
    name: ClassVar[str]
    #: What each scale is called; None is that of `apo`.
    measures: ClassVar[dict[str | None, str]]
    #: Whether its measure is a mean of `y`, or follows from such means.
    is_mean: ClassVar[bool] = True
    #: Whether the two numbers that it compares mean anything alone.
    has_averages: ClassVar[bool] = True
    #: How censoring is modelled and, unless the user names the dropouts, over what part of follow-up.
    censoring_prose: ClassVar[str] = "logistic regression"
    censoring_period: ClassVar[str] = ""
    #: Whatever the sample.
    limits_of_mean: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    #: Whether a ratio of its means is a ratio of risks, as an E-value needs.
    counts_events: ClassVar[bool] = True
    #: Whether a regression's predictions are the fitted values whose residuals it sums to 0.
    predicts_as_fitted: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.formula.response.label

    @property
    def points(self) -> tuple[Any, ...]:
        return self.contrasts.points

    @property
    def event_text(self) -> str:
        return self.label + ("" if self.event is None else f" = {label_of(self.event)}")

    @property
    def subject(self) -> str:
        return self.event_text

    @property
    def is_plain(self) -> bool:
        """Whether an arm's measure follows from the means of all its rows."""
        return self.is_mean and self.seen is None

    def among_seen(self, weights: Any) -> Any:
        return weights if self.seen is None else weights * self.seen

    @property
    def horizon(self) -> float | None:
        """For a time to event, when its measure is taken; NaN if it is over all of follow-up."""
        return None

    @property
    def has_delayed_entry(self) -> bool:
        return False

    def mean_and_sd(self, weights: np.ndarray) -> tuple[float, float]:
        """Those of the outcome in all arms together, under sampling `weights` of shape (n,)."""
        y, seen = self.y[0], self.among_seen(weights[None])[0]
        return float(np.average(y, weights=seen)), float(np.cov(y, aweights=seen)) ** 0.5

    @property
    def details(self) -> str:
        return f"{self.family.name}, {self.family.link} link"

    @property
    def model_prose(self) -> str:
        return self.family.prose

    @property
    def weighted_prose(self) -> str:
        """How an arm's weights give its measure, if not as a mean."""
        return ""

    @property
    def evalue_scale(self) -> str | None:
        return self.contrasts.scale

    @property
    def measure(self) -> str:
        return self.measures[self.contrasts.scale]

    @property
    def quantity(self) -> str:
        """What the table's numbers are."""
        return f"{self.measure} {self.subject}"

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that an average of these rows can be."""
        return float(self.y.min()), float(self.y.max())

    @property
    def range(self) -> tuple[float, float]:
        """The least that a limit for a mean can be, and the span above that."""
        return self.bounds[0], self.bounds[1] - self.bounds[0]

    @property
    def possible(self) -> tuple[float, float]:
        """What the limits of a comparison cannot pass. Ratios are logarithms, and so are free."""
        least, most = self.limits_of_mean
        if self.contrasts.scale is None:
            return least, most
        is_difference = self.contrasts.scale == "difference" and self.contrasts.comparisons[0].labels[0] is not None
        return (least - most, most - least) if is_difference else (-np.inf, np.inf)

    def event_counts(self, weights: np.ndarray, arms: list[slice]) -> np.ndarray:
        return self.events(weights, arms).number

    def events(self, weights: np.ndarray, arms: list[slice]) -> Events:
        floor, span = self.range
        found = of_amounts((self.y[0] - floor) / span, weights, arms)
        return found._replace(step=found.step * span)

    def observed(self, rows: slice | np.ndarray, weights: np.ndarray) -> dict[str, float]:
        """What some rows show before any adjustment. Counts are integers."""
        own = self.among_seen(weights[None])[0, rows]
        mean = own @ self.y[0, rows] / own.sum() if own.any() else np.nan
        return ({} if self.seen is None else {"missing": int((1 - self.seen[0, rows]).sum())}) | {"mean": float(mean)}

    def on(self, study: Study) -> Self:
        outcome = self._taken(study.encoder.sorted(study.rows.numbers))
        outcome.models = OutcomeModels(study, self.formula)
        for level, arm in enumerate(study.exposure.arms) if outcome.seen is not None else ():
            if (count := int(np.count_nonzero(outcome.among_seen(study.sampling.weights)[0, arm]))) < 2:
                raise PsformulaError(
                    f"An arm has too few values of {self.label}.",
                    f"It is observed in {counted(count)} with {study.exposure.describe(level)}.",
                    "Check the outcome's coding.",
                )
        return outcome

    def _taken(self, rows: np.ndarray) -> Self:
        y, seen = self.y[:, rows], None if self.seen is None else self.seen[:, rows]
        if seen is not None and seen.any():  # A stand-in from other rows would stretch the range of these.
            y[seen == 0] = np.quantile(y[seen > 0], 0.5, method="lower")
        return replace(self, y=y, seen=seen)

    def with_values(self, y: np.ndarray, family: Family) -> "Quantity":
        """Other numbers for the same rows, with the same models' columns."""
        other = Quantity(self.formula, y, family, self.contrasts)
        other.models = self.models
        return other


class Quantity(Outcome):
    name, counts_events = "numeric", False
    measures = {
        "difference": "Difference in mean",
        "ratio": "Ratio of mean",
        "odds_ratio": "Odds ratio of mean",
        None: "Average potential outcome of",
    }

    def event_counts(self, weights: np.ndarray, arms: list[slice]) -> np.ndarray:
        return by_skewness(self.y[0], weights, arms)


class Event(Outcome):
    name = "binary"
    bounds = limits_of_mean = (0.0, 1.0)
    measures = {
        "difference": "Risk difference for",
        "ratio": "Risk ratio for",
        "odds_ratio": "Odds ratio for",
        None: "Standardised risk for",
    }

    def observed(self, rows: slice | np.ndarray, weights: np.ndarray) -> dict[str, float]:
        found = super().observed(rows, weights)
        risk = found.pop("mean")
        return found | {"events": int(self.among_seen(self.y)[0, rows].sum()), "risk": risk}


@dataclass(eq=False, kw_only=True)
class Rate(Outcome):
    """Events, `y`, for each unit of person-time."""

    time: np.ndarray

    name, predicts_as_fitted, limits_of_mean = "rate", False, (0.0, np.inf)
    measures = {"difference": "Rate difference for", "ratio": "Rate ratio for", None: "Standardised rate for"}

    @property
    def subject(self) -> str:
        written = self.formula.offsets_text
        plain = re.fullmatch(r"offset\(\s*(?:np\.)?log\(([^()]*)\)\s*\)", written)
        return f"{super().subject}, per unit of {plain[1] if plain else f'exp({written})'}"

    def _taken(self, rows: np.ndarray) -> Self:
        return replace(self, y=self.y[:, rows], time=self.time[:, rows])

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return 0.0, float((self.y / self.time).max())

    @property
    def range(self) -> tuple[float, float]:
        """A rate has no upper bound: this one is far enough that its limits are those of a Poisson count."""
        return 0.0, 1e6 * self.bounds[1]

    def events(self, weights: np.ndarray, arms: list[slice]) -> Events:
        return of_counts(self.y[0], self.time[0], weights, arms)

    def observed(self, rows: slice | np.ndarray, weights: np.ndarray) -> dict[str, float]:
        events, time = self.y[0, rows], self.time[0, rows]
        return {"events": round(events.sum()), "rate": float(weights[rows] @ events / (weights[rows] @ time))}

    @cached_property
    def person_time(self) -> Quantity:
        """The time as an outcome of its own, with log-linear models."""
        return self.with_values(self.time, POISSON)


def read_outcome(
    formula: OutcomeFormula, rows: Rows, request: Request, contrasts: Contrasts, seen: np.ndarray | None = None
) -> tuple[Outcome, list[Note]]:
    """By default it is `seen` wherever it has a value."""
    for option in ("times", "measure"):
        require(getattr(request, option) is None, option, getattr(request, option), "it only with Surv(time, status)")
    require(contrasts.scale != "hazard_ratio", "scale", contrasts.scale, "it only with Surv(time, status)")
    label, family, offsets = formula.response.label, request.family, formula.offsets
    as_numbers = family is not None and family.name == "gaussian"
    seen = _seen(formula, rows) if seen is None else None if seen.all() else seen
    known = rows if seen is None else rows.take(np.flatnonzero(seen))
    y, event, notes = _coded(label, left_side(formula.response, known.columns), request.event, as_numbers)
    if seen is not None:
        y = y[np.maximum(np.cumsum(seen) - 1, 0)]
    elif formula.censoring is not None:
        formula = replace(formula, censoring=None)
        notes.append(Note("unused", f"`censoring` has nothing to model: {label} has no gaps in the rows used."))
    written_as_log = any(offset.uses("log", "np.log", "numpy.log") for offset in offsets)
    outcome: Outcome
    if offsets and (written_as_log if family is None else family.link == "log"):
        formula = replace(formula, terms=replace(formula.terms, offsets=()))
        outcome = Rate(formula, y[None], family or POISSON, contrasts, event, time=_person_time(formula, rows)[None])
    elif offsets and family is None and y.min() >= 0 and (y % 1 == 0).all():
        raise PsformulaError(
            f"The meaning of {offsets[0].label} depends on the family, and none is given.",
            f"{label} holds counts or events, and the offset is not written as a logarithm.",
            'For a rate write offset(log(time)), or pass family="poisson". Otherwise name the family.',
        )
    elif event is None:
        outcome = Quantity(formula, y[None], family or GAUSSIAN, contrasts)
    else:
        outcome = Event(formula, y[None], family or LOGIT, contrasts, event)
    if seen is not None:
        require(not offsets or type(outcome) is not Rate, "censoring", request.censoring, "none for a rate")
        outcome.seen = 1.0 * seen[None]
    has_odds = "odds_ratio" in outcome.measures and y.min() >= 0 and y.max() <= 1
    wanted = f'"difference" or "ratio": {label} is not binary, or is a rate'
    require(contrasts.scale != "odds_ratio" or has_odds, "scale", contrasts.scale, wanted)
    _check_range(outcome)
    return outcome, notes


def _seen(formula: OutcomeFormula, rows: Rows) -> np.ndarray | None:
    if formula.censoring is None:
        return None
    values = with_gaps(formula.response, rows.columns)
    seen: Any = ~np.atleast_2d(values.gaps()).any(axis=0)
    require(bool(seen.any()), "outcome", formula.response.label, "one that has a value in some rows")
    return None if seen.all() else seen


def _check_range(outcome: Outcome) -> None:
    low, high = outcome.y.min(), outcome.y.max()
    needs = {"gaussian": (True, ""), "binomial": (low >= 0 and high <= 1, "between 0 and 1")}
    needs |= dict.fromkeys(("gamma", "inversegaussian"), (low > 0, "above 0"))
    holds, wanted = needs.get(outcome.family.name, (low >= 0, "of 0 or more"))
    if not holds:
        raise PsformulaError(
            f"A {outcome.family.name} outcome must have values {wanted}.",
            f"{outcome.label} runs from {low:g} to {high:g}.",
            "Recode it, or choose another family.",
        )


def _person_time(formula: OutcomeFormula, rows: Rows) -> np.ndarray:
    time = np.exp(sum(evaluate(offset, rows.columns, {})[0].data for offset in formula.offsets))
    if unusable := int((~(np.isfinite(time) & (time > 0))).sum()):
        raise PsformulaError(
            "A rate needs some person-time in every row.",
            f"{formula.offsets_text} is infinite or undefined in {counted(unusable)}.",
            "Correct times of 0 or less, or leave those rows out. The offset is the logarithm of the time.",
        )
    return time


def _coded(label: str, values: Values, event: Any, as_numbers: bool) -> tuple[np.ndarray, Any, list[Note]]:
    """The outcome as numbers, and the value coded 1 if it is an event. `as_numbers` says that two are no codes."""
    low, high, notes = values.data.min(), values.data.max(), list[Note]()
    if low == high:
        raise PsformulaError(
            f"The outcome {label} does not vary.",
            "It has one value in every row used.",
            "Check the outcome's coding and which rows were kept.",
        )
    if values.levels is None and event is None:
        two_valued = all(((part == low) | (part == high)).all() for part in (values.data[:50], values.data))
        if not two_valued or (as_numbers and (low, high) != (0, 1)):
            require_workable_range(label, high - low)
            return values.data, None, notes
    coded = values.categories()
    levels = coded.levels or ()
    if event is None:
        place, notes = _usual_event(label, coded, order_was_chosen(values))
    else:
        place = find_level(levels, event, "event", label)
        if len(levels) > 2:
            others = listing(level for level in levels if level != levels[place])
            notes.append(Note("data", f"The other values of {label} ({others}) all count as no event."))
    return (coded.data == place).astype(float), levels[place], notes


def _usual_event(label: str, coded: Values, order_was_chosen: bool) -> tuple[int, list[Note]]:
    levels = coded.levels or ()
    names = sorted(map(label_of, levels))
    if len(levels) > 2:
        raise PsformulaError(
            f"The outcome {label} has more than two labels.",
            f"Found {listing(levels)}.",
            f"Give numbers, or name the event, as in event={levels[-1]!r}.",
        )
    if names != ["0", "1"] and all(re.fullmatch(r"-?[\d.]+(?:e[-+]\d+)?", name) for name in names):
        raise PsformulaError(
            f"The outcome {label} has two values, and they do not say which is the event.",
            f"Found {listing(levels)}; surveys code yes and no as 1 and 2, and R's survival data the reverse.",
            f'Name it, as in event={label_of(levels[-1])}. If they are a quantity, pass family="gaussian".',
        )
    non_event, by_labels = natural_reference(coded)
    if by_labels or order_was_chosen or names[0].casefold() == "alive":
        return 1 - non_event, []
    text = f"Only the alphabet makes {levels[1 - non_event]!r} the event of {label}. Name the event with event=."
    return 1 - non_event, [Note("data", text, warn=True)]
