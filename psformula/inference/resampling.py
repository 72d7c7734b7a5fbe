"""The jackknife and both bootstraps: blocks of case weights, each sent through every estimator at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator
from psformula.estimators.rates import means_of
from psformula.inference.contrasts import Comparison, compare
from psformula.inference.parallel import run_tasks
from psformula.study.stage import Stage
from psformula.study.study import Study

BLOCK_CELLS, LARGEST_BLOCK_CELLS = 1 << 17, 1 << 20
MOST_SINGLE_UNITS, GROUPS = 2000, 200


def units_of(study: Study) -> np.ndarray:
    """Each row's unit of resampling: its cluster, or itself."""
    return np.arange(study.n) if study.clusters is None else study.clusters


def jackknife_groups(study: Study) -> np.ndarray:
    """Which replicate leaves each row out: one for each unit, or for each of 200 groups of many units.

    Groups are dealt at random, but by a fixed seed and in an order that the rows' values set, so that
    neither `seed` nor the order of the data changes them.
    """
    units = units_of(study)
    count = int(units.max()) + 1
    if count <= MOST_SINGLE_UNITS:
        return units
    dealt = np.random.default_rng(0).permutation(count) % GROUPS
    if study.clusters is not None:
        return dealt[units]
    design = study.propensity.observed
    leverage = np.square(design.times(np.eye(design.width))).sum(axis=0)
    groups = np.empty(count, dtype=np.intp)
    groups[np.lexsort((study.y[0], leverage.round(7)))] = dealt
    return groups


@dataclass(frozen=True)
class Replicates:
    """`count` sets of case weights of one `kind`. Each block has its own stream of the seed."""

    study: Study
    kind: str
    count: int
    seed: int
    units: np.ndarray

    @classmethod
    def of(cls, study: Study, kind: str, draws: int, seed: int) -> "Replicates":
        units = jackknife_groups(study) if kind == "jackknife" else units_of(study)
        return cls(study, kind, int(units.max()) + 1 if kind == "jackknife" else draws, seed, units)

    @property
    def block(self) -> int:
        n, widest = self.study.n, len(self.study.arms) * self.study.propensity.observed.width
        return max(min(max(BLOCK_CELLS // n, 8), LARGEST_BLOCK_CELLS // n, 4 * LARGEST_BLOCK_CELLS // widest**2), 1)

    def weights(self, first: int) -> np.ndarray:
        numbers = np.arange(first, min(first + self.block, self.count))
        if self.kind == "jackknife":
            return (self.units != numbers[:, None]) * self.study.weights
        rng = np.random.default_rng([self.seed, first])
        shape = (len(numbers), int(self.units.max()) + 1)
        if self.kind == "bayesian_bootstrap":
            weights = rng.standard_exponential(shape)  # Dirichlet, but for a scale that changes no estimate.
        else:
            weights = np.empty(shape)
            for counts, picks in zip(weights, rng.integers(shape[1], size=shape), strict=True):
                counts[:] = np.bincount(picks, minlength=shape[1])
        if self.study.clusters is not None:
            weights = weights[:, self.units]
        return weights * self.study.weights if self.study.weighted else weights

    def estimates(
        self, estimators: Mapping[str, Estimator], comparisons: Sequence[Comparison], n_jobs: int | None
    ) -> dict[str, np.ndarray]:
        """Each estimator's comparisons in each replicate, of shape (count, comparisons); NaN where it failed."""
        work = partial(self._block, list(estimators.values()), comparisons)
        blocks = run_tasks(work, range(0, self.count, self.block), n_jobs, self.kind.replace("_", " "))
        return dict(zip(estimators, np.concatenate(blocks, axis=1), strict=True))

    def _block(self, estimators: Sequence[Estimator], comparisons: Sequence[Comparison], first: int) -> np.ndarray:
        weights = self.weights(first)
        values = np.full((len(estimators), len(weights), len(comparisons)), np.nan)
        usable = (np.add.reduceat(weights, self.study.sample.bounds[:-1], axis=1) > 0).all(axis=1)
        if not usable.any():
            return values
        stage = Stage(
            self.study,
            weights if usable.all() else weights[usable],
            "jackknife" if self.kind == "jackknife" else "bootstrap",
        )
        for found, estimator in zip(values, estimators, strict=True):
            try:
                found[usable] = np.transpose(compare(means_of(estimator, stage), comparisons, stage.question.scale))
            except PsformulaError:
                continue
        return values
