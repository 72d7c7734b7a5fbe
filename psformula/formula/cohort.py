"""The one set of complete rows that both formulas share, with their columns cleaned."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psformula import limits
from psformula.errors import Note, PsformulaError, counted, listing, require
from psformula.formula import ambiguity, roles
from psformula.formula.cleaning import Values, clean, labels, require_finite
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas
from psformula.formula.functions import DECLARES_FACTOR
from psformula.formula.missing_codes import missing_code_note
from psformula.formula.rows import gaps_text, select_rows
from psformula.formula.scope import Scope
from psformula.formula.supplied import read_scores, score_columns
from psformula.formula.syntax import RightSide, parse_right_side
from psformula.formula.table import Table
from psformula.formula.tokens import without_comments
from psformula.formula.tree import States
from psformula.formula.variables import Variable, evaluate, require_complete

#: An error mentions the dropped rows from this share on.
MANY_DROPPED = 0.05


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
    event: Any = None
    #: The name and link of the outcome's family, if one was given.
    family: tuple[str, str] | None = None
    #: A design's exposure, whose untreated level stays so.
    earlier: roles.Exposure | None = None


class Cohort:
    """The cleaned columns of the complete rows, in the data's order."""

    def __init__(
        self, propensity: Any, outcome: Any, table: Table, caller: Mapping[str, Any], options: ColumnOptions
    ) -> None:
        self.table, scope = table, Scope(table, caller)
        self._named = {
            option: self._named_column(option, getattr(options, option))
            for option in ("weights", "cluster", "by")
            if getattr(options, option) is not None
        }
        scores = score_columns(options.scores, scope)
        score_names = [column.source for column in scores if isinstance(column.source, str)]
        self.formulas = Formulas(propensity, outcome, options.score_terms, scope, [*self._named.values(), *score_names])
        self.borrowed = scope.borrowed
        self.notes: list[Note] = [*self.formulas.notes, *scope.notes]
        self.grouping = {name: self._named_column("exact", name) for name in options.grouping}
        self._read_complete_rows(scope, score_names)
        self.used = [*self.columns, *self.groups]
        with self.explaining_errors():
            self._read_exposure(options)
            self.outcome = None if self.formulas.response is None else self._read_outcome(options)
            self.weights = self._numbers(self._named["weights"]) if "weights" in self._named else None
            self.known_scores = self.scores_meaning = None
            if scores:
                if offsets := self.formulas.propensity_terms.offsets:
                    require(False, "scores", offsets[0].label, "no offset in the propensity formula beside `scores`")
                data = np.stack([self._numbers(column.source) for column in scores])
                self.known_scores, self.scores_meaning = read_scores(data, scores, self.exposure)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": self.table.only(self.used)}

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """An error may be the work of the rows that were dropped, so it says how many were."""
        try:
            yield
        except PsformulaError as error:
            total = len(self.table.index)
            if self.gaps and total - self.n >= MANY_DROPPED * total and not isinstance(error, limits.PastLimit):
                problem, finding, remedy = error.args
                dropped = f"{total - self.n:,} of {counted(total)} had been dropped for gaps ({gaps_text(self.gaps)})."
                error.args = (problem, f"{finding} Before that, {dropped}", remedy)
            raise

    def name_of(self, option: str) -> str | None:
        return self._named.get(option)

    def _named_column(self, option: str, name: Any) -> str:
        require(isinstance(name, str | int) and not isinstance(name, bool), option, name, "a column name")
        return self.table.name_of(str(name))

    def _read_complete_rows(self, scope: Scope, score_names: Sequence[str]) -> None:
        formulas = self.formulas
        left_sides = [formulas.exposure, *filter(None, [formulas.response])]
        terms = [expression for side in formulas.right_sides for expression in side.expressions]
        numeric = [*score_names, *(name for option, name in self._named.items() if option == "weights")]
        read = [name for expression in (*left_sides, *terms) for name in expression.columns]
        columns = {name: clean(scope.raw(name), name) for name in dict.fromkeys([*read, *numeric])}
        grouping = [*self.grouping.values(), *(name for option, name in self._named.items() if option != "weights")]
        groups = {name: labels(scope.raw(name), name) for name in grouping}
        written = [formulas.written_exposure, *left_sides[1:], *terms]
        undeclared = set().union(*(expression.undeclared for expression in written))
        for name, values in columns.items():
            if name in undeclared:
                self.notes += ambiguity.check_text(values, name)
        for name, values in groups.items():
            ambiguity.check_labels(values, name)
        required = groups | {name: columns[name] for name in numeric}
        weights = columns.get(self._named.get("weights", ""))
        self.rows, self.gaps, notes = select_rows(columns, left_sides, terms, required, weights, len(self.table.index))
        self.notes += notes
        self.columns = {name: values.take(self.rows) for name, values in columns.items()}
        self.groups = {name: values.take(self.rows).categories() for name, values in groups.items()}
        self.n = len(self.table.index) if self.rows is None else len(self.rows)
        for expression in terms:
            if expression.column in self.columns:
                ambiguity.check_covariate(self.columns[expression.column], expression.label)
        for name, values in self.columns.items():
            if name in undeclared and values.levels is None:
                using = [expression for expression in written if name in expression.inputs]
                self.notes += missing_code_note(values.data, name, using)

    def _left_side(self, expression: Expression, states: States) -> Values:
        values, _ = evaluate(expression, self.columns, states)
        if values.data.ndim > 1:
            raise PsformulaError(
                "A formula's left side must be one column.",
                f"{expression.label} gives {len(values.data)}.",
                "Give one exposure and one outcome, with a row of data for each person.",
            )
        require_complete(values, expression.label)
        return values

    def _read_exposure(self, options: ColumnOptions) -> None:
        self.exposure_states: States = {}
        written, values = self.formulas.written_exposure, self._left_side(self.formulas.exposure, self.exposure_states)
        kind, reference = options.exposure, options.reference
        self.exposure_is_factor = written.calls(*DECLARES_FACTOR)
        if self.exposure_is_factor:
            require(kind != "continuous", "exposure", kind, "no `exposure`, or a left side that is no factor")
            declared = Variable(written, self.columns)
            kind = kind or "multi"
            if reference is None and written.sets_reference:
                reference = (declared.levels or ())[declared.base]
        label = self.formulas.exposure.column or written.label
        self.exposure = roles.read_exposure(label, values, kind, reference, options.focal, options.earlier)

    def _read_outcome(self, options: ColumnOptions) -> roles.Outcome:
        response, offsets = self.formulas.response, self.formulas.outcome_terms.offsets
        assert response is not None
        self.outcome_offsets = offsets
        family, link = options.family or (None, None)
        values = self._left_side(response, {})
        outcome, notes = roles.read_outcome(response.label, values, options.event, family == "gaussian")
        self.notes += notes
        written_as_log = any(offset.uses("log", "np.log", "numpy.log") for offset in offsets)
        if offsets and (link == "log" or (link is None and written_as_log)):
            self.formulas.outcome_terms = replace(self.formulas.outcome_terms, offsets=())
            log_time = sum(evaluate(offset, self.columns, {})[0].data for offset in offsets)
            return roles.as_rate(outcome, np.exp(log_time), [offset.label for offset in offsets])
        if offsets and link is None and outcome.data.min() >= 0 and (outcome.data % 1 == 0).all():
            raise PsformulaError(
                f"The meaning of {offsets[0].label} depends on the family, and none is given.",
                f"{outcome.label} holds counts or events, and the offset is not written as a logarithm.",
                'For a rate write offset(log(time)), or pass family="poisson". Otherwise name the family.',
            )
        return outcome

    def _numbers(self, source: str | float) -> np.ndarray:
        if isinstance(source, float):
            return np.full(self.n, source)
        values = self.columns[source]
        if values.levels is not None:
            raise PsformulaError(
                f"The column {source!r} must hold numbers.",
                f"Found the labels {listing(values.levels)}.",
                "Convert it with pd.to_numeric.",
            )
        return values.data

    def group(self, option: str) -> Values | None:
        return self.groups[self._named[option]] if option in self._named else None

    def current_table(self) -> Table:
        """The user's frame as it is now, if it still holds these rows and columns."""
        if self.table.source is None:
            return self.table
        table = Table(self.table.source)
        if changes := table.changes_from(self.table, self.used):
            raise PsformulaError(
                "The data have changed since this design was fitted.",
                f"{changes}.",
                "Call propensity() again, and check the new design's balance.",
            )
        return table

    def adopt_terms(self, text: Any, table: Table, caller: Mapping[str, Any]) -> RightSide:
        """Read more terms, for diagnostics, on the rows already chosen."""
        require(isinstance(text, str), "extra", text, 'formula terms such as "x4 + I(x1^2)"')
        scope, text = Scope(table, caller), without_comments(text, table).strip().removeprefix("~")
        side = parse_right_side(text, lambda term: Expression.parse(term, scope))
        for expression in side.expressions:
            for name in set(expression.inputs) - set(self.used):
                values = clean(scope.raw(name), name)
                if name in expression.undeclared:
                    ambiguity.check_text(values, name)
                self.columns[name] = values.take(self.rows)
            for name in expression.inputs:
                self.columns.setdefault(name, clean(scope.raw(name), name).take(self.rows))
                if not expression.decides_its_gaps:
                    _require_no_gaps(self.columns[name], name)
        return side

    def adopt_grouping(self, names: Sequence[str], table: Table) -> None:
        """Read more columns to match exactly on, likewise."""
        for name in set(names) - set(self.grouping):
            values = labels(table.column(name), name).take(self.rows)
            ambiguity.check_labels(values, name)
            _require_no_gaps(values, name)
            self.groups[table.name_of(name)], self.grouping[name] = values.categories(), table.name_of(name)


def _require_no_gaps(values: Values, name: str) -> None:
    if values.gaps().any():
        raise PsformulaError(
            f"The column {name!r} has gaps in rows of this analysis.",
            f"It is missing in {counted(int(values.gaps().sum()))}.",
            "Impute it, or drop those rows before the analysis.",
        )
    require_finite(values.data, name)
