"""The doubly robust dose-response curve of Kennedy, Ma, McHugh and Small (2017), with no n × n matrix."""

from dataclasses import replace

import numpy as np

from psformula.estimators.base import DOSE
from psformula.estimators.dose.curves import marginal_curve, shifted_means, slopes_can_differ
from psformula.estimators.doubly_robust import AIPW
from psformula.models.families import GAUSSIAN, LOGIT, POISSON
from psformula.numerics.autodiff import Traced, attach_jointly, raw, stack, sum_along
from psformula.numerics.smoothing import GaussianSums
from psformula.study.stage import Stage, per_study

CURVE_NODES = 24


class AIPWCurve(AIPW):
    support = replace(AIPW.support, exposures=DOSE, needs_density=True)
    citation = "Kennedy, Ma, McHugh and Small 2017"

    def means(self, stage: Stage) -> list[Traced]:
        """Regress (Y - μ(Z, X)) · mean_j f(Z | X_j) / f(Z | X) + mean_j μ(Z, X_j) on the terms in Z."""
        if slopes_can_differ(stage):
            return shifted_means(stage, stage.model)
        fitted, ratio = (
            stage.model.predict(),
            _marginal_density(stage) / stage.score.conditional.density(stage.score.doses),
        )
        pseudo = (stage.y - fitted) * ratio + _standardised_at_own_dose(stage, fitted)
        family = {"logit": LOGIT, "log": POISSON}.get(stage.outcome.family.link, GAUSSIAN)
        return marginal_curve(stage, stage.regress(self, stage.outcome.models.marginal, y=pseudo, family=family))


def _marginal_density(stage: Stage) -> Traced:
    """The mean over all rows j of f(Z_i | X_j), for each row i."""
    score, dose = stage.score.conditional, stage.score.doses
    shares = stage.weights / sum_along(stage.weights, axis=1, keepdims=True)
    masses, sigmas = raw(shares), np.sqrt(raw(score.variance)[:, 0])
    density = np.full(masses.shape, np.nan)
    for row, mass, centres, sigma in zip(
        density, masses, np.broadcast_to(raw(score.mean), masses.shape), sigmas, strict=True
    ):
        if np.isfinite(sigma) and sigma > 0:
            sums = GaussianSums(centres, dose, sigma)
            row[:] = sums.at_targets(mass) / (sigma * np.sqrt(2 * np.pi))

    def pullback(g: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
        binned = sums.binned_targets(g[0] / (sigma * np.sqrt(2 * np.pi)))
        derivatives = (
            lambda: sums.read_at_sources(binned),
            lambda: mass * sums.read_at_sources(binned, sums.u / sigma),
            lambda: np.array([mass @ sums.read_at_sources(binned, (sums.u**2 - 1) / (2 * sigma**2))]),
        )
        return [derivatives[k]()[None] for k in wanted]

    return attach_jointly(density, [shares, score.mean, score.variance], pullback)


def _standardised_at_own_dose(stage: Stage, fitted: Traced) -> Traced:
    """The mean over all rows j of μ(Z_i, X_j), for each row i."""
    if stage.outcome.family.linear and stage.outcome.models.implied.effect_is_constant:
        covariate_part = stage.model.predict(float(stage.score.doses.max()))
        return fitted - covariate_part + stage.average(covariate_part)[:, None]
    nodes, interpolation = _interpolation(stage)
    return stack([stage.average(stage.model.predict(float(node))) for node in nodes], axis=1) @ interpolation


@per_study
def _interpolation(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """Doses at which to take the curve, and the cubic spline that carries it from them to each row's dose."""
    from scipy.interpolate import CubicSpline

    dose = stage.study.exposure.values.data
    nodes = np.unique(dose)
    if len(nodes) > CURVE_NODES:
        even = np.linspace(0, 1, CURVE_NODES)
        nodes = (np.quantile(nodes, even) + nodes[0] + even * np.ptp(nodes)) / 2
    return nodes, CubicSpline(nodes, np.eye(len(nodes)))(dose).T
