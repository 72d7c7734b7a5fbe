"""Errors from derivatives: a row's influence is its weight times the estimate's derivative in that weight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.estimators.base import Asked, Conventional, Estimator, OwnInference, OwnVariance
from psformula.inference.contrasts import compare, plain_values, values_and_slopes
from psformula.inference.estimate import Estimate
from psformula.models.fitting import Fit
from psformula.numerics.autodiff import Traced, attach, gradient, trace
from psformula.study.fitter import Fitter, Store
from psformula.study.stage import Stage


def _reference_of_difference(stage: Stage) -> int | None:
    """The E-value of a difference of risks or rates needs its covariance with this point's mean."""
    contrasts = stage.outcome.contrasts
    return contrasts.reference if contrasts.scale == "difference" and stage.outcome.counts_events else None


def _from_derivatives(
    stage: Stage, kind: str, means: Sequence[Traced], by_unit: Any, keep: bool
) -> tuple[Estimate, np.ndarray]:
    """`by_unit` takes a derivative to independent contributions. Those are returned too, if they are to be kept."""
    compared, reference = compare(means, stage.outcome.contrasts), _reference_of_difference(stage)
    values, plain_means = plain_values(compared, means, stage.outcome.contrasts.scale)
    of_reference = [] if reference is None else [by_unit(gradient(means[reference]))[0]]
    covariances, kept = [], []
    for value in compared:
        influence = [by_unit(gradient(value))[0], *of_reference]
        covariances.append([[first @ second for first in influence] for second in influence])
        kept += influence[:keep]
    covariance = np.array(covariances)
    with_reference = covariance if of_reference else None
    return Estimate(kind, values, plain_means, np.sqrt(covariance[:, 0, 0]), with_reference=with_reference), np.array(
        kept
    )


def sandwich(estimator: Estimator, stage: Stage, kind: str) -> tuple[Estimate, np.ndarray]:
    """On a traced `stage`. Also each unit's influence, if the jackknife or clusters need it."""
    sampling = stage.study.sampling

    def by_unit(derivative: np.ndarray) -> np.ndarray:
        return sampling.by_unit(derivative * sampling.weights)

    keep = kind == "jackknife" or sampling.clustered
    estimate, influence = _from_derivatives(stage, kind, stage.estimate(estimator.means), by_unit, keep)
    estimate.by_cluster = sampling.shared_with_other_subgroups(influence)
    return estimate, influence


class _ConventionalFitter(Fitter):
    """Its coefficients are functions of `noise`, standard normal errors, with their conventional covariance."""

    def __init__(self, store: Store, noise: Traced) -> None:
        self.store, self.noise, self.residual_df = store, noise, None

    def _linked(self, fit: Fit, equations: Any, inputs: Sequence[Traced]) -> Fit:
        width, dispersion = fit.coef.shape[1], 1.0
        spare = self.noise.shape[1] - width
        if equations.family.free_dispersion:
            self.residual_df, dispersion = spare, equations.pearson(fit.coef) / spare
        values, vectors = np.linalg.eigh(fit.inverse[0] * dispersion)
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
    linear, measure = stage.as_mean(lambda of: own(of).means)
    return _from_own(stage, found) if measure is None else _from_own(stage, own(linear), measure)


def _from_own(stage: Stage, own: OwnInference, means: np.ndarray | None = None) -> Estimate:
    means, contrasts = own.means if means is None else means, stage.outcome.contrasts
    values, slopes = values_and_slopes(means, contrasts)
    estimate = Estimate(own.kind, values, means, np.full(len(values), np.nan), notes=list(own.notes), df=own.df)
    covariance = own.covariance if own.draws is None else np.atleast_2d(np.cov(own.draws.T))
    if covariance is None:
        return estimate
    variances = np.vecdot(slopes @ covariance, slopes)
    if own.fallback is not None and not (variances >= 0).all():
        return _from_own(stage, own.fallback, means)
    estimate.errors = np.sqrt(np.maximum(variances, 0))
    if (reference := _reference_of_difference(stage)) is not None:
        pairs = np.stack(np.broadcast_arrays(slopes, np.eye(len(means))[reference]), axis=1)
        estimate.with_reference = pairs @ covariance @ pairs.swapaxes(1, 2)
    if own.draws is not None:
        estimate.use_draws(np.transpose(compare(list(own.draws.T), contrasts)))
    return estimate
