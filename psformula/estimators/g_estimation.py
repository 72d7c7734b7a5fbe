"""G-estimation of an additive structural mean model."""

from dataclasses import dataclass

import autograd.numpy as anp
import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Remarks, Support
from psformula.estimators.score_regression import RELATIVE_STEP, additive_remarks
from psformula.formula.sample import Column
from psformula.formula.tree import EXPOSURE
from psformula.models.autodiff import Traced, attach, raw, total
from psformula.models.newton import invert
from psformula.study.prediction import require_estimable
from psformula.study.stage import Stage
from psformula.study.study import Study
from psformula.study.varying import varying_columns

QUADRATURE_NODES = 15


@dataclass(frozen=True)
class GEstimation(Estimator):
    r""":math:`\tau` solves :math:`\sum (Z - b(X))(Y - \tau Z - m(X)) = 0`, for :math:`b(X) = E[Z \mid X]`.

    :math:`m` is the outcome formula's covariate part. Each of its columns in the exposure has its own :math:`\tau`.
    """

    name = "g_estimation"
    support = Support(written_model=True)
    citation = "Robins, Mark and Newey 1992"

    def obstacle(self, study: Study) -> str | None:
        if study.question.scale != "difference":
            return "it estimates differences only"
        if study.time is not None:
            return "its model is of a difference for each person, not of a rate"
        if study.cohort.formulas.outcome_terms.offsets and not study.question.family.linear:
            return "its model is additive, and the offset is not"
        return super().obstacle(study)

    def uses_family(self, study: Study) -> bool:
        return study.question.family.linear

    def means(self, stage: Stage) -> list[Traced]:
        """Instrumental variables: each column in the exposure, less its expectation, instruments itself."""
        model = stage.study.written
        design, y = model.observed, stage.study.y - (0 if model.offset is None else model.offset)
        places = [k for k, column in enumerate(model.columns) if column.uses_exposure and model.kept[k]]
        if not places:
            raise PsformulaError(
                "The outcome formula leaves no effect to estimate.",
                "Its terms in the exposure are constant or redundant.",
                "Remove the covariate that copies the exposure.",
            )
        expected = _expected(stage, [model.columns[k] for k in places])
        to_whitened, weights = model.transform[places], raw(stage.weights)

        def equations(weighted: Traced, expectations: list[Traced]) -> Traced:
            centring = anp.stack([total(weighted, expectation) for expectation in expectations], axis=1)
            return design.transposed_dot(weighted) - centring @ to_whitened

        cross = np.stack([design.transposed_times(weights * raw(column)) for column in expected], axis=1)
        inverse = invert(design.gram(weights) - to_whitened.T @ cross)
        if stage.kind != "full":
            inverse[np.abs(inverse).max(axis=(1, 2)) > 1e8] = np.nan
        coef = (inverse @ equations(weights * y, list(map(raw, expected)))[:, :, None])[:, :, 0]
        residual = y - design.times(coef)
        if stage.kind == "full":
            score = equations(stage.weights * residual, expected)
            coef = attach(coef, (score, lambda g: g @ inverse[0]))
        views = [
            model.at(point).dot(require_estimable(stage, model, point, model.undetermined(point), coef))
            for point in stage.question.points
        ]
        level = raw(stage.average(stage.study.y - y + residual))
        return [stage.average(view) + level for view in views]

    def remarks(self, stage: Stage) -> Remarks:
        constant = stage.study.effect_is_constant(stage.study.written)
        model = "the same for everyone" if constant else "as the outcome formula describes it"
        return additive_remarks(stage, constant, f"It takes the effect to be {model}.")


def _expected(stage: Stage, columns: list[Column]) -> list[Traced]:
    """Each column's expectation given the covariates.

    Columns in a factor's levels may add up to a covariate, which must stay an instrument: their value at
    the first level is left in.
    """
    sample = stage.study.sample
    if stage.study.discrete:
        exposures = [sample.exposure_at(level) for level in range(len(sample.arms))]
        expected = []
        for column in columns:
            first, *others = (sample.product(column.parts, exposure) for exposure in exposures)
            pairs = zip(stage.score.probabilities[1:], others, strict=True)
            change = sum(p * (other - first) for p, other in pairs)
            numeric = any(v.expression.column == EXPOSURE and v.levels is None for v, _ in column.parts)
            expected.append(change + first if numeric else change)
        return expected
    dose_terms = [part.variable for column in columns for part in column.parts if part.variable.uses_exposure]
    linear = all(variable.expression.column for variable in dose_terms)
    score, step = stage.dose_score, RELATIVE_STEP * np.ptp(sample.dose)
    if linear:
        return varying_columns(sample, columns, EXPOSURE, score.mean, step)
    nodes, shares = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
    expected = [0.0] * len(columns)
    for node, share in zip(nodes, shares / shares.sum(), strict=True):
        values = varying_columns(sample, columns, EXPOSURE, score.mean + node * anp.sqrt(score.variance), step)
        expected = [so_far + share * value for so_far, value in zip(expected, values, strict=True)]
    undefined = stage.kind == "full" and not all(np.isfinite(raw(column)).all() for column in expected)
    if any(variable.expression.may_jump for variable in dose_terms) or undefined:
        raise PsformulaError(
            "G-estimation needs the expectation of each term in the dose under a normal model.",
            "One of those terms has jumps, or is undefined for some doses.",
            "Use polynomials or splines of the dose, or transform it on the propensity formula's left side too.",
        )
    return expected
