"""Censoring weights that change over follow-up (Robins and Finkelstein 2000), with no row for each person and time."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from psformula.formula.tree import EXPOSURE
from psformula.models.cox import baseline_jumps
from psformula.numerics.autodiff import Traced, concatenate, exp, gather, group_totals, raw, row_by_row
from psformula.study.survival.follow_up import FollowUp
from psformula.study.survival.hazards import Baseline, Hazards, inverse_survival
from psformula.study.survival.status import CENSORED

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


def _without_covariates(stage: Any, level: int) -> Baseline:
    """The hazard of dropout in one arm, or in all together if its model does not tell them apart."""
    by_arm = EXPOSURE in stage.outcome.models.of_censoring.formula.terms.inputs
    rows = stage.study.exposure.arms[level] if by_arm else slice(0, stage.study.n)
    sets, weights = stage.follow_up.dropout_sets(rows, stage.dropouts), stage.weights[:, rows]
    return Baseline.of(sets.times, baseline_jumps(sets, weights, 0 * raw(weights)))


def censoring_weights_at(stage: Any, level: int, dropout: list[Hazards], rows: np.ndarray, times: np.ndarray) -> Traced:
    """K(t | arm) / K(t | covariates), for some `rows` of one arm, each at its own time."""
    hazard = sum(gather(model.relative, rows) * model.baseline(level).before(times) for model in dropout)
    return inverse_survival(hazard) * exp(-_without_covariates(stage, level).before(times))


def weighted_for_dropout(
    stage: Any, level: int, weights: Traced, dropout: list[Hazards], steps: Steps
) -> tuple[FollowUp, Traced]:
    """One arm's follow-up in `steps`, with its `weights` multiplied by K(t | arm) / K(t | covariates).

    K is the chance of not having dropped out before t. Each row stands only for the step in which it leaves, with its
    weight as it leaves. All who outlast a step are alike to a curve, so one more row holds their total weight there.
    """
    arm, numbers = stage.study.exposure.arms[level], np.arange(len(steps.ends))
    own, without_covariates = stage.follow_up.take(arm), _without_covariates(stage, level)
    baselines = [steps.means(model.baseline(level).before(steps.event_times)) for model in dropout]
    relatives = [model.relative[:, arm] for model in dropout]
    last_step = np.searchsorted(steps.ends, own.stop)

    def outlasting(run: slice, *values: Traced) -> Traced:
        pairs = zip(values[: len(dropout)], values[len(dropout) : -1], strict=True)
        hazards = reduce(add, (baseline[:, None] * relative for baseline, relative in pairs))
        return (inverse_survival(hazards) * (last_step > numbers[run, None])) @ values[-1]

    passing = row_by_row(outlasting, baselines, [*relatives, weights[:, arm]])
    passing = passing * exp(-steps.means(without_covariates.before(steps.event_times)))

    leavers = np.flatnonzero(last_step < len(numbers))
    stop, rows = own.stop[leavers], arm.start + leavers
    leaving = gather(weights, rows) * censoring_weights_at(stage, level, dropout, rows, stop)
    in_steps = FollowUp(
        np.append(steps.starts[last_step[leavers]], steps.starts),
        np.append(stop, steps.ends),
        np.append(own.status[leavers], np.full(len(numbers), CENSORED)),
        own.competes,
    )
    return in_steps, concatenate([leaving, passing], axis=1)
