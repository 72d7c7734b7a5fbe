"""The two left sides: what kind of exposure and outcome they are, and which level is the reference."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from psformula import limits
from psformula.errors import Note, PsformulaError, counted, label_of, listing
from psformula.formula.cleaning import Values

ExposureKind = Literal["binary", "multi", "continuous"]
# Errors pass through the fourth power of a dose, and the square of an outcome per unit of it: neither may overflow.
WIDEST_RANGE = 1e60
_NOT_EXPOSED = re.compile(
    r"(?:controls?|ctrl|placebo|untreated|unexposed|unvaccinated|no|none|not|never|false|absent|negative"
    r"|sham|usual care)(?:[\W_].*)?|non.+|n|0",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Exposure:
    """A binary exposure's `levels` are (untreated, treated); `clear` is False if sorting decided that.

    `named_by_labels` says that the labels alone, such as 0 and 1 or "no" and "yes", tell who is treated.
    """

    label: str
    kind: ExposureKind
    values: Values
    levels: tuple[Any, ...] = ()
    codes: np.ndarray | None = None
    reference: int = 0
    clear: bool = True
    named_by_labels: bool = True

    def position(self, value: Any, option: str) -> int:
        return find_level(self.levels, value, option, self.label)

    def describe(self, level: int) -> str:
        return f"{self.label} = {label_of(self.levels[level])}"


@dataclass(frozen=True)
class Outcome:
    """`event` is the value that is coded 1, for an outcome with two labels or of 0 and 1. A rate has `time`."""

    label: str
    data: np.ndarray
    event: Any = None
    time: np.ndarray | None = None
    time_label: str = ""

    @property
    def is_risk(self) -> bool:
        return self.event is not None and self.time is None


def find_level(levels: tuple[Any, ...], value: Any, option: str, label: str) -> int:
    if np.ndim(value) == 0 and not pd.isna(value):
        for position, level in enumerate(levels):
            if level == value or label_of(level) == label_of(value).strip():
                return position
    raise PsformulaError(
        f"`{option}` is not a level of {label}.",
        f"Found {value!r}; the levels are {listing(levels, 12)}.",
        "Name one of them.",
    )


def _natural_reference(values: Values) -> tuple[int, bool]:
    """The position of the level that means "not exposed", and whether more than its order says so."""
    levels = values.levels or ()
    if all(isinstance(level, int | float | np.number) for level in levels):
        return int(np.argmin(levels)), True
    if all(re.fullmatch(r"-?\d+", str(level)) for level in levels):
        return int(np.argmin([int(level) for level in levels])), True
    plain = [k for k, level in enumerate(levels) if _NOT_EXPOSED.fullmatch(str(level))]
    return (plain[0], len(plain) == 1) if plain else (0, False)


def _order_was_chosen(values: Values) -> bool:
    """``astype("category")`` and most readers of files sort labels, which says nothing of their meaning."""
    names = [str(level) for level in values.levels or ()]
    alphabetical = names in (sorted(names), sorted(names, key=str.casefold))
    return values.kind == "ordered" or (values.kind == "category" and not alphabetical)


def _require_workable_range(label: str, span: float) -> None:
    if not 1 / WIDEST_RANGE < span < WIDEST_RANGE:
        raise PsformulaError(
            f"The values of {label} are too {'large' if span > 1 else 'small'} to compute with.",
            f"Their range is {span:.3g}, and must lie between {1 / WIDEST_RANGE:.0e} and {WIDEST_RANGE:.0e}.",
            "Rescale it, or correct the extreme rows.",
        )


def _dose(label: str, values: Values) -> Exposure:
    _require_workable_range(label, np.ptp(values.data))
    return Exposure(label, "continuous", values)


def read_exposure(
    label: str, values: Values, kind: ExposureKind | None, reference: Any, focal: Any, earlier: Exposure | None = None
) -> Exposure:
    """Classify the exposure. The untreated level of an `earlier` design stays so, whatever the `reference`."""
    numeric = values.levels is None
    many = numeric and len(np.unique(values.data[:500])) > 10
    if many and kind in (None, "continuous"):
        return _dose(label, values)
    coded = values.categories()
    levels = coded.levels or ()
    found = f"It has {len(levels):,} distinct value(s): {listing(levels, 10)}."
    if len(levels) < 2:
        raise PsformulaError(
            f"The exposure {label} has only one level.", found, "Give data with exposed and unexposed rows."
        )
    if kind is None:
        if numeric and 3 <= len(levels) <= 10 and all(level == round(level) for level in levels):
            raise PsformulaError(
                f"The exposure {label} could be categories or a dose.",
                found,
                f'Write factor({label}) on the left of the propensity formula or pass exposure="multi"; for a '
                'dose pass exposure="continuous". If it should be binary, correct the stray values.',
            )
        kind = "binary" if len(levels) == 2 else "continuous" if numeric else "multi"
    if (kind == "binary" and len(levels) > 2) or (kind == "continuous" and not numeric):
        raise PsformulaError(f"The exposure {label} is not {kind}.", found, "Recode it, or leave `exposure` out.")
    if kind == "continuous":
        return _dose(label, Values(values.data, "number"))
    limits.LEVELS.check(len(levels), f"The exposure {label}")
    base, by_labels = _natural_reference(coded)
    chosen = None if reference is None else find_level(levels, reference, "reference", label)
    if len(levels) > 2:
        return Exposure(label, kind, values, levels, coded.data, base if chosen is None else chosen)
    if earlier is not None and set(earlier.levels) == set(levels):
        base = levels.index(earlier.levels[0])
    elif not by_labels and chosen is not None:
        base = chosen
    elif not by_labels and focal is not None:
        base = 1 - find_level(levels, focal, "focal", label)
    if chosen is None and not by_labels and focal is not None:
        chosen = 1 - find_level(levels, focal, "focal", label)
    clear = by_labels or _order_was_chosen(values) or chosen is not None
    codes = 1 - coded.data if base else coded.data
    pair = (levels[base], levels[1 - base])
    return Exposure(label, "binary", values, pair, codes, int(chosen not in (None, base)), clear, by_labels)


def read_outcome(label: str, values: Values, event: Any, as_numbers: bool) -> tuple[Outcome, list[Note]]:
    """`as_numbers` is the user's word that two numbers are a quantity, and no codes."""
    numeric, notes = values.levels is None, list[Note]()
    low, high = values.data.min(), values.data.max()
    if low == high:
        raise PsformulaError(
            f"The outcome {label} does not vary.",
            "It has one value in every row used.",
            "Check the outcome's coding and which rows were kept.",
        )
    if numeric and event is None:
        two_valued = all(((part == low) | (part == high)).all() for part in (values.data[:50], values.data))
        if not two_valued or (as_numbers and (low, high) != (0, 1)):
            _require_workable_range(label, high - low)
            return Outcome(label, values.data), notes
    coded = values.categories()
    levels = coded.levels or ()
    if event is None:
        place, notes = _usual_event(label, coded, _order_was_chosen(values))
    else:
        place = find_level(levels, event, "event", label)
        if len(levels) > 2:
            others = listing(level for level in levels if level != levels[place])
            notes.append(Note(f"The other values of {label} ({others}) all count as no event."))
    shown = levels[place]
    shown = int(shown) if isinstance(shown, float) and shown.is_integer() else shown
    return Outcome(label, (coded.data == place).astype(float), shown), notes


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
    non_event, by_labels = _natural_reference(coded)
    if by_labels or order_was_chosen or names[0].casefold() == "alive":
        return 1 - non_event, []
    text = f"Only the alphabet makes {levels[1 - non_event]!r} the event of {label}. Name the event with event=."
    return 1 - non_event, [Note(text, warn=True)]


def as_rate(outcome: Outcome, time: np.ndarray, offsets: list[str]) -> Outcome:
    """`time` is the exponential of the `offsets`, which are given as written."""
    if unusable := int((~(np.isfinite(time) & (time > 0))).sum()):
        raise PsformulaError(
            "A rate needs some person-time in every row.",
            f"{' + '.join(offsets)} is infinite or undefined in {counted(unusable)}.",
            "Correct times of 0 or less, or leave those rows out. The offset is the logarithm of the time.",
        )
    plain = re.fullmatch(r"offset\(\s*(?:np\.)?log\(([^()]*)\)\s*\)", " + ".join(offsets))
    return replace(outcome, time=time, time_label=plain[1] if plain else f"exp({' + '.join(offsets)})")
