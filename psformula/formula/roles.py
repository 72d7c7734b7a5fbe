"""The two left sides: what kind of exposure and outcome they are, and which level is the reference."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from psformula import limits
from psformula.errors import PsformulaError, counted, label_of, listing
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
    """A binary exposure's `levels` are (untreated, treated); `clear` is False if sorting decided that."""

    label: str
    kind: ExposureKind
    values: Values
    levels: tuple[Any, ...] = ()
    codes: np.ndarray | None = None
    reference: int = 0
    clear: bool = True

    def position(self, value: Any, option: str) -> int:
        return find_level(self.levels, value, option, self.label)

    def describe(self, level: int) -> str:
        return f"{self.label} = {label_of(self.levels[level])}"


@dataclass(frozen=True)
class Outcome:
    """`event` is the value that is coded 1, for an outcome with two labels or of 0 and 1."""

    label: str
    data: np.ndarray
    event: Any = None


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
    label: str, values: Values, kind: ExposureKind | None, ordered: bool, reference: Any, focal: Any
) -> Exposure:
    """Classify the exposure. `ordered` says that the user set the order of its levels."""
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
    base, clear = _natural_reference(coded)
    chosen = None if reference is None else find_level(levels, reference, "reference", label)
    if len(levels) > 2:
        return Exposure(label, kind, values, levels, coded.data, base if chosen is None else chosen)
    if not clear and chosen is not None:
        base = chosen
    elif not clear and focal is not None:
        base = 1 - find_level(levels, focal, "focal", label)
    clear = clear or ordered or chosen is not None or focal is not None
    codes = 1 - coded.data if base else coded.data
    pair = (levels[base], levels[1 - base])
    return Exposure(label, "binary", values, pair, codes, int(chosen not in (None, base)), clear)


def read_outcome(label: str, values: Values) -> Outcome:
    if values.levels is None:
        binary = bool(((values.data == 0) | (values.data == 1)).all())
        event = (True if values.kind == "logical" else 1) if binary else None
        outcome = Outcome(label, values.data, event)
    else:
        coded = values.categories()
        levels = coded.levels or ()
        if len(levels) > 2:
            raise PsformulaError(
                f"The outcome {label} has more than two labels.",
                f"Found {listing(levels)}.",
                f"Give numbers, or name the event, as in I({label} == {levels[-1]!r}).",
            )
        event = len(levels) - 1 - _natural_reference(coded)[0]
        outcome = Outcome(label, (coded.data == event).astype(float), levels[event])
    span = np.ptp(outcome.data)
    if span == 0:
        raise PsformulaError(
            f"The outcome {label} does not vary.",
            "It has one value in every row used.",
            "Check the outcome's coding and which rows were kept.",
        )
    _require_workable_range(label, span)
    return outcome


def read_scores(columns: np.ndarray, exposure: Exposure) -> np.ndarray:
    """Supplied scores as each level's probability, of shape (K, n), or as the expected dose, (1, n)."""
    if exposure.kind == "binary" and len(columns) == 1:
        columns = np.concatenate([1 - columns, columns])
    if len(columns) != max(len(exposure.levels), 1):
        raise PsformulaError(
            "`scores` has the wrong number of columns.",
            f"Found {len(columns)} for a {exposure.kind} exposure.",
            "Give the probability of treatment, a probability for each of several levels, or the expected dose.",
        )
    if exposure.codes is None:
        return columns
    if columns.min() < 0 or np.abs(columns.sum(axis=0) - 1).max() > 1e-4:
        raise PsformulaError(
            "`scores` are not probabilities.",
            f"They run from {columns[1:].min():.4g} to {columns[1:].max():.4g}.",
            "Give numbers between 0 and 1 that, for several levels, sum to 1 in each row.",
        )
    if impossible := int((columns[exposure.codes, np.arange(columns.shape[1])] == 0).sum()):
        raise PsformulaError(
            "`scores` contradict the exposure.",
            f"They give the observed level a probability of 0 in {counted(impossible)}.",
            f"Give the probability of {exposure.describe(len(exposure.levels) - 1)}, unrounded.",
        )
    return columns
