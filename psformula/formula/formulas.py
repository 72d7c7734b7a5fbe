"""The two formulas, parsed together and checked against each other."""

from collections.abc import Sequence
from typing import Any

from psformula.errors import PsformulaError
from psformula.formula.expression import Expression, parse_expression
from psformula.formula.scope import EXPOSURE, Scope
from psformula.formula.syntax import RightSide, parse_right_side, split_sides


class Formulas:
    """`outcome` is None at the design stage. `taken` are the columns that options have given a role."""

    def __init__(
        self, propensity: Any, outcome: Any, score_terms: Sequence[str], scope: Scope, taken: Sequence[str]
    ) -> None:
        self.scope, self._taken = scope, taken
        left, right = split_sides(propensity, "propensity")
        self.propensity_text = f"{left} ~ {right}"
        self.written_exposure = parse_expression(left, scope)
        self.exposure = self.written_exposure.unwrapped(scope)
        self.response: Expression | None = None
        self.outcome_terms = RightSide(((),))
        if outcome is not None:
            outcome_left, outcome_right = split_sides(outcome, "outcome")
            self.outcome_text = f"{outcome_left} ~ {outcome_right}"
            self.response = parse_expression(outcome_left, scope)
        dot = None if outcome is None else self._other_columns
        self.propensity_terms = parse_right_side(right, scope, lambda t: parse_expression(t, scope), dot)
        if outcome is not None:
            self.exposure_expression = exposure = self.exposure.with_exposure(self.exposure, scope)
            self.outcome_terms = parse_right_side(
                outcome_right, scope, self._read_outcome_term, lambda: [exposure, *self._other_columns()]
            )
        self.score_terms = {
            text: parse_right_side(text, scope, lambda t: self._read_outcome_term(t, "ps")) for text in score_terms
        }
        self.right_sides = [self.propensity_terms, self.outcome_terms, *self.score_terms.values()]
        self.notes = [note for side in self.right_sides for note in side.notes]
        self._check_sides()

    def _read_outcome_term(self, text: str, score_name: str | None = None) -> Expression:
        return parse_expression(text, self.scope, score_name).with_exposure(self.exposure, self.scope)

    def _other_columns(self) -> list[Expression]:
        """What a dot stands for: every column that has no other role."""
        assert self.response is not None
        taken = {*self.exposure.inputs, *self.response.inputs, *self._taken}
        names = [name for k, name in enumerate(self.scope.table.labels) if f"_column{k}" not in taken]
        return [Expression.column(name, self.scope) for name in names]

    def _check_sides(self) -> None:
        exposure, response = self.exposure, self.response

        def reads(sides: Sequence[RightSide], expression: Expression) -> bool:
            return any(set(expression.inputs) <= set(side.inputs) for side in sides)

        for left in (exposure, response):
            if left is not None and not (left.inputs and set(left.inputs) <= set(self.scope.names)):
                raise PsformulaError(
                    "A formula's left side uses no column.", f"Found {left.label!r}.", "Name a column there."
                )
        if response is not None and EXPOSURE not in self.outcome_terms.inputs:
            swapped = reads([self.propensity_terms], response)
            raise PsformulaError(
                f"The outcome formula does not contain the exposure, {exposure.label}.",
                f"The propensity formula is {self.propensity_text!r}; the outcome formula is {self.outcome_text!r}.",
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
                "An offset cannot contain the exposure.", f"Found {self.outcome_text!r}.", "Make it a term."
            )
