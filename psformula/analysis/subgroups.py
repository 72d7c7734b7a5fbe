"""Reading ``by``: a column, an expression, or a list of either, whose combinations are the subgroups."""

import re
from typing import Any

import pandas as pd

from psformula.data import ambiguity
from psformula.data.cleaning import clean, labels
from psformula.errors import label_of, require
from psformula.formula.expression import Expression
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps


def computed_subgroups(by: Any, scope: Scope) -> tuple[str | None, pd.DataFrame | None]:
    """Unless `by` is a column, the name under which its values serve as one. For a list, also each one's parts."""
    if not isinstance(by, tuple):
        return _computed(by, scope), None
    valid = bool(by) and all(isinstance(item, str) for item in by) and len(set(by)) == len(by)
    require(valid, "by", list(by), "the names of different columns")
    columns = {}
    for item in by:
        name = _computed(item, scope) or scope.table.name_of(item)
        ambiguity.check_labels(values := labels(scope.raw(name), name), name)
        levels = pd.Index(values.levels or (), dtype=object)
        columns[name] = pd.Categorical.from_codes(values.data, levels)
        scope.computed_from.append(name)
    groups = pd.DataFrame(columns).groupby(list(columns), observed=True)
    parts = groups.size().index.to_frame(index=False).astype(object).infer_objects()
    parts.index = pd.Index([", ".join(map(label_of, row)) for row in parts.itertuples(index=False)])
    require(parts.index.is_unique, "by", list(by), "columns whose labels, joined by commas, tell the subgroups apart")
    combined = pd.Categorical.from_codes(groups.ngroup().fillna(-1).astype(int), parts.index, ordered=True)
    return scope.adopt(", ".join(columns), combined), parts


def _computed(by: Any, scope: Scope) -> str | None:
    """For an expression, such as ``I(age > 65)``."""
    if not isinstance(by, str) or by in scope.table or not re.search(r"[(<>=]", by):
        return None
    expression = Expression.parse(by, scope)
    values = with_gaps(expression, {name: clean(scope.raw(name), name) for name in expression.columns})
    require(values.data.ndim == 1, "by", by, "an expression with one value for each row")
    scope.computed_from += expression.columns
    return scope.adopt(by, values.series().array)
