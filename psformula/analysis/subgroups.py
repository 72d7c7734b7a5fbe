"""Reading ``by``: a column, an expression, or a list of either, whose combinations are the subgroups."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from psformula.data import ambiguity
from psformula.data.cleaning import clean, labels
from psformula.errors import PsformulaError, label_of, listing, require
from psformula.formula.course import Course
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps


def computed_subgroups(by: Any, scope: Scope) -> tuple[str | None, pd.DataFrame | None]:
    """Unless `by` is a column, the name under which its values serve as one. For a list, also each one's parts."""
    if not isinstance(by, tuple):
        return _computed(by, scope), None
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


def require_before_the_exposure(name: str, columns: Sequence[str], formulas: Formulas) -> None:
    """Refuse subgroups, made of these `columns`, that the exposure may have decided."""
    if formulas.written_exposure.columns and set(formulas.written_exposure.columns) == {name}:
        raise PsformulaError(
            f"`by` cannot be the exposure, {name}.",
            "Within one of its values there is nobody to compare with.",
            'For the effect among the treated, pass estimand="ATT". For the mean under each value, call apo().',
        )
    surv = formulas.outcome and formulas.outcome.surv
    ends = [surv.stop, surv.status] if surv else [formulas.response]
    # A time or a change may be computed from a baseline value, which is then fit for subgroups.
    baseline = {*formulas.propensity_terms.inputs, *(surv.start.columns if surv and surv.start else ())}
    telling = (set(end.columns) for end in ends if end)
    later = {column for own in telling if own & baseline or own <= set(columns) for column in own - baseline}
    if isinstance(formulas, Course):
        by_time = [{c for side in formulas.needed_at(time) for c in side.inputs} for time in range(len(formulas.names))]
        later |= set().union(*by_time) - by_time[0] | set(formulas.names)
    if found := [column for column in columns if column in later]:
        remedy = " If it is, add it to the first propensity formula." * isinstance(formulas, Course)
        raise PsformulaError(
            f"`by` reads {listing(found, quote=False)}, which the exposure may have changed.",
            "The arms of such a subgroup are not alike, whatever is adjusted for.",
            f"Make subgroups of what is known before the exposure.{remedy}",
        )


def _computed(by: Any, scope: Scope) -> str | None:
    """For an expression, such as ``I(age > 65)``."""
    if not isinstance(by, str) or by in scope.table or not re.search(r"[(<>=]", by):
        return None
    expression = Expression.parse(by, scope)
    values = with_gaps(expression, {name: clean(scope.raw(name), name) for name in expression.columns})
    require(values.data.ndim == 1, "by", by, "an expression with one value for each row")
    scope.computed_from += expression.columns
    return scope.adopt(by, values.series().array)
