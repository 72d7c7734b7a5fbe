"""What can be asked of a finished design or analysis: scores, weights, balance, overlap, strata and matches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psformula.analysis import completed
from psformula.analysis.completed import over_imputations
from psformula.analysis.run import Analysis, Part
from psformula.data.table import Table
from psformula.diagnostics import histories
from psformula.diagnostics.balance import balance_table, is_imbalanced, statistics_for
from psformula.diagnostics.covariates import covariates
from psformula.diagnostics.overlap import overlap_table
from psformula.diagnostics.strata import strata_table
from psformula.errors import require
from psformula.estimators.base import Estimator, ImpliesWeights, Matcher, Stratifies
from psformula.estimators.catalogue import Selection, find, select
from psformula.estimators.matching.adjusted import RegressionInMatchedSample
from psformula.formula.expression import Expression
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, parse_right_side
from psformula.formula.tokens import without_comments
from psformula.inference.pooling import pooled_notes
from psformula.notes import Note
from psformula.study.stage import Stage
from psformula.study.stages import stage_of

# A `by` column with one of these names is called by_<name> in tidy tables.
OWN_COLUMNS = {
    *("estimator", "estimand", "contrast", "level", "reference", "inference", "note", "apo_level", "apo_reference"),
    *("estimate", "std_error", "conf_low", "conf_high", "p_value", "risk_ratio", "evalue", "evalue_limit"),
    *("variable", "category", "mean_level", "mean_reference", "smd", "variance_ratio", "ks", "correlation"),
    *("imbalanced", "n", "ess", "max_weight", "max_share", "min_score", "max_score", "strata_of", "stratum", "cell"),
    *(
        "share",
        "mean",
        "row",
        "match",
        "row_position",
        "match_position",
        "distance",
        "name",
        "series",
        "marked",
        "fmi",
        "df",
        "imputation",
        "sample",
        "count",
        "percent",
        "sd",
        "median",
        "q1",
        "q3",
        "missing",
    ),
}
#: Gives the table from which to read columns that the analysis did not use.
Source = Callable[[], Table]


def by_column(analysis: Analysis) -> str | None:
    by = analysis.plan.study.rows.roles.get("by")
    has_time = analysis.plan.outcome is not None and analysis.plan.outcome.horizon is not None
    own = ("time", "exposure", "history") if analysis.plan.course else ("time",) * has_time
    return f"by_{by}" if by in OWN_COLUMNS or by in own else by


@np.errstate(all="ignore")
def by_row(analysis: Analysis, compute: Callable[[Part, Stage], np.ndarray]) -> pd.DataFrame:
    """Columns for the rows used, on the data's own index and in its order."""
    parts = [(stage.study.positions, np.atleast_2d(compute(part, stage))) for part, stage in analysis.stages()]
    positions, values = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    order = np.argsort(positions, kind="stable")
    return pd.DataFrame(values[:, order].T, analysis.plan.table.index[positions[order]])


@np.errstate(all="ignore")
def stacked(analysis: Analysis, compute: Callable[[Part, Stage], pd.DataFrame]) -> pd.DataFrame:
    """Each subgroup's table, one under another."""
    tables, by = [(part.value, compute(part, stage)) for part, stage in analysis.stages()], by_column(analysis)
    for value, table in tables if by else ():
        table.insert(0, f"by_{by}" if by in table else by, value)
    return pd.concat([table for _, table in tables], ignore_index=True)


def with_estimators(analysis: Analysis, choice: Any, source: Source) -> Analysis:
    """The analysis with the chosen estimators in place of its own: by their labels in it, or any that apply."""
    listed = choice if isinstance(choice, list | tuple) else [choice]
    items = {str(k): v for k, v in choice.items()} if isinstance(choice, Mapping) else dict(enumerate(listed))
    parts = []
    for part, stage in analysis.stages():
        own = {key: item for key, item in items.items() if isinstance(item, str) and item in part.estimators}
        chosen = {key if isinstance(key, str) else item: part.estimators[item] for key, item in own.items()}
        if others := {key: find(item) for key, item in items.items() if key not in own}:
            selection = Selection(others, True) if isinstance(choice, Mapping) else select(list(others.values()))  # type: ignore[arg-type]
            if grouping := [name for estimator in others.values() for name in estimator.grouping()]:
                stage = stage_of(stage.study.reading(stage.study.rows.with_groups(grouping, source())), part.outcome)
            chosen |= selection.applicable(stage)[0]
        parts.append(replace(part, study=stage.study, estimators=chosen, estimates={}))
    return replace(analysis, parts=parts)


