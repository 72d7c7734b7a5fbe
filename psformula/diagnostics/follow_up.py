"""Marks for a time to event, where who is under observation depends on the risk in a way that an estimator ignores.

Each compares a weighted estimate with one that allows for it. The costly comparisons wait on a cheap test.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy

from psformula.diagnostics.screening import LEAST_OF_NEEDED, needed_size
from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator, ImpliesWeights
from psformula.estimators.survival.standardised import over_own_arms
from psformula.inference.estimate import Estimate
from psformula.inference.shift import BEYOND_CHANCE, MATERIAL, is_material, shift_beyond_chance
from psformula.models.scores import effective_size
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.stacks import ridge_solved
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage, per_outcome
from psformula.study.survival.status import CENSORED

#: Of more horizons than this, so many are checked, and a finding at one holds for all.
MOST_HORIZONS = 4
#: Censoring is not checked against a score with more columns: its Cox model would cost far more than the analysis.
MOST_COLUMNS = 200
#: The model of censoring is refitted in so many periods, to see whether its coefficients change with time.
PERIODS = 4

#: A horizon's stage, with each estimator's estimate there.
AtTime = tuple[Any, Mapping[str, Estimate]]


class Check(NamedTuple):
    """A reason to doubt the estimators that it `concerns`, and the estimate that would be right if it held."""

    concerns: Callable[[Estimator, Any], bool]
    is_suspected: Callable[[Any], bool]
    #: From a stage and the weights of an estimator, the means that allow for it.
    allowing: Callable[[Any, Traced], list[Traced]]
    text: str


def mark_follow_up(at_times: Sequence[AtTime], estimators: Mapping[str, Estimator]) -> None:
    """Add the marks, and the notes on what delayed entry assumes, to the estimates at each horizon."""
    stage = at_times[-1][0]
    if stage.outcome.has_delayed_entry:
        _annotate_entry(at_times, estimators)
    elif stage.outcome.formula.censoring is not None:
        _mark_extreme_censoring_weights(at_times, estimators)
    for check in _checks(stage):
        labels = [label for label, estimator in estimators.items() if check.concerns(estimator, stage)]
        concerned = {label: estimators[label] for label in labels}
        if len(at_times) <= MOST_HORIZONS:
            found = [_contradicted(check, at_time, concerned) for at_time in at_times]
        else:
            places = np.arange(1, MOST_HORIZONS + 1) * len(at_times) // (MOST_HORIZONS + 1)
            anywhere = {
                label for place in places.tolist() for label in _contradicted(check, at_times[place], concerned)
            }
            found = [anywhere] * len(at_times)
        for (_, estimates), marked in zip(at_times, found, strict=True):
            for label in marked:
                estimates[label].notes += [Note("mark", f"It cannot be trusted: {check.text}")]


def _checks(stage: Any) -> list[Check]:
    study, outcome = stage.study, stage.outcome
    if outcome.has_delayed_entry:
        text = (
            "with delayed entry, the people at risk in an arm are not like all who entered it, and this shifts the "
            "estimate. Report the Cox model, which allows for that: regression or, in a matched sample, "
            "matching_adjusted."
        )
        return [Check(_has_no_outcome_model, _has_covariates, over_own_arms, text)]
    unmodelled = (
        "who is censored depends on the covariates, and allowing for that shifts the estimate. Pass "
        f'censoring="~ {study.exposure.label}".'
    )
    mixed = (
        "the covariates' bearing on censoring changes with time, as when the end of the study is mixed with dropout, "
        'and allowing for that shifts the estimate. Name the dropouts, as in censoring="lost ~ ...".'
    )
    staggered = (
        "the covariates decide how long people can be followed, as a year of entry does, and they bear on the risk. No "
        'weight allows for that. Report the Cox model of the outcome: estimators="regression".'
    )
    by_the_outcome_formula = (
        "who is censored depends on covariates of the outcome model, and allowing for that shifts the estimate. Give "
        "them in `censoring` too, or report regression."
    )
    checks = [
        Check(_ignores_censoring, _has_dropout_to_weight_for, _allowing_for_dropout(1), unmodelled),
        Check(_ignores_censoring, _has_unfollowable_rows, over_own_arms, staggered),
        Check(_has_no_outcome_model, _dropout_follows_further_covariates, over_own_arms, by_the_outcome_formula),
    ]
    if outcome.formula.dropout is None:
        suspicion = Check(
            _relies_on_censoring_model, _censoring_changes_with_time, _allowing_for_dropout(PERIODS), mixed
        )
    else:
        suspicion = Check(_relies_on_censoring_model, _other_censoring_follows_covariates, over_own_arms, staggered)
    return [*checks, suspicion]


def _mark_extreme_censoring_weights(at_times: Sequence[AtTime], estimators: Mapping[str, Estimator]) -> None:
    """Mark those that divide by a chance of staying, where it is next to 0."""
    for stage, estimates in at_times:
        dividing = [k for k, e in estimators.items() if e.models_censoring(stage) and not estimates[k].has_failed]
        if dividing and (reason := _extreme_weights(stage)):
            for label in dividing:
                estimates[label].notes.append(
                    Note("mark", f"It cannot be trusted: under the model for `censoring`, {reason}")
                )


def _extreme_weights(stage: Any) -> str | None:
    if stage.has_unfollowable_rows:
        return (
            "some people have no chance of being followed long enough, so nobody stands in for them. If a column such "
            "as the year of entry sets the end of follow-up, leave it out of `censoring`, or name the dropouts, as in "
            'censoring="lost ~ ...". Or give earlier `times`.'
        )
    weights, exposure = stage.full.censoring_weights, stage.study.exposure
    for level, arm in enumerate(exposure.arms):
        if effective_size(weights[arm]) < LEAST_OF_NEEDED * needed_size(exposure.counts[level]):
            return (
                f"one row has {weights[arm].max() / weights[arm].sum():.0%} of the weight where "
                f"{exposure.describe(level)}. Look for an outlier in weights(), or give earlier `times`."
            )
    return None


def _contradicted(check: Check, at_time: AtTime, estimators: Mapping[str, Any]) -> set[str]:
    """The labels to mark. Estimators of one estimand share a bias, which the most precise of them shows best."""
    stage, estimates = at_time
    usable = [label for label in estimators if np.isfinite(estimates[label].errors).all()]
    shifts: dict[str, np.ndarray] = {}
    with suppress(PsformulaError):  # A model that cannot be fitted shows nothing.
        for label in sorted(usable, key=lambda label: estimates[label].errors.sum()):
            if estimates[label].estimand not in shifts and (shifts or check.is_suspected(stage)):
                weights = stage.weights * estimators[label].implied_weights(stage)
                means = stage.arm_means(weights), check.allowing(stage, weights)
                shifts[estimates[label].estimand] = shift_beyond_chance(stage, *means)
            elif not shifts:
                break
    found = ((label, estimates[label]) for label in usable if estimates[label].estimand in shifts)
    return {label for label, estimate in found if is_material(shifts[estimate.estimand], estimate)}


def _allowing_for_dropout(periods: int) -> Callable[[Any, Traced], list[Traced]]:
    return lambda stage, weights: stage.censoring_weighted_means(weights, stage.dropout_models(periods))


def _has_no_outcome_model(estimator: Estimator, _: Stage) -> bool:
    return isinstance(estimator, ImpliesWeights) and not estimator.support.reads_covariates


def _has_covariates(stage: Stage) -> bool:
    return stage.outcome.models.adds_covariates or not stage.outcome.models.is_bare


def _models_outcome_on(estimator: Estimator, stage: Stage, columns: Sequence[str]) -> bool:
    """Whether its outcome model holds all these columns, so that censoring may depend on them."""
    return estimator.support.reads_covariates and set(columns) <= set(stage.outcome.models.covariates)


def _ignores_censoring(estimator: Estimator, stage: Stage) -> bool:
    is_unmodelled = isinstance(estimator, ImpliesWeights) and not estimator.models_censoring(stage)
    return is_unmodelled and not _models_outcome_on(estimator, stage, stage.study.terms.inputs)


def _relies_on_censoring_model(estimator: Estimator, stage: Stage) -> bool:
    is_modelled = stage.outcome.formula.censoring is not None and isinstance(estimator, ImpliesWeights)
    return is_modelled and not _models_outcome_on(estimator, stage, stage.outcome.models.of_censoring.covariates)


def _has_dropout_to_weight_for(stage: Any) -> bool:
    return _censoring_follows_covariates(stage, stage.outcome.last_time) and not stage.has_unfollowable_rows


def _has_unfollowable_rows(stage: Any) -> bool:
    return _censoring_follows_covariates(stage, stage.outcome.last_time) and stage.has_unfollowable_rows


def _dropout_follows_further_covariates(stage: Any) -> bool:
    """Those of the outcome model that the model of censoring lacks, given those that it has."""
    models, is_modelled = stage.outcome.models, stage.outcome.formula.censoring is not None
    if set(models.covariates) <= set(models.of_censoring.covariates):
        return False
    relative = stage.full.dropout_models()[0].relative if is_modelled else np.ones((1, stage.study.n))
    return _follows(stage, stage.outcome.dropouts, models.implied, relative)


def _other_censoring_follows_covariates(stage: Any) -> bool:
    follow_up = stage.follow_up
    others = (follow_up.status == CENSORED) & (follow_up.stop < stage.outcome.last_time) & ~stage.outcome.dropouts
    return _follows(stage, others, stage.study.propensity)


@per_outcome
def _censoring_follows_covariates(stage: Any, last_time: float) -> bool:
    """The result is kept for each `last_time`, which is the stage's own."""
    return _follows(stage, stage.outcome.dropouts, stage.study.propensity)


