"""The formulas of an exposure at several times, parsed together and checked against the order of time."""

import re
from collections.abc import Sequence
from typing import Any

from psformula import limits
from psformula.errors import PsformulaError, counted, listing, require
from psformula.formula.expression import Expression
from psformula.formula.formulas import Formulas, OutcomeFormula, Surv
from psformula.formula.scope import Scope
from psformula.formula.syntax import RightSide, parse_right_side, split_sides
from psformula.formula.tokens import without_comments

NO_TERMS = RightSide(((),))


def is_course(propensity: Any) -> bool:
    return isinstance(propensity, list | tuple)


class Course(Formulas):
    """`exposures`, `scores`, `regressions` and any `dropouts` have an item for each time.

    `marginal` is the marginal structural model, unless the outcome's formulas were a list. As `Formulas`, it stands
    for what every row must have: with a model of dropout, only the first time's columns.
    """

    def __init__(self, propensity: Sequence[Any], outcome: Any, censoring: Any, scope: Scope) -> None:
        self._scope = scope
        require(len(propensity) > 1, "propensity", propensity, "a formula for each of two or more times, or one alone")
        limits.VISITS.check(len(propensity))
        sides = [split_sides(formula, "propensity", scope.table) for formula in propensity]
        _require_wide([left for left, _ in sides], scope)
        self.exposures = [Expression.parse(left, scope) for left, _ in sides]
        self.names = [exposure.unwrapped.column or "" for exposure in self.exposures]
        require(all(self.names), "propensity", propensity, "a column, and nothing more, on the left of each")
        with scope.as_the_design_saw_it():
            self.scores = [self._terms(right, time) for time, (_, right) in enumerate(sides)]
        self.propensity_text = "; ".join(map(" ~ ".join, sides))
        self.written_exposure, self.exposure = self.exposures[0], self.exposures[0].unwrapped
        self.propensity_terms, self.response, self.outcome = self.scores[0], None, None
        self.marginal: RightSide | None = None
        self.regressions = [self._implied(time) for time in range(len(sides))]
        self.dropouts = None if censoring is None else self._dropouts(censoring)
        if outcome is not None:
            self._read_outcome(outcome, censoring)
        everything = [*self.scores, *self.regressions, *(self.dropouts or ()), self.marginal or NO_TERMS]
        del self._scope  # It holds the user's script, which a pickle must not.
        self.notes = [note for side in everything for note in side.notes]
        self.right_sides = everything if self.dropouts is None else [*self.needed_at(0), self.marginal_covariates]
        self.responses = [self.response] if self.response and self.dropouts is None else []
        if self.response and any(set(self.response.inputs) <= set(side.inputs) for side in everything):
            raise PsformulaError(
                f"The outcome, {self.response.label}, is also used as a covariate or as an exposure.",
                "Adjusting for the outcome removes the effect to be estimated.",
                "Give its earlier measurements columns of their own.",
            )

    def needed_at(self, time: int) -> list[RightSide]:
        """The terms that a row must have to count as present."""
        own = RightSide(((self.exposures[time],),))
        return [own, self.scores[time], self.regressions[time], *(self.dropouts or ())[time : time + 1]]

    @property
    def marginal_covariates(self) -> RightSide:
        inputs = (self.marginal or NO_TERMS).inputs
        return RightSide(tuple((Expression.of_column(name),) for name in inputs if name not in self.names))

    def _terms(self, text: str, known: int) -> RightSide:
        """They may use the first `known` exposures."""
        side = parse_right_side(text, lambda term: Expression.parse(term, self._scope), _no_dot)
        require(not side.offsets, "offset", text, "no offset with exposures at several times")
        if later := [name for name in self.names[known:] if name in side.inputs]:
            raise PsformulaError(
                f"A formula uses {later[0]} before it is decided.",
                f"Found it in {text!r}. The exposures come in the order {listing(self.names, 12, quote=False)}.",
                "Give the formulas in the order of time, each with only what came before.",
            )
        return side

    def _implied(self, time: int) -> RightSide:
        """The terms of the scores so far and the earlier exposures, in each arm of this time's."""
        past = NO_TERMS.plus(RightSide(tuple((exposure,) for exposure in self.exposures[:time])))
        for score in self.scores[: time + 1]:
            past = past.plus(score)
        return past.plus(RightSide(tuple((*term, self.exposures[time]) for term in past.terms)))

    def _for_each_time(self, option: str, given: Sequence[Any]) -> None:
        require(
            len(given) == len(self.names), option, given, f"one formula, or one for each of the {len(self.names)} times"
        )

    def _read_outcome(self, outcome: Any, censoring: Any) -> None:
        table = self._scope.table
        sides = [split_sides(formula, "outcome", table) for formula in (outcome if is_course(outcome) else [outcome])]
        self.response = Expression.parse(sides[-1][0], self._scope)
        require(
            not Surv.of(self.response), "outcome", outcome, "a numeric or binary one, with exposures at several times"
        )
        if is_course(outcome):
            self._for_each_time("outcome", outcome)
            require(len({left for left, _ in sides}) == 1, "outcome", outcome, "the same outcome on the left of each")
            self.regressions = [self._terms(right, time + 1) for time, (_, right) in enumerate(sides)]
        else:
            self.marginal = self._terms(sides[0][1], len(self.names))
            self._check_marginal(self.marginal)
        used = {name for side in ([self.marginal] if self.marginal else self.regressions) for name in side.inputs}
        require(
            bool(used & set(self.names)), "outcome", outcome, f"a right side with exposures, such as {self.names[-1]}"
        )
        exposure = self.exposure.with_exposure(self.exposure)
        text, contrast = "; ".join(map(" ~ ".join, sides)), RightSide(((), (exposure,)))
        dropout = "; ".join(side.text for side in self.dropouts or ())
        censored = NO_TERMS if self.dropouts else None
        self.outcome = OutcomeFormula(text, self.response, contrast, (), exposure, {}, None, censored, dropout)

    def _check_marginal(self, marginal: RightSide) -> None:
        if late := [name for name in self.marginal_covariates.inputs if name not in self.scores[0].inputs]:
            raise PsformulaError(
                "The outcome formula is no marginal structural model.",
                f"It adjusts for {listing(late, quote=False)}, which the first propensity formula lacks, and so may "
                f"come after {self.names[0]}. Holding it fixed would block that exposure's effect, and can add bias.",
                f"Leave it to the weights. If it was measured before {self.names[0]}, add it to the first formula too.",
            )

    def _dropouts(self, censoring: Any) -> list[RightSide]:
        def parsed(text: Any, time: int) -> RightSide:
            valid = isinstance(text, str) and "~" not in text.strip()[1:]
            require(valid, "censoring", text, 'the right side of a formula, such as "~ a1 + age"')
            return self._terms(without_comments(text, self._scope.table).strip().removeprefix("~"), time + 1)

        if is_course(censoring):
            self._for_each_time("censoring", censoring)
            return [parsed(text, time) for time, text in enumerate(censoring)]
        side, times = parsed(censoring, len(self.names)), range(len(self.names))
        if side.inputs and set(side.inputs) <= set(self.names):
            return [self._implied(time) for time in times]
        # A column is known from the first time whose formula has it. One that none has is known from the start.
        since = {name: time for time in reversed(times) for name in (*self.scores[time].inputs, self.names[time])}
        latest = [max((since.get(name, 0) for part in term for name in part.inputs), default=0) for term in side.terms]
        return [
            RightSide(tuple(t for t, first in zip(side.terms, latest, strict=True) if first <= time)) for time in times
        ]


def _no_dot() -> Any:
    raise PsformulaError(
        "A dot cannot be used with exposures at several times.", "It would take in later columns.", "Name the columns."
    )


def _require_wide(lefts: list[str], scope: Scope) -> None:
    stems = {left: re.sub(r"[_.]?t?\d+$", "", left) for left in lefts}
    absent = [left for left, stem in stems.items() if left not in scope.table and stem in scope.table]
    if len(stems) < len(lefts) or absent:
        name = stems[absent[0]] if absent else max(lefts, key=lefts.count)
        raise PsformulaError(
            "Exposures at several times need wide data: a row for each person, and a column for each time.",
            f"There is one column {name!r} for {counted(len(lefts), 'time')}.",
            f'Reshape it: wide = data.pivot(index=["id", "outcome"], columns="time", values=["{name}", ...]); '
            'wide.columns = [f"{name}{time}" for name, time in wide.columns]; wide = wide.reset_index()',
        )
