"""The jackknife and both bootstraps: blocks of case weights, each sent through every estimator at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError
from psformula.estimators.base import Estimator
from psformula.inference.contrasts import compare
from psformula.inference.estimate import Estimate
from psformula.notes import Note
from psformula.parallel import run_tasks
from psformula.study.stage import Stage

BLOCK_CELLS, LARGEST_BLOCK_CELLS = 1 << 17, 1 << 20


def _order_by_values(stage: Stage) -> np.ndarray:
    leverage = stage.study.propensity.observed.squared_lengths()
    return np.lexsort((stage.y[0], leverage.round(7)))


@dataclass(frozen=True)
class Replicates:
    """`count` sets of case weights of one `kind`. Each block has its own stream of the seed."""

    stage: Stage
    kind: str
    count: int
    seed: int
    #: For the jackknife, which replicate leaves each unit out.
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, stage: Stage, kind: str, draws: int, seed: int) -> "Replicates":
        if kind != "jackknife":
            return cls(stage, kind, draws, seed)
        groups = stage.study.sampling.jackknife_groups(partial(_order_by_values, stage))
        return cls(stage, kind, int(groups.max()) + 1, seed, groups)

    @property
    def block(self) -> int:
        study = self.stage.study
        n, widest = study.n, len(study.exposure.arms) * study.propensity.observed.width
        return max(min(max(BLOCK_CELLS // n, 8), LARGEST_BLOCK_CELLS // n, 4 * LARGEST_BLOCK_CELLS // widest**2), 1)

    def weights(self, first: int) -> np.ndarray:
        numbers, sampling = np.arange(first, min(first + self.block, self.count)), self.stage.study.sampling
        if self.groups is not None:
            return sampling.jackknife(self.groups, numbers)
        return sampling.bootstrap(len(numbers), np.random.default_rng([self.seed, first]), self.kind != "bootstrap")

    def draws(self, estimators: Sequence[Estimator], n_jobs: int | None) -> np.ndarray:
        """Each estimator's comparisons in each replicate, of shape (times, estimators, count, comparisons)."""
        rows = len(self.stage.at_each_time()) * len(estimators) * len(self.stage.outcome.contrasts.comparisons)
        limits.DRAWS.check(self.count * rows)
        starts, name = range(0, self.count, self.block), self.kind.replace("_", " ")
        return np.concatenate(run_tasks(partial(self._block, estimators), starts, n_jobs, name), axis=2)

    def _block(self, estimators: Sequence[Estimator], first: int) -> np.ndarray:
        weights, contrasts = self.weights(first), self.stage.outcome.contrasts
        shape = (len(self.stage.at_each_time()), len(estimators), len(weights), len(contrasts.comparisons))
        values, usable = np.full(shape, np.nan), (self.stage.arm_totals(weights) > 0).all(axis=1)
        if not usable.any():
            return values
        kind: Any = "bootstrap" if self.groups is None else "jackknife"
        stages = self.stage.under(weights if usable.all() else weights[usable], kind).at_each_time()
        for at_time, stage in zip(values, stages, strict=True):
            for found, estimator in zip(at_time, estimators, strict=True):
                with suppress(PsformulaError):
                    found[usable] = np.transpose(compare(stage.estimate(estimator.means), contrasts))
        return values

    def by_group(self, influence: np.ndarray) -> np.ndarray:
        """What each of the jackknife's replicates takes from an estimate, to first order."""
        assert self.groups is not None
        return np.bincount(self.groups, influence)

    def finish(self, estimate: Estimate, draws: np.ndarray) -> None:
        """Give `estimate` the error of its `draws`."""
        if self.groups is None:
            estimate.use_draws(draws)
            estimate.df = self.stage.study.sampling.df
            return
        estimate.draws, failed = draws, ~np.isfinite(draws).all(axis=1)
        if failed.any():
            draws = np.where(failed[:, None], estimate.draws_to_first_order, draws)
            text = f"{failed.sum():,} of {len(draws):,} jackknife replicates failed; first-order values stand in."
            estimate.notes.append(Note("interval", text, warn=failed.mean() > 0.05))
        estimate.errors, estimate.df = self.stage.study.sampling.jackknife_errors(draws)
