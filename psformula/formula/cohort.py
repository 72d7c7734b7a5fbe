"""The one set of complete rows that both formulas share, with their columns cleaned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from psformula.errors import Note, PsformulaError, counted, is_number, listing, require
from psformula.formula import ambiguity, roles
from psformula.formula.cleaning import Values, clean, labels, require_finite
from psformula.formula.expression import Expression, parse_expression
from psformula.formula.formulas import Formulas
from psformula.formula.functions import DECLARES_FACTOR
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, parse_right_side
from psformula.formula.table import Table
from psformula.formula.variables import Variable, evaluate, require_complete


@dataclass(frozen=True)
class ColumnOptions:
    """The options that name columns or levels. `score_terms` and `grouping` come from estimators."""

    weights: Any = None
    cluster: Any = None
    by: Any = None
    scores: Any = None
    exposure: roles.ExposureKind | None = None
    reference: Any = None
    focal: Any = None
    score_terms: Sequence[str] = ()
    grouping: Sequence[str] = ()


class Cohort:
    """The cleaned columns of the complete rows, in the data's order."""

    def __init__(
        self, propensity: Any, outcome: Any, table: Table, caller: Mapping[str, Any], options: ColumnOptions
    ) -> None:
        self.table, self.scope = table, Scope(table, caller)
        self._aliases = {
            option: self._named_column(option, getattr(options, option))
            for option in ("weights", "cluster", "by")
            if getattr(options, option) is not None
        }
        self._score_aliases = self._score_columns(options.scores)
        taken = [*self._aliases.values(), *self._score_aliases]
        self.formulas = Formulas(propensity, outcome, options.score_terms, self.scope, taken)
        self.notes: list[Note] = list(self.formulas.notes)
        self.grouping = {name: self._named_column("exact", name) for name in options.grouping}
        self._read_complete_rows()
        self._read_left_sides(options)
        self.weights = self._numbers(self._aliases["weights"]) if "weights" in self._aliases else None
        self.known_scores = None
        if options.scores is not None:
            self.known_scores = roles.read_scores(self._supplied_scores(options.scores), self.exposure)
        self.scope.caller = {}

    def name_of(self, option: str) -> str | None:
        return self.scope.names[self._aliases[option]] if option in self._aliases else None

    def _named_column(self, option: str, name: Any) -> str:
        require(isinstance(name, str | int) and not isinstance(name, bool), option, name, "a column name")
        return self.scope.column_alias(str(name))

    def _score_columns(self, scores: Any) -> list[str]:
        if scores is None or is_number(scores):
            return []
        names = [scores] if isinstance(scores, str) else scores
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            return [self.scope.column_alias(name) for name in names]
        if isinstance(scores, pd.DataFrame):
            return [self.scope.vector_alias(f"scores[{k}]", column) for k, column in scores.items()]
        if not isinstance(scores, pd.Series) and np.ndim(scores := np.asarray(scores, dtype=object)) == 2:
            return [self.scope.vector_alias("scores", column) for column in scores.T]
        return [self.scope.vector_alias("scores", scores)]

    def _read_complete_rows(self) -> None:
        scope = self.scope
        covariates = [expression for side in self.formulas.right_sides for expression in side.expressions]
        expressions = [self.formulas.written_exposure, *filter(None, [self.formulas.response]), *covariates]
        used = [alias for expression in expressions for alias in expression.inputs if alias in scope.names]
        used += [*self._score_aliases, *(a for option, a in self._aliases.items() if option == "weights")]
        columns = {alias: clean(scope.raw(alias), scope.names[alias]) for alias in dict.fromkeys(used)}
        grouping = [*self.grouping.values(), *(a for option, a in self._aliases.items() if option != "weights")]
        groups = {alias: labels(scope.raw(alias), scope.names[alias]) for alias in grouping}
        undeclared = set().union(*(expression.undeclared(scope) for expression in expressions))
        for alias, values in columns.items():
            if alias in undeclared:
                self.notes += ambiguity.check_text(values, scope.names[alias])
        for alias, values in groups.items():
            ambiguity.check_labels(values, scope.names[alias])
        self.rows = self._complete_rows({**groups, **columns}, columns)
        self.columns = {alias: values.take(self.rows) for alias, values in columns.items()}
        self.groups = {alias: values.take(self.rows).categories() for alias, values in groups.items()}
        for expression in covariates:
            if expression.is_bare and expression.key in self.columns:
                ambiguity.check_not_identifier(self.columns[expression.key], expression.label)
        self.n = len(self.table.index) if self.rows is None else len(self.rows)

    def _complete_rows(self, used: dict[str, Values], columns: dict[str, Values]) -> np.ndarray | None:
        """The positions of the rows to keep, or None for all of them."""
        total = len(self.table.index)
        dropped, self.gaps = np.zeros(total, dtype=bool), {}
        for alias, values in used.items():
            if values.levels is None and np.isfinite(values.data.sum()):
                continue
            gaps = values.gaps()
            require_finite(values.data[~gaps], self.scope.names[alias])
            if gaps.any():
                dropped |= gaps
                self.gaps[self.scope.names[alias]] = int(gaps.sum())
        by_column = ", ".join(f"{name}: {count:,}" for name, count in self.gaps.items())
        if dropped.any():
            text = f"Dropped {dropped.sum():,} of {counted(total)} with missing values ({by_column})."
            self.notes.append(Note(text, warn=True))
        if "weights" in self._aliases and columns[self._aliases["weights"]].levels is None:
            weights = columns[self._aliases["weights"]].data
            require(not (weights < 0).any(), "weights", float(np.nanmin(weights, initial=0)), "weights of 0 or more")
            if (weightless := (weights == 0) & ~dropped).any():
                self.notes.append(Note(f"Left out {counted(weightless.sum())} with a sampling weight of 0."))
                dropped |= weightless
        if total - dropped.sum() < 3:
            raise PsformulaError(
                "Too few complete rows are left to analyse.",
                f"The data has {counted(total)}; missing values by column: {by_column or 'none'}.",
                "Leave out the columns with the most gaps, or impute them first.",
            )
        return np.flatnonzero(~dropped) if dropped.any() else None

    def _left_side(self, expression: Expression) -> Values:
        values, _ = evaluate(expression, self.columns, self.scope, {})
        if values.data.ndim > 1:
            raise PsformulaError(
                "A formula's left side must be one column.",
                f"{expression.label} gives {len(values.data)}.",
                "Give one exposure and one outcome, with a row of data for each person.",
            )
        require_complete(values, expression.label)
        return values

    def _read_left_sides(self, options: ColumnOptions) -> None:
        written, values = self.formulas.written_exposure, self._left_side(self.formulas.exposure)
        kind, reference, ordered = options.exposure, options.reference, values.kind == "category"
        self.exposure_is_factor = written.calls(self.scope, DECLARES_FACTOR)
        if self.exposure_is_factor:
            require(kind != "continuous", "exposure", kind, "no `exposure`, or a left side that is no factor")
            declared = Variable(written, self.columns, self.scope)
            kind = kind or "multi"
            if reference is None and written.sets_reference():
                reference = (declared.levels or ())[declared.base]
        label = self.scope.names[self.formulas.exposure.key] if self.formulas.exposure.is_bare else written.label
        self.exposure = roles.read_exposure(label, values, kind, ordered, reference, options.focal)
        response = self.formulas.response
        self.outcome = None if response is None else roles.read_outcome(response.label, self._left_side(response))

    def _numbers(self, alias: str) -> np.ndarray:
        values = self.columns[alias]
        if values.levels is not None:
            raise PsformulaError(
                f"The column {self.scope.names[alias]!r} must hold numbers.",
                f"Found the labels {listing(values.levels)}.",
                "Convert it with pd.to_numeric.",
            )
        return values.data

    def _supplied_scores(self, scores: Any) -> np.ndarray:
        """The supplied scores, with a row for each of their columns."""
        if is_number(scores):
            return np.full((1, self.n), float(scores))
        columns = [self._numbers(alias) for alias in self._score_aliases]
        levels = list(self.exposure.levels)
        names = list(scores.columns) if isinstance(scores, pd.DataFrame) else []
        if names and len(names) == len(levels) and set(names) == set(levels):
            columns = [columns[names.index(level)] for level in levels]
        return np.stack(columns)

    def group(self, option: str) -> Values | None:
        return self.groups[self._aliases[option]] if option in self._aliases else None

    def adopt_terms(self, text: Any, caller: Mapping[str, Any]) -> RightSide:
        """Read more terms, for diagnostics, on the rows already chosen."""
        require(isinstance(text, str), "extra", text, 'formula terms such as "x4 + I(x1^2)"')
        self.scope.caller = caller
        try:
            side = parse_right_side(
                text.strip().removeprefix("~"), self.scope, lambda t: parse_expression(t, self.scope)
            )
        finally:
            self.scope.caller = {}
        undeclared = set().union(*(expression.undeclared(self.scope) for expression in side.expressions))
        for alias in side.inputs:
            if alias not in self.columns:
                values = clean(self.scope.raw(alias), self.scope.names[alias])
                if alias in undeclared:
                    ambiguity.check_text(values, self.scope.names[alias])
                self.columns[alias] = self._without_gaps(values, alias)
        return side

    def adopt_grouping(self, names: Sequence[str]) -> None:
        """Read more columns to match exactly on, likewise."""
        for name in set(names) - set(self.grouping):
            alias = self._named_column("exact", name)
            values = labels(self.scope.raw(alias), name)
            ambiguity.check_labels(values, name)
            self.groups[alias], self.grouping[name] = self._without_gaps(values, alias).categories(), alias

    def _without_gaps(self, values: Values, alias: str) -> Values:
        values, name = values.take(self.rows), self.scope.names[alias]
        if values.gaps().any():
            raise PsformulaError(
                f"The column {name!r} has gaps in rows of this analysis.",
                f"It is missing in {counted(int(values.gaps().sum()))}.",
                "Impute it, or drop those rows before the analysis.",
            )
        require_finite(values.data, name)
        return values
