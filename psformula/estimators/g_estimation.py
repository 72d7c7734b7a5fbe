"""G-estimation of an additive structural mean model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, Remarks, Support
from psformula.estimators.score_regression import additive_remarks
from psformula.formula.columns import Column
from psformula.formula.tree import EXPOSURE
from psformula.models.families import GAUSSIAN
from psformula.models.fitting import solved_with_free_direction
from psformula.models.newton import RIDGE
from psformula.numerics.autodiff import Traced, attach, raw, stack, total
from psformula.numerics.stacks import less_product, ridge, solved, transposed
from psformula.numerics.wide import dense
from psformula.study.outcome import Event, Quantity
from psformula.study.stage import Stage


@dataclass(frozen=True)
class GEstimation(Estimator):
    r""":math:`\tau` solves :math:`\sum (Z - b(X))(Y - \tau Z - m(X)) = 0`, for :math:`b(X) = E[Z \mid X]`.

    :math:`m` is the outcome formula's covariate part. Each of its columns in the exposure has its own :math:`\tau`.
    With learners it is the partially linear model: :math:`Y - E[Y \mid X]` regressed on :math:`Z - b(X)`.
    """

    name, title = "g_estimation", "g-estimation"
    support = Support(outcomes=(Quantity, Event), model="written", averages=False, learners=True)
    citation = "Robins, Mark and Newey 1992"

    @property
    def uses_family(self) -> bool:
        return False

    def obstacle(self, stage: Stage) -> str | None:
        outcome = stage.outcome
        if outcome is not None and not outcome.is_mean:
            return super().obstacle(stage)
        if outcome is None or outcome.contrasts.scale != "difference":
            return "it estimates differences only"
        if outcome.formula.terms.offsets and not outcome.family.linear:
            return "its model is additive, and the offset is not"
        return super().obstacle(stage)

    def means(self, stage: Stage) -> list[Traced]:
        """Instrumental variables: each column in the exposure, less its expectation, instruments itself."""
        if stage.study.learning:
            return self._partially_linear(stage)
        stage = stage.of_those_seen()
        model = stage.outcome.models.written
        design, y = model.observed, stage.y - (0 if model.offset is None else model.offset)
        places = [k for k, column in enumerate(model.columns) if column.uses_exposure and model.kept[k]]
        if not places:
            raise PsformulaError(
                "The outcome formula leaves no effect to estimate.",
                "Its terms in the exposure are constant or redundant.",
                "Remove the covariate that copies the exposure.",
            )
        limits.WRITTEN_OUT.check(len(places))
        stage.study.encoder.check_size(len(places))
        expected = self.expected(stage, [model.columns[k] for k in places])
        to_whitened, weights = dense(model.transform[places]), raw(stage.weights)

        def equations(weighted: Traced, expectations: list[Traced]) -> Traced:
            centring = stack([total(weighted, expectation) for expectation in expectations], axis=1)
            return design.transposed_dot(weighted) - centring @ to_whitened

        cross = np.stack([design.transposed_times(weights * raw(column)) for column in expected], axis=1)
        gram = design.gram(weights)
        held = ridge(gram, RIDGE)
        slopes = less_product(gram + held, to_whitened.T, cross)
        coef, free = solved_with_free_direction(slopes, held, equations(weights * y, list(map(raw, expected))))
        if stage.kind == "full":
            score = equations(stage.weights * (y - design.times(coef)), expected)
            coef = attach(coef, (score, lambda g: solved(transposed(slopes), g[:, :, None])[:, :, 0]))
        unexplained = stage.average(stage.y - design.dot(coef))

        def mean_at(point: Any) -> Traced:
            undetermined = model.undetermined(point)
            if free is not None:  # A coefficient that only rows of no weight speak of may cancel from the effect.
                moves = np.abs(model.at(point).times(free) - design.times(free)) > 1e-7
                undetermined = moves if undetermined is None else moves | undetermined
            estimable = stage.population.estimable(model, point, undetermined, coef)
            return stage.average(model.at(point).dot(estimable)) + unexplained

        return stage.at_each_point(mean_at)

    def _partially_linear(self, stage: Stage) -> list[Traced]:
        """Least squares of the outcome on the levels' indicators, each less its expectation given the covariates."""
        codes, chances = stage.study.exposure.codes, stage.score.probabilities
        surprises = [(codes == level) - chance for level, chance in enumerate(chances)][1:]
        model = stage.regress(self, None, y=stage.y - stage.expected_outcome, family=GAUSSIAN, extras=surprises)
        effects = [model.index(extras=list(indicators[1:, None, None]))[:, 0] for indicators in np.eye(len(chances))]
        # The mean at the first level cancels from each effect, but limits for few events start from it.
        received = model.index(extras=[1.0 * (codes == level)[None] for level in range(1, len(chances))])
        without_exposure = stage.average(stage.y - received)
        return [without_exposure + effect for effect in effects]

    def particulars(self, stage: Stage) -> str:
        return "the partially linear model" * bool(stage.study.learning)

    def remarks(self, stage: Stage) -> Remarks:
        constant = bool(stage.study.learning) or stage.outcome.models.written.effect_is_constant
        model = "the same for everyone" if constant else "as the outcome formula describes it"
        return additive_remarks(stage, constant, f"It takes the effect to be {model}.")

    def expected(self, stage: Stage, columns: list[Column]) -> list[Traced]:
        """Each column's expectation given the covariates.

        Columns in a factor's levels may add up to a covariate, which must stay an instrument: their value at
        the first level is left in.
        """
        exposures, expected = list(map(stage.study.exposure.at, stage.outcome.points)), []
        for column in columns:
            first, *others = (stage.study.encoder.product(column.parts, exposure) for exposure in exposures)
            steps = zip(stage.score.probabilities[1:], (other - first for other in others), strict=True)
            change = sum((p * step for p, step in steps if step.any()), np.zeros((1, stage.study.n)))
            numeric = any(v.expression.column == EXPOSURE and v.levels is None for v, _ in column.parts)
            expected.append(change + first if numeric else change)
        return expected
