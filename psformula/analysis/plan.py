"""A request joined to its data: the rows, the study of them all, and the outcome. Nothing is fitted yet."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from psformula.analysis import history_plan
from psformula.analysis.subgroups import computed_subgroups, require_before_the_exposure
from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, require
from psformula.estimators.catalogue import Selection, select
from psformula.formula.course import Course, is_course
from psformula.formula.formulas import Formulas
from psformula.formula.scope import Scope
from psformula.notes import Note
from psformula.study.contrasts import read_contrasts
from psformula.study.exposure import read_exposure
from psformula.study.gaps.indicators import add_indicators
from psformula.study.learning.models import LearnedScore
from psformula.study.learning.options import Learning
from psformula.study.learning.support import require_supported
from psformula.study.nuisance import parametric_score
from psformula.study.outcome import Outcome, read_outcome
from psformula.study.request import ROLES, USUAL_SCALE, Request
from psformula.study.rows import Rows, read_rows
from psformula.study.study import Study
from psformula.study.supplied import ScoreColumn, read_scores, score_columns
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
    #: If `by` is a list, each subgroup's value of each of its columns.
    subgroup_parts: pd.DataFrame | None = None
    #: The columns that were imputed by the likelihood of the exposure and the outcome.
    imputed_by_likelihood: tuple[str, ...] = ()

    @property
    def table(self) -> Table:
        return self.study.rows.table

    @property
    def course(self) -> Course | None:
        """The formulas, if the exposure is at several times."""
        return self.formulas if isinstance(self.formulas, Course) else None

    def require_one_time(self, what: str) -> None:
        if self.course:
            raise PsformulaError(
                f"{what} is not supported with exposures at several times.",
                f"This call has {len(self.course.names)} propensity formulas.",
                "See balance(), overlap() and histories(), or analyse one time alone.",
            )


class Reading(NamedTuple):
    """What a request's formulas and options name in a table, before any row is chosen."""

    scope: Scope
    formulas: Formulas
    selection: Selection
    roles: dict[str, str]
    scores: list[ScoreColumn]
    #: The columns that estimators match or stratify on, and the one of the learners' folds if there is one.
    grouping: list[str]
    folds: list[str]
    subgroup_parts: pd.DataFrame | None

    @property
    def score_names(self) -> list[str]:
        return [column.source for column in self.scores if isinstance(column.source, str)]

    @property
    def taken(self) -> list[str]:
        """The columns that options name."""
        return [*self.roles.values(), *self.score_names, *self.grouping, *self.folds]

    def rows(self, request: Request) -> tuple[Rows, list[Note]]:
        return read_rows(
            self.formulas, self.scope, self.roles, self.score_names, self.grouping + self.folds, request.missing
        )


def read_request(request: Request, table: Table, caller: Mapping[str, Any], design: Plan | None) -> Reading:
    """`caller` holds the script's variables. A `design`'s own formula and subgroups keep the values that it saw."""
    scope, selection = Scope(table, caller, design.borrowed if design else None), select(request.estimators)
    with scope.as_the_design_saw_it() if design and request.by == design.request.by else nullcontext():
        estimators, (by, parts) = selection.estimators.values(), computed_subgroups(request.by, scope)
    named = {role: name for role in ROLES if (name := getattr(request, role)) is not None}
    roles = {role: by if by and role == "by" else _column(table, role, name) for role, name in named.items()}
    scores = score_columns(request.scores, scope)
    folds = getattr(request.learners, "folds", None)
    fold_names = [table.name_of(folds)] if isinstance(folds, str) else []
    taken = [*roles.values(), *fold_names, *(column.source for column in scores if isinstance(column.source, str))]
    taken += [] if parts is None else list(parts)
    score_terms = [terms for estimator in estimators for terms in estimator.score_terms()]
    formulas: Formulas
    if is_course(request.propensity):
        history_plan.require_supported(request)
        formulas = Course(request.propensity, request.outcome, request.censoring, scope)
    else:
        formulas = Formulas(request.propensity, request.outcome, request.censoring, score_terms, scope, taken)
    if "by" in roles:
        require_before_the_exposure(roles["by"], scope.computed_from or [roles["by"]], formulas)
    grouping = [_column(table, "exact", name) for estimator in estimators for name in estimator.grouping()]
    scope.computed_from += map(table.name_of, getattr(request.missing, "auxiliary", ()))
    return Reading(scope, formulas, selection, roles, scores, grouping, fold_names, parts)


def make_plan(request: Request, table: Table, caller: Mapping[str, Any], design: Plan | None = None) -> Plan:
    return plan_of(read_request(request, table, caller, design), request, design)


def plan_of(reading: Reading, request: Request, design: Plan | None) -> Plan:
    scope, formulas, selection, *_ = reading
    filled = add_indicators(formulas, scope, reading.taken) if request.missing == "indicator" else []
    rows, row_notes = reading.rows(request)
    if request.scale == USUAL_SCALE:
        is_hazard = formulas.outcome and formulas.outcome.surv and request.times is None
        request = replace(request, scale="hazard_ratio" if is_hazard else "difference")
    resamples_strata = "survey_strata" in rows.roles and request.inference == "bayesian_bootstrap"
    require(not resamples_strata, "inference", request.inference, '"bootstrap" with survey strata')
    with rows.explaining_errors():
        if isinstance(formulas, Course):
            study, outcome, more = history_plan.study_of(formulas, rows, request, scope)
        else:
            study, outcome, more = _study_of(reading, rows, request, design)
    if outcome is not None and outcome.has_delayed_entry:
        selection = selection.preferring(["regression"])  # Only a model of the outcome allows for who entered.
    notes = [*formulas.notes, *scope.notes, *row_notes, *filled, *more]
    if design is not None and len(rows) != design.study.n:
        text = (
            f"The score was refitted on the {counted(len(rows))} of this analysis; its design had {design.study.n:,}."
        )
        notes.append(Note("refit", text, warn=True))
    return Plan(request, formulas, selection, study, outcome, notes, scope.borrowed, reading.subgroup_parts)


def _study_of(
    reading: Reading, rows: Rows, request: Request, design: Plan | None
) -> tuple[Study, Outcome | None, list[Note]]:
    formulas, terms, notes = reading.formulas, reading.formulas.propensity_terms, list[Note]()
    exposure = read_exposure(formulas.written_exposure, rows, request, design.study.exposure if design else None)
    score_model, outcome = parametric_score(exposure, request.link), None
    if reading.scores:
        offsets = [offset.label for offset in terms.offsets]
        require(not offsets, "scores", offsets, "no offset in the propensity formula beside `scores`")
        score_model, notes = read_scores(reading.scores, rows, exposure)
    target = exposure.target(request)
    if formulas.outcome is not None:
        expressions = [expression for side in formulas.right_sides[1:] for expression in side.expressions]
        contrasts = read_contrasts(exposure, request, expressions)
        if formulas.outcome.surv is None:
            outcome, more = read_outcome(formulas.outcome, rows, request, contrasts)
        else:
            outcome, more = read_time_to_event(formulas.outcome, rows, request, exposure, contrasts)
        notes += more
    if learning := request.learners and Learning(request.learners, request.seed):
        require_supported(request, formulas, exposure, outcome)
        score_model = score_model if request.learners.score is None else LearnedScore(request.learners)
    return Study(rows, exposure, target, terms, score_model, learning=learning), outcome, notes


def _column(table: Table, option: str, name: Any) -> str:
    require(isinstance(name, str | int) and not isinstance(name, bool), option, name, "a column name")
    return table.name_of(str(name))
