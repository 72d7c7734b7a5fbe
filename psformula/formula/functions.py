"""The functions that a formula can call, by their names in R."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy
from formulaic.transforms import TRANSFORMS, stateful_transform

from psformula.errors import PsformulaError
from psformula.formula import bases, factors
from psformula.formula.operators import as_text, combine, holds_labels, is_factor, is_in, logical, number, sequence


def log(x: Any, base: float | None = None) -> Any:
    return np.log(number(x)) if base is None else np.log(number(x)) / np.log(base)


def as_numeric(x: Any) -> Any:
    """As in R: a factor gives its codes, from 1, and text is parsed."""
    x = pd.Series(x)
    return x.cat.codes + 1.0 if is_factor(x) else x.astype(float)


def as_character(x: Any) -> Any:
    if not isinstance(x, pd.Series):
        return as_text(x)
    codes, distinct = pd.factorize(x)
    return pd.Series(np.array([*map(as_text, distinct), np.nan], dtype=object)[codes], x.index, dtype=object)


def paste(*parts: Any, sep: str = " ") -> Any:
    """As in R, a gap is pasted as "NA"."""
    texts = [as_character(part).fillna("NA") if isinstance(part, pd.Series) else as_text(part) for part in parts]
    return reduce(lambda left, right: left + sep + right, texts)


def ifelse(test: Any, yes: Any, no: Any) -> pd.Series:
    """A row has a gap only if its test has one, or the branch that it takes."""
    if is_factor(yes) or is_factor(no):
        raise TypeError("R would take a factor's codes here, not its labels; wrap it in as.character() or as.numeric()")
    test = pd.Series(logical(test))
    holds, unknown = test.to_numpy(bool, na_value=False), test.isna().to_numpy()
    if holds_labels(yes) or holds_labels(no):
        branches = (np.asarray(as_character(branch), dtype=object) for branch in (yes, no))
        return pd.Series(np.where(unknown, np.nan, np.where(holds, *branches)), test.index, dtype=object)
    chosen = pd.Series(np.where(unknown, np.nan, np.where(holds, number(yes), number(no))), test.index)
    both_logical = all(pd.api.types.is_bool(branch) or pd.api.types.is_bool_dtype(branch) for branch in (yes, no))
    return logical(chosen) if both_logical else chosen


def seq(from_: Any, to: Any, by: Any = None, length_out: Any = None, length: Any = None) -> np.ndarray:
    return sequence(from_, to, by, length if length_out is None else length_out)


def _parallel(strict: Callable[..., Any], skipping: Callable[..., Any], *values: Any, na_rm: bool = False) -> Any:
    return reduce(skipping if na_rm else strict, map(number, values))


def _summary(statistic: Callable[..., Any]) -> Callable[..., Any]:
    """A statistic of a column's known values, which keeps its value when the exposure is set."""

    def remembered(x: Any, *arguments: Any, _state: Any, na_rm: bool = True, **options: Any) -> Any:
        if "value" not in _state:
            values = np.ravel(number(x))
            _state["value"] = statistic(values[~np.isnan(values)], *arguments, **options)
        return _state["value"]

    return stateful_transform(remembered)


def _extreme(pick: Callable[..., Any], x: np.ndarray, *others: Any) -> Any:
    if not all(np.ndim(other) == 0 for other in others) or (others and len(x) > 1):
        raise TypeError("this gives one number for all rows; for each row's own, use pmin() or pmax()")
    return pick([pick(x), *others])


def _elementwise(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """Guard a NumPy ufunc, whose next argument would be its output."""

    def call(x: Any, *others: Any) -> Any:
        if others:
            raise TypeError(f"expected one argument, but found {1 + len(others)}")
        return function(number(x))

    return call


_UFUNCS = {name: name for name in "exp sqrt abs log2 log10 log1p expm1 exp2 sin cos tan floor sign trunc".split()}  # noqa: SIM905
_SPECIAL = {"plogis": "expit", "qlogis": "logit", "pnorm": "ndtr", "qnorm": "ndtri"}
_SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": lambda x: x.mean(),
    "median": lambda x: np.median(x),
    "sum": lambda x: x.sum(),
    "min": partial(_extreme, np.min),
    "max": partial(_extreme, np.max),
    "range": lambda x: np.array([x.min(), x.max()]),
    "sd": lambda x: x.std(ddof=1),
    "var": lambda x: x.var(ddof=1),
    "IQR": lambda x: np.ptp(np.quantile(x, [0.25, 0.75])),
    "quantile": lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs),
}

DECLARES_FACTOR = ("factor", "as.factor", "C", "relevel", "ordered", "as.ordered")
STEPWISE = ("cut", "floor", "ceiling", "round", "trunc", "sign", "as.integer", "addNA", "interaction", *DECLARES_FACTOR)

#: These can give a value in a row where a column has a gap.
FILL_GAPS: dict[str, Callable[..., Any]] = {
    **{name: _summary(statistic) for name, statistic in _SUMMARIES.items()},
    "is.na": pd.isna,
    "addNA": factors.with_missing_level,
    "ifelse": ifelse,
    "isin": is_in,
    "paste": paste,
    "paste0": partial(paste, sep=""),
    "pmin": partial(_parallel, np.minimum, np.fmin),
    "pmax": partial(_parallel, np.maximum, np.fmax),
}
#: These pass gaps on by themselves.
PASS_GAPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("factor", "as.factor"), factors.factor),
    **dict.fromkeys(("ordered", "as.ordered"), factors.ordered),
    "C": factors.coded,
    "I": lambda x: x,
    "offset": number,
    "c": combine,
    "unique": lambda x: pd.unique(np.asarray(x)),
}


def _misplaced_surv(*_: Any, **__: Any) -> None:
    raise PsformulaError(
        "Surv() cannot be used here.",
        "It stands inside another term, or on the right of a formula.",
        'Make it the whole left side of the outcome formula: "Surv(time, status) ~ treat".',
    )


FUNCTIONS: dict[str, Any] = {
    "Surv": _misplaced_surv,
    **{name: value for name, value in TRANSFORMS.items() if name not in ("Q", "hashed")},
    **{name: bases.within_limits(TRANSFORMS[name]) for name in ("cc", "cr", "cs")},
    **{
        name: _elementwise(getattr(np, own))
        for name, own in (_UFUNCS | {"ceiling": "ceil", "asinh": "arcsinh"}).items()
    },
    **{name: _elementwise(lambda x, own=own: getattr(scipy.special, own)(x)) for name, own in _SPECIAL.items()},  # type: ignore[misc]
    **{name: getattr(bases, name) for name in ("bs", "ns", "rcs", "poly")},
    **{name: getattr(factors, name) for name in ("cut", "relevel", "interaction")},
    **FILL_GAPS,
    **PASS_GAPS,
    **dict.fromkeys(("as.numeric", "as.double"), as_numeric),
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "as.character": as_character,
    "log": log,
    "exp10": lambda x: 10.0 ** number(x),
    "round": lambda x, digits=0: np.round(number(x), digits),
    "seq": seq,
    "cbind": lambda *columns: np.column_stack([number(column) for column in columns]),
    "pd": pd,
}
CONSTANTS = {
    **dict.fromkeys(("TRUE", "T", "True"), True),
    **dict.fromkeys(("FALSE", "F", "False"), False),
    **dict.fromkeys(("NA", "NA_real_", "NA_integer_", "NA_character_", "NaN"), np.nan),
    **dict.fromkeys(("NULL", "None"), None),
    "Inf": np.inf,
    "pi": np.pi,
}
