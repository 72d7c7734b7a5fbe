"""Who was studied: a Table 1, and what each arm's outcomes show before any adjustment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis import completed, inspection
from psformula.analysis.run import Analysis, Part
from psformula.data import ambiguity
from psformula.data.cleaning import Values, clean
from psformula.diagnostics.characteristics import characteristics
from psformula.diagnostics.covariates import named_as_factors
from psformula.errors import listing, require
from psformula.estimators.base import Estimator, ImpliesWeights
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps
from psformula.study.gaps.indicators import indicator_of
from psformula.study.stage import Stage


@dataclass(frozen=True)
class Characteristics:
    """`estimator` made the weights of the sample called "after"."""

    table: pd.DataFrame
    analysis: Analysis
    estimator: Estimator
    imputations: int = 0


def _pooled(found: list[Characteristics]) -> Characteristics:
    table = completed.averaged([each.table for each in found], inspection.by_column(found[0].analysis))
    return replace(found[0], table=table, imputations=len(found))


@completed.over_imputations(_pooled)
@np.errstate(all="ignore")
def table1(
    analysis: Analysis, extra: Any, median: Any, choice: Any, source: inspection.Source, caller: Mapping[str, Any]
) -> Characteristics:
    analysis.plan.require_one_time("A Table 1")
    analysis = inspection.with_one_weighting(analysis, choice or usual_weighting(analysis), source)
    whole = analysis.plan.study
    added = {} if extra is None else _extra_variables(extra, Scope(source(), caller), whole.rows.positions)
    factors = named_as_factors(whole.encoder, whole.terms)
    unfilled = {name: values.take(whole.rows.positions) for name, values in whole.rows.unfilled.items()}
    names = [name for name in whole.terms.inputs if name not in map(indicator_of, unfilled)]
    own = {name: unfilled.get(name) or whole.rows.columns[name] for name in names}
    table = analysis.plan.table
    imputed = {name: clean(table.as_given().column(name), name).gaps() for name in table.filled}
    variables = {name: _categorical(values) if name in factors else values for name, values in own.items()} | added
    medians = list(variables) if median is True else [median] if isinstance(median, str) else median or []
    valid = isinstance(medians, list | tuple) and all(name in variables for name in medians)
    require(valid, "median", median, f"True, or some of the table's variables: {listing(variables)}")

    def compute(part: Part, stage: Stage) -> pd.DataFrame:
        of_part = {name: values.take(stage.study.rows.numbers) for name, values in variables.items()}
        were_gaps = {name: gaps[stage.study.positions] for name, gaps in imputed.items()}
        weights = inspection.weights_of(inspection.only(part), stage)
        return characteristics(stage, of_part, weights, medians, were_gaps)

    return Characteristics(inspection.stacked(analysis, compute), analysis, inspection.only(analysis.parts[0]))


def usual_weighting(analysis: Analysis) -> str:
    """The primary estimator if it implies weights, or else the first that does."""
    labels = [label for label, estimator in analysis.estimators.items() if isinstance(estimator, ImpliesWeights)]
    return analysis.primary if analysis.primary in labels else next(iter(labels), "ipw")


def _categorical(values: Values) -> Values:
    known = ~values.gaps()
    coded, codes = values.take(known).categories(), np.full(len(known), -1)
    codes[known] = coded.data
    return Values(codes, coded.kind, coded.levels)


def _extra_variables(extra: Any, scope: Scope, positions: np.ndarray) -> dict[str, Values]:
    variables = {}
    for term in filter(None, inspection.extra_terms(extra, scope).terms):
        require(len(term) == 1, "extra", extra, "variables with no interactions, for a Table 1")
        expression = term[0]
        inputs = {name: clean(scope.raw(name), name) for name in expression.columns}
        for name in expression.undeclared:
            ambiguity.check_text(inputs[name], name)
        values = with_gaps(expression, {name: column.take(positions) for name, column in inputs.items()})
        require(values.data.ndim == 1, "extra", expression.label, "terms of one column each, for a Table 1")
        variables[expression.unwrapped.column or expression.label] = values
    return variables
