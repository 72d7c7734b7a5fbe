"""What the labels of a left side mean: which says "no", and whether anyone chose their order."""

import re
from typing import Any

import numpy as np
import pandas as pd

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError, label_of, listing

# Errors pass through the fourth power of a dose, and the square of an outcome per unit of it: neither may overflow.
WIDEST_RANGE = 1e60
_NOT_EXPOSED = re.compile(
    r"(?:controls?|ctrl|placebo|untreated|unexposed|unvaccinated|no|none|not|never|false|absent|negative"
    r"|sham|usual care)(?:[\W_].*)?|non.+|n|0",
    re.IGNORECASE,
)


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


def natural_reference(values: Values) -> tuple[int, bool]:
    """The position of the level that means "not exposed", and whether more than its order says so."""
    levels = values.levels or ()
    if all(isinstance(level, int | float | np.number) for level in levels):
        return int(np.argmin(levels)), True
    if all(re.fullmatch(r"-?\d+", str(level)) for level in levels):
        return int(np.argmin([int(level) for level in levels])), True
    plain = [k for k, level in enumerate(levels) if _NOT_EXPOSED.fullmatch(str(level))]
    return (plain[0], len(plain) == 1) if plain else (0, False)


def order_was_chosen(values: Values) -> bool:
    """``astype("category")`` and most readers of files sort labels, which says nothing of their meaning."""
    names = [str(level) for level in values.levels or ()]
    alphabetical = names in (sorted(names), sorted(names, key=str.casefold))
    return values.kind == "ordered" or (values.kind == "category" and not alphabetical)


def require_workable_range(label: str, span: float) -> None:
    if not 1 / WIDEST_RANGE < span < WIDEST_RANGE:
        raise PsformulaError(
            f"The values of {label} are too {'large' if span > 1 else 'small'} to compute with.",
            f"Their range is {span:.3g}, and must lie between {1 / WIDEST_RANGE:.0e} and {WIDEST_RANGE:.0e}.",
            "Rescale it, or correct the extreme rows.",
        )
