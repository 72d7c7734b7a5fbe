"""The stage of an exposure at several times. Arrays are of all its rows, unless they are a visit's own."""

from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from psformula.errors import PsformulaError, counted
from psformula.formula.syntax import RightSide
from psformula.models.families import LOGIT
from psformula.numerics.autodiff import Traced, gather, group_totals, raw
from psformula.numerics.ranking import joint_codes
from psformula.study.histories.visits import regressors_at, visit
from psformula.study.prediction import FittedRegression
from psformula.study.scores import Score
from psformula.study.stage import NO_CHANCE, Stage, per_outcome, per_study

#: Past so many earlier exposures, stabilising looks only at the last of them and at their number.
MOST_REMEMBERED = 4


class HistoryScore(Score):
    linearisation = None

    def __init__(self, stage: "HistoryStage") -> None:
        self.weights, self._scores = stage.stabilised[-1], [own.score for own in stage.visits[:-1]]
        self._visits = [visit(stage, time) for time in stage.times]

    @property
    def coefficients(self) -> int:
        return max(score.coefficients for score in self._scores)

    @property
    def shown(self) -> np.ndarray:
        return np.concatenate([own.spread(s.shown, np.nan) for own, s in zip(self._visits, self._scores, strict=True)])


@per_outcome
def _outcome_of(stage: Stage, time: int) -> Any:
    """It holds a visit's fits."""
    return stage.outcome.with_values(visit(stage, time).own(stage.y), stage.outcome.family)


@per_study
def _pasts(stage: Stage, time: int) -> np.ndarray:
    """For a visit's rows, a code for their earlier exposures."""
    earlier = stage.study.exposure.paths[:time, visit(stage, time).rows].astype(np.intp)  # type: ignore[attr-defined]
    return (
        2 ** np.arange(time) @ earlier if time <= MOST_REMEMBERED else joint_codes([earlier[-1], earlier.sum(axis=0)])
    )


class HistoryStage(Stage):
    @property
    def history(self) -> Any:
        return self.study.exposure

    @property
    def times(self) -> range:
        return range(len(self.history.paths))

    @cached_property
    def visits(self) -> list[Stage]:
        """A stage for each time, and last for the rows that have the outcome, under these case weights."""
        stages = []
        for time in range(len(self.times) + 1):
            own = visit(self, time)
            stage = Stage(own.study, self.outcome and _outcome_of(self, time))
            if self is not self.full:
                weights = own.own(self.weights) * (stage.weights[0, 0] / self.full.weights[0, own.rows[0]])
                known, corrected = self.design_weights is not self.weights, self._leverage is not None
                stage = stage.under(weights, self.kind, score_known=known, corrected=corrected)  # type: ignore[arg-type]
            stages.append(stage)
        return stages

    @cached_property
    def score(self) -> HistoryScore:
        return HistoryScore(self)

    @cached_property
    def unstabilised(self) -> list[Traced]:
        """Through each time, 1 over the chance of the exposures that were had."""
        return list(accumulate((visit(self, time).spread(self.visits[time].balancing, 1) for time in self.times), mul))

    @cached_property
    def stabilised(self) -> list[Traced]:
        """Those, times the chance of each exposure given only the earlier ones."""

        def share(time: int) -> Traced:
            stage, pasts = self.visits[time], _pasts(self, time)
            cells, count = 2 * pasts + stage.study.exposure.codes, int(pasts.max()) + 1
            of_past = group_totals(stage.design_weights, pasts, count)
            shares = gather(group_totals(stage.design_weights, cells, 2 * count), cells)
            return visit(self, time).spread(shares / gather(of_past + (raw(of_past) == 0), pasts), 1)

        return list(map(mul, self.unstabilised, accumulate(map(share, self.times), mul)))

    @cached_property
    def retained(self) -> list[Traced]:
        """Through each time, 1 over the chance of staying until the next; 0 for those who did not."""
        return list(accumulate(map(self._retention_at, self.times), mul))

    def stays(self, time: int) -> np.ndarray:
        """For a visit's rows, 1 if they are present at the next."""
        return (self.history.attended[visit(self, time).rows] > time + 1)[None] * 1.0

    def _retention_at(self, time: int) -> Traced:
        stays, stage = self.stays(time), self.visits[time]
        if stays.all():
            return np.ones((1, 1))
        regressors = regressors_at(self, time, self.history.course.dropouts[time], "censoring")
        chance = stage.regress("censoring", regressors, stage.design_weights, y=stays, family=LOGIT).predict()
        if self.kind == "full" and (hopeless := int((raw(chance) < NO_CHANCE).sum())):
            raise PsformulaError(
                f"Some rows have no chance of staying after {self.history.course.names[time]}.",
                f"The model for `censoring` leaves {counted(hopeless)} with none like them who stayed.",
                "Merge rare categories in `censoring`, or leave those rows out.",
            )
        return visit(self, time).spread(stays / chance, 0)

    def followed(self, weights: Traced) -> Traced:
        return weights if self.outcome is None or self.outcome.seen is None else weights * self.retained[-1]

    def regression_at(
        self, time: int, key: Hashable, side: RightSide, y: Traced, factors: Traced = None
    ) -> FittedRegression:
        """Of `y` on some terms, among a visit's rows that stay, with case weights times `factors`."""
        own, stage = visit(self, time), self.visits[time]
        weights = stage.weights * (self.stays(time) if factors is None else own.own(factors))
        return stage.regress((key, time), regressors_at(self, time, side, "outcome"), weights, y=own.own(y))

    def coefficients(self, model: str) -> int:
        course = self.history.course
        side = course.regressions[-1] if model == "implied" else course.marginal
        return 0 if side is None else len(visit(self, len(self.times)).study.encoder.columns(side))
