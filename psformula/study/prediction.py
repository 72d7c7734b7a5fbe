"""Predictions of a fitted regression, made only where the data determine them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psformula.errors import PsformulaError, counted, listing
from psformula.models.families import Family
from psformula.models.fitting import Fit
from psformula.models.glm import ExtraColumns, linear_predictor
from psformula.numerics.autodiff import Traced, raw
from psformula.study.exposure import Point
from psformula.study.regressors import Regressors


class Population(NamedTuple):
    """The rows that predictions are for, by their target `weights`."""

    weights: Traced
    is_replicate: bool

    def estimable(self, regressors: Regressors, point: Point, undetermined: np.ndarray | None, coef: Traced) -> Traced:
        """`coef`, if the `undetermined` rows have no weight here; NaN in replicates where they have."""
        if undetermined is None:
            return coef
        weights = raw(self.weights)
        failed = np.vecdot(weights, undetermined) > 1e-8 * weights.sum(axis=1)
        if self.is_replicate:
            return np.where(failed[:, None], np.nan, coef)
        if failed.any():
            where = (
                regressors.exposure.describe(point) if isinstance(point, int) else getattr(point, "text", "other doses")
            )
            raise PsformulaError(
                f"The outcome model cannot predict {counted(int((undetermined * weights > 0).sum()))} at {where}.",
                f"The data does not determine {listing(regressors.redundant, 4, quote=False) or 'all its terms'}.",
                "Write an outcome formula with fewer interactions, or merge rare categories.",
            )
        return coef


@dataclass(frozen=True)
class FittedRegression:
    regressors: Regressors | None
    family: Family
    fit: Fit
    standard: ExtraColumns
    offset: Traced
    population: Population

    def index(self, point: Point | None = None, extras: Sequence[Traced] = ()) -> Traced:
        """The linear predictor, less the offset, at `point` or at the observed exposure."""
        coef, standard = self.fit.coef, self.standard
        if self.regressors is None or point is None:
            index = linear_predictor(self.regressors.observed if self.regressors else None, coef, extras, standard)
            return index if point is not None or self.fit.own_pull is None else index + self.fit.own_pull
        design, undetermined = self.regressors.at(point), self.regressors.undetermined(point)
        if self.fit.free is not None:
            free = np.abs(linear_predictor(design, self.fit.free, extras, standard)) > 1e-4
            undetermined = free if undetermined is None else free | undetermined
        coef = self.population.estimable(self.regressors, point, undetermined, coef)
        return linear_predictor(design, coef, extras, standard)

    def predict(self, point: Point | None = None, extras: Sequence[Traced] = ()) -> Traced:
        index = self.index(point, extras)
        return self.family.mean(index if self.offset is None else index + self.offset)

    def marginal(self, dose: float) -> Traced:
        """The one prediction of a model that has no covariates, of shape (R,)."""
        assert self.regressors is not None
        return self.family.mean(self.fit.coef @ self.regressors.row_at(dose))
