"""Every estimator's estimate and error on one stage, by the kind of inference that is asked for and valid."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError
from psformula.estimators.base import BOOTSTRAPS, Asked, Conventional, Estimator, Matcher, OwnVariance
from psformula.inference.automatic import Automatic
from psformula.inference.estimate import Estimate
from psformula.inference.matched import in_matched_sample
from psformula.inference.resampling import Replicates
from psformula.inference.sandwich import conventional, own_estimate, sandwich
from psformula.inference.widening import widen
from psformula.notes import Note
from psformula.study.request import Request
from psformula.study.stage import Stage

RESAMPLING = ("jackknife", *BOOTSTRAPS)


def estimate_all(
    stage: Stage, estimators: Mapping[str, Estimator], request: Request, named: bool
) -> list[dict[str, Estimate]]:
    """At each of the `stage`'s times. Its case weights are traced.

    The failure of a `named` estimator is an error, but in a subgroup. So is that of a learner.
    """
    stages, comparisons = stage.at_each_time(), len(stage.outcome.contrasts.comparisons)
    if request.inference in BOOTSTRAPS:
        limits.DRAWS.check(request.draw_count * len(estimators) * comparisons * len(stages))
    replicates = cache(lambda kind: Replicates.of(stage.full, kind, request.draw_count, request.seed))
    tables = [_at_one_time(own, estimators, request, named, replicates) for own in stages]
    for kind in RESAMPLING:
        waiting = [
            (time, label)
            for time, table in enumerate(tables)
            for label, e in table.items()
            if e.kind == kind and e.draws is None
        ]
        if labels := list(dict.fromkeys(label for _, label in waiting)):
            draws = replicates(kind).draws([estimators[label] for label in labels], request.n_jobs)
            for time, label in waiting:
                replicates(kind).finish(tables[time][label], draws[time, labels.index(label)])
    for own, table in zip(stages, tables, strict=True):
        for estimate in table.values():
            _withhold_where_alone(own, estimate)
    return tables


def _at_one_time(
    stage: Stage,
    estimators: Mapping[str, Estimator],
    request: Request,
    named: bool,
    replicates: Callable[[str], Replicates],
) -> dict[str, Estimate]:
    estimates, automatic = {}, Automatic(stage)
    for label, estimator in estimators.items():
        try:
            estimates[label] = _estimate(stage, estimator, request, automatic, replicates)
        except PsformulaError as error:
            is_learned = stage.study.learning is not None and estimator.support.learners
            if (named and request.by is None) or is_learned or isinstance(error, limits.PastLimit):
                raise
            comparisons = len(stage.outcome.contrasts.comparisons)
            estimates[label] = Estimate.failed(stage.study.target.name, comparisons, error, warn=named)
    if request.inference == "auto":
        widen(stage, [(estimators[label], estimate) for label, estimate in estimates.items()])
        for label, estimate in estimates.items():
            automatic.use_mover(estimators[label], estimate)
    return estimates


def _withhold_where_alone(stage: Stage, estimate: Estimate) -> None:
    """An arm that is one row or one cluster shows nothing of its own variance."""
    study, comparisons = stage.study, stage.outcome.contrasts.comparisons
    for level in study.levels_of_one_unit if not estimate.has_failed else ():
        estimate.errors = np.where([level in comparison[:2] for comparison in comparisons], np.nan, estimate.errors)
        unit = "cluster" if study.sampling.clustered else "row"
        text = (
            f"No interval for {study.exposure.describe(level)}: only one {unit} has it, so its effect cannot be told "
            f"from what is peculiar to that {unit}."
        )
        estimate.notes.append(Note("interval", text, warn=True))


def _estimate(
    stage: Stage, estimator: Estimator, request: Request, automatic: Automatic, replicates: Callable[[str], Replicates]
) -> Estimate:
    auto = request.inference == "auto"
    asked = "sandwich" if auto else request.inference
    valid = (asked if asked != "naive" else "sandwich") in estimator.support.inference
    kind, estimate = asked if valid else estimator.support.inference[0], None
    survey_df = automatic.survey_df if auto else stage.study.sampling.df
    if isinstance(estimator, OwnVariance):
        thin = request.inference not in ("sandwich", "naive") and automatic.is_thin(estimator)
        estimate = own_estimate(
            estimator, stage.full, Asked(kind, request.draw_count, request.seed, thin, not stage.outcome.is_plain)
        )
    elif (
        isinstance(estimator, Conventional)
        and kind == "naive"
        and stage.study.sampling.is_simple
        and stage.outcome.is_plain
        and stage.study.exposure.groups is stage.study.exposure.arms
    ):
        estimate = conventional(estimator, stage.full)
    if estimate is None and isinstance(estimator, Matcher) and estimator.holds_its_weights(stage):
        thin = auto and automatic.is_thin(estimator)
        estimate = in_matched_sample(estimator, stage, thin)
        estimate.df = survey_df or (automatic.design_df(estimator) if thin else None)
    if estimate is None:
        thin = auto and kind == "sandwich" and automatic.is_thin(estimator)
        kind, traced = ("bell_mccaffrey", automatic.corrected) if thin else (kind, stage)
        summary: Any = replicates(kind).by_group if kind == "jackknife" else len
        estimate, kept = sandwich(estimator, traced, kind, auto and automatic.lacks_events(estimator), summary)
        estimate.draws_to_first_order = estimate.values - kept.T if kind == "jackknife" else None
        estimate.df = survey_df or (automatic.design_df(estimator) if thin else None)
        if kind not in RESAMPLING and not np.isfinite(estimate.errors).all():
            estimate.notes.append(Note("interval", "No interval: the variance is not finite."))
    remarks = estimator.remarks(stage)
    estimate.estimand, estimate.notes = remarks.estimand or stage.study.target.name, [*remarks.notes, *estimate.notes]
    estimate.rows, estimate.basis = estimator.rows_used(stage), remarks.basis or estimator.basis(stage)
    if not valid and not auto and estimate.kind != "none":
        name = asked.replace("_", " ").replace("bayesian", "Bayesian").replace("naive", "naive interval")
        estimate.notes.append(
            Note("interval", f"The {name} is not valid for this estimator, which keeps its own error.")
        )
    return estimate
