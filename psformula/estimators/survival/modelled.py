"""Estimators with a Cox model of the outcome. Each works with the loss: the risk, or the time lost by the horizon."""

from dataclasses import replace
from typing import Any

import numpy as np

from psformula.estimators.base import Estimator
from psformula.estimators.doubly_robust import AIPW
from psformula.estimators.regression import Regression
from psformula.estimators.survival.grid import Grid
from psformula.numerics.autodiff import Traced, clip, exp, row_by_row, running_totals, total
from psformula.study.stage import Stage
from psformula.study.survival.follow_up import EVENT
from psformula.study.survival.outcome import AT_A_HORIZON

#: Cumulative hazards stop here before they are exponentiated: no row at risk comes near it.
LARGEST_HAZARD = 300.0


class WithCoxModel(Estimator):
    def obstacle(self, stage: Stage) -> str | None:
        if obstacle := super().obstacle(stage):
            return obstacle
        if stage.outcome.follow_up.competes:
            return "it does not support competing risks"
        return None if stage.outcome.follow_up.start is None else "it does not support delayed entry"


def predicted_loss(stage: Any, level: int) -> Traced:
    """Each row's expected loss, had it the `level`."""
    model, horizon = stage.hazards("event"), stage.outcome.time
    relative, hazard = model.relative_at(level), model.baseline(level)
    if not stage.outcome.loses_time:
        return 1 - exp(-relative * hazard.at(np.array([horizon])))
    grid = Grid(horizon, stage.study.n, hazard.times)

    def time_lost(_: slice, relative: Traced, cumulative: Traced) -> Traced:
        return horizon - exp(-relative[:, None] * cumulative) @ grid.widths

    return row_by_row(time_lost, [relative], [grid.mean_over_time(hazard)])


class CoxStandardisation(WithCoxModel, Regression):
    support = replace(Regression.support, outcomes=AT_A_HORIZON)

    def means(self, stage: Stage) -> list[Traced]:
        return [stage.outcome.from_loss(stage.average(predicted_loss(stage, z))) for z in stage.outcome.points]


class CensoredAIPW(WithCoxModel, AIPW):
    support = replace(AIPW.support, outcomes=AT_A_HORIZON)

    def left_out_of_the_default(self, stage: Stage) -> str | None:
        return None if stage.outcome.horizons else "its curve need not be monotone; name it, or give `times`"

    def models_censoring(self, stage: Stage) -> bool:
        return True

    def means(self, stage: Stage) -> list[Traced]:
        means, weights = [], stage.restored(stage.balanced_weights)
        for level, arm in enumerate(stage.study.exposure.arms):
            predicted = predicted_loss(stage, level)
            correction = total(weights[:, arm], _completed_loss(stage, level) - predicted[:, arm]) / total(stage.target)
            means.append(stage.outcome.from_loss(stage.average(predicted) + correction))
        return means


def _completed_loss(stage: Any, level: int) -> Traced:
    """For an arm's rows, a loss that is unbiased if the outcome's model or the censoring model is right.

    With G the chance of staying uncensored, and Q(s) the expected loss of a row that is event-free at s, it is
    (the loss, or Q(T) if censored) / G(T-) - Σ Q(s) (1/G(s) - 1/G(s-)), summed over s before the row's time T.
    """
    outcome, arm = stage.outcome, stage.study.exposure.arms[level]
    events, censoring = stage.hazards("event"), stage.hazards("censoring")
    hazard, leaving = events.baseline(level), censoring.baseline(level)
    stop, had_event = outcome.follow_up.stop[arm], outcome.follow_up.status[arm] == EVENT
    grid = Grid(outcome.time, len(stop), leaving.times, *[hazard.times] * outcome.loses_time)
    passed, within = grid.bins(stop), stop <= outcome.time
    last = len(grid.knots) - 1

    def completed(
        rows: slice,
        relative: Traced,
        leaving_relative: Traced,
        own_hazard: Traced,
        own_leaving: Traced,
        at_censorings: Traced,
        over_time: Traced,
        leaving_at_knots: Traced,
        at_horizon: Traced,
    ) -> Traced:
        bins, each = np.minimum(passed[rows], last), np.arange(len(relative))
        if outcome.loses_time:
            areas = exp(-relative[:, None] * over_time) * grid.widths
            later = running_totals(areas[:, ::-1])[:, ::-1] - areas
            remaining = outcome.time - grid.knots
            expected = remaining - later * _grown(relative[:, None] * at_censorings)
            own_expected = remaining[bins] - later[each, bins] * _grown(relative * own_hazard)
        else:
            expected = 1 - exp(relative[:, None] * (at_censorings - at_horizon))
            own_expected = 1 - exp(relative * (own_hazard - at_horizon))
        inverse = _grown(leaving_relative[:, None] * leaving_at_knots)
        whole_bins = total(expected * (np.arange(last + 1) < passed[rows, None]), inverse[:, 1:] - inverse[:, :-1])
        own_inverse, own_expected = _grown(leaving_relative * own_leaving), own_expected * within[rows]
        last_bin = own_expected * (own_inverse - inverse[each, bins])
        seen = had_event[rows] * outcome.loss(stop[rows]) + ~had_event[rows] * own_expected
        return seen * own_inverse - whole_bins - last_bin

    until = np.minimum(stop, outcome.time)
    by_row = [events.relative[:, arm], censoring.relative[:, arm], hazard.at(until), leaving.before(until)]
    shared = [grid.mean_over_jumps(hazard, leaving), grid.mean_over_time(hazard), leaving.at(np.append(-1, grid.knots))]
    return row_by_row(completed, by_row, [*shared, hazard.at(grid.knots[-1:])])


def _grown(hazard: Traced) -> Traced:
    return exp(clip(hazard, 0, LARGEST_HAZARD))
