"""A request joined to its data: the rows, the study of them all, and the outcome. Nothing is fitted yet."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from psformula.data.cleaning import clean
from psformula.data.table import Table
from psformula.errors import counted, require
from psformula.estimators.catalogue import Selection, select
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps
from psformula.notes import Note
from psformula.study.contrasts import read_contrasts
from psformula.study.exposure import read_exposure
from psformula.study.nuisance import parametric_score
from psformula.study.outcome import Outcome, read_outcome
from psformula.study.request import USUAL_SCALE, Request
from psformula.study.rows import read_rows
from psformula.study.study import Study
from psformula.study.supplied import read_scores, score_columns
from psformula.study.survival.outcome import read_time_to_event


@dataclass(frozen=True)
class Plan:
    request: Request
    formulas: Formulas
    selection: Selection
    study: Study
    outcome: Outcome | None
    notes: list[Note]
    #: What the formulas took from the user's script.
    borrowed: Mapping[str, Any]

    @property
    def table(self) -> Table:
        return self.study.rows.table


def make_plan(request: Request, table: Table, caller: Mapping[str, Any], design: Plan | None = None) -> Plan:
    """`caller` holds the script's variables. A `design` lends its own first."""
    scope = Scope(table, ChainMap(design.borrowed, caller) if design else caller)  # type: ignore[arg-type]
    selection = select(request.estimators)
    estimators = selection.estimators.values()
    named = {role: getattr(request, role) for role in ("weights", "cluster", "by")}
    by = _computed_subgroups(request.by, scope)
    roles = {
        role: by if by and role == "by" else _column(table, role, name)
        for role, name in named.items()
        if name is not None
    }
    scores = score_columns(request.scores, scope)
    score_names = [column.source for column in scores if isinstance(column.source, str)]
    score_terms = [terms for estimator in estimators for terms in estimator.score_terms()]
    formulas = Formulas(
        request.propensity, request.outcome, request.censoring, score_terms, scope, [*roles.values(), *score_names]
    )
    grouping = [_column(table, "exact", name) for estimator in estimators for name in estimator.grouping()]
    rows, row_notes = read_rows(formulas, scope, roles, score_names, grouping)
    notes, outcome, terms = [*formulas.notes, *scope.notes, *row_notes], None, formulas.propensity_terms

    with rows.explaining_errors():
        exposure = read_exposure(formulas.written_exposure, rows, request, design.study.exposure if design else None)
        score_model = parametric_score(exposure, request.link)
        if scores:
            offsets = [offset.label for offset in terms.offsets]
            require(not offsets, "scores", offsets, "no offset in the propensity formula beside `scores`")
            score_model, score_notes = read_scores(scores, rows, exposure)
            notes += score_notes
        target = exposure.target(request)
        if formulas.outcome is not None:
            expressions = [expression for side in formulas.right_sides[1:] for expression in side.expressions]
            if request.scale == USUAL_SCALE:
                is_hazard = formulas.outcome.surv and request.times is None
                request = replace(request, scale="hazard_ratio" if is_hazard else "difference")
            contrasts = read_contrasts(exposure, request, expressions)
            if formulas.outcome.surv is None:
                outcome, more = read_outcome(formulas.outcome, rows, request, contrasts)
            else:
                outcome, more = read_time_to_event(formulas.outcome, rows, request, exposure, contrasts)
            notes += more
        study = Study(rows, exposure, target, terms, score_model)
    if design is not None and len(rows) != design.study.n:
        text = (
            f"The score was refitted on the {counted(len(rows))} of this analysis; its design had {design.study.n:,}."
        )
        notes.append(Note("rows", text, warn=True))
    return Plan(request, formulas, selection, study, outcome, notes, scope.borrowed)


def _column(table: Table, option: str, name: Any) -> str:
    require(isinstance(name, str | int) and not isinstance(name, bool), option, name, "a column name")
    return table.name_of(str(name))


def _computed_subgroups(by: Any, scope: Scope) -> str | None:
    """If `by` is an expression, such as ``I(age > 65)``, the name under which its values serve as a column."""
    if not isinstance(by, str) or by in scope.table or not re.search(r"[(<>=]", by):
        return None
    expression = Expression.parse(by, scope)
    values = with_gaps(expression, {name: clean(scope.raw(name), name) for name in expression.columns})
    require(values.data.ndim == 1, "by", by, "an expression with one value for each row")
    scope.computed_from += expression.columns
    return scope.adopt(by, values.series().array)