def _follows(stage: Any, censored: np.ndarray, terms: Regressors, relative: np.ndarray | None = None) -> bool:
    """A score test, in each arm, of some `terms` in a Cox model of being among the `censored`. It needs no fit.

    `relative` are the rows' hazards under a model that is already fitted.
    """
    study, statistic, df = stage.study, 0.0, 0
    if not censored.any() or not 1 < terms.observed.width <= MOST_COLUMNS:
        return False
    for level, arm in enumerate(study.exposure.arms):
        sets, weights = stage.follow_up.dropout_sets(arm, censored), study.sampling.weights[:, arm]
        own = 1 if relative is None else relative[:, arm]
        hazards = sets.failed(weights) / np.maximum(sets.at_risk(weights * own), 1e-300)
        expected, columns = own * sets.while_at_risk(hazards), terms.in_arm(level)
        score, variance = (
            columns.transposed_times(weights * (censored[arm] - expected)),
            columns.gram(weights**2 * expected),
        )
        if censored[arm].any():
            statistic += float(np.vdot(score, ridge_solved(variance, score, 1e-9)))
            df += int(np.linalg.matrix_rank(variance[0], hermitian=True)) - 1
    return bool(scipy.special.chdtrc(df, statistic) < 2 * scipy.special.ndtr(-BEYOND_CHANCE))


