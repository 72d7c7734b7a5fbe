"""From a call's request and data to its analysis: of one table, or pooled over several completed ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.analysis.imputation import impute
from psformula.analysis.matched_design import in_matched_sample
from psformula.analysis.plan import make_plan
from psformula.analysis.run import Analysis, Part, run
from psformula.analysis.stacked import require_not_stacked
from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, label_of, listing, require
from psformula.inference.pooling import pooled, pooled_notes
from psformula.notes import Note
from psformula.study.exposure import read_exposure
from psformula.study.request import Impute, Request
from psformula.study.study import Study


@np.errstate(all="ignore")
def analyse(request: Request, data: Any, caller: Mapping[str, Any], design: Analysis | None = None) -> Analysis:
    """A request with no outcome gives a design. One made from a `design` shares its fits, if it has the same rows."""
    request = request if design is None else request.over(design.plan.request)
    given_several = design is not None and design.completed and design.plan.table.incomplete is None
    if isinstance(data, list | tuple) or (data is None and given_several):
        frames: Any = [None] * len(design.completed) if data is None and design else data
        require(len(frames) > 1, "data", f"a list of {len(frames)}", "one frame, or two or more completed ones")
        require(
            request.missing in (None, "drop"), "missing", request.missing, 'none, or "drop", with completed data sets'
        )
        designs = design.completed if design and len(design.completed) == len(frames) else [design] * len(frames)
        return _pooled(request, list(map(_table, frames, designs)), caller, designs)
    table = _table(data, design)
    require_not_stacked(table, request.by)
    if not isinstance(request.missing, Impute):
        return _one(request, table, caller, design)
    tables, notes, by_likelihood = impute(request, table, caller, design.plan if design else None)
    analysis = (
        _pooled(request, tables, caller, [design] * len(tables)) if tables else _one(request, table, caller, design)
    )
    plan = replace(analysis.plan, notes=[*notes, *analysis.plan.notes], imputed_by_likelihood=by_likelihood)
    return replace(analysis, plan=plan)


def _table(data: Any, design: Analysis | None) -> Table:
    """The frame that was given, or else the design's own as it is now, with its gaps."""
    if design is None or not (data is None or data is design.plan.table.source):
        return Table(data)
    return design.plan.table.as_given().as_it_is_now()


def _one(request: Request, table: Table, caller: Mapping[str, Any], design: Analysis | None) -> Analysis:
    if design is None:
        return run(make_plan(request, table, caller))
    # Any number of a matched sample's unmatched rows may lack the outcome.
    lenient = request.matched and request.missing is None
    plan = make_plan(replace(request, missing="drop") if lenient else request, table, caller, design.plan)
    plan = replace(plan, request=replace(plan.request, missing=request.missing))
    earlier, is_imputed = design.plan, table.incomplete is not None
    changes = None if is_imputed or table.source is earlier.table.source else table.changes_from(earlier.table)
    if changes and plan.study.n == earlier.study.n:
        plan.notes.append(
            Note("refit", f"The score was refitted on `data`, which is not its design's. {changes}.", True)
        )
    same_data = not (is_imputed or changes)
    plan = in_matched_sample(plan, design, same_data) if request.matched else plan
    same_rows = (
        same_data and not plan.course and np.array_equal(plan.study.rows.positions, earlier.study.rows.positions)
    )
    return run(plan, design if same_rows and plan.request.shares_design_with(earlier.request) else None)


def _pooled(
    request: Request, tables: list[Table], caller: Mapping[str, Any], designs: Sequence[Analysis | None]
) -> Analysis:
    analyses: list[Analysis] = []
    for number, (table, design) in enumerate(zip(tables, designs, strict=True), start=1):
        try:
            analyses.append(_one(request, table, caller, design))
            _require_alike(analyses[0], analyses[-1])
            if (
                (outcome := analyses[0].plan.outcome)
                and request.scale is None
                and not analyses[0].plan.study.exposure.levels
            ):
                request = replace(request, at=list(outcome.points))  # One grid of doses for all.
        except PsformulaError as error:
            error.args = (
                (f"In completed data set {number}: {error.args[0]}", *error.args[1:]) if number > 1 else error.args
            )
            raise
    if tables[0].incomplete is None:
        _require_all_completed(analyses)
    return pool(analyses)


