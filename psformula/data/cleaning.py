"""One column of any dtype in; float64 numbers or tidy categories out."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from psformula.errors import PsformulaError, counted, label_of, listing

#: "long" is for whole numbers that floats cannot tell apart, which are kept as labels.
Kind = Literal["number", "integer", "logical", "text", "category", "ordered", "long"]
# pandas reads each zero of a SAS transport file as 5.4e-79, the least number of IBM's format.
_SAS_ZERO = (5.39e-79, 5.41e-79)
_LONGEST_EXACT = 2**53
_NUMBER_KINDS: dict[str, Kind] = {
    "integer": "integer",
    "boolean": "logical",
    "floating": "number",
    "mixed-integer-float": "number",
    "decimal": "number",
    "empty": "number",
}


@dataclass(frozen=True)
class Values:
    """A column as floats with NaN for gaps or, where it has `levels`, as codes with -1 for gaps."""

    data: np.ndarray
    kind: Kind
    levels: tuple[Any, ...] | None = None

    def gaps(self) -> np.ndarray:
        return np.isnan(self.data) if self.levels is None else self.data < 0

    def take(self, rows: np.ndarray | None) -> "Values":
        return self if rows is None else replace(self, data=self.data[rows])

    def equals(self, other: "Values") -> bool:
        return self.levels == other.levels and np.array_equal(self.data, other.data, equal_nan=True)

    def categories(self) -> "Values":
        """The same column, free of gaps, coded by the levels that occur in it."""
        if self.levels is None:
            low, high = self.data.min(), self.data.max()
            codes, numbers = self.data > low, [low, high]
            if low == high or np.count_nonzero(self.data == high) < np.count_nonzero(codes):
                codes, numbers = pd.factorize(self.data, sort=True)
            own_type = {"integer": int, "logical": bool}.get(self.kind, float)
            return Values(codes.astype(np.intp, copy=False), self.kind, tuple(map(own_type, numbers)))
        used = np.bincount(self.data, minlength=len(self.levels)) > 0
        if used.all():
            return self
        levels = tuple(level for level, occurs in zip(self.levels, used, strict=True) if occurs)
        return Values((np.cumsum(used) - 1)[self.data], self.kind, levels)

    def series(self) -> pd.Series:
        """A copy for a formula's functions to work on."""
        if self.levels is None:
            logical = "boolean" if self.kind == "logical" and self.gaps().any() else bool
            return pd.Series(self.data, copy=True).astype(logical if self.kind == "logical" else float)
        if self.kind == "text":
            return pd.Series(np.array([*self.levels, np.nan], dtype=object)[self.data], dtype=object)
        return pd.Series(pd.Categorical.from_codes(self.data, pd.Index(self.levels), ordered=self.kind != "category"))


def clean_all(columns: Mapping[str, pd.Series], rows: int) -> dict[str, Values]:
    """Their numbers share one allocation, which the system maps far faster than many small ones."""
    places = np.empty((len(columns), rows))
    return {name: clean(column, name, place) for (name, column), place in zip(columns.items(), places, strict=True)}


def clean(column: pd.Series, name: str, place: np.ndarray | None = None) -> Values:
    """Copy a column into the package's own form. Dates and durations become days."""
    if isinstance(column.dtype, pd.ArrowDtype) and not types.is_numeric_dtype(column):
        column = column.array.__arrow_array__().to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind: Kind = "ordered" if column.cat.ordered else "category"
        return _labelled(column.cat.codes.to_numpy(), list(column.cat.categories), kind)
    inferred = types.infer_dtype(column, skipna=True)
    if inferred in _NUMBER_KINDS:
        return _numbers(column, _NUMBER_KINDS[inferred], name, np.empty(len(column)) if place is None else place)
    if inferred in ("datetime64", "datetime", "date"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if inferred.startswith(("date", "timedelta")):
        return Values((pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float), "number")
    return labels(column, name, as_text=True)


def _numbers(column: pd.Series, kind: Kind, name: str, data: np.ndarray) -> Values:
    numbers = column.where(column.notna(), np.nan) if column.dtype == object else column
    plain = isinstance(numbers.dtype, np.dtype)
    data[:] = numbers.to_numpy() if plain else numbers.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "f":
        data[(data > _SAS_ZERO[0]) & (data < _SAS_ZERO[1])] = 0
        return Values(_as_typed(data) if column.dtype.itemsize == 4 else data, kind)
    is_long = kind != "logical" and np.fmax.reduce(np.abs(data), initial=0) > _LONGEST_EXACT
    if is_long and pd.Series(data).nunique() < column.nunique() <= len(data) / 2:
        return replace(labels(column, name), kind="long")
    return Values(data, kind)


def _as_typed(widened: np.ndarray) -> np.ndarray:
    """32-bit decimals, as Stata stores them, as they were typed: 5.7 is not 5.6999998, which is under 5.7."""
    for decimals in range(1, 5):
        if np.array_equal(widened[:100].round(decimals).astype(np.float32), widened[:100], equal_nan=True):
            typed = widened.round(decimals)
            if np.array_equal(typed.astype(np.float32), widened, equal_nan=True):
                return typed if np.fmax.reduce(np.abs(typed), initial=0) < 10.0 ** (6 - decimals) else widened
    return widened


def labels(column: pd.Series, name: str, as_text: bool = False) -> Values:
    """A column as labels, whatever it holds, as for clusters and subgroups."""
    try:
        if types.is_complex_dtype(column):
            raise TypeError
        codes, found = pd.factorize(column)
    except TypeError:
        raise PsformulaError(
            f"The column {name!r} holds neither real numbers nor labels.",
            f"It starts with {listing(column.head(3))}.",
            "Give one number or label in each row.",
        ) from None
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in found.tolist()]
    if as_text or len({type(level) for level in texts}) > 1:
        texts = [label_of(level) for level in texts]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return clean(column, name)
    return _labelled(codes, texts, "text")


def _tidy_label(label: Any) -> Any:
    if isinstance(label, str):
        return " ".join(unicodedata.normalize("NFC", label).split())
    return 0.0 if isinstance(label, float) and _SAS_ZERO[0] < label < _SAS_ZERO[1] else label


def _labelled(codes: np.ndarray, found: list[Any], kind: Kind) -> Values:
    """Merge labels that differ only in spacing, and make blank ones gaps."""
    tidy = list(map(_tidy_label, found))
    levels = [level for level in dict.fromkeys(tidy) if level != ""]
    if kind == "text":
        levels.sort(key=lambda level: (level.casefold(), level) if isinstance(level, str) else level)
    position = {level: code for code, level in enumerate(levels)}
    recode = np.array([*(position.get(level, -1) for level in tidy), -1])
    return Values(recode[codes], kind, tuple(levels))


def require_finite(data: np.ndarray, name: str) -> None:
    """Refuse the infinite or undefined values that a column or a transform of it holds."""
    bad = ~np.isfinite(data)
    if bad.any():
        rows = int(np.atleast_2d(bad).any(axis=0).sum())
        raise PsformulaError(
            f"{name!r} has infinite or undefined values.",
            f"Found {listing(np.unique(data[bad]))} in {counted(rows)}.",
            "Correct those rows or set them to missing; for a transform, keep within its domain, as in log(x + 1).",
        )
