"""``missing="indicator"``: a covariate's gaps get one of its values, and a term that says where they were."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from psformula import limits
from psformula.data.cleaning import Values, clean
from psformula.errors import listing
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, Term
from psformula.notes import Note


def indicator_of(name: str) -> str:
    return f"is.na({name})"


def middle_row(values: Values) -> int:
    """The row whose value fills the gaps."""
    known = np.flatnonzero(~values.gaps())
    return int(known[np.argsort(values.data[known], kind="stable")[len(known) // 2]])


def fill(scope: Scope, name: str) -> bool:
    """Put a column's middle value in its gaps, and say whether it had any."""
    column = scope.raw(name)
    values = clean(column, name)
    if not (gaps := values.gaps()).any() or gaps.all():
        return False
    middle = middle_row(values)
    scope.unfilled[name], scope.vectors[name] = values, column.iloc[np.where(gaps, middle, np.arange(len(gaps)))]
    return True


def add_indicators(formulas: Formulas, scope: Scope, taken: list[str]) -> list[Note]:
    """Change the `formulas`, and the columns that `scope` gives. Those `taken` by an option keep their gaps."""
    filled = [name for name in formulas.covariates_to_fill(taken) if fill(scope, name)]
    indicators = {
        name: Expression.of_column(scope.adopt(indicator_of(name), 1 * scope.unfilled[name].gaps())) for name in filled
    }
    if not indicators:
        return [Note("unused", "`missing` has no indicator to add: no covariate has gaps.")]
    formulas.change_right_sides(lambda side: _with_indicators(side, indicators))
    text = (
        f"The gaps in {listing(indicators, quote=False)} have indicators. That removes confounding only if a value "
        "that is missing did not bear on the exposure, as when whoever chose it did not know the value either."
    )
    return [Note("rows", text)]


def _with_indicators(side: RightSide, indicators: Mapping[str, Expression]) -> RightSide:
    """Each term also comes with indicators in place of its parts, so that the value filled in makes no difference."""

    def choices(term: Term) -> list[list[Expression]]:
        return [[part, *(indicators[name] for name in part.inputs if name in indicators)] for part in term]

    def variants(term: Term) -> list[Term]:
        return [tuple({part.key: part for part in parts}.values()) for parts in product(*choices(term))]

    limits.EXPANSION.check(sum(prod(map(len, choices(term))) for term in side.terms), "A formula with indicators")
    added = {frozenset(part.key for part in variant): variant for term in side.terms for variant in variants(term)}
    return replace(side, terms=tuple(sorted(added.values(), key=len)))
