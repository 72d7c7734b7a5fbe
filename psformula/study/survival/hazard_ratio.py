"""The stage of a hazard ratio. An arm's weighted "mean" is its hazard in a Cox model of the arms alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.models.cox import Cox
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, concatenate, exp, log, raw
from psformula.numerics.basis import Block
from psformula.numerics.operators import Design
from psformula.numerics.risk_sets import RiskSets
from psformula.study.stage import Stage
from psformula.study.survival.hazards import Hazards
from psformula.study.survival.stage import SurvivalStage
from psformula.study.survival.status import EVENT
from psformula.study.survival.steps import Steps, weighted_for_dropout

#: The normal deviate past which a trend in the hazard ratio is plain.
PLAIN_TREND = 3.0


class HazardStage(SurvivalStage):
    @property
    def event_sets(self) -> RiskSets:
        """The risk sets of all arms together."""
        return self.follow_up.risk_sets(slice(0, self.study.n), "event")

    def _weighted_means(self, weights: Traced) -> list[Traced]:
        return self.arm_hazards(None, self.event_sets, self.restored(weights))

    def arm_hazards(
        self, levels: np.ndarray | None, sets: RiskSets, weights: Traced, efron: bool = True
    ) -> list[Traced]:
        """Each arm's hazard, up to a shared factor, from the study's rows or from any others with these `levels`."""
        arms = self.outcome.models.marginal
        at_levels = np.array(list(map(arms.row_at, range(len(self.study.exposure.arms)))))
        design = arms.observed if levels is None else Design([(Block(at_levels.T[:, levels]), np.eye(len(at_levels)))])
        fit = self.fitter().unstored(Cox(design, raw(weights), [(slice(0, design.n), sets)], efron), [weights])
        unbounded = np.zeros((len(fit.coef), 1), bool) if fit.drift is None else fit.drift.any(axis=1, keepdims=True)
        if self.kind == "full" and unbounded.any():
            raise PsformulaError(
                "The hazard ratio is 0 or infinite.",
                "Among the rows used, one arm has no events while another is at risk.",
                "Compare risks instead, by giving times=.",
            )
        coef = fit.coef + np.where(unbounded, np.nan, 0)
        return [exp(coef @ row) for row in at_levels]

    def censoring_weighted_means(self, weights: Traced, dropout: list[Hazards]) -> list[Traced]:
        """A Cox model whose weights change with time."""
        steps, levels = (
            Steps(self.event_sets.times, self.follow_up.stop[self.dropouts]),
            range(len(self.study.exposure.arms)),
        )
        arms, in_steps = zip(
            *(weighted_for_dropout(self, level, self.restored(weights), dropout, steps) for level in levels),
            strict=True,
        )
        sets = RiskSets(
            np.concatenate([arm.start for arm in arms]),
            np.concatenate([arm.stop for arm in arms]),
            np.concatenate([arm.status == EVENT for arm in arms]),
        )
        return self.arm_hazards(np.repeat(levels, [len(arm.stop) for arm in arms]), sets, concatenate(in_steps, axis=1))

    def as_mean(self, means: Any, weights: Callable[[], np.ndarray]) -> tuple[Stage, np.ndarray]:
        """For two arms, whose rows push the ratio's logarithm in opposite directions."""
        hazards, influences = self._influences(weights(), lambda means: log(means[1] / means[0]))
        return self._linear(influences * (hazards * [-1, 1])[self.study.exposure.codes]), hazards

    def notes_on(self, weights: np.ndarray, hazards: np.ndarray) -> list[Note]:
        """A score test for a trend in the ratio over the ranks of time (Grambsch and Therneau 1994), with weights."""
        codes, sets = self.study.exposure.codes, self.event_sets
        in_arm = np.equal.outer(range(len(hazards)), codes)
        at_risk = sets.at_risk(in_arm * weights * hazards[:, None])
        expected = np.nan_to_num(at_risk / at_risk.sum(axis=0))[:, sets.own_time]
        own, order = weights[sets.failing], np.cumsum(np.bincount(sets.own_time))[sets.own_time]
        information = own * expected * (1 - expected)
        centred = order - (information @ order / information.sum(axis=1))[:, None]
        terms = own * (in_arm[:, sets.failing] - expected) * centred
        if not (np.abs(terms.sum(axis=1)) > PLAIN_TREND * np.linalg.norm(terms, axis=1)).any():
            return []
        text = (
            "The hazards are plainly not proportional: the ratio changes with time, and this average of it depends on "
            "the length of follow-up. Report risks or restricted means, with times=."
        )
        return [Note("estimand", text)]