def _with_weights(analysis: Analysis, choice: Any, source: Source, option: str = "estimators") -> Analysis:
    """By default, with each estimator of the table that implies weights and did not fail."""
    if choice is not None:
        analysis = with_estimators(analysis, choice, source)
        without = [
            k for k, estimator in analysis.parts[0].estimators.items() if not isinstance(estimator, ImpliesWeights)
        ]
        require(not without, option, without, 'estimators that imply weights here, such as "ipw"')
    return analysis


def with_one_weighting(analysis: Analysis, choice: Any, source: Source) -> Analysis:
    require(isinstance(choice, str | Estimator | type), "estimator", choice, 'one estimator, such as "ipw"')
    return _with_weights(analysis, choice, source, "estimator")


def weights_of(estimator: Any, stage: Stage) -> np.ndarray:
    """With those for missing outcomes, and without the sampling weights."""
    return np.ravel(stage.followed(estimator.implied_weights(stage)))


def _weightings(part: Part, stage: Stage) -> dict[str, np.ndarray]:
    failed = {label for label, estimate in part.estimates.items() if estimate.has_failed}
    usable = {label: e for label, e in part.estimators.items() if label not in failed and isinstance(e, ImpliesWeights)}
    if len(usable) > 1:  # A regression in a matched sample has the weights of the plain match beside it.
        usable = {label: e for label, e in usable.items() if not isinstance(e, RegressionInMatchedSample)}
    return {label: weights_of(estimator, stage) for label, estimator in usable.items()}


def only(part: Part) -> Any:
    return next(iter(part.estimators.values()))


@over_imputations(completed.by_index)
def scores(analysis: Analysis) -> pd.Series | pd.DataFrame:
    found = by_row(analysis, lambda _, stage: stage.score.shown)
    return (
        found[0].rename("score")
        if found.shape[1] == 1
        else found.set_axis(analysis.plan.study.exposure.score_names, axis=1)
    )


@over_imputations(completed.by_index)
def weights(analysis: Analysis, choice: Any, source: Source) -> pd.Series:
    analysis = with_one_weighting(analysis, choice, source)
    return by_row(analysis, lambda part, stage: weights_of(only(part), stage) * stage.censoring_weights)[0].rename(
        "weight"
    )


@dataclass(frozen=True)
class BalanceTable:
    """`measure` is the table's column that says how unlike the groups are, and `denominator` what standardises it."""

    table: pd.DataFrame
    measure: str
    denominator: str
    exposure: str
    by: str | None
    #: Whether it has a part for each time's `exposure`.
    by_time: bool


def extra_terms(extra: Any, scope: Scope) -> RightSide:
    require(isinstance(extra, str), "extra", extra, 'formula terms such as "x4 + I(x1^2)"')
    text = without_comments(extra, scope.table).strip().removeprefix("~")
    return parse_right_side(text, lambda term: Expression.parse(term, scope))


def _pooled_balance(found: list[BalanceTable]) -> BalanceTable:
    table = completed.averaged([each.table for each in found], found[0].by)
    return replace(
        found[0], table=table.assign(imbalanced=is_imbalanced(table[found[0].measure], table.get("variance_ratio", 1)))
    )


def _balance_at_one_time(stage: Stage, weights: np.ndarray) -> pd.DataFrame:
    return balance_table(stage, covariates(stage.study.encoder, stage.study.terms), {"ipw": weights}, 0)


