"""The two formulas, parsed together and checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from psformula.errors import PsformulaError
from psformula.formula.expression import Expression
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, parse_right_side, split_sides
from psformula.formula.tokens import outside_brackets, tokenize, without_comments
from psformula.formula.tree import EXPOSURE


@dataclass(frozen=True)
class OutcomeFormula:
    """`offsets` are those written, although a rate's are not among its `terms`."""

    text: str
    response: Expression
    terms: RightSide
    offsets: tuple[Expression, ...]
    #: The exposure, as predictions set it.
    exposure: Expression
    #: Estimators' own terms in the score, by their text.
    score_terms: Mapping[str, RightSide]

    @property
    def offsets_text(self) -> str:
        return " + ".join(offset.label for offset in self.offsets)


class Formulas:
    """`outcome` is None at the design stage. `taken` are the columns that options have given a role."""

    def __init__(
        self, propensity: Any, outcome: Any, score_terms: Sequence[str], scope: Scope, taken: Sequence[str]
    ) -> None:
        def read(text: str) -> Expression:
            return Expression.parse(text, scope)

        def read_with_exposure(text: str, score_name: str | None = None) -> Expression:
            return Expression.parse(text, scope, score_name).with_exposure(self.exposure)

        def other_columns() -> list[Expression]:
            """What a dot stands for: every column that has no other role."""
            used = {*self.exposure.inputs, *(self.response.inputs if self.response else ()), *taken}
            return [Expression.of_column(scope.table.name_of(name)) for name in scope.table.names if name not in used]

        left, right = split_sides(propensity, "propensity", scope.table)
        self.propensity_text = f"{left} ~ {right}"
        if "+" in outside_brackets(tokenize(left))[1:] and read(left).calls("+"):
            raise PsformulaError(
                "The propensity formula takes one exposure.",
                f"Its left side is {left}.",
                "For each combination of two exposures write interaction(a1, a2), and for their sum I(a1 + a2).",
            )
        self.written_exposure = read(left)
        self.exposure = self.written_exposure.unwrapped
        self.response: Expression | None = None
        self._outcome_terms = RightSide(((),))
        if outcome is not None:
            outcome_left, outcome_right = split_sides(outcome, "outcome", scope.table)
            self._outcome_text = f"{outcome_left} ~ {outcome_right}"
            self.response = read(outcome_left)
        self.propensity_terms = parse_right_side(right, read, None if outcome is None else other_columns)
        if outcome is not None:
            exposure = self.exposure.with_exposure(self.exposure)
            self._outcome_terms = parse_right_side(
                outcome_right, read_with_exposure, lambda: [exposure, *other_columns()]
            )
        added = {
            text: parse_right_side(without_comments(text, scope.table), lambda term: read_with_exposure(term, "ps"))
            for text in score_terms
        }
        self.right_sides = [self.propensity_terms, self._outcome_terms, *added.values()]
        self.notes = [note for side in self.right_sides for note in side.notes]
        self._check_sides()
        self.outcome: OutcomeFormula | None = None
        if self.response is not None:
            terms = self._outcome_terms
            self.outcome = OutcomeFormula(self._outcome_text, self.response, terms, terms.offsets, exposure, added)

    def _check_sides(self) -> None:
        exposure, response = self.exposure, self.response

        def reads(sides: Sequence[RightSide], expression: Expression) -> bool:
            return any(set(expression.inputs) <= set(side.inputs) for side in sides)

        for left in (exposure, response):
            if left is not None and not left.columns:
                raise PsformulaError(
                    "A formula's left side uses no column.", f"Found {left.label!r}.", "Name a column there."
                )
        if response is not None and EXPOSURE not in self._outcome_terms.inputs:
            swapped = reads([self.propensity_terms], response)
            raise PsformulaError(
                f"The outcome formula does not contain the exposure, {exposure.label}.",
                f"The propensity formula is {self.propensity_text!r}; the outcome formula is {self._outcome_text!r}.",
                "The formulas seem swapped: give the one for the exposure first."
                if swapped
                else f'Write it as it stands in the propensity formula: "{response.label} ~ {exposure.label}".',
            )
        if reads(self.right_sides, exposure):
            raise PsformulaError(
                f"The exposure, {exposure.label}, is also used as a covariate.",
                "Its column stands on the right of the propensity formula, or in another form in the outcome's.",
                f"Remove it from the propensity formula, and write it as {exposure.label} in the outcome's.",
            )
        if response is not None and (reads(self.right_sides, response) or set(response.inputs) <= set(exposure.inputs)):
            raise PsformulaError(
                f"The outcome, {response.label}, is also used as a covariate or as the exposure.",
                "Adjusting for the outcome removes the effect to be estimated.",
                "Remove it from every right side, the propensity formula's included.",
            )
        if any(EXPOSURE in offset.inputs for side in self.right_sides for offset in side.offsets):
            raise PsformulaError(
                "An offset cannot contain the exposure.", f"Found {self._outcome_text!r}.", "Make it a term."
            )
