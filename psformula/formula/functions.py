"""R's functions, for use inside formulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

from psformula import limits
from psformula.errors import listing
from psformula.formula.cleaning import labels


class Coded(NamedTuple):
    """A factor with one of formulaic's contrasts, such as ``contr.sum``."""

    values: pd.Series
    contrasts: Any


def factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> pd.Series:
    x = pd.Series(x)
    if levels is None and not isinstance(x.dtype, pd.CategoricalDtype):
        levels = _sorted_levels(x)
    if levels is not None:
        codes = pd.Index(list(levels)).get_indexer(x)
        if (codes < 0).any() and x[codes < 0].notna().any():
            raise ValueError(f"values outside `levels`: {listing(x[codes < 0].unique())}")
        x = pd.Series(pd.Categorical.from_codes(codes, pd.Index(list(levels))))
    return x if labels is None else x.cat.rename_categories(list(labels))


def _sorted_levels(x: pd.Series) -> Any:
    return labels(pd.Series(x.dropna().unique()), "factor").levels


@stateful_transform
def _stateful_factor(x: Any, levels: Any = None, labels: Any = None, *, _state: Any, **options: Any) -> Any:
    """`factor`, with the levels that it first saw, so that their codes and labels hold at any exposure."""
    known = _state.setdefault("levels", levels)
    if known is None:
        known = _state["levels"] = list(factor(x).cat.categories)
    return factor(x, known, labels, **options)


def coded(x: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series | Coded:
    values = factor(x, levels)
    if contrasts is None:
        return values
    return Coded(values, contrasts() if isinstance(contrasts, type) else contrasts)


def relevel(x: Any, ref: Any) -> Coded:
    values = factor(x)
    named = [level for level in values.cat.categories if ref in (level, _as_text(level))]
    return Coded(values, TRANSFORMS["contr"].treatment(base=named[0] if named else ref))


def _as_text(level: Any) -> Any:
    return f"{level:.15g}" if isinstance(level, float | int) else level


@stateful_transform
def cut(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True, *, _state: Any
) -> pd.Series:
    if "breaks" not in _state:
        limits.COLUMNS.check(breaks if np.isscalar(breaks) else 0)  # type: ignore[arg-type]
        _state["breaks"] = pd.cut(x, breaks, retbins=True, right=right)[1]
    edges = np.array(_state["breaks"], dtype=float)
    bracket = "({:.4g},{:.4g}]" if right else "[{:.4g},{:.4g})"
    names = [bracket.format(*pair) for pair in zip(edges[:-1], edges[1:], strict=True)]
    if include_lowest:
        edges[0 if right else -1] = np.nextafter(*((edges[0], -np.inf) if right else (edges[-1], np.inf)))
    codes = pd.Series(pd.cut(x, edges, labels=False, right=right))
    if codes.isna().any():
        raise ValueError("values outside the breaks; widen them or add include.lowest=TRUE")
    if labels is False:
        return codes + 1
    if labels is None:
        labels = names if len(set(names)) == len(names) else [f"{n}#{k + 1}" for k, n in enumerate(names)]
    return pd.Series(pd.Categorical.from_codes(codes, list(labels)))


def _check_size(x: Any, columns: int) -> None:
    limits.COLUMNS.check(columns)
    limits.CELLS.check(columns * len(x))


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = (None, None),
    *,
    _state: Any,
) -> np.ndarray:
    _check_size(x, max(df or 0, degree))
    inner = None if knots is None else sorted(np.ravel(knots))
    basis = basis_spline(x, df, inner, degree, intercept, *Boundary_knots, "extend", _state=_state)
    return np.column_stack(list(basis.values()))


@stateful_transform
def ns(x: Any, df: int = 1, knots: Any = None, Boundary_knots: Any = None, *, _state: Any) -> np.ndarray:
    """Spans the space of R's ``ns``: knots at quantiles of all values, linear past the boundary."""
    from scipy.interpolate import CubicSpline

    x = np.asarray(x, dtype=float)
    if "knots" not in _state:
        _check_size(x, df)
        low, high = (x.min(), x.max()) if Boundary_knots is None else Boundary_knots
        if knots is None:
            knots = np.quantile(x[(x >= low) & (x <= high)], np.arange(1, df) / df)
        _state["knots"] = np.unique([low, *np.ravel(knots), high])
    nodes = _state["knots"]
    spline = CubicSpline(nodes, np.eye(len(nodes))[:, 1:], bc_type="natural")
    inside = np.clip(x, nodes[0], nodes[-1])
    return spline(inside) + (x - inside)[:, None] * spline(inside, 1)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: Any) -> np.ndarray:
    _check_size(x, degree)
    if not raw and degree >= _state.setdefault("distinct", 0 if _state else len(pd.unique(x))):
        raise ValueError("the degree must be less than the number of distinct values")
    return np.asarray(TRANSFORMS["poly"](np.asarray(x, dtype=float), degree, raw, _state=_state))


