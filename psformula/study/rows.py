"""The rows that both formulas share, with their columns cleaned, in the data's order."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psformula import limits
from psformula.data import ambiguity
from psformula.data.cleaning import Values, clean, clean_all, labels, require_finite
from psformula.data.missing_codes import missing_code_note
from psformula.data.table import Table
from psformula.errors import PsformulaError, counted, listing
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide
from psformula.notes import Note
from psformula.study.gaps.dropped import differences
from psformula.study.selection import Selection, gaps_text, select_rows
from psformula.study.survey import Survey

#: An error mentions the dropped rows from this share on.
MANY_DROPPED = 0.05


class _Taken(dict[str, Values]):
    """Some rows of each column, taken on first use."""

    def __init__(self, columns: Mapping[str, Values], subset: np.ndarray) -> None:
        self.columns, self.subset = columns, subset

    def __missing__(self, name: str) -> Values:
        return self.setdefault(name, self.columns[name].take(self.subset))


@dataclass(frozen=True)
class Rows:
    """`columns` are what formulas read, and `groups` the labels that options name."""

    table: Table
    #: Where each row stands in the table, and among all the rows that were complete.
    positions: np.ndarray
    numbers: np.ndarray
    columns: Mapping[str, Values]
    groups: Mapping[str, Values]
    #: The column that each of `weights`, `cluster`, `survey_strata` and `by` names.
    roles: Mapping[str, str]
    #: Missing values in the table, by column or term.
    gaps: Mapping[str, int]
    #: How many complete rows were left out for a sampling weight of 0.
    weightless: int
    survey: Survey | None
    #: The table's columns whose gaps have been given indicators, as they were.
    unfilled: Mapping[str, Values]

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, subset: np.ndarray) -> "Rows":
        columns, groups = _Taken(self.columns, subset), _Taken(self.groups, subset)
        return replace(
            self, positions=self.positions[subset], numbers=self.numbers[subset], columns=columns, groups=groups
        )

    def group(self, role: str) -> Values | None:
        return self.groups[self.roles[role]] if role in self.roles else None

    def numeric(self, name: str) -> np.ndarray:
        values = self.columns[name]
        if values.levels is not None:
            raise PsformulaError(
                f"The column {name!r} must hold numbers.",
                f"Found the labels {listing(values.levels)}.",
                "Convert it with pd.to_numeric.",
            )
        return values.data

    def with_terms(self, side: RightSide, scope: Scope) -> "Rows":
        """These rows with the columns of more terms, as for diagnostics."""
        added = {}
        for expression in side.expressions:
            for name in expression.columns:
                values = clean(scope.raw(name), name)
                if name in expression.undeclared:
                    ambiguity.check_text(values, name)
                added[name] = values.take(self.positions)
                if not expression.decides_its_gaps:
                    _require_no_gaps(added[name], name)
        return replace(self, columns=ChainMap(added, self.columns))  # type: ignore[arg-type]

    def with_groups(self, names: Sequence[str], table: Table) -> "Rows":
        """These rows as part of `table`, with more columns to match exactly on."""
        added = {table.name_of(name): labels(table.column(name), name).take(self.positions) for name in names}
        for name, values in added.items():
            ambiguity.check_labels(values, name)
            _require_no_gaps(values, name)
        table = table.keeping([*self.table.kept, *added])
        return replace(self, table=table, groups=ChainMap(added, self.groups))  # type: ignore[arg-type]

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """An error may be the work of the rows that were dropped, so it says how many were."""
        try:
            yield
        except PsformulaError as error:
            total = len(self.table.index)
            if self.gaps and total - len(self) >= MANY_DROPPED * total and not isinstance(error, limits.PastLimit):
                problem, finding, remedy = error.args
                dropped = (
                    f"{total - len(self):,} of {counted(total)} had been dropped for gaps ({gaps_text(self.gaps)})."
                )
                error.args = (problem, f"{finding} Before that, {dropped}", remedy)
            raise


def read_rows(
    formulas: Formulas,
    scope: Scope,
    roles: Mapping[str, str],
    numeric: Sequence[str],
    grouping: Sequence[str],
    missing: Any,
) -> tuple[Rows, list[Note]]:
    """`numeric` and `grouping` are further columns that must be complete: supplied scores, and exact matches."""
    left_sides = [formulas.exposure, *formulas.responses]
    terms = [expression for side in formulas.right_sides for expression in side.expressions]
    numeric = [*numeric, *(name for role, name in roles.items() if role == "weights")]
    grouping = [*grouping, *(name for role, name in roles.items() if role != "weights")]
    read = [name for expression in filter(None, [*left_sides, *terms, formulas.dropout]) for name in expression.columns]
    total = len(scope.table.index)
    columns = clean_all({name: scope.raw(name) for name in dict.fromkeys([*read, *numeric])}, total)
    groups = {name: labels(scope.raw(name), name) for name in grouping}

    written = [formulas.written_exposure, *left_sides[1:], *terms]
    undeclared = dict.fromkeys(name for expression in written for name in expression.undeclared if name in columns)
    notes = [note for name in columns if name in undeclared for note in ambiguity.check_text(columns[name], name)]
    for name, values in groups.items():
        ambiguity.check_labels(values, name)

    required = groups | {name: columns[name] for name in numeric}
    keeps_unobserved = formulas.outcome and formulas.outcome.censoring and not formulas.outcome.surv
    needed = left_sides[:1] if keeps_unobserved else left_sides
    chosen = select_rows(columns, needed, terms, required, columns.get(roles.get("weights", "")), total)
    chosen = chosen._replace(gaps=_causes(chosen.gaps, set(scope.table.filled), terms))
    kept, gaps = chosen.positions, chosen.gaps
    if chosen.dropped.any():
        remedy = None if missing == "drop" else _remedy_for_gaps(chosen, formulas, missing)
        as_given = columns | {name: clean(scope.table.as_given().column(name), name) for name in scope.table.filled}
        notes.append(_dropped_note(chosen, as_given, left_sides, terms, remedy))
    notes += chosen.notes
    survey = None
    if strata := roles.get("survey_strata"):
        survey = Survey.of(groups[strata], groups.get(roles.get("cluster", "")), strata)
    columns = {name: values.take(kept) for name, values in columns.items()}
    groups = {name: values.take(kept).categories() for name, values in groups.items()}

    for expression in terms:
        if expression.column in columns:
            ambiguity.check_covariate(columns[expression.column], expression.label)
    for name, values in columns.items():
        if name in undeclared and values.levels is None:
            named = [number for expression in written if name in expression.inputs for number in expression.numbers]
            notes += missing_code_note(values.data, name, named)
    numbers = np.arange(total if kept is None else len(kept))
    table = scope.table.keeping([*columns, *groups, *scope.computed_from])
    positions = numbers if kept is None else kept
    return Rows(
        table, positions, numbers, columns, groups, roles, gaps, chosen.weightless, survey, scope.unfilled
    ), notes


def _causes(gaps: dict[str, int], imputed: set[str], terms: Sequence[Expression]) -> dict[str, int]:
    """An `imputed` column still has its gaps in the rows that were dropped, but they were not dropped for that."""
    harmless = imputed | {term.label for term in terms if term.columns and set(term.columns) <= imputed}
    return {name: count for name, count in gaps.items() if name not in harmless} or gaps


def _remedy_for_gaps(chosen: Selection, formulas: Formulas, missing: Any) -> str:
    """Only what could keep these rows, and has not been asked for."""
    fillable, outcome = set(formulas.covariates_to_fill(())), formulas.outcome
    has_plain_outcome = outcome is not None and not outcome.surv and not outcome.censoring
    remedies = ['To analyse the rest, pass missing="drop", or leave those rows out first.']
    if fillable & set(chosen.gaps) and missing is None:
        remedies.append(
            'To keep them, leave out the covariates with most gaps, or choose missing="impute" or "indicator".'
        )
    if has_plain_outcome and set(formulas.responses[0].columns) & set(chosen.gaps):
        remedies.append("For gaps in the outcome, give censoring=.")
    return " ".join(remedies)


def _dropped_note(
    chosen: Selection,
    columns: Mapping[str, Values],
    left_sides: Sequence[Expression],
    terms: Sequence[Expression],
    remedy: str | None,
) -> Note:
    """With a `remedy`, losing most of the rows is an error."""
    dropped, kept = chosen.dropped, np.zeros(len(chosen.dropped), dtype=bool)
    kept[chosen.positions] = True
    always = {name: columns[name] for expression in left_sides for name in expression.columns}
    covariates = {name: columns[name] for expression in terms for name in expression.columns if name not in always}
    count = f"{dropped.sum():,} of {counted(len(dropped))} with missing values ({gaps_text(chosen.gaps)})"
    unlike = differences(always, covariates, dropped, kept)
    if 2 * dropped.sum() > len(dropped) and remedy:
        raise PsformulaError(
            "Dropping the rows with gaps would lose over half of the data.", f"There are {count}.{unlike}", remedy
        )
    return Note("dropped", f"Dropped {count}. The results are about the rest.{unlike}", warn=True)


def _require_no_gaps(values: Values, name: str) -> None:
    if values.gaps().any():
        raise PsformulaError(
            f"The column {name!r} has gaps in rows of this analysis.",
            f"It is missing in {counted(int(values.gaps().sum()))}.",
            'Put it in the propensity formula, with missing="impute", or drop those rows before the analysis.',
        )
    require_finite(values.data, name)
