"""Kernel matching: each row's missing outcome is a kernel-weighted mean of the other arm's."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import BOOTSTRAPS
from psformula.estimators.matching.estimator import DISTANCES, LevelMatching
from psformula.estimators.matching.space import on_scale, scored_level
from psformula.models.families import LOGIT
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.smoothing import EpanechnikovSums, GaussianSums
from psformula.study.stage import Stage, per_study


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


def _points(stage: Stage, distance: str, level: int, replicate: int = 0) -> np.ndarray:
    logits = stage.score.balancing_index(scored_level(stage, level), replicate)
    return logits if distance == "logit" else LOGIT.inverse(logits)


@per_study
def _spread(stage: Stage, distance: str, level: int) -> float:
    return float(np.std(on_scale(stage, distance, scored_level(stage, level)), ddof=1)) or 1.0


def _kernel_matches(stage: Stage, options: LevelMatching, replicate: int = 0) -> KernelMatches:
    """The bandwidth, in absolute terms, stays that of the full data. Rows of no weight are passed over."""
    study, kernel, case = stage.study, KERNELS[str(options.kernel)], raw(stage.weights)[replicate]
    matched, found, present = study.in_target.copy(), [], np.flatnonzero(case > 0)

    @cache
    def in_order(scored: int) -> tuple[np.ndarray, np.ndarray]:
        points = _points(stage, options.distance, scored, replicate)[present]
        order = np.argsort(points)
        return present[order], points[order]

    for level in (level for level in range(len(study.exposure.arms)) if level != study.target.focal):
        rows, points = in_order(scored_level(stage, level))
        width = (options.bandwidth or kernel.rate * study.n ** (-1 / 3)) * _spread(stage, options.distance, level)
        in_arm = study.exposure.codes[rows] == level
        offered, asking = np.flatnonzero(in_arm), np.flatnonzero(study.in_target[rows] & ~in_arm)
        arm, query, sums = rows[offered], rows[asking], kernel.sums(points[offered], points[asking], width)
        mass = sums.at_targets(case[arm])
        matched[query[mass < kernel.least]] = False
        found.append((arm, query, sums, np.maximum(mass, kernel.least)))
    weights = matched * 1.0
    for arm, query, sums, mass in found:
        weights[arm] += np.maximum(sums.at_sources(case[query] * matched[query] / mass), 0)
    return KernelMatches(study.in_target, matched, weights, width)


_full_kernel_matches = per_study(_kernel_matches)


class KernelMatching(LevelMatching):
    support = replace(LevelMatching.support, inference=BOOTSTRAPS)
    citation = "Heckman, Ichimura and Todd 1998"

    @property
    def suits_options(self) -> bool:
        return self.kernel is not None

    def found(self, stage: Stage) -> KernelMatches:
        found = _full_kernel_matches(stage, self)
        if found.matched.sum() < 2:
            raise PsformulaError(
                "Too few rows can be matched.", "The kernel reaches no other arm.", "Widen the bandwidth."
            )
        return found

    def means(self, stage: Stage) -> list[Traced]:
        if stage.kind == "full":
            return stage.arm_means(stage.weights * self.found(stage).weights)
        weights = np.full(stage.weights.shape, np.nan)
        for replicate in np.flatnonzero(np.broadcast_to(~stage.score.failed, len(weights))).tolist():
            weights[replicate] = _kernel_matches(stage, self, replicate).weights
        return stage.arm_means(stage.weights * weights)

    def holds_its_weights(self, stage: Stage) -> bool:
        return False

    def particulars(self, stage: Stage) -> str:
        return f"a bandwidth of {self.found(stage).width:.4g}"

    def method_notes(self, stage: Stage) -> list[Note]:
        width, distance = self.found(stage).width, DISTANCES[self.distance]
        text = f"{str(self.kernel).title()} kernel of bandwidth {width:.4g} on {distance}."
        return [Note("method", text)]