def _censoring_changes_with_time(stage: Any) -> bool:
    """Whether the Schoenfeld residuals of the censoring model's linear predictor stray from 0 in some period."""
    if stage.has_unfollowable_rows:
        return False
    model, periods = stage.full.dropout_models()[0], stage.dropout_periods(PERIODS)
    totals, squares = np.zeros((2, PERIODS))
    for rows, sets in model.strata:
        weights, index = stage.full.weights[:, rows], model.index[:, rows]
        means = sets.at_risk(weights * np.exp(index) * index) / sets.at_risk(weights * np.exp(index))
        residuals = weights[0, sets.failing] * (index[0, sets.failing] - means[0, sets.own_time])
        totals += np.bincount(periods[rows][sets.failing], residuals, PERIODS)
        squares += np.bincount(periods[rows][sets.failing], residuals**2, PERIODS)
    return bool((np.abs(totals) > BEYOND_CHANCE * np.sqrt(squares)).any())


def _annotate_entry(at_times: Sequence[AtTime], estimators: Mapping[str, Estimator]) -> None:
    """Say what each estimator assumes, and mark the risks of an arm that is empty while others have events."""
    assumption = Note(
        "estimand",
        "With delayed entry it assumes that, within each arm, neither entering nor its time is related to the risk. "
        "Weights do not bring that about.",
    )
    of_a_model = Note(
        "estimand",
        "With delayed entry it describes people like those who entered, followed from the start. It assumes that, "
        "given the outcome model's covariates, when someone entered says nothing of their risk.",
    )
    for stage, estimates in at_times:
        missed, text = _risk_while_unobserved(stage) if stage.outcome.has_averages else (0.0, "")
        for label, estimate in estimates.items():
            estimator = estimators[label]
            estimate.notes += [assumption] * (_has_no_outcome_model(estimator, stage) and not estimate.has_failed)
            estimate.notes += [of_a_model] * (estimator.support.reads_covariates and not estimate.has_failed)
            shares_a_baseline = estimator.support.reads_covariates and not stage.outcome.models.is_bare
            if estimator.support.adjusts and not shares_a_baseline and _outweighs(missed, estimate, stage):
                estimate.notes.append(Note("mark", text))


