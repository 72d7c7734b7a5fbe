"""The columns that the outcome formula makes on one study: as written, as implied, and of the exposure alone."""

from dataclasses import replace
from functools import cached_property

from psformula.errors import PsformulaError, counted
from psformula.formula.columns import INTERCEPT, Column
from psformula.formula.formulas import OutcomeFormula
from psformula.formula.syntax import RightSide
from psformula.formula.tree import EXPOSURE
from psformula.notes import Note
from psformula.study.regressors import Regressors
from psformula.study.rounding import check_nothing_lost
from psformula.study.study import Study


class OutcomeModels:
    def __init__(self, study: Study, formula: OutcomeFormula, role: str = "outcome") -> None:
        self._study, self.formula, self._role = study, formula, role
        in_exposure = (term for term in formula.terms.terms if term and all(e.inputs == (EXPOSURE,) for e in term))
        #: The formula's terms that read the exposure and nothing else.
        self.exposure_terms = RightSide(((), *in_exposure))
        #: Whether the formula only names the contrast.
        only_exposure = set(formula.terms.terms) <= set(self.exposure_terms.terms)
        self.is_bare = only_exposure and any(formula.terms.terms)

    @cached_property
    def of_censoring(self) -> "OutcomeModels":
        """Those of the model for being censored, whose formula is bare unless it was given."""
        terms = self.formula.censoring or RightSide(((), (self.formula.exposure,)))
        return OutcomeModels(self._study, replace(self.formula, terms=terms), "censoring")

    def _regressors(self, columns: list[Column]) -> Regressors:
        regressors = Regressors(self._study.bases, columns, self._study.encoder.offset(self.formula.terms.offsets))
        regressors.require_room(self._role)
        check_nothing_lost(regressors)
        return regressors

    @cached_property
    def written(self) -> Regressors:
        return self._regressors(self._study.encoder.columns(self.formula.terms))

    @cached_property
    def implied(self) -> Regressors:
        """The outcome model: as written or, for a bare formula, with the propensity model's terms."""
        if not self.is_bare:
            return self.written
        study = self._study
        exposure = study.encoder.columns(self.exposure_terms)[1:]
        covariates = [column for column in study.propensity.kept_columns if column.parts]
        crossed = [first.times(second) for first in exposure for second in covariates if study.exposure.has_arm_models]
        # The focal level's predictions are for its own rows, so that arm may be fitted exactly.
        rows, level = min((n, level) for level, n in enumerate(study.exposure.counts) if level != study.target.focal)
        if crossed and rows <= len(covariates) + 1:
            raise PsformulaError(
                f"The implied {self._role} model cannot be fitted.",
                f"It has {len(covariates) + 1} coefficients for the {counted(rows)} with "
                f"{study.exposure.describe(level)}.",
                f"Write the {self._role} formula with fewer terms, or without interactions.",
            )
        return self._regressors([INTERCEPT, *exposure, *covariates, *crossed])

    @property
    def is_straight_in_the_exposure(self) -> bool:
        """Whether every term that reads the exposure holds it as it is, and not in a power or other function."""
        return all(e.column for e in self.formula.terms.expressions if EXPOSURE in e.inputs)

    @property
    def covariates(self) -> list[str]:
        """The columns that the implied model reads, beside the exposure."""
        side = self._study.terms if self.is_bare else self.formula.terms
        return [name for name in side.inputs if name != EXPOSURE]

    @property
    def adds_covariates(self) -> bool:
        """Whether the implied model is more than the formula."""
        return self.is_bare and any(self._study.terms.terms)

    @cached_property
    def marginal(self) -> Regressors:
        """The exposure's terms alone: a mean for each level, or the shape of the dose-response curve."""
        terms = self.exposure_terms
        if self._study.exposure.has_arm_models or len(terms.terms) == 1:
            terms = RightSide(((), (self.formula.exposure,)))
        regressors = Regressors(self._study.bases, self._study.encoder.columns(terms))
        check_nothing_lost(regressors)
        return regressors

    @property
    def notes(self) -> list[Note]:
        """Of the models that were needed."""
        made = (model for name, model in vars(self).items() if name in ("written", "implied"))
        own = [note for model in made for note in model.notes(self._role)]
        return own + (self.of_censoring.notes if "of_censoring" in vars(self) else [])
