"""Regression on the score of a dose, and g-estimation of its effect."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import DOSE, Conventional, Remarks, Support
from psformula.estimators.dose.curves import curve_over_everyone
from psformula.estimators.g_estimation import GEstimation
from psformula.estimators.score_regression import MODEL_MUST_BE_RIGHT, RELATIVE_STEP, PSRegression, additive_remarks
from psformula.formula.columns import Column
from psformula.formula.tree import EXPOSURE
from psformula.models.scores import Normal
from psformula.numerics.autodiff import Traced, raw, sqrt
from psformula.study.stage import Stage
from psformula.study.varying import varying_columns

QUADRATURE_NODES = 15


class MeanScoreRegression(PSRegression):
    support = replace(PSRegression.support, exposures=DOSE)

    def scores(self, stage: Stage, point: Any) -> list[Traced]:
        return [stage.score_as_covariate.conditional.mean]

    def score_scale(self, stage: Stage, score: np.ndarray) -> Any:
        return np.ptp(stage.score.doses)


class DensityScoreRegression(PSRegression):
    support = replace(PSRegression.support, exposures=DOSE, needs_density=True)

    @property
    def suits_options(self) -> bool:
        return self.score == "density"

    def obstacle(self, stage: Stage) -> str | None:
        return (
            'score="density" is for a continuous exposure' if stage.study.exposure.levels else super().obstacle(stage)
        )

    def scores(self, stage: Stage, point: Any) -> list[Traced]:
        return [stage.score.conditional.density(stage.score.doses if point is None else point)]

    def score_scale(self, stage: Stage, score: np.ndarray) -> Any:
        return score + 1e-300

    def means(self, stage: Stage) -> list[Traced]:
        return curve_over_everyone(stage, self.curve(stage))

    def remarks(self, stage: Stage) -> Remarks:
        return additive_remarks(stage, False, MODEL_MUST_BE_RIGHT)


@dataclass(frozen=True)
class HiranoImbens(Conventional):
    r"""The outcome formula plus :math:`R`, :math:`R^2` and :math:`Z R`, for the density :math:`R = f(Z \mid X)`.

    That model is wrong in the plainest designs, so it is given only on request.
    A bare formula also gets :math:`Z^2`. As in causaldrf, the score's variance is divided by n - p.
    """

    name, title = "hirano_imbens", "regression on a quadratic in the dose and its density"
    support = Support(DOSE, default=False, model="written", needs_density=True)
    citation = "Hirano and Imbens 2004"

    def means(self, stage: Stage) -> list[Traced]:
        n, fitted, models = stage.study.n, stage.score.conditional, stage.outcome.models
        score = Normal(fitted.mean, fitted.variance * (n / (n - stage.score.coefficients)))
        centre = stage.score.doses.mean()

        def extras(at: float | np.ndarray) -> list[Traced]:
            density, centred = score.density(at), np.atleast_2d(at - centre)
            return [density, density * density, density * centred, *([centred**2] if models.is_bare else [])]

        model = stage.regress(self, models.written, extras=extras(stage.score.doses))
        return curve_over_everyone(stage, lambda at: stage.average(model.predict(at, extras(at))))

    def remarks(self, stage: Stage) -> Remarks:
        return additive_remarks(stage, False, MODEL_MUST_BE_RIGHT)


class DoseGEstimation(GEstimation):
    support = replace(GEstimation.support, exposures=DOSE)

    def expected(self, stage: Stage, columns: list[Column]) -> list[Traced]:
        """By Gauss-Hermite quadrature, unless the columns are linear in the dose."""
        terms = [part.variable.expression for column in columns for part in column.parts if part.variable.uses_exposure]
        encoder, score, step = stage.study.encoder, stage.score.conditional, RELATIVE_STEP * np.ptp(stage.score.doses)
        if all(term.column for term in terms):
            return varying_columns(encoder, columns, EXPOSURE, score.mean, step)
        nodes, shares = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
        expected = [0.0] * len(columns)
        for node, share in zip(nodes, shares / shares.sum(), strict=True):
            values = varying_columns(encoder, columns, EXPOSURE, score.mean + node * sqrt(score.variance), step)
            expected = [so_far + share * value for so_far, value in zip(expected, values, strict=True)]
        undefined = stage.kind == "full" and not all(np.isfinite(raw(column)).all() for column in expected)
        if any(term.may_jump for term in terms) or undefined:
            raise PsformulaError(
                "G-estimation needs the expectation of each term in the dose under a normal model.",
                "One of those terms has jumps, or is undefined for some doses.",
                "Use polynomials or splines of the dose, or transform it on the propensity formula's left side too.",
            )
        return expected
