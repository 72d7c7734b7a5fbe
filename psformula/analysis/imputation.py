"""Completing the data several times, for ``missing="impute"``."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psformula.analysis.imputation_model import imputation_model
from psformula.analysis.plan import Plan, plan_of, read_request
from psformula.data import ambiguity
from psformula.data.cleaning import Values, clean, require_finite
from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, label_of, listing, require
from psformula.notes import Note
from psformula.parallel import run_tasks
from psformula.study.gaps.chained import ImputationModel, donors_within
from psformula.study.gaps.indicators import fill
from psformula.study.request import Request
from psformula.study.sampling import child_seed

#: Subgroups draw from the seed's first streams, and imputations from these.
FIRST_STREAM = 1000
FEWEST_DONORS = 2


class Batch(NamedTuple):
    """Rows that are imputed together, and which of them keep the values that they are given."""

    rows: np.ndarray
    kept: np.ndarray


class Imputed(NamedTuple):
    """The completed `tables`, or none if there was nothing to impute, and what was done."""

    tables: list[Table]
    notes: list[Note]
    by_likelihood: tuple[str, ...] = ()


def impute(request: Request, table: Table, caller: Mapping[str, Any], design: Plan | None) -> Imputed:
    reading = read_request(request, table, caller, design)
    formulas, auxiliary = reading.formulas, list(map(table.name_of, request.missing.auxiliary))
    require(
        not set(auxiliary) & set(formulas.exposure.columns), "auxiliary", auxiliary, "columns other than the exposure"
    )
    for name in formulas.read_with_and_without_gaps():
        if clean(reading.scope.raw(name), name).gaps().any():
            raise PsformulaError(
                f"{name} cannot be imputed while a term reads its gaps.",
                f"One term needs its values, and another, such as is.na({name}), needs it to stay missing.",
                'Leave the second out, or pass missing="indicator", which adds such a term itself.',
            )
    outcome = [] if formulas.outcome is None or formulas.outcome.surv else list(formulas.responses[0].columns)
    spared = [*reading.roles.values(), *reading.score_names, *reading.folds]
    covariates = formulas.covariates_to_impute(spared, reading.grouping)
    fillable = [name for name in dict.fromkeys([*covariates, *outcome]) if name in table and name not in spared]
    with_gaps = [name for name in fillable if fill(reading.scope, name)]  # So that their rows are kept.
    nothing = Note("unused", "`missing` has nothing to impute: no covariate or outcome has gaps in the rows used.")
    if not with_gaps:
        return Imputed([], [nothing])
    plan = plan_of(reading, request, design)
    positions = plan.study.rows.positions
    columns = {name: clean(table.column(name), name).take(positions) for name in dict.fromkeys([*fillable, *auxiliary])}
    for name, values in columns.items():
        require_finite(values.data[~values.gaps()], name)
        if name in auxiliary:
            ambiguity.check_text(values, name)
    kept_as_gaps = outcome if request.censoring is not None else []
    counts = {name: int(columns[name].gaps().sum()) for name in with_gaps if name not in kept_as_gaps}
    if not (counts := {name: count for name, count in counts.items() if count}):
        return Imputed([], [nothing])

    batches, notes = _batches(plan, columns)
    model = imputation_model(plan, columns)
    work = partial(_one_imputation, model, batches, list(counts))
    seeds = [child_seed(request.seed, FIRST_STREAM + k) for k in range(request.missing.m)]
    tables = [_completed(table, positions, found) for found in run_tasks(work, seeds, request.n_jobs, "imputation")]
    text = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    blind = " The outcome was not used: ate() and apo() impute again with it." * (formulas.outcome is None)
    notes.insert(0, Note("rows", f"Imputed the gaps ({text}), taking them to be missing at random.{blind}"))
    return Imputed(tables, notes, tuple(name for name in counts if model.incomplete[name].by_likelihood))


def _batches(plan: Plan, columns: Mapping[str, Values]) -> tuple[list[Batch], list[Note]]:
    """Each subgroup alone, as in the analysis. One with too few donors takes its values from an imputation of all."""
    study, by = plan.study, plan.study.rows.group("by")
    arms, everyone = study.encoder.in_data_order(study.exposure.codes), np.arange(study.n)

    def lacking(rows: np.ndarray, arm: int) -> list[str]:
        own = (values.gaps()[rows[arms[rows] == arm]] for values in columns.values())
        return [name for name, gaps in zip(columns, own, strict=True) if gaps.any() and (~gaps).sum() < FEWEST_DONORS]

    levels = range(len(study.exposure.arms))
    for arm in levels:
        if names := lacking(everyone, arm):
            raise PsformulaError(
                "Some gaps cannot be imputed.",
                f"Of {counted(int(study.exposure.counts[arm]))} with {study.exposure.describe(arm)}, under two have a "
                f"value of {listing(names, quote=False)}.",
                "Leave that column out: nothing shows what it would be in this arm.",
            )
    if by is None:
        return [Batch(everyone, np.ones(study.n, dtype=bool))], []
    subgroups = [np.flatnonzero(by.data == code) for code in range(len(by.levels or ()))]
    scarce = [code for code, rows in enumerate(subgroups) if any(lacking(rows, arm) for arm in levels)]
    batches = [Batch(rows, np.ones(len(rows), dtype=bool)) for code, rows in enumerate(subgroups) if code not in scarce]
    if not scarce:
        return batches, []
    text = (
        f"Where {study.rows.roles['by']} = {listing(label_of((by.levels or ())[code]) for code in scarce)}, an arm has "
        "under two values of some column, so the values imputed there come from a model of all the subgroups together."
    )
    return [*batches, Batch(everyone, np.isin(by.data, scarce))], [Note("rows", text, warn=True)]


def _one_imputation(
    model: ImputationModel, batches: list[Batch], wanted: list[str], seed: int
) -> dict[str, np.ndarray]:
    """Each row's donor, for the columns `wanted`."""
    rng, found = np.random.default_rng(seed), {name: np.arange(len(model.arms)) for name in wanted}
    for rows, kept in batches:
        for name, donors in donors_within(model, rows, rng).items():
            if name in found:
                found[name][rows[kept]] = donors[kept]
    return found


def _completed(table: Table, positions: np.ndarray, donors_by_name: Mapping[str, np.ndarray]) -> Table:
    filled = {}
    for name, chosen in donors_by_name.items():
        sources = np.arange(len(table.index))
        sources[positions] = positions[chosen]
        filled[name] = table.column(name).iloc[sources]
    return table.with_columns(filled)
