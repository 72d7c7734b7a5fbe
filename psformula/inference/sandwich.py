"""Errors from derivatives: a row's influence is its weight times the estimate's derivative in that weight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.estimators.base import Asked, Conventional, Estimator, OwnInference, OwnVariance
from psformula.inference.contrasts import compare, plain_values, values_and_slopes
from psformula.inference.estimate import Estimate
from psformula.models.fitting import Fit
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, attach, gradient, trace
from psformula.numerics.stacks import written_out
from psformula.study.contrasts import Contrasts
from psformula.study.fitter import Fitter, Store
from psformula.study.stage import Stage

#: What to keep of one comparison's influence values.
Summary = Callable[[np.ndarray], Any]


def _influences(
    means: Sequence[Traced], slopes: np.ndarray, contrasts: Contrasts, by_unit: Any, covariance: np.ndarray
) -> Iterator[np.ndarray]:
    """Each comparison's, from those of its two means. It fills in their `covariance`; other pairs' is never needed."""
    base = contrasts.comparisons[0].reference
    of_base = None if base is None else by_unit(gradient(means[base]))[0]
    for slope, (point, *_) in zip(slopes, contrasts.comparisons, strict=True):
        own = by_unit(gradient(means[point]))[0]
        covariance[point, point] = own @ own
        if of_base is not None:
            covariance[base, base] = of_base @ of_base
            covariance[base, point] = covariance[point, base] = own @ of_base
        yield slope[point] * own + (0 if of_base is None else slope[base] * of_base)


def _from_derivatives(
    stage: Stage, kind: str, means: Sequence[Traced], by_unit: Any, of_means: bool, summaries: Sequence[Summary] = ()
) -> tuple[Estimate, list[np.ndarray]]:
    """`by_unit` takes a derivative to independent contributions. Only their `summaries` are kept."""
    contrasts, covariance = stage.outcome.contrasts, None
    compared = compare(means, contrasts)
    values, plain_means = plain_values(compared, means, contrasts.scale)
    # The E-value of a difference of risks or rates needs the means' covariance too.
    if of_means or (contrasts.scale == "difference" and stage.outcome.counts_events):
        covariance = np.zeros((len(means), len(means)))
        influences = _influences(means, values_and_slopes(plain_means, contrasts)[1], contrasts, by_unit, covariance)
    else:
        influences = (by_unit(gradient(value))[0] for value in compared)
    summaries = [np.linalg.norm, *summaries]
    kept = [[summary(influence) for summary in summaries] for influence in influences]
    errors, *others = map(np.array, zip(*kept, strict=True))
    return Estimate(kind, values, plain_means, errors, covariance=covariance), others


def sandwich(
    estimator: Estimator, stage: Stage, kind: str, of_means: bool, summary: Summary
) -> tuple[Estimate, np.ndarray]:
    """On a traced `stage`, with the covariance `of_means` if asked; and the `summary` of each comparison."""
    sampling = stage.study.sampling

    def by_unit(derivative: np.ndarray) -> np.ndarray:
        return sampling.by_unit(derivative * sampling.weights)

    summaries: list[Summary] = [summary, *[np.asarray] * sampling.clustered]
    estimate, kept = _from_derivatives(stage, kind, stage.estimate(estimator.means), by_unit, of_means, summaries)
    estimate.by_cluster = sampling.shared_with_other_subgroups(kept[-1])
    return estimate, kept[0]


class _ConventionalFitter(Fitter):
    """Its coefficients are functions of `noise`, standard normal errors, with their conventional covariance."""

    def __init__(self, store: Store, noise: Traced) -> None:
        self.store, self.noise, self.residual_df = store, noise, None

    def _linked(self, fit: Fit, equations: Any, inputs: Sequence[Traced]) -> Fit:
        width, dispersion = fit.coef.shape[1], 1.0
        spare = self.noise.shape[1] - width
        if equations.family.free_dispersion:
            self.residual_df, dispersion = spare, equations.pearson(fit.coef) / spare
        values, vectors = np.linalg.eigh(written_out(fit.inverse)[0] * dispersion)
        root = vectors * np.sqrt(np.abs(values))
        return replace(fit, coef=attach(fit.coef, (self.noise, lambda g: np.pad(g @ root, ((0, 0), (0, spare))))))


def conventional(estimator: Conventional, stage: Stage) -> Estimate:
    """A regression's textbook interval."""
    with trace(np.zeros((1, stage.study.n))) as noise:
        fitter = _ConventionalFitter(stage.outcome.store, noise)
        noisy = stage.under(stage.weights, fitter=fitter)
        estimate, _ = _from_derivatives(noisy, "naive", noisy.estimate(estimator.regression_means), np.asarray, False)
    estimate.df = fitter.residual_df
    return estimate


def own_estimate(estimator: OwnVariance, stage: Stage, asked: Asked) -> Estimate | None:
    """From the estimator's own covariance or draws, if it has any here."""

    def own(of: Stage) -> Any:
        return estimator.own_inference(of, asked)

    if (found := own(stage)) is None:
        return None
    linear, measure = stage.as_mean(lambda of: own(of).means, lambda: estimator.implied_weights(stage))  # type: ignore[attr-defined]
    estimate = from_own(stage, found) if measure is None else from_own(stage, own(linear), measure)
    if estimator.models_censoring(stage):
        estimate.notes.append(Note("interval", "Its error takes the model for `censoring` as known, and so errs wide."))
    return estimate


def from_own(stage: Stage, own: OwnInference, means: np.ndarray | None = None) -> Estimate:
    means, contrasts = own.means if means is None else means, stage.outcome.contrasts
    values, slopes = values_and_slopes(means, contrasts)
    estimate = Estimate(
        own.kind, values, means, np.full(len(values), np.nan), notes=list(own.notes), df=own.df, source=own.source
    )
    covariance = own.covariance if own.draws is None else np.atleast_2d(np.cov(own.draws.T))
    if covariance is None:
        return estimate
    variances = np.vecdot(slopes @ covariance, slopes)
    rounding = 1e-12 * np.abs(variances).max()  # A mean that cannot vary has a variance of 0, give or take this.
    if own.fallback is not None and not (variances >= -rounding).all():
        return from_own(stage, own.fallback, means)
    estimate.errors, estimate.covariance = np.sqrt(np.maximum(variances, 0)), covariance
    if own.draws is not None:
        estimate.use_draws(np.transpose(compare(list(own.draws.T), contrasts)))
    return estimate
