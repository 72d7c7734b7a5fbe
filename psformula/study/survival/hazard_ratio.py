"""The stage of a hazard ratio. An arm's weighted "mean" is its hazard in a Cox model of the arms alone."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.models.cox import Cox, baseline_jumps
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, concatenate, exp, gather, group_totals, log, raw, row_by_row
from psformula.numerics.basis import Block
from psformula.numerics.operators import Design
from psformula.numerics.risk_sets import RiskSets
from psformula.study.stage import Stage
from psformula.study.survival.hazards import Baseline, Hazards, inverse_survival
from psformula.study.survival.stage import SurvivalStage
from psformula.study.survival.status import EVENT

#: The normal deviate past which a trend in the hazard ratio is plain.
PLAIN_TREND = 3.0
#: What changes over follow-up, such as a censoring weight, is held constant within at most so many steps of time.
MOST_STEPS = 50


class Steps:
    """Stretches of follow-up, each of which holds some of the sorted, distinct `event_times`.

    A step ends at each of the `changes` that lies between two events. Past `MOST_STEPS`, they are thinned evenly.
    """

    def __init__(self, event_times: np.ndarray, changes: np.ndarray) -> None:
        last_events = np.unique(np.searchsorted(event_times, changes, "right")) - 1
        last_events = np.append(last_events[(last_events >= 0) & (last_events < len(event_times) - 1)], -1)
        if len(last_events) > MOST_STEPS:
            last_events = last_events[np.linspace(0, len(last_events), MOST_STEPS + 1).round().astype(int)[1:] - 1]
        self.event_times, self.ends = event_times, event_times[last_events]
        self.starts, self.of_events = np.append(-1, self.ends[:-1]), self.holding(event_times)

    def holding(self, times: np.ndarray) -> np.ndarray:
        """The step of each time. Those after the last event are in the last."""
        return np.searchsorted(self.ends[:-1], times)

    def means(self, at_events: Traced) -> Traced:
        """From values at each of the event times, of shape (R, times), their means in each step."""
        return group_totals(at_events, self.of_events, len(self.ends)) / np.bincount(self.of_events)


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
        """A Cox model whose weights change with time, by K(t | arm) / K(t | covariates) (Robins and Finkelstein 2000).

        K is the chance of not having dropped out before t. Each row stands in the model for the step in which it
        leaves. All who get through a step are alike to the model, so one row for each arm holds their total weight.
        """
        follow_up, arms, weights = self.follow_up, self.study.exposure.arms, self.restored(weights)
        steps = Steps(self.event_sets.times, follow_up.stop[self.dropouts])
        last_step = steps.holding(follow_up.stop)
        leaving, passing = zip(
            *(self._weights_by_step(level, weights, dropout, steps, last_step[arm]) for level, arm in enumerate(arms)),
            strict=True,
        )
        sets = RiskSets(
            np.append(steps.starts[last_step], np.tile(steps.starts, len(arms))),
            np.append(follow_up.stop, np.tile(steps.ends, len(arms))),
            np.append(follow_up.status == EVENT, np.zeros(len(arms) * len(steps.ends), dtype=bool)),
        )
        levels = np.append(self.study.exposure.codes, np.repeat(range(len(arms)), len(steps.ends)))
        return self.arm_hazards(levels, sets, concatenate([*leaving, *passing], axis=1))

    def _weights_by_step(
        self, level: int, weights: Traced, dropout: list[Hazards], steps: Steps, last_step: np.ndarray
    ) -> tuple[Traced, Traced]:
        """In one arm: each row's weight in its `last_step`, and for each step the total of those who outlast it."""
        arm, numbers = self.study.exposure.arms[level], np.arange(len(steps.ends))
        sets, case_weights = self.follow_up.dropout_sets(arm, self.dropouts), self.weights[:, arm]
        without_covariates = Baseline.of(sets.times, baseline_jumps(sets, case_weights, 0 * raw(case_weights)))
        stabiliser = exp(-steps.means(without_covariates.before(steps.event_times)))
        baselines = [steps.means(model.baseline(level).before(steps.event_times)) for model in dropout]
        relatives = [model.relative[:, arm] for model in dropout]

        def outlasting(run: slice, *values: Traced) -> Traced:
            pairs = zip(values[: len(dropout)], values[len(dropout) : -1], strict=True)
            hazards = reduce(add, (baseline[:, None] * relative for baseline, relative in pairs))
            return (inverse_survival(hazards) * (last_step > numbers[run, None])) @ values[-1]

        own = sum(
            relative * gather(baseline, last_step) for relative, baseline in zip(relatives, baselines, strict=True)
        )
        passing = row_by_row(outlasting, baselines, [*relatives, weights[:, arm]])
        return weights[:, arm] * inverse_survival(own) * gather(stabiliser, last_step), passing * stabiliser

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
