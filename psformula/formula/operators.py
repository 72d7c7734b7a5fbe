"""R's operators on columns. A column is a Series, and a gap in one stays a gap unless R could tell the answer."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from psformula import limits
from psformula.errors import label_of


def is_factor(x: Any) -> bool:
    return isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)


def holds_labels(x: Any) -> bool:
    return isinstance(x, str) or (hasattr(x, "dtype") and not pd.api.types.is_numeric_dtype(x.dtype))


def number(x: Any) -> Any:
    """An operand of arithmetic: logicals count as 0 and 1, a list is a vector, and labels are refused."""
    x = np.array(x) if isinstance(x, list | tuple | range) else x
    if holds_labels(x):
        raise TypeError("arithmetic needs numbers, but found labels")
    return x.astype(float) if hasattr(x, "dtype") and x.dtype.kind == "b" else x


def logical(x: Any) -> Any:
    """An operand of logic. pandas' nullable booleans follow R: NA & FALSE is FALSE, and NA | TRUE is TRUE."""
    if getattr(x, "dtype", np.dtype(float)).kind == "b":
        return x
    return on_complete_rows(lambda values: np.not_equal(number(values), 0), x)


def as_text(value: Any) -> Any:
    """A number as R writes it, so that 1 and "1" are one label. A gap stays a gap."""
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    return value if pd.isna(value) else label_of(value)


def like(constant: Any, column: Any) -> Any:
    """`constant` as the kind of value that `column` holds."""
    if not isinstance(column, pd.Series) or not np.isscalar(constant):
        return constant
    if holds_labels(column.cat.categories if is_factor(column) else column):
        return " ".join(constant.split()) if isinstance(constant, str) else as_text(constant)
    if isinstance(constant, str):
        return int(constant) if constant.isdecimal() else float(constant)
    return constant


def combine(*values: Any) -> np.ndarray:
    items = [item for value in values for item in (value if np.ndim(value) else [value])]
    return np.array(items, dtype=object if any(isinstance(item, str) for item in items) else None)


def sequence(start: float, to: float, by: float | None = None, length_out: int | None = None) -> np.ndarray:
    if length_out is not None:
        if by is not None:
            raise TypeError("give `by` or `length.out`, not both")
        limits.SEQUENCE.check(length_out, "The term")
        return np.linspace(start, to, int(length_out))
    by = (1 if to >= start else -1) if by is None else by
    steps = np.floor((to - start) / by + 1e-10)
    if steps < 0:
        raise ValueError("`by` has the wrong sign")
    limits.SEQUENCE.check(steps + 1, "The term")
    return np.clip(start + np.arange(int(steps) + 1) * by, min(start, to), max(start, to))


def is_in(x: Any, values: Any) -> pd.Series:
    """As in R, a gap is in the set only if the set holds NA."""
    x, members = pd.Series(x), combine(values)
    found = x.isin([like(value, x) for value in members if not pd.isna(value)]).astype(bool)
    return found | x.isna() if pd.isna(members).any() else found


def _compare(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    sides = (left, right)
    if any(np.isscalar(side) and pd.isna(side) for side in sides):
        raise ValueError("a comparison with NA is always missing; use is.na()")
    if np.ndim(left) == np.ndim(right) == 1 and len(left) != len(right):
        raise ValueError("a column is compared with several values; use %in%")
    if test in (operator.eq, operator.ne):
        if all(isinstance(side, pd.Series) and holds_labels(side) for side in sides):
            return test(*(side.astype(object).map(as_text) for side in sides))
    elif any(np.ndim(side) and holds_labels(side) and not (is_factor(side) and side.cat.ordered) for side in sides):
        raise TypeError("these labels have no order; list them with %in%, or use ordered(x, levels = c(...))")
    return test(like(left, right), like(right, left))


def _arithmetic(operation: Callable[..., Any], *operands: Any) -> Any:
    return operation(*map(number, operands))


def _subscript_of_r(x: Any, *subscripts: Any) -> Any:
    """A part of what one of R's functions gave, counted from 1: ``quantile(x)[2]`` or ``scale(x)[, 1]``."""
    *rows, chosen = subscripts
    if isinstance(chosen, pd.Series):
        return _subscript(x, *subscripts)
    places = np.asarray(chosen)
    if rows not in ([], [None]) or places.dtype.kind not in "if" or (places < 1).any():
        raise ValueError("subscripts of R's functions count from 1, as in quantile(x)[2] or poly(x, 2)[, 1]")
    if rows:
        return np.reshape(np.asarray(x), (len(x), -1))[:, places.astype(int) - 1]
    return np.asarray(x)[places.astype(int) - 1]


def _subscript(x: Any, chosen: Any) -> Any:
    """The rows where a condition holds, or a part of one of the script's objects, counted as Python does."""
    if isinstance(chosen, pd.Series) and chosen.dtype.kind == "b":
        return x[chosen.fillna(False).astype(bool)]
    if isinstance(x, pd.Series):
        raise TypeError("a column takes a condition in brackets, since R counts rows from 1 and Python from 0")
    return x[chosen]


def on_complete_rows(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function that knows nothing of gaps on the rows that have none. The other rows get gaps."""
    columns = [value for value in (*arguments, *options.values()) if isinstance(value, pd.Series)]
    if not columns:
        return function(*arguments, **options)
    index = columns[0].index
    gaps = [column.isna().to_numpy() for column in columns if column.hasnans]
    complete = ~np.any(gaps, axis=0) if gaps else None

    def present(value: Any) -> Any:
        if not isinstance(value, pd.Series):
            return value
        value = value if complete is None else value[complete].reset_index(drop=True)
        return value.astype(bool) if value.dtype == "boolean" else value

    result = function(*map(present, arguments), **{name: present(value) for name, value in options.items()})
    return _by_row(result, index, complete)


def _by_row(result: Any, index: pd.Index, complete: np.ndarray | None) -> Any:
    """A function's result as a column or matrix with a row for each of `index`, if it is one for the `complete`."""
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, dict) and all(np.ndim(column) == 1 for column in result.values()):
        result = np.column_stack(list(result.values()))  # One of formulaic's bases.
    known = index if complete is None else index[complete]
    if not (hasattr(result, "shape") or isinstance(result, list)) or np.shape(result)[:1] != (len(known),):
        return result
    if np.ndim(result) > 1:
        return result if complete is None else pd.DataFrame(np.asarray(result), known).reindex(index).to_numpy()
    column = pd.Series(result).set_axis(known)
    return (
        column
        if complete is None
        else column.astype("boolean" if column.dtype == bool else column.dtype).reindex(index)
    )


def _dictionary(*items: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "%%": "mod", "%/%": "floordiv"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}

#: These pass gaps on by themselves, or can give an answer despite one.
TAKE_GAPS: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_arithmetic, getattr(operator, name)) for symbol, name in _ARITHMETIC.items()},
    "^": partial(_arithmetic, lambda base, power: np.multiply(base, 1.0) ** power),  # Python's integers have no limit.
    "negative": partial(_arithmetic, operator.neg),
    "&": lambda left, right: logical(left) & logical(right),
    "|": lambda left, right: logical(left) | logical(right),
    "!": lambda x: ~logical(x),
    "%in%": is_in,
    "[": _subscript,
    "R[": _subscript_of_r,
    ".": lambda x, path: operator.attrgetter(path)(x),
    "list": lambda *items: list(items),
    "dict": _dictionary,
}
OPERATORS = {
    **TAKE_GAPS,
    **{symbol: partial(_compare, getattr(operator, name)) for symbol, name in COMPARISONS.items()},
    ":": sequence,
}
