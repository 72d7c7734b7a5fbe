"""The two formulas, parsed together and checked against each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from psformula.errors import PsformulaError, require
from psformula.formula.expression import Expression
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, parse_right_side, split_sides
from psformula.formula.tokens import outside_brackets, tokenize, without_comments
from psformula.formula.tree import EXPOSURE, Call, Constant, Input


class Surv(NamedTuple):
    """The arguments of ``Surv(time, status)`` or ``Surv(start, stop, status)``."""

    start: Expression | None
    stop: Expression
    status: Expression | None

    @classmethod
    def of(cls, response: Expression) -> "Surv | None":
        call = response.tree
        if not (isinstance(call, Call) and call.is_r("Surv")):
            return None
        named, unnamed = dict(call.options), list(call.arguments)
        names, kind = ("time", "time2", "event"), named.pop("type", None)
        nodes = [named.pop(name) if name in named else unnamed.pop(0) for name in names if name in named or unnamed]
        parts = [Expression(node.name if isinstance(node, Input) else node.text, node) for node in nodes]
        valid = parts and not (named or unnamed) and all(part.columns for part in parts)
        require(bool(valid), "Surv", response.label, "columns, as Surv(time, status) or Surv(start, stop, status)")
        kinds = ("counting", "mstate") if len(parts) == 3 else ("right", "mstate")
        is_known = kind is None or (isinstance(kind, Constant) and kind.value in kinds)
        if not is_known:
            raise PsformulaError(
                "Only times that are censored on the right are supported, and not left or interval censoring.",
                f"Found {response.label}.",
                f'If the event is only known to come later in your censored rows, write type="{kinds[0]}", or none.',
            )
        start, stop, status = [None, *parts, None][:3] if len(parts) < 3 else parts
        return cls(start, stop, status)  # type: ignore[arg-type]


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
    surv: Surv | None = None
    #: The terms of the model for being censored, and their text, if they were given.
    censoring: RightSide | None = None
    censoring_text: str = ""
    #: The left side of that model, if it has one: which censored rows dropped out.
    dropout: Expression | None = None

    @property
    def offsets_text(self) -> str:
        return " + ".join(offset.label for offset in self.offsets)


def _censoring_sides(censoring: Any, surv: Surv | None, scope: Scope) -> tuple[str, str]:
    """The text to the left and to the right of the tilde. Only a time to event can have a left side."""
    example = 'the right side of a formula, such as "~ treat + age"'
    require(isinstance(censoring, str), "censoring", censoring, example)
    text = without_comments(censoring, scope.table).strip()
    if "~" not in text[1:]:
        return "", text.removeprefix("~").strip()
    require(surv is not None, "censoring", censoring, f"{example}: a left side is for the dropouts of a Surv()")
    left, right = split_sides(text, "censoring", scope.table)
    require(not left.startswith("Surv("), "censoring", censoring, 'who dropped out on the left, as in "lost ~ age"')
    return left, right


class Formulas:
    """`outcome` is None at the design stage. `taken` are the columns that options have given a role."""

    #: The left side of `censoring`. No row is dropped for lacking it.
    dropout: Expression | None = None

    def __init__(
        self,
        propensity: Any,
        outcome: Any,
        censoring: Any,
        score_terms: Sequence[str],
        scope: Scope,
        taken: Sequence[str],
    ) -> None:
        def read(text: str) -> Expression:
            return Expression.parse(text, scope)

        def read_for_design(text: str) -> Expression:
            with scope.as_the_design_saw_it():
                return read(text)

        def read_with_exposure(text: str, score_name: str | None = None) -> Expression:
            """The exposure stays the design's, even if a variable of the script that defines it has changed."""
            is_exposure = "".join(text.split()) == "".join(left.split())
            found = read_for_design(text) if is_exposure else Expression.parse(text, scope, score_name)
            return found.with_exposure(self.exposure)

        def other_columns() -> list[Expression]:
            """What a dot stands for: every column that has no other role."""
            left_sides = filter(None, [self.exposure, self.response, self.dropout])
            used = {*(name for side in left_sides for name in side.inputs), *taken}
            return [Expression.of_column(scope.table.name_of(name)) for name in scope.table.names if name not in used]

        left, right = split_sides(propensity, "propensity", scope.table)
        self.propensity_text = f"{left} ~ {right}"
        if "+" in outside_brackets(tokenize(left))[1:] and read_for_design(left).calls("+"):
            raise PsformulaError(
                "The propensity formula takes one exposure.",
                f"Its left side is {left}.",
                "For each combination of two exposures write interaction(a1, a2), and for their sum I(a1 + a2).",
            )
        self.written_exposure = read_for_design(left)
        self.exposure = self.written_exposure.unwrapped
        self.response: Expression | None = None
        self._outcome_terms = RightSide(((),))
        if outcome is not None:
            outcome_left, outcome_right = split_sides(outcome, "outcome", scope.table)
            self._outcome_text = f"{outcome_left} ~ {outcome_right}"
            self.response = read(outcome_left)
        surv = None if self.response is None else Surv.of(self.response)
        dropout_text, censoring_text = ("", "") if censoring is None else _censoring_sides(censoring, surv, scope)
        self.dropout = read(dropout_text) if dropout_text else None
        self.propensity_terms = parse_right_side(right, read_for_design, None if outcome is None else other_columns)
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
        censoring_terms = None
        if censoring is not None:
            censoring_terms = parse_right_side(censoring_text, read_with_exposure, lambda: [exposure, *other_columns()])
            require(not censoring_terms.offsets, "censoring", censoring, "terms with no offset")
            self.right_sides.append(censoring_terms)
        #: The outcome, or each argument of its Surv().
        self.responses = list(filter(None, surv or [self.response]))
        self.notes = [note for side in self.right_sides for note in side.notes]
        self._check_sides()
        self.outcome: OutcomeFormula | None = None
        if self.response is not None:
            terms = self._outcome_terms
            self.outcome = OutcomeFormula(
                self._outcome_text,
                self.response,
                terms,
                terms.offsets,
                exposure,
                added,
                surv,
                censoring_terms,
                censoring_text,
                self.dropout,
            )

    def covariates_to_fill(self, taken: Sequence[str]) -> list[str]:
        """The columns that can have indicators. Not those `taken` by an option, nor those whose gaps a term decides."""
        return self._covariates(taken, lambda term: term.decides_its_gaps)

    def covariates_to_impute(self, taken: Sequence[str], matched_on: Sequence[str]) -> list[str]:
        """Those of the terms, and any `matched_on`. Not those `taken`, nor those whose gaps a term asks for."""
        return self._covariates(taken, lambda term: term.reads_its_gaps, matched_on)

    def read_with_and_without_gaps(self) -> list[str]:
        """The columns of which one term asks for the gaps, and another needs the values."""
        terms = [expression for side in self.right_sides for term in side.terms for expression in term]
        asked = {name for term in terms if term.reads_its_gaps for name in term.columns}
        return [name for term in terms if not term.reads_its_gaps for name in term.columns if name in asked]

    def _covariates(
        self, taken: Sequence[str], keeps_gaps: Callable[[Expression], bool], more: Sequence[str] = ()
    ) -> list[str]:
        terms = [expression for side in self.right_sides for term in side.terms for expression in term]
        offsets = [offset for side in self.right_sides for offset in side.offsets]
        others = [self.exposure, *self.responses, *offsets, *filter(keeps_gaps, terms)]
        spared = {*taken, *(name for expression in others for name in expression.columns)}
        names = [*(name for term in terms for name in term.columns), *more]
        return list(dict.fromkeys(name for name in names if name not in spared))

    def change_right_sides(self, change: Callable[[RightSide], RightSide]) -> None:
        self.right_sides = list(map(change, self.right_sides))
        self.propensity_terms = self.right_sides[0]
        if self.outcome is not None:
            censoring = self.outcome.censoring and change(self.outcome.censoring)
            score_terms = {text: change(side) for text, side in self.outcome.score_terms.items()}
            self.outcome = replace(
                self.outcome, terms=self.right_sides[1], censoring=censoring, score_terms=score_terms
            )

    def _check_sides(self) -> None:
        exposure, response = self.exposure, self.response

        def reads(sides: Sequence[RightSide], expression: Expression) -> bool:
            return any(set(expression.inputs) <= set(side.inputs) for side in sides)

        for left in (exposure, response, self.dropout):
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
        ends = self.responses[-2:]  # The time of entry may be a covariate.
        if response and any(reads(self.right_sides, end) or set(end.inputs) <= set(exposure.inputs) for end in ends):
            raise PsformulaError(
                f"The outcome, {response.label}, is also used as a covariate or as the exposure.",
                "Adjusting for the outcome removes the effect to be estimated.",
                "Remove it from every right side, the propensity formula's included.",
            )
        if any(EXPOSURE in offset.inputs for side in self.right_sides for offset in side.offsets):
            raise PsformulaError(
                "An offset cannot contain the exposure.", f"Found {self._outcome_text!r}.", "Make it a term."
            )
