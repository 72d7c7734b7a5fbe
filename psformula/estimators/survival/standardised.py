"""Standardising a Cox model of the outcome: its predictions for each person, averaged over a population."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from psformula.estimators.regression import Regression
from psformula.estimators.survival.grid import Grid
from psformula.numerics.autodiff import Traced, concatenate, exp, gather, mean, raw, row_by_row, total
from psformula.numerics.risk_sets import RiskSets
from psformula.study.nuisance import SuppliedScore
from psformula.study.stage import Stage
from psformula.study.survival.hazards import Baseline
from psformula.study.survival.outcome import TimeToEvent
from psformula.study.survival.steps import Steps


class CoxStandardisation(Regression):
    support = replace(Regression.support, outcomes=(TimeToEvent,))

    def left_out_of_the_default(self, stage: Stage) -> str | None:
        if stage.outcome.has_delayed_entry and not stage.outcome.models.covariates:
            return "it has no covariates to adjust for" if isinstance(stage.study.score_model, SuppliedScore) else None
        if stage.outcome.has_averages or stage.outcome.has_delayed_entry:
            return None
        return "its hazard ratio is given on request"

    def means(self, stage: Stage) -> list[Traced]:
        outcome = stage.outcome
        if outcome.has_averages:
            return [outcome.from_loss(stage.average(predicted_loss(stage, level))) for level in outcome.points]
        return _standardised_hazards(stage, [stage.target] * len(outcome.points), stage.weights)


def over_own_arms(stage: Any, weights: Traced) -> list[Traced]:
    """What the Cox model predicts for each arm's own rows under `weights`, had they all been followed throughout."""
    codes = stage.study.exposure.codes
    return over_populations(stage, [weights * (codes == level) for level in stage.outcome.points], weights)


def over_populations(stage: Any, populations: Sequence[Traced], weights: Traced) -> list[Traced]:
    """The outcome's measure at each level, averaged with that level's weights among the `populations`.

    A hazard ratio is also an average over time, in which each time counts by the `weights` at risk then.
    """
    if not stage.outcome.has_averages:
        return _standardised_hazards(stage, populations, weights)
    losses = (mean(population, predicted_loss(stage, level)) for level, population in enumerate(populations))
    return list(map(stage.outcome.from_loss, losses))


def predicted_loss(stage: Any, level: int) -> Traced:
    """Each row's expected loss, had it the `level`: its risk, or the time that it loses by the horizon."""
    model, horizon = stage.hazards(), stage.outcome.time
    relative, hazard = model.relative_at(level), model.baseline(level)
    if stage.follow_up.competes:
        return _loss_among_competing(stage, level)
    if not stage.outcome.loses_time:
        return 1 - exp(-relative * hazard.at(np.array([horizon])))
    grid = Grid(horizon, stage.study.n, hazard.times)

    def time_lost(_: slice, relative: Traced, cumulative: Traced) -> Traced:
        return horizon - exp(-relative[:, None] * cumulative) @ grid.widths

    return row_by_row(time_lost, [relative], [grid.mean_over_time(hazard)])


def _loss_among_competing(stage: Any, level: int) -> Traced:
    """Σ loss(u) S(u-) (1 - exp(-a(u))), for the jumps a of a row's hazard, and its chance S of no event of any kind."""
    model, other = stage.hazards(), stage.hazards("competing event")
    hazard = model.baseline(level)
    grid = Grid(stage.outcome.time, stage.study.n, hazard.times)

    def loss(_: slice, relative: Traced, rival: Traced, own: Traced, competing: Traced, losses: Traced) -> Traced:
        free_of_the_event = exp(-relative[:, None] * own)
        return ((free_of_the_event[:, :-1] - free_of_the_event[:, 1:]) * exp(-rival[:, None] * competing)) @ losses

    by_bin = [
        hazard.at(np.append(-1, grid.knots)),
        grid.mean_over_jumps(other.baseline(level).before, hazard),
        grid.mean_over_jumps(stage.outcome.loss, hazard),
    ]
    return row_by_row(loss, [model.relative_at(level), other.relative_at(level)], by_bin)


def _standardised_hazards(stage: Any, populations: Sequence[Traced], weights: Traced) -> list[Traced]:
    """Each level's marginal hazard in its population, up to a shared factor (Daniel, Zhang and Farewell 2021).

    They simulate times from the standardised curves, and fit a Cox model of the arms to those. This fits it to the
    expected numbers of events instead. Only the times at which every arm has someone at risk count.
    """
    sets, arms = stage.event_sets, stage.study.exposure.arms
    in_arms = (weights * (stage.study.exposure.codes == level) for level in range(len(arms)))
    at_risk = [sets.at_risk(own) / total(own)[:, None] for own in in_arms]
    shared = np.all([raw(shares) > 1e-12 for shares in at_risk], axis=0)
    hazards = [_marginal_hazard(stage, level, population, shared) for level, population in enumerate(populations)]
    largest = 2 * np.max(list(map(raw, hazards)), axis=(0, 2))[:, None]  # Any factor will do that keeps them under 1.
    failing = [shares * hazard / largest for shares, hazard in zip(at_risk, hazards, strict=True)]
    staying = [shares - failed for shares, failed in zip(at_risk, failing, strict=True)]
    # At each time, each arm has one row that fails and one that does not, and they are at risk only then.
    times, rows_per_time = np.arange(len(sets.times)), 2 * len(arms)
    stop, fails = np.tile(times, rows_per_time), np.repeat([True, False], len(arms) * len(times))
    levels = np.tile(np.repeat(range(len(arms)), len(times)), 2)
    return stage.arm_hazards(levels, RiskSets(stop - 1, stop, fails), concatenate(failing + staying, axis=1), False)


def _marginal_hazard(stage: Any, level: int, population: Traced, counted: np.ndarray) -> Traced:
    """At each time of an event: the baseline's jump, times the mean relative hazard of those expected to be left."""
    times = stage.event_sets.times
    steps = Steps(times, times)
    models = [stage.hazards(), *([stage.hazards("competing event")] if stage.follow_up.competes else [])]

    def where_counted(cumulative: Callable[[np.ndarray], Traced]) -> Baseline:
        reached = cumulative(np.append(-1, times))
        return Baseline.of(times, (reached[:, 1:] - reached[:, :-1]) * counted)

    def mean_relative(_: slice, *values: Traced) -> Traced:
        cumulatives, relatives = values[: len(models)], values[len(models) : -1]
        hazard = reduce(
            add, (so_far[:, None] * relative for so_far, relative in zip(cumulatives, relatives, strict=True))
        )
        left = exp(raw(hazard).min(axis=1, keepdims=True) - hazard)
        return (left @ (values[-1] * relatives[0])) / (left @ values[-1] + 1e-300)

    own = where_counted(models[0].baseline(level).at)
    competing = [where_counted(model.baseline(level).before).reached[:, 1:] for model in models[1:]]
    midway = list(map(steps.means, [own.reached[:, 1:] - own.jumps / 2, *competing]))
    frailty = row_by_row(mean_relative, midway, [*(model.relative_at(level) for model in models), population])
    return own.jumps * gather(frailty, steps.of_events)