def _require_all_completed(analyses: list[Analysis]) -> None:
    """Refuse a list that holds the frame from which the others were imputed."""
    rows = [analysis.plan.study.rows for analysis in analyses]
    for name in rows[0].table.kept:
        gaps = [int(own.table.column(name).isna().sum()) if name in own.table else 0 for own in rows]
        if min(gaps) < max(gaps):
            number = gaps.index(max(gaps)) + 1
            raise PsformulaError(
                f"Data set {number} of the list has not been imputed like the others.",
                f"It lacks {name} in {counted(max(gaps))}, and another in only {min(gaps):,}.",
                "Leave the original data out of the list"
                + ", as with frames[1:]." * (number == 1)
                + "." * (number > 1),
            )


def _require_alike(first: Analysis, other: Analysis) -> None:
    def facts(analysis: Analysis) -> dict[str, Any]:
        plan, rows = analysis.plan, analysis.plan.study.rows
        found = {
            "the size": counted(len(plan.table.index)),
            "the exposure": listing(plan.study.exposure.levels) or "a dose",
            "the subgroups": listing(part.value for part in analysis.parts),
            "the curves' times": [
                at.outcome and f"{at.outcome.horizon}"
                for p in analysis.parts
                for at in p.at_each_time()
                if p.earlier and plan.table.incomplete is None
            ],
            **{name: "labels" if rows.columns[name].levels else "numbers" for name in plan.study.terms.inputs},
        }
        return found | (
            {"the outcome": f"{plan.outcome.name}, {label_of(plan.outcome.subject)}"} if plan.outcome else {}
        )

    for (name, own), theirs in zip(facts(other).items(), facts(first).values(), strict=False):
        if own != theirs:
            raise PsformulaError(
                "It is unlike the first.",
                f"For {name} it has {own!s:.80}, where the first has {theirs!s:.80}.",
                "Give the same rows in each, and impute categories as categories. For curves, give `times`.",
            )


def pool(analyses: list[Analysis]) -> Analysis:
    """Its plan and studies are the first data set's, and its estimates and notes are pooled."""
    first = analyses[0]
    notes = pooled_notes(analysis.plan.notes for analysis in analyses)
    if len({analysis.n for analysis in analyses}) > 1:
        low, high = min(sizes := [analysis.n for analysis in analyses]), max(sizes)
        notes.append(
            Note(
                "rows",
                f"The data sets keep {low:,} to {high:,} rows; the rows used and dropped are those of the first.",
            )
        )
    parts = [_pooled_part(parts) for parts in zip(*(analysis.parts for analysis in analyses), strict=True)]
    return Analysis(replace(first.plan, notes=notes), parts, analyses)


def _at_shared_times(parts: Sequence[Part]) -> list[Part]:
    """Trimming and matching keep other rows in each data set, so their curves need not reach equally far."""
    by_time = [{at.outcome.horizon: at for at in part.at_each_time() if at.outcome} for part in parts]
    *earlier, last = [time for time in by_time[0] if all(time in own for own in by_time)]
    return [replace(own[last], earlier=tuple((own[t].outcome, own[t].estimates) for t in earlier)) for own in by_time]  # type: ignore[misc]


def _pooled_part(parts: Sequence[Part]) -> Part:
    if failed := next((part for part in parts if part.failure), None):
        return failed
    parts = _at_shared_times(parts) if parts[0].earlier else parts
    first, sampling = parts[0], parts[0].study.sampling  # type: ignore[union-attr]
    df = sampling.df or sampling.unit_count - (1 if sampling.clustered else 2)
    by_time = list(zip(*(part.at_each_time() for part in parts), strict=True))
    tables = [
        {label: pooled([part.estimates[label] for part in at], df) for label in first.estimates} for at in by_time
    ]
    earlier = tuple((outcome, table) for (outcome, _), table in zip(first.earlier, tables, strict=False))
    return replace(
        first,
        estimates=tables[-1],
        earlier=earlier,
        completed=parts,
        notes=tuple(pooled_notes(part.notes for part in parts)),
    )


@np.errstate(all="ignore")
def retargeted(design: Analysis, estimand: str | None, focal: Any) -> Analysis:
    """A design for another population."""
    plan, whole = design.plan, design.plan.study
    plan.require_one_time("Matching")
    if estimand == plan.request.estimand and focal is None:
        return design
    if design.completed:
        return pool([retargeted(each, estimand, focal) for each in design.completed])
    request = Request.checked(
        **vars(plan.request) | {"estimand": estimand, "focal": plan.request.focal if focal is None else focal}
    )
    exposure = read_exposure(plan.formulas.written_exposure, whole.rows, request, whole.exposure)
    study = Study(
        whole.rows, exposure, exposure.target(request), whole.terms, whole.score_model, learning=whole.learning
    )
    return run(replace(plan, request=request, study=study))