@over_imputations(_pooled_balance)
def balance(analysis: Analysis, extra: Any, choice: Any, source: Source, caller: Mapping[str, Any]) -> BalanceTable:
    plan, added, scope = analysis.plan, None, None
    if extra is not None or choice is not None:
        plan.require_one_time("Balance with `extra` or `estimators`")
    reference = plan.study.exposure.reference if plan.outcome is None else plan.outcome.contrasts.reference
    if extra is not None:
        scope = Scope(source(), caller)
        added = extra_terms(extra, scope)

    def compute(part: Part, stage: Stage) -> pd.DataFrame:
        if plan.course:
            return histories.by_time(histories.visits_with_a_choice(stage), _balance_at_one_time)
        encoder, side = stage.study.encoder, stage.study.terms
        if added is not None and scope is not None:
            encoder, side = (
                encoder.reading(stage.study.rows.with_terms(added, scope).columns),
                side.plus(added, by_degree=False),
            )
        return balance_table(stage, covariates(encoder, side), _weightings(part, stage), reference)

    statistics = statistics_for(plan.study.exposure)
    table = stacked(_with_weights(analysis, choice, source), compute)
    return BalanceTable(
        table,
        statistics.measure,
        statistics.denominator(plan.study),
        plan.study.exposure.label,
        by_column(analysis),
        bool(plan.course),
    )


class Arm(NamedTuple):
    """One exposure level's scores, of shape (k, rows), its exposures, and each estimator's weights."""

    exposure: str
    level: Any
    scores: np.ndarray
    exposures: np.ndarray
    weights: dict[str, np.ndarray]
    #: What a model of censoring multiplies those by, later in follow-up.
    for_censoring: np.ndarray


@dataclass(frozen=True)
class OverlapTable:
    table: pd.DataFrame
    arms: Sequence[Arm]
    exposure: str
    by: str | None
    notes: Sequence[Note]
    #: The label of the matching that the analysis is about, if it is about one.
    matching: str | None
    by_time: bool


def _pooled_overlap(found: list[OverlapTable]) -> OverlapTable:
    table, arms = (
        completed.averaged([each.table for each in found], found[0].by),
        [arm for each in found for arm in each.arms],
    )
    return replace(found[0], table=table, arms=arms, notes=pooled_notes(each.notes for each in found))


@over_imputations(_pooled_overlap)
def overlap(analysis: Analysis, choice: Any, source: Source) -> OverlapTable:
    arms, course = [], analysis.plan.course
    if choice is not None:
        analysis.plan.require_one_time("Overlap with `estimators`")

    def of_stage(stage: Stage, found: dict[str, np.ndarray]) -> pd.DataFrame:
        exposure, shown = stage.study.exposure, stage.score.shown
        values, for_censoring = (
            stage.study.encoder.sorted(exposure.values.data),
            np.ones(stage.study.n) * stage.censoring_weights,
        )
        for level, arm in enumerate(exposure.arms):
            name = exposure.levels[level] if exposure.levels else None
            own = {label: weights[arm] for label, weights in found.items()}
            arms.append(Arm(exposure.label, name, shown[:, arm], values[arm], own, for_censoring[arm]))
        return overlap_table(stage, {label: weights * for_censoring for label, weights in found.items()})

    def compute(part: Part, stage: Stage) -> pd.DataFrame:
        if course:
            visits = histories.weighted_visits(stage, stabilised=True)
            return histories.by_time(visits, lambda own, weights: of_stage(own, {"ipw": weights}))
        return of_stage(stage, _weightings(part, stage))

    table = stacked(_with_weights(analysis, choice, source), compute)
    notes = [note for note in analysis.notes if note.code in ("overlap", "separation")]
    if any((arm.for_censoring != 1).any() for arm in arms):
        notes.append(Note("method", "The weights include each row's last weight for `censoring`."))
    matching = [label for label, e in analysis.estimators.items() if isinstance(e, Matcher)]
    shown = (label for label in (analysis.primary, *matching) if all(label in arm.weights for arm in arms))
    return OverlapTable(
        table,
        arms,
        analysis.plan.study.exposure.label,
        by_column(analysis),
        notes,
        next(shown, None) if analysis.primary in matching else None,
        bool(course),
    )


@over_imputations(completed.by_column)
def followers(analysis: Analysis) -> pd.DataFrame:
    require(analysis.plan.course is not None, "propensity", "one formula", "a list of them, for there to be histories")
    return stacked(analysis, lambda _, stage: histories.followers_table(stage))


@over_imputations(completed.by_column)
def strata(analysis: Analysis, choice: Any, source: Source) -> pd.DataFrame:
    analysis = with_estimators(analysis, choice, source)
    require(isinstance(only(analysis.parts[0]), Stratifies), "estimator", choice, "one that stratifies")
    return stacked(analysis, lambda part, stage: strata_table(stage, only(part)))
