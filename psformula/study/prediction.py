"""Predictions of a fitted regression, made only where the data determine them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from psformula.errors import PsformulaError, counted, listing
from psformula.models.autodiff import Traced, raw
from psformula.models.design import Operator
from psformula.models.families import Family
from psformula.models.fitting import Fit
from psformula.models.glm import ExtraColumns, linear_predictor
from psformula.study.regressors import Point, Regressors, Shift

if TYPE_CHECKING:
    from psformula.study.stage import Stage


def leading_terms(regressors: Regressors, drift: np.ndarray) -> list[str]:
    """The columns whose coefficients run to infinity, the fastest first."""
    speed = np.abs(drift.reshape(-1, regressors.observed.width) @ regressors.transform.T).max(axis=0)
    speed *= regressors.sizes * [bool(column.parts) for column in regressors.columns]
    return [regressors.columns[k].name for k in np.argsort(-speed) if speed[k] > 1e-3 * speed.max()]


@dataclass(frozen=True)
class FittedRegression:
    """A fitted GLM of a stage."""

    stage: "Stage"
    regressors: Regressors | None
    family: Family
    fit: Fit
    standard: ExtraColumns
    offset: Traced
    #: For a rate, the like model of person-time. Predictions are then of events: the rate times that time.
    time: "FittedRegression | None" = None

    def index(self, point: Point | None = None, extras: Sequence[Traced] = ()) -> Traced:
        """The linear predictor, less the offset, at `point` or at the observed exposure."""
        design: Operator | None = None
        if self.regressors is not None:
            design = self.regressors.observed if point is None else self.regressors.at(point)
        extras, coef = self.standard.of(extras), self.fit.coef
        if point is not None and self.regressors is not None:
            undetermined = self.regressors.undetermined(point)
            if self.fit.free is not None:
                free = np.abs(linear_predictor(design, self.fit.free, extras)) > 1e-4
                undetermined = free if undetermined is None else free | undetermined
            coef = require_estimable(self.stage, self.regressors, point, undetermined, coef)
        return linear_predictor(design, coef, extras)

    def predict(self, point: Point | None = None, extras: Sequence[Traced] = ()) -> Traced:
        index = self.index(point, extras)
        if self.time is not None:
            return self.family.mean(index) * self.time.predict(point, extras)
        return self.family.mean(index if self.offset is None else index + self.offset)

    def standardised(self) -> list[Traced]:
        """The mean prediction over the target population, at each point."""
        return [self.stage.average(self.predict(point)) for point in self.stage.question.points]


def require_estimable(
    stage: "Stage", regressors: Regressors, point: Point, undetermined: np.ndarray | None, coef: Traced
) -> Traced:
    """`coef`, if the `undetermined` rows have no weight in the target; NaN in replicates where they have."""
    if undetermined is None:
        return coef
    target = raw(stage.target)
    failed = np.vecdot(target, undetermined) > 1e-8 * target.sum(axis=1)
    if stage.kind != "full":
        return np.where(failed[:, None], np.nan, coef)
    if failed.any():
        exposure = stage.study.exposure
        where = "other doses" if isinstance(point, Shift | float) else exposure.describe(point)
        raise PsformulaError(
            f"The outcome model cannot predict {counted(int((undetermined * target > 0).sum()))} at {where}.",
            f"The data does not determine {listing(regressors.redundant, 4, quote=False)}.",
            "Write an outcome formula with fewer interactions, or merge rare categories.",
        )
    return coef