def _outweighs(loss: float, estimate: Estimate, stage: Stage) -> bool:
    """Whether so much more `loss` in one arm would shift the estimate materially."""
    if estimate.has_failed:
        return False
    is_ratio = stage.outcome.contrasts.scale not in (None, "difference")
    return bool((loss / (estimate.means.mean() if is_ratio else 1) > MATERIAL * estimate.errors).any())


def _start_later(reason: str) -> str:
    return (
        f"It cannot be trusted: {reason}. Start the clock later: keep those followed past such a time t, and write "
        "Surv(pmax(start, t), stop, status)."
    )


def _risk_while_unobserved(stage: Any) -> tuple[float, str]:
    """The most that an arm's loss would rise, had it the others' hazard while it is empty; and that in words."""
    study, outcome, found = stage.study, stage.outcome, [(0.0, "")]
    everyone, weights = slice(0, study.n), study.sampling.weights
    sets, (times, rises) = (
        stage.follow_up.risk_sets(everyone, "any event"),
        stage.follow_up.incidence(everyone, weights),
    )
    to_lose = raw(outcome.loss(times)) * (1 - rises[0] @ (times <= outcome.time))
    for level in range(len(study.exposure.arms)):
        arm = study.exposure.describe(level)
        own = stage.follow_up.risk_sets(study.exposure.arms[level], "any event")
        all_fail = own.times[own.hazards(np.ones((1, study.exposure.counts[level])))[0] > 1 - 1e-9]
        if len(all_fail) and all_fail[0] <= min(outcome.time, stage.follow_up.start[study.exposure.arms[level]].max()):
            reason = f"all with {arm} who had entered by {all_fail[0]:g} had an event, so that arm's curve ends there"
            found.append((np.inf, _start_later(reason)))
        empty = (sets.at_risk(1.0 * (study.exposure.codes == level)[None])[0] < 0.5) & (times <= outcome.time)
        if empty.any():
            text = _start_later(
                f"nobody with {arm} is at risk at some times up to {times[empty][-1]:g}, when others have events, so "
                "that arm's risk is too low"
            )
            found.append((float((sets.hazards(weights)[0] * to_lose)[empty].sum()), text))
    return max(found)
