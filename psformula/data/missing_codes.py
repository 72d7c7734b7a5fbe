"""Numbers such as 999 or -9 that probably stand for "missing". The rule is this package's own."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from psformula.errors import counted, label_of, listing
from psformula.notes import Note

_HIGH_CODE = re.compile(r"7+|8+|9+|9+[678]|9+\.9+|1\.70141\d*e\+38|8\.98846\d*e\+307|2147483647")  # Last: Stata, R.
_LOW_CODE = re.compile(r"-(?:[1-9]|7+|8+|9+|9+[678]|9+\.9+|2147483648)")
#: From this many rows, a code need lie only half as far out.
REPEATED = 3
#: A column that reaches this far, with nothing negative but one code, is no scale centred on 0.
WIDE = 20


def _peeled(data: np.ndarray, end: float, pattern: re.Pattern[str], pick: Callable[..., float]) -> list[list[float]]:
    """Each run of code-like values from one `end` inwards, followed by the value that comes next."""
    runs: list[list[float]] = []
    codes: list[float] = []
    while len(codes) < 4 and pattern.fullmatch(label_of(end)):
        codes, data = [*codes, end], data[data != end]
        if not len(data):
            break
        end = pick(data)
        runs.append([*codes, end])
    return runs


def _isolated(data: np.ndarray, low: float, high: float) -> list[float]:
    """The code-like values at either end that a gap, as wide as the other values' range, parts from them."""
    above, below = _peeled(data, high, _HIGH_CODE, np.fmax.reduce), _peeled(data, low, _LOW_CODE, np.fmin.reduce)
    found = []
    for runs, other_end in ((above, below[-1][-1] if below else low), (below, above[-1][-1] if above else high)):
        for *codes, nearest in reversed(runs):
            gap, spread = abs(codes[-1] - nearest), abs(nearest - other_end)
            repeated = np.isin(data, codes).sum() >= REPEATED
            far = gap >= max(spread / 2 if repeated else spread, 2)
            alone_below_zero = runs is below and nearest >= 0 and repeated and (gap >= 2 or other_end >= WIDE)
            if spread > 0 and (far or alone_below_zero):
                found += codes
                break
    return found


def missing_code_note(data: np.ndarray, name: str, named: Sequence[float]) -> list[Note]:
    """A code that is `named` in the column's terms, with either sign, has been seen to."""
    codes = [code for code in _isolated(data, np.fmin.reduce(data), np.fmax.reduce(data)) if abs(code) not in named]
    if not codes:
        return []
    coded = np.isin(data, codes)
    text = (
        f"{name} has {listing(sorted(codes))} in {counted(int(coded.sum()))}, far from its other values "
        f"({np.nanmin(data[~coded]):.4g} to {np.nanmax(data[~coded]):.4g}), and is used as it stands. If that is a "
        f"code for missing, replace it first: data[{name!r}].replace([{listing(sorted(codes))}], np.nan)."
    )
    return [Note("data", text, warn=True)]
