"""R's functions that make categories. Each remembers its levels, so that they hold when the exposure is set."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from psformula import limits
from psformula.data.cleaning import labels as sorted_labels
from psformula.errors import listing
from psformula.formula.operators import as_text, is_factor, like, number

MISSING_LEVEL = "<NA>"


class Coded(NamedTuple):
    """A factor with one of formulaic's contrasts, such as ``contr.sum``."""

    values: pd.Series
    contrasts: Any


def _from_codes(codes: np.ndarray, names: Any, like_column: pd.Series, ordered: bool = False) -> pd.Series:
    """Levels that share a name become one."""
    merged, distinct = pd.factorize(pd.Index(list(names)))
    values = pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct, ordered=ordered)
    return pd.Series(values, like_column.index)


def _own_levels(x: pd.Series) -> list[Any]:
    return list(x.cat.categories if is_factor(x) else sorted_labels(pd.Series(x.dropna().unique()), "x").levels or ())


@stateful_transform
def factor(
    x: Any, levels: Any = None, labels: Any = None, *, exclude: Any = np.nan, ordered: bool = False, _state: Any
) -> pd.Series:
    x = pd.Series(x)
    if exclude is not None and not pd.isna(exclude):
        raise ValueError("`exclude` can only be NULL; to leave rows out, use ifelse(..., NA, x)")
    if "levels" not in _state:
        _state["levels"] = _own_levels(x) if levels is None else [like(level, x) for level in levels]
    known = _state["levels"]
    codes = pd.Index(known).get_indexer(x)
    if (outside := (codes < 0) & x.notna()).any():
        raise ValueError(f"values outside `levels`: {listing(x[outside].unique())}")
    if labels is not None and len(labels) != len(known):
        raise ValueError(f"{len(labels)} labels for the {len(known)} levels {listing(known)}")
    ordered = ordered or (is_factor(x) and bool(x.cat.ordered))
    values = _from_codes(codes, known if labels is None else labels, x, ordered)
    return with_missing_level(values) if exclude is None else values


@stateful_transform
def ordered(x: Any, levels: Any = None, labels: Any = None, *, _state: Any) -> pd.Series:
    return factor(x, levels, labels, ordered=True, _state=_state)


def with_missing_level(x: Any, ifany: bool = True) -> pd.Series:
    """R's ``addNA``. A level that no row has makes no column, so `ifany` holds either way."""
    values = factor(x, _state={})
    codes, levels = values.cat.codes.to_numpy(), values.cat.categories
    return _from_codes(np.where(codes < 0, len(levels), codes), [*map(as_text, levels), MISSING_LEVEL], values)


def coded(x: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series | Coded:
    values = factor(x, levels, _state={})
    if contrasts is None:
        return values
    return Coded(values, contrasts() if isinstance(contrasts, type) else contrasts)


@stateful_transform
def relevel(x: Any, ref: Any, *, _state: Any) -> pd.Series:
    """As in R, text names a level and a number counts to one. A number that is no such count names one too."""
    values = factor(x, _state=_state)
    levels = list(values.cat.categories)
    counts = not isinstance(ref, str | bool) and ref in range(1, len(levels) + 1)
    first = levels[int(ref) - 1] if counts else like(ref, values)
    if first not in levels:
        raise ValueError(f"the reference level {ref!r} is none of {listing(levels)}")
    return values.cat.reorder_categories(sorted(levels, key=lambda level: level != first))


def interaction(*columns: Any, drop: bool = True, sep: str = ".") -> pd.Series:
    """The combinations that occur; others would make no column, so `drop` holds either way."""
    factors = [factor(column, _state={}) for column in columns]
    codes = np.column_stack([values.cat.codes for values in reversed(factors)])
    combinations, joint = np.unique(codes, axis=0, return_inverse=True)
    limits.ALL_COLUMNS.check(len(combinations), "The interaction")
    parts = [values.cat.categories[own].map(as_text) for values, own in zip(factors, combinations.T[::-1], strict=True)]
    names = [sep.join(combination) for combination in zip(*parts, strict=True)]
    if len(set(names)) < len(names):
        raise ValueError(f"two combinations share a name; give another `sep` than {sep!r}")
    return _from_codes(joint.ravel(), names, factors[0])


def _even_breaks(x: np.ndarray, count: int) -> np.ndarray:
    """Equal intervals, with the outer ends moved out by a thousandth of the range."""
    limits.COLUMNS.check(count, "The term")
    if count < 2 or np.ptp(x) == 0:
        raise ValueError("it needs at least two intervals, and values that vary")
    breaks = np.linspace(x.min(), x.max(), int(count) + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    return breaks


def _interval_names(breaks: np.ndarray, right: bool, include_lowest: bool, digits: int) -> list[str]:
    ends = [f"{value:.{digits}g}" for value in breaks]
    while len(set(ends)) < len(ends) or (digits < 9 and "e+" in "".join(ends)):
        digits += 1
        ends = [f"{value:.{digits}g}" for value in breaks]
    opening, closing = (["(" if right else "["] * len(ends[1:]), ["]" if right else ")"] * len(ends[1:]))
    if include_lowest:
        opening[0], closing[-1] = "[", "]"
    return [f"{a}{low},{high}{b}" for a, low, high, b in zip(opening, ends[:-1], ends[1:], closing, strict=True)]


@stateful_transform
def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = True,
    *,
    _state: Any,
) -> pd.Series:
    """Intervals have an order, whatever `ordered_result` says."""
    x = pd.Series(number(x))
    if "breaks" not in _state:
        _state["breaks"] = _even_breaks(x.to_numpy(), breaks) if np.ndim(breaks) == 0 else np.sort(number(breaks))
    edges = _state["breaks"].astype(float)
    if (np.diff(edges) == 0).any():
        raise ValueError(f"the breaks {listing(edges)} repeat; wrap them in unique()")
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0]], codes[x == edges[-1]] = 0, len(edges) - 2
    if ((codes < 0) | (codes > len(edges) - 2)).any():
        raise ValueError("values outside the breaks; widen them or add include.lowest=TRUE")
    if labels is False:
        return pd.Series(codes + 1.0, x.index)
    if labels is None:
        labels = _interval_names(edges, right, include_lowest, int(dig_lab))
    if len(labels) != len(edges) - 1:
        raise ValueError(f"{len(labels)} labels for {len(edges) - 1} intervals")
    return _from_codes(codes, labels, x, ordered=True)
