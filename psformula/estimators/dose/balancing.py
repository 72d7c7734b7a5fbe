"""Entropy balancing for a dose, which needs no model of its density."""

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError
from psformula.estimators.balancing import EntropyBalancing
from psformula.estimators.base import DOSE, Remarks, Support
from psformula.estimators.dose.curves import curve_remarks, marginal_curve
from psformula.formula.columns import INTERCEPT, Column, Part
from psformula.formula.expression import Expression
from psformula.formula.syntax import RightSide
from psformula.formula.tree import EXPOSURE
from psformula.formula.variables import Variable
from psformula.models.calibration import Calibration
from psformula.models.families import POISSON
from psformula.models.fitting import Fit
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, attach, exp, mean, raw, stack, total
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage, per_study

#: Past so many columns of the score, exact balance is slow to find, and seldom exists.
MOST_COLUMNS = 100


class DoseEntropyBalancing(EntropyBalancing):
    r"""The outcome formula's terms in the dose, fitted with weights :math:`\exp(\lambda' c)`.

    The weights keep the mean of every covariate and of every term in the dose, and leave each of the first
    uncorrelated with each of the second. Those terms are the dose, its square, and any of the outcome formula.
    """

    support = Support(DOSE, model="marginal", score=False, weighting="balancing")
    citation, is_always_thin = "Tübbicke 2022", True

    def obstacle(self, stage: Stage) -> str | None:
        models = stage.outcome and stage.outcome.models
        if models and not (models.is_bare or models.is_straight_in_the_exposure or models.written.effect_is_constant):
            return "its weights do not allow for a curve that differs with the covariates"
        is_wide = len(stage.study.propensity.columns) > MOST_COLUMNS
        return super().obstacle(stage) or (f"it balances at most {MOST_COLUMNS} columns" if is_wide else None)

    def _weights(self, stage: Stage) -> Traced:
        regressors, fit = self._fitted(stage)
        return exp(regressors.observed.dot(fit.coef))

    def _fitted(self, stage: Stage) -> tuple[Regressors, Fit]:
        terms = RightSide(((),)) if stage.outcome is None else stage.outcome.models.exposure_terms
        written = () if stage.outcome is None else stage.outcome.formula.terms.terms
        covariates = tuple(term for term in written if not any(EXPOSURE in part.inputs for part in term))
        regressors, of_dose, of_covariates = _constraints(stage, terms.terms, covariates)
        weights = stage.design_weights
        dose_means, covariate_means = (
            [mean(weights, column) for column in columns] for columns in (of_dose, of_covariates)
        )
        if_independent = stack([first * second for first in dose_means for second in covariate_means], axis=1)
        totals = total(weights)[:, None] * (
            if_independent @ regressors.transform_of(np.ones(len(regressors.columns), bool))
        )
        equations = Calibration(
            regressors.observed, POISSON, raw(weights), np.zeros((1, 1)), from_zero=True, totals=raw(totals)
        )
        failure = self._no_solution("No positive weights leave the dose uncorrelated with the covariates.")
        fit = stage.fitter(of_design=True, corrected=False).fit(
            (self, terms.terms, covariates), equations, [weights, totals], lambda _: failure
        )
        return regressors, fit

    def _with_leverage(self, stage: Stage) -> Stage:
        """A stage whose derivatives are divided by √(1 - leverage), that of the regression on all the constraints.

        Balancing removes from the outcome what that regression would, so the residuals are as much too small.
        """
        regressors = self._fitted(stage.full)[0]
        columns, units = regressors.observed.columns(), stage.study.sampling.units
        weights = stage.full.weights[0] * self.implied_weights(stage.full)
        own = weights * np.einsum("pn,pn->n", columns, np.linalg.solve((columns * weights) @ columns.T, columns))
        spare = 1 - np.bincount(units, own)[units].clip(0, 0.9)
        return stage.full.under(attach(raw(stage.weights), (stage.weights, lambda g: g / np.sqrt(spare))))

    def means(self, stage: Stage) -> list[Traced]:
        stage = self._with_leverage(stage) if stage.corrects_leverage else stage
        weights = stage.weights * self._weights(stage)
        return marginal_curve(stage, stage.regress(self, stage.outcome.models.marginal, weights))

    def remarks(self, stage: Stage) -> Remarks:
        remarks, same = (
            curve_remarks(stage),
            Note("estimand", "It takes the curve's shape to be the same for everyone."),
        )
        return remarks._replace(
            notes=(*remarks.notes, *[same] * (not stage.outcome.models.is_straight_in_the_exposure))
        )

    def _no_solution(self, finding: str) -> PsformulaError:
        problem = super()._no_solution(finding).args[0]
        return PsformulaError(problem, finding, "Balance fewer terms, merge rare categories, or report ps_regression.")


@per_study
def _constraints(
    stage: Stage, terms: tuple, covariates: tuple
) -> tuple[Regressors, list[np.ndarray], list[np.ndarray]]:
    """The products of each column in the dose with each covariate's, and the two sets of columns, constant first."""
    study, encoder = stage.study, stage.study.encoder
    (dose,) = encoder.columns(RightSide(((), (Expression.of_column(EXPOSURE),))))[1:]
    name, doses = "square of the dose", study.exposure.values.data
    squares = Variable(Expression.of_column(name), {name: Values(np.square(doses - doses.mean()), "number")})
    of_dose = [INTERCEPT, dose, Column(name, name, (Part(squares, 0),)), *encoder.columns(RightSide(terms))[1:]]
    of_covariates = [INTERCEPT, *(column for column in study.propensity.kept_columns if column.parts)]
    of_covariates = list(
        dict.fromkeys([*of_covariates, *(c for c in encoder.columns(RightSide(covariates)) if c.parts)])
    )
    products = [second if first is INTERCEPT else first.times(second) for first in of_dose for second in of_covariates]
    regressors = Regressors(study.bases, products)
    regressors.require_room("balancing")
    first, second = (
        [encoder.product(column.parts) * np.ones(study.n) for column in own] for own in (of_dose, of_covariates)
    )
    return regressors, first, second
