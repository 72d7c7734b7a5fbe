"""Refusing imputations that other software has stacked in one frame, where each person would count many times."""

import re

import numpy as np
import pandas as pd

from psformula.data.table import Table
from psformula.errors import PsformulaError

#: The column that numbers the data sets, in the exports of mice, Stata, SAS and SPSS.
_NUMBERS_THEM = re.compile(r"X?\.imp|_mi_m|_mj|_?imputation_", re.IGNORECASE)
#: These can mean something else, so the data must bear them out.
_MAY_NUMBER_THEM = re.compile(r"_?imp(?:utation)?(?:[_.]?(?:id|n|no|num|number))?|m", re.IGNORECASE)


def require_not_stacked(table: Table, by: object) -> None:
    """Analysing each alone, `by` their number, is allowed."""
    levels = {str(name): table.index.get_level_values(k) for k, name in enumerate(table.index.names)}
    for name in (name for name in [*table.names, *levels] if name not in (by if isinstance(by, tuple) else [by])):
        is_known = bool(_NUMBERS_THEM.fullmatch(name))
        if is_known or _MAY_NUMBER_THEM.fullmatch(name):
            numbers = pd.factorize((table.column(name) if name in table else levels[name]).astype(str))[0]
            if numbers.max() > 0 and (is_known or _are_copies(table, numbers)):
                raise PsformulaError(
                    "The data are several imputed data sets, stacked in one frame.",
                    f"{name} numbers {numbers.max() + 1:,} of them, so each person would count many times.",
                    "They differ in size, as in Stata's mlong style, which omits the complete rows. Export each in "
                    "full, as after `mi convert flong`, and pass them as a list."
                    if np.ptp(np.bincount(numbers))
                    else f"Pass a list without the original: data=[d for k, d in data.groupby({name!r}) if k > 0].",
                )


def _are_copies(table: Table, numbers: np.ndarray) -> bool:
    """Whether the data sets are of one size, and some column of many values is the same in the first two."""
    if np.ptp(np.bincount(numbers)) or len(numbers) < 20 * (numbers.max() + 1):
        return False
    pairs = ([table.column(name)[numbers == k].astype(str).to_numpy() for k in (0, 1)] for name in table.names)
    same = [np.mean(first == second) > 0.9 and len(set(first)) > 1 for first, second in pairs]
    return sum(same) >= max(len(same) / 3, 2)
