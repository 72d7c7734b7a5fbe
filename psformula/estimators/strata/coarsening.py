"""What rows must agree on to share a cell: the formula's variables, with some columns cut into bins."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psformula import limits
from psformula.data.cleaning import Values
from psformula.errors import is_number, label_of, require
from psformula.estimators.named_columns import numbers_of
from psformula.formula.syntax import RightSide
from psformula.study.study import Study


class Factor(NamedTuple):
    """`codes` are in the study's order. Each stands for one of the `values` or, if it was cut, lies between two."""

    name: str
    codes: np.ndarray
    values: Any
    #: Of a term with several columns, only the first is shown.
    shown: bool = True
    cuts_text: str = ""

    def label(self, code: int) -> str:
        if self.cuts_text:
            return f"{self.name} in [{self.values[code]:g}, {self.values[code + 1]:g})"
        return f"{self.name} = {label_of(self.values[code])}"


def checked_bins(bins: Any) -> Any:
    """A dict becomes a tuple of its items, which can be hashed."""
    if bins is None or (isinstance(bins, str) and bins == "auto"):
        return bins
    wanted = '"auto", or a dict of each column\'s cuts or number of bins, such as {"age": [30, 50], "bmi": 4}'
    items = tuple(bins.items()) if isinstance(bins, Mapping) else bins
    require(isinstance(items, tuple) and bool(items) and all(isinstance(i, tuple) for i in items), "bins", bins, wanted)

    def checked(name: Any, cuts: Any) -> tuple[str, Any]:
        is_list = np.iterable(cuts) and not isinstance(cuts, str)
        is_count = isinstance(cuts, Integral) and not isinstance(cuts, bool) and 1 <= int(cuts) <= limits.SEQUENCE.most
        valid = (
            all(is_number(cut) or cut in (np.inf, -np.inf) for cut in cuts) if is_list else is_count or cuts == "auto"
        )
        require(isinstance(name, str) and valid, "bins", bins, wanted)
        return name, tuple(sorted(set(filter(np.isfinite, cuts)))) if is_list else cuts

    return tuple(checked(*item) for item in items)


def _distinct(name: str, values: np.ndarray, levels: Sequence[Any] | None, shown: bool = True) -> Factor:
    codes, found = pd.factorize(values, sort=True)
    return Factor(name, codes, found if levels is None else [levels[code] for code in found], shown)


def _cut(name: str, values: np.ndarray, bins: Any) -> Factor:
    count = int(np.ceil(np.log2(len(values)) + 1)) if bins == "auto" else bins
    cuts = np.array(bins) if isinstance(bins, tuple) else np.linspace(values.min(), values.max(), count + 1)[1:-1]
    edges = [-np.inf, *cuts, np.inf]
    text = f"{name} cut at {', '.join(map(label_of, bins))}" if isinstance(bins, tuple) else f"{name} in {count} bins"
    codes = np.searchsorted(cuts, values, side="right")
    return Factor(name, codes, edges, cuts_text=text)


def factors(study: Study, bins: Any, exact: Sequence[str]) -> list[Factor]:
    """A term of a binned column, such as its square, gives way to the columns it reads, unless it is a category."""
    in_order, rows = study.encoder.sorted, study.rows
    variables = list(map(study.encoder.variable, RightSide(study.terms.terms).expressions))
    if bins == "auto":
        read = dict.fromkeys(name for v in variables if v.levels is None for name in v.expression.inputs)
        many = (
            name for name in read if rows.columns[name].levels is None and len(np.unique(rows.columns[name].data)) > 2
        )
        found = {name: _cut(name, in_order(rows.columns[name].data), "auto") for name in many}
    else:
        found = {rows.table.name_of(name): _cut(name, numbers_of(study, name, "bins"), own) for name, own in bins or ()}
    binned = set(found)

    def add_column(name: str, values: Values) -> None:
        found.setdefault(name, _distinct(name, in_order(values.data), values.levels))

    for variable in variables:
        column, inputs = variable.expression.unwrapped.column, variable.expression.inputs
        if column in binned or (variable.levels is None and binned & set(inputs)):
            for name in inputs:
                add_column(name, rows.columns[name])
        else:
            for k, values in enumerate(np.atleast_2d(in_order(variable.data))):
                found[f"{variable.label} {k}"] = _distinct(column or variable.label, values, variable.levels, k == 0)
    for name in map(rows.table.name_of, exact):
        require(name not in binned or bins == "auto", "exact", name, "a column that is not in `bins` too")
        found.pop(name, None)
        add_column(name, rows.groups[name])
    return list(found.values())
