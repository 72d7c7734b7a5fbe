"""AIPW for a censored time. It works with the loss: the risk, or the time lost by the horizon."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from psformula.estimators.base import Basis, Remarks
from psformula.estimators.doubly_robust import AIPW
from psformula.estimators.survival.grid import Grid
from psformula.estimators.survival.standardised import predicted_loss
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, exp, row_by_row, running_totals, total
from psformula.study.stage import Stage
from psformula.study.survival.hazards import inverse_survival
from psformula.study.survival.outcome import AT_A_HORIZON
from psformula.study.survival.status import EVENT


class CensoredAIPW(AIPW):
    support = replace(AIPW.support, outcomes=AT_A_HORIZON)

    def obstacle(self, stage: Stage) -> str | None:
        if obstacle := super().obstacle(stage):
            return obstacle
        if stage.outcome.follow_up.competes:
            return "it does not support competing risks"
        return "it does not support delayed entry" if stage.outcome.has_delayed_entry else None

    def left_out_of_the_default(self, stage: Stage) -> str | None:
        return None if stage.outcome.horizons else "its curve need not be monotone; name it, or give `times`"

    def basis(self, stage: Stage) -> str:
        usual = super().basis(stage)
        return Basis.EITHER_IF_CENSORED if usual == Basis.EITHER and stage.outcome.dropouts.any() else usual

    def models_censoring(self, stage: Stage) -> bool:
        return True

    def remarks(self, stage: Any) -> Remarks:
        text = (
            "The covariates leave some people no chance of being followed to the horizon, as a late year of entry "
            "does. So its model of censoring has none, and it relies on its outcome model if they bear on the risk."
        )
        return Remarks(
            (Note("estimand", text),) * (stage.outcome.formula.censoring is None and stage.has_unfollowable_rows)
        )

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
    events, censoring = stage.hazards(), stage.dropout_models()[0]
    hazard, leaving = events.baseline(level), censoring.baseline(level)
    stop, had_event = outcome.follow_up.stop[arm], outcome.follow_up.status[arm] == EVENT
    administrative = [stage.other_censoring(level)] if stage.has_other_censoring else []
    jumping = [leaving, *administrative, *[hazard] * outcome.loses_time]
    grid = Grid(outcome.time, len(stop), *(baseline.times for baseline in jumping))
    passed, within = grid.bins(stop), stop <= outcome.time
    last = len(grid.knots) - 1

    def completed(
        rows: slice,
        relative: Traced,
        leaving_relative: Traced,
        own_hazard: Traced,
        own_inverse: Traced,
        at_censorings: Traced,
        over_time: Traced,
        leaving_at_knots: Traced,
        at_horizon: Traced,
        *administrative_at_knots: Traced,
    ) -> Traced:
        bins, each = np.minimum(passed[rows], last), np.arange(len(relative))
        if outcome.loses_time:
            areas = exp(-relative[:, None] * over_time) * grid.widths
            later = running_totals(areas[:, ::-1])[:, ::-1] - areas
            remaining = outcome.time - grid.knots
            expected = remaining - later * inverse_survival(relative[:, None] * at_censorings)
            own_expected = remaining[bins] - later[each, bins] * inverse_survival(relative * own_hazard)
        else:
            expected = 1 - exp(relative[:, None] * (at_censorings - at_horizon))
            own_expected = 1 - exp(relative * (own_hazard - at_horizon))
        inverse = inverse_survival(reduce(add, administrative_at_knots, leaving_relative[:, None] * leaving_at_knots))
        whole_bins = total(expected * (np.arange(last + 1) < passed[rows, None]), inverse[:, 1:] - inverse[:, :-1])
        own_expected = own_expected * within[rows]
        last_bin = own_expected * (own_inverse - inverse[each, bins])
        seen = had_event[rows] * outcome.loss(stop[rows]) + ~had_event[rows] * own_expected
        return seen * own_inverse - whole_bins - last_bin

    until, edges, leaving_relative = (
        np.minimum(stop, outcome.time),
        np.append(-1, grid.knots),
        censoring.relative[:, arm],
    )
    own_leaving = leaving_relative * leaving.before(until) + sum(other.before(until) for other in administrative)
    by_row = [events.relative[:, arm], leaving_relative, hazard.at(until), inverse_survival(own_leaving)]
    shared = [
        grid.mean_over_jumps(hazard.at, leaving, *administrative),
        grid.mean_over_time(hazard),
        leaving.at(edges),
        hazard.at(grid.knots[-1:]),
        *(other.at(edges) for other in administrative),
    ]
    return row_by_row(completed, by_row, shared)
