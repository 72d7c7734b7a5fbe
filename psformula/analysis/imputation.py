"""Completing the data several times, for ``missing="impute"``."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from psformula import limits
from psformula.analysis.plan import Reading, read_request
from psformula.data import ambiguity
from psformula.data.cleaning import Values, clean, require_finite
from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, listing, require
from psformula.formula.functions import DECLARES_FACTOR
from psformula.notes import Note
from psformula.numerics.risk_sets import RiskSets
from psformula.parallel import run_tasks
from psformula.study.exposure import read_exposure
from psformula.study.gaps.chained import Variable, donors
from psformula.study.gaps.indicators import fill
from psformula.study.request import Request
from psformula.study.rows import Rows
from psformula.study.sampling import child_seed
from psformula.study.survival.follow_up import CENSORED, EVENT, read_follow_up

#: Subgroups draw from the seed's first streams, and imputations from these.
FIRST_STREAM = 1000


def impute(request: Request, table: Table, caller: Mapping[str, Any]) -> tuple[list[Table], Note]:
    """The completed tables, or none if there is nothing to impute, and what was done."""
    reading, options = read_request(request, table, caller), request.missing
    formulas = reading.formulas
    outcome = [] if formulas.outcome is None or formulas.outcome.surv else list(formulas.responses[0].columns)
    auxiliary = list(map(table.name_of, options.auxiliary))
    fillable = [
        name
        for name in (*formulas.covariates_to_fill(reading.taken), *outcome)
        if name in table and name not in reading.taken
    ]
    for name in fillable:  # So that the rows to complete are those that lack nothing else.
        fill(reading.scope, name)
    rows, _ = reading.rows(request)
    columns = {
        name: clean(table.column(name), name).take(rows.positions) for name in dict.fromkeys([*fillable, *auxiliary])
    }
    for name in auxiliary:
        ambiguity.check_text(columns[name], name)
    require(
        not set(auxiliary) & set(formulas.exposure.columns), "auxiliary", auxiliary, "columns other than the exposure"
    )
    kept_as_gaps = outcome if request.censoring is not None else []
    gaps = {name: int(columns[name].gaps().sum()) for name in fillable if name not in kept_as_gaps}
    if not (gaps := {name: count for name, count in gaps.items() if count}):
        return [], Note("unused", "`missing` has nothing to impute: no covariate or outcome has gaps in the rows used.")

    factors = {
        e.inputs[0]
        for side in formulas.right_sides
        for e in side.expressions
        if e.calls(*DECLARES_FACTOR) and e.unwrapped.column
    }
    variables = {name: _variable(name, values, name in factors) for name, values in columns.items()}
    exposure = read_exposure(formulas.written_exposure, rows, request, None)
    given = [*_given(reading, rows, request), *([] if exposure.levels else [_variable("", exposure.values)])]
    width = sum(max(variable.categories, 1) for variable in (*variables.values(), *given))
    limits.COLUMNS.check(width * max(variables[name].categories - 1 for name in gaps), "An imputation model")
    limits.CELLS.check(len(rows) * (width + 8 * options.m * len(columns)), "Imputation")
    arms = [
        np.arange(len(rows))[slice(None) if exposure.order is None else exposure.order][arm] for arm in exposure.arms
    ]
    _require_donors(variables, arms, [exposure.describe(level) for level in range(len(arms))])

    seeds = [child_seed(request.seed, FIRST_STREAM + k) for k in range(options.m)]
    work = partial(_one_imputation, [*variables.values(), *given], arms, [list(variables).index(name) for name in gaps])
    tables = [
        _completed(table, rows.positions, dict(zip(gaps, found, strict=True)))
        for found in run_tasks(work, seeds, request.n_jobs, "imputation")
    ]
    counts = ", ".join(f"{name}: {count:,}" for name, count in gaps.items())
    blind = " The outcome was not used: ate() and apo() impute again with it." * (formulas.outcome is None)
    return tables, Note("rows", f"Imputed the gaps ({counts}), taking them to be missing at random.{blind}")


def _variable(name: str, values: Values, is_factor: bool = False) -> Variable:
    gaps = values.gaps()
    known = values.take(~gaps)
    require_finite(known.data, name)
    if gaps.all() or (values.levels is None and not is_factor and len(np.unique(known.data)) > 2):
        return Variable(np.nan_to_num(values.data), gaps)
    coded, codes = known.categories(), np.zeros(len(gaps), dtype=np.intp)
    codes[~gaps] = coded.data
    return Variable(codes, gaps, len(coded.levels or ()))


def _given(reading: Reading, rows: Rows, request: Request) -> list[Variable]:
    """Complete predictors: subgroups, exact matches, sampling weights, and what stands for a time to event."""
    names = [*reading.grouping, *(name for role, name in rows.roles.items() if role == "by")]
    given = [rows.groups[name] for name in names]
    given += [Values(np.log(rows.numeric(name)), "number") for role, name in rows.roles.items() if role == "weights"]
    if (outcome := reading.formulas.outcome) and outcome.surv:
        # White and Royston (2009): the status, and the cumulative hazard at the row's own time.
        follow_up = read_follow_up(outcome.surv, rows, request.event)[0]
        everyone = np.ones((1, len(rows)))
        given.append(Values(1.0 * follow_up.status, "integer").categories())
        for fails in (follow_up.status == EVENT, (follow_up.status != EVENT) & (follow_up.status != CENSORED)):
            sets = RiskSets(follow_up.start, follow_up.stop, fails)
            given.append(Values(sets.while_at_risk(sets.hazards(everyone))[0], "number"))
    return [_variable("", values) for values in given]


def _require_donors(variables: Mapping[str, Variable], arms: list[np.ndarray], names: list[str]) -> None:
    for rows, arm in zip(arms, names, strict=True):
        if lacking := [name for name, variable in variables.items() if (~variable.gaps[rows]).sum() < 2]:
            raise PsformulaError(
                "Some gaps cannot be imputed.",
                f"Of {counted(len(rows))} with {arm}, under two have a value of {listing(lacking, quote=False)}.",
                "Leave that column out: nothing shows what it would be in this arm.",
            )


def _one_imputation(variables: list[Variable], arms: list[np.ndarray], wanted: list[int], seed: int) -> np.ndarray:
    """Each row's donor, for the variables `wanted`. Each arm has its own models."""
    rng, found = np.random.default_rng(seed), np.empty((len(wanted), len(variables[0].data)), dtype=np.intp)
    for rows in arms:
        own = donors([variable.take(rows) for variable in variables], rng)
        found[:, rows] = [rows[own[k]] for k in wanted]
    return found


def _completed(table: Table, positions: np.ndarray, donors_by_name: Mapping[str, np.ndarray]) -> Table:
    filled = {}
    for name, chosen in donors_by_name.items():
        sources = np.arange(len(table.index))
        sources[positions] = positions[chosen]
        filled[name] = table.column(name).iloc[sources]
    return table.with_columns(filled)
