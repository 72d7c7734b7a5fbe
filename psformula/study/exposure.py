"""The kinds of exposure. Each sorts its rows into arms, so that an arm is one slice of every array."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from psformula import limits
from psformula.data.cleaning import Values
from psformula.data.codings import find_level, natural_reference, order_was_chosen, require_workable_range
from psformula.errors import PsformulaError, label_of, listing, require
from psformula.formula.expression import Expression
from psformula.formula.functions import DECLARES_FACTOR
from psformula.formula.variables import Variable, left_side
from psformula.study.request import Request
from psformula.study.rows import Rows


class Shift(NamedTuple):
    """Every row's own dose, plus `step`. Two of these give an average derivative."""

    step: float


class Setting(NamedTuple):
    """Some columns, each with one value for every row; and that in words."""

    values: tuple[tuple[str, Any], ...]
    text: str


#: An exposure at which outcomes are averaged: a level's position, a dose, a shift of each row's dose, or a history.
Point = int | float | Shift | Setting


class Target(NamedTuple):
    """The population averaged over: the `focal` level's members, the `overlap` population, or everyone."""

    name: str = "ATE"
    focal: int | None = None
    overlap: bool = False


@dataclass(frozen=True, eq=False)
class Exposure:
    """`values` are in the data's order; `order` sorts them, and every other array here is sorted."""

    label: str
    values: Values
    levels: tuple[Any, ...] = ()
    reference: int = 0
    #: Whether formulas code it as a factor.
    is_factor: bool = False

    #: As users know it.
    name: ClassVar[str]
    #: Whether a bare outcome formula implies a model for each arm.
    has_arm_models: ClassVar[bool]

    @property
    def order(self) -> np.ndarray | None:
        return None

    @property
    def counts(self) -> np.ndarray:
        return np.array([len(self.values.data)])

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.counts)])

    @cached_property
    def arms(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise(self.bounds.tolist())))

    @cached_property
    def codes(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def groups(self) -> list[Any]:
        """The rows that have each level: as slices if they are the arms, or else as places."""
        return self.arms

    @cached_property
    def group_sizes(self) -> list[int]:
        return [len(self.codes[rows]) for rows in self.groups]

    @property
    def score_names(self) -> list[Any]:
        """What each of several scores is the probability of."""
        return list(self.levels)

    def take(self, subset: np.ndarray) -> Self:
        return replace(self, values=self.values.take(subset))

    def check_arms(self, remedy: str) -> None:
        """Refuse rows that cannot be compared. The `remedy` is for an arm that is empty."""

    def describe(self, arm: int) -> str:
        return self.label

    def at(self, point: Any) -> Values:
        """The exposure set to `point`, for formulas to read."""
        raise NotImplementedError

    def target(self, request: Request) -> Target:
        raise NotImplementedError

    def loadings(self, weights: np.ndarray, arms: list[Any]) -> list[np.ndarray]:
        """For each arm, how far its rows' outcomes move a weighted estimate."""
        return [weights[arm] / weights[arm].sum() for arm in arms]


@dataclass(frozen=True, eq=False)
class Dose(Exposure):
    name, has_arm_models = "continuous", False

    def at(self, point: Any) -> Values:
        doses = self.values.data + point.step if isinstance(point, Shift) else point
        return Values(np.ravel(np.asarray(doses, dtype=float)), "number")

    def loadings(self, weights: np.ndarray, arms: list[Any]) -> list[np.ndarray]:
        """Those of a slope."""
        loadings = weights * (self.values.data - np.average(self.values.data, weights=weights))
        return [loadings / np.abs(loadings).sum()]

    def target(self, request: Request) -> Target:
        estimand = request.estimand or "ATE"
        require(estimand == "ATE", "estimand", estimand, '"ATE", the only estimand of a continuous exposure')
        require(request.trim is None, "trim", request.trim, "it only for levels; for a dose, try IPW(truncate=0.99)")
        require(request.focal is None, "focal", request.focal, 'it only with estimand="ATT"')
        return Target()


@dataclass(frozen=True, eq=False, kw_only=True)
class Levels(Exposure):
    """`by_row` gives each row's level, in the data's order."""

    by_row: np.ndarray
    #: False for two labels that do not tell who is treated, as 0 and 1 or "no" and "yes" do.
    named_by_labels: bool = True

    has_arm_models = True

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.by_row.astype(np.int8), kind="stable")

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.by_row, minlength=len(self.levels))

    @property
    def scored_levels(self) -> list[int]:
        """The levels that have a score of their own to stratify or match on."""
        return list(range(len(self.levels)))

    def take(self, subset: np.ndarray) -> Self:
        return replace(self, values=self.values.take(subset), by_row=self.by_row[subset])

    def check_arms(self, remedy: str) -> None:
        rarest = self.describe(int(self.counts.argmin()))
        if not self.counts.all():
            raise PsformulaError(
                "An exposure level has no rows.", f"None of the {len(self.by_row):,} rows has {rarest}.", remedy
            )
        if self.counts.min() < 2:
            raise PsformulaError(
                "An exposure level has a single row, so nothing tells its variance.",
                f"Only one row has {rarest}.",
                "Correct that value, merge its level with another, or leave the row out.",
            )

    def position(self, value: Any, option: str) -> int:
        return find_level(self.levels, value, option, self.label)

    def describe(self, arm: int) -> str:
        return f"{self.label} = {label_of(self.levels[arm])}"

    def at(self, point: Any) -> Values:
        return self.values.take(self.order[[self.bounds[point]]])

    def target(self, request: Request) -> Target:
        estimand = request.estimand or "ATE"
        if estimand in ("ATT", "ATC"):
            return Target(estimand, self._focal_level(estimand, request.focal))
        require(request.focal is None, "focal", request.focal, 'it only with estimand="ATT"')
        return Target(estimand, overlap=estimand == "ATO")

    def _focal_level(self, estimand: str, focal: Any) -> int:
        raise NotImplementedError

    def focal_choices(self) -> dict[str, int]:
        """How to ask for each focal level."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class MultiValued(Levels):
    name = "multi-valued"

    def _focal_level(self, estimand: str, focal: Any) -> int:
        if focal is None or estimand == "ATC":
            raise PsformulaError(
                f"With several levels, the {estimand} does not say whom to average over.",
                f"The levels of {self.label} are {listing(self.levels)}.",
                f'Pass estimand="ATT" and name their level, as in focal={self.levels[-1]!r}.',
            )
        return self.position(focal, "focal")

    def focal_choices(self) -> dict[str, int]:
        return {f'estimand="ATT", focal={level!r}': k for k, level in enumerate(self.levels)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary(Levels):
    """Its `levels` are (untreated, treated)."""

    #: Whether anything but the alphabet tells which is which.
    clear: bool

    name = "binary"

    @property
    def scored_levels(self) -> list[int]:
        return [1]

    def _focal_level(self, estimand: str, focal: Any) -> int:
        if not self.clear:
            raise PsformulaError(
                f"The {estimand} depends on who the treated are, and the labels do not say.",
                f"The levels of {self.label} are {listing(self.levels)}.",
                "Name the untreated level with reference=, or the treated one with focal=.",
            )
        treated = 1 - self.reference if focal is None else self.position(focal, "focal")
        return treated if estimand == "ATT" else 1 - treated

    def focal_choices(self) -> dict[str, int]:
        return {'estimand="ATT"': 1 - self.reference, 'estimand="ATC"': self.reference}


def read_exposure(written: Expression, rows: Rows, request: Request, earlier: Exposure | None) -> Exposure:
    """The untreated level of an `earlier` design stays so, whatever the reference is now."""
    label, values = written.unwrapped.column or written.label, left_side(written.unwrapped, rows.columns)
    asked, reference, is_factor = request.exposure, request.reference, written.calls(*DECLARES_FACTOR)
    if is_factor:
        require(asked != "continuous", "exposure", asked, "no `exposure`, or a left side that is no factor")
        declared, asked = Variable(written, rows.columns), asked or "multi"
        if reference is None and written.sets_reference:
            reference = (declared.levels or ())[declared.base]
    coded = _as_levels(label, values, asked)
    if coded is None:
        require_workable_range(label, np.ptp(values.data))
        return Dose(label, Values(values.data, "number"))
    levels = coded.levels or ()
    limits.LEVELS.check(len(levels), f"The exposure {label}")
    base, by_labels = natural_reference(coded)
    chosen = None if reference is None else find_level(levels, reference, "reference", label)
    if len(levels) > 2:
        return MultiValued(label, values, levels, base if chosen is None else chosen, True, by_row=coded.data)
    if chosen is None and not by_labels and request.focal is not None:
        chosen = 1 - find_level(levels, request.focal, "focal", label)
    if earlier is not None and set(earlier.levels) == set(levels):
        base = levels.index(earlier.levels[0])
    elif not by_labels and chosen is not None:
        base = chosen
    return Binary(
        label,
        values,
        (levels[base], levels[1 - base]),
        int(chosen not in (None, base)),
        is_factor,
        by_row=1 - coded.data if base else coded.data,
        named_by_labels=by_labels,
        clear=by_labels or order_was_chosen(values) or chosen is not None,
    )


def _as_levels(label: str, values: Values, asked: str | None) -> Values | None:
    """The exposure coded by its levels, or None for a dose."""
    numeric = values.levels is None
    if numeric and asked in (None, "continuous") and len(np.unique(values.data[:500])) > 10:
        return None
    coded = values.categories()
    levels = coded.levels or ()
    found = f"It has {len(levels):,} distinct value(s): {listing(levels, 10)}."
    if len(levels) < 2:
        raise PsformulaError(
            f"The exposure {label} has only one level.", found, "Give data with exposed and unexposed rows."
        )
    if asked is None and numeric and 3 <= len(levels) <= 10 and all(level == round(level) for level in levels):
        raise PsformulaError(
            f"The exposure {label} could be categories or a dose.",
            found,
            f'Write factor({label}) on the left of the propensity formula or pass exposure="multi"; for a '
            'dose pass exposure="continuous". If it should be binary, correct the stray values.',
        )
    if (asked == "binary" and len(levels) > 2) or (asked == "continuous" and not numeric):
        raise PsformulaError(f"The exposure {label} is not {asked}.", found, "Recode it, or leave `exposure` out.")
    return None if asked == "continuous" or (asked is None and numeric and len(levels) > 2) else coded