def log(x: Any, base: float | None = None) -> Any:
    return np.log(number(x)) if base is None else np.log(number(x)) / np.log(base)


def number(x: Any) -> Any:
    """An operand of arithmetic: logicals count as 0 and 1, and labels are refused."""
    dtype = getattr(x, "dtype", None)
    if dtype is not None and not pd.api.types.is_numeric_dtype(dtype):
        raise TypeError("arithmetic needs numbers, but found labels")
    return x.astype(float) if dtype is not None and dtype.kind == "b" else x


def as_numeric(x: Any) -> Any:
    """As in R: a factor gives its codes, from 1, and text is parsed."""
    x = pd.Series(x)
    return x.cat.codes + 1.0 if isinstance(x.dtype, pd.CategoricalDtype) else x.astype(float)


def ifelse(test: Any, yes: Any, no: Any) -> pd.Series:
    return pd.Series(np.where(test, yes, no))


def combine(*values: Any) -> list[Any]:
    return [
        item for value in values for item in (value if np.iterable(value) and not isinstance(value, str) else [value])
    ]


def compare(operator: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Compare as R does: a number and its text, such as 1 and "1", are equal."""
    return operator(_like(left, right), _like(right, left))


def is_in(x: Any, values: Any) -> pd.Series:
    return pd.Series(x).isin([_like(value, x) for value in combine(values)])


def _like(constant: Any, column: Any) -> Any:
    if not isinstance(column, pd.Series) or not np.isscalar(constant):
        return constant
    if isinstance(column.iloc[0], str):
        return " ".join(constant.split()) if isinstance(constant, str) else _as_text(constant)
    numeric = isinstance(column.iloc[0], float | int | np.number)
    return float(constant) if numeric and isinstance(constant, str) else constant


def _summary(statistic: Callable[..., Any]) -> Callable[..., Any]:
    """A statistic of the observed column, which keeps its value when the exposure is set."""

    def remembered(x: Any, *args: Any, _state: Any, **options: Any) -> Any:
        options.pop("na_rm", None)  # Rows with gaps are already gone.
        if "value" not in _state:
            _state["value"] = statistic(number(x), *args, **options)
        return _state["value"]

    return stateful_transform(remembered)


def _elementwise(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    """Guard a NumPy ufunc, whose next argument would be its output."""

    def call(*args: Any) -> Any:
        if len(args) != arity:
            raise TypeError(f"expected {arity} argument(s), but found {len(args)}")
        return function(*map(number, args))

    return call


_UFUNCS = ("exp", "sqrt", "abs", "log2", "log10", "log1p", "expm1", "exp2", "sin", "cos", "tan", "floor", "sign")
DECLARES_FACTOR = ("factor", "as.factor", "C", "relevel", "ordered")

FUNCTIONS: dict[str, Any] = {
    **{name: value for name, value in TRANSFORMS.items() if name not in ("Q", "hashed")},
    **{name: _elementwise(getattr(np, name)) for name in _UFUNCS},
    **dict.fromkeys(("factor", "as.factor", "ordered"), _stateful_factor),
    "C": coded,
    "relevel": relevel,
    "cut": cut,
    "bs": bs,
    "ns": ns,
    "poly": poly,
    "log": log,
    "exp10": lambda x: 10.0 ** number(x),
    "ceiling": _elementwise(np.ceil),
    "asinh": _elementwise(np.arcsinh),
    "plogis": lambda x: scipy.special.expit(number(x)),
    "qlogis": lambda p: scipy.special.logit(number(p)),
    "pmin": _elementwise(np.minimum, 2),
    "pmax": _elementwise(np.maximum, 2),
    "round": lambda x, digits=0: np.round(x, digits),
    "as.numeric": as_numeric,
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "as.character": lambda x: pd.Series(x).astype(object).map(_as_text),
    "ifelse": ifelse,
    "offset": number,
    "c": combine,
    "cbind": lambda *columns: np.column_stack(columns),
    "isin": is_in,
    "mean": _summary(np.mean),
    "median": _summary(np.median),
    "min": _summary(np.min),
    "max": _summary(np.max),
    "sd": _summary(lambda x: np.std(x, ddof=1)),
    "quantile": _summary(lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs)),
    "pd": pd,
}
CONSTANTS = {"TRUE": True, "FALSE": False, "T": True, "F": False, "Inf": np.inf, "pi": np.pi, "NA": np.nan}
