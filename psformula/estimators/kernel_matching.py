"""Kernel matching: each row's missing outcome is a kernel-weighted mean of the other arm's."""

from functools import partial
from typing import NamedTuple

import numpy as np

from psformula.estimators.ranking import ranking
from psformula.models.autodiff import raw
from psformula.models.smoothing import EpanechnikovSums, GaussianSums
from psformula.study.stage import Stage


class Kernel(NamedTuple):
    """`rate` times n^(-1/3) is the default bandwidth; a row with less total weight than `least` is unmatched."""

    sums: type[GaussianSums] | type[EpanechnikovSums]
    rate: float
    least: float


KERNELS = {"epanechnikov": Kernel(EpanechnikovSums, 2.2, 1e-6), "gaussian": Kernel(GaussianSums, 1.0, np.exp(-50))}


class KernelMatches(NamedTuple):
    target: np.ndarray
    matched: np.ndarray
    weights: np.ndarray
    width: float


def kernel_matches(
    stage: Stage, kernel: Kernel, bandwidth: float | None, distance: str, replicate: int
) -> KernelMatches:
    """One replicate's matching weights. The bandwidth, in absolute terms, stays that of the full data."""
    study, focal, case = stage.study, stage.question.target.focal, raw(stage.weights)[replicate]
    target = (study.codes == focal) | (focal is None)
    matched, found = target.copy(), []
    for level, arm in enumerate(study.arms):
        if level == focal:
            continue
        ranked = ranking(stage, level, None if stage.kind == "full" else replicate)
        points = (ranked if distance == "logit" else ranked.as_probability()).values[ranked.ranks]
        spread = study.once(("kernel spread", distance, level), partial(np.std, points, ddof=1)) or 1.0
        width = (bandwidth or kernel.rate * study.n ** (-1 / 3)) * spread
        query = np.flatnonzero(target & (study.codes != level))
        sums = kernel.sums(points[arm], points[query], width)
        mass = sums.at_targets(case[arm])
        matched[query[mass < kernel.least]] = False
        found.append((arm, query, sums, np.maximum(mass, kernel.least)))
    weights = matched * 1.0
    for arm, query, sums, mass in found:
        weights[arm] += np.maximum(sums.at_sources(case[query] * matched[query] / mass), 0)
    return KernelMatches(target, matched, weights, width)
