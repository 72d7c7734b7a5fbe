"""Comparison within strata: of the score, or of the covariates themselves."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import autograd.numpy as anp
import numpy as np
import pandas as pd

from psformula.errors import Note, PsformulaError, counted, require_whole
from psformula.estimators.base import DISCRETE, Estimator, Remarks, Support
from psformula.estimators.dose_strata import confounding_left, dose_strata, stratified_curve
from psformula.estimators.ranking import joint_codes, merged, quantile_strata, ranking
from psformula.formula.syntax import RightSide
from psformula.models.autodiff import Traced, group_totals, raw
from psformula.study.stage import Stage, by_level
from psformula.study.study import Study

LEAST_PER_ARM = 2
SMALL_DATA = 1000


class Cells(NamedTuple):
    """Each stratum's `means` and total weight by level, of shape (R, strata, K), and its `target` weight."""

    means: Traced
    weights: Traced
    target: Traced

    @classmethod
    def of(cls, stage: Stage, strata: np.ndarray, weights: Traced, y: np.ndarray | None = None) -> "Cells":
        study, count = stage.study, int(strata.max()) + 1
        y = study.y if y is None else y
        levels = len(study.arms)
        codes = strata * levels + study.codes
        sizes, sums = (
            anp.reshape(group_totals(values, codes, count * levels), (-1, count, levels))
            for values in (weights, weights * y if y.size else weights)
        )
        return cls(sums / (sizes + (raw(sizes) == 0)), sizes, group_totals(stage.target, strata, count))

    def complete(self) -> "Cells":
        """With no target weight on strata that lack a level."""
        return self._replace(target=self.target * (raw(self.weights) > 0).all(axis=2))

    def average(self) -> Traced:
        """Of shape (R, K); NaN where a stratum of the target population lacks the level."""
        lacking = ((raw(self.weights) == 0) & (raw(self.target) > 0)[:, :, None]).any(axis=1)
        shares = self.target / anp.sum(self.target, axis=1, keepdims=True)
        return anp.sum(self.means * shares[:, :, None], axis=1) + np.where(lacking, np.nan, 0)

    def row_weights(self, strata: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return raw(self.target)[0, strata] / raw(self.weights)[0, strata, codes]


def score_strata(stage: Stage, level: int, count: int | None = None, replicate: int | None = None) -> np.ndarray:
    """Strata of equal size in the target population, merged until each holds two rows of the arms compared."""
    study, focal = stage.study, stage.question.target.focal
    target, case = (raw(weights)[replicate or 0] for weights in (stage.target, stage.weights))
    ranked = ranking(stage, level, replicate).as_probability()
    strata = quantile_strata(ranked, target, min(count or _default_count(study), study.n), case @ (target > 0))
    levels = len(study.arms)
    sizes = np.bincount((strata * levels + study.codes)[case > 0], minlength=(strata.max() + 1) * levels)
    compared = [0, 1] if levels == 2 else [level] if focal is None else [level, focal]
    return merged(strata, sizes.reshape(-1, levels)[:, compared], LEAST_PER_ARM)


def _jackknife_outcome(stage: Stage, strata: np.ndarray) -> np.ndarray:
    """The outcome for the jackknife to average within `strata`.

    Leaving rows out of a cell of m overstates the variance of its mean by m / (m - 1), unless that also takes weight
    from their stratum. Cells are small, so outcomes are drawn towards their cell's mean by just enough to cancel the
    excess. In small data it is kept, since it offsets the bias of their wide strata.
    """
    study = stage.study
    if study.n < SMALL_DATA:
        return study.y
    cells = strata * len(study.arms) + study.codes
    means = Cells.of(stage, strata, study.weights).means[0, strata, study.codes]
    focal = stage.question.target.focal
    in_target = (study.codes == focal) | (focal is None)
    weight_kept = 1 - in_target / np.bincount(strata, in_target)[strata]
    return means + (study.y - means) * np.fmin(np.sqrt(1 - 1 / np.bincount(cells))[cells] / weight_kept, 1)


def _default_count(study: Study) -> int:
    focal = study.question.target.focal
    return math.isqrt(study.n if focal is None else int(study.sample.counts[focal]))


@dataclass(frozen=True)
class Stratification(Estimator):
    r"""The size-weighted mean of each arm's means within strata of the score.

    With several levels, each has its own strata, of :math:`f(z \mid X)`. For a dose, the outcome formula is
    fitted within strata of the expected dose (Imai and van Dyk 2004).

    Parameters
    ----------
    strata : int, optional
        How many; 5 gives quintiles. The default is :math:`\lfloor\sqrt n\rfloor`, for n rows in the target
        population, because a fixed number leaves a bias that does not shrink.
    """

    strata: int | None = None

    name = "stratification"
    support = Support(compares_like_rows=True)
    citation = "Rosenbaum and Rubin 1984"

    def __post_init__(self) -> None:
        if self.strata is not None:
            require_whole("strata", self.strata, 1)

    def support_in(self, study: Study) -> Support:
        if study.exposure.kind == "continuous":
            return replace(self.support, written_model=True)
        multi = study.exposure.kind == "multi"
        return replace(self.support, estimands=("ATE", "ATT")) if multi else self.support

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        """Each row's stratum: one partition, or one for each of several levels."""
        study = stage.study
        if not study.discrete:
            return [dose_strata(stage, self.strata)]
        levels = range(len(study.arms)) if study.exposure.kind == "multi" else [1]
        if stage.kind != "bootstrap":
            return [study.once((self, z), partial(score_strata, stage, z, self.strata)) for z in levels]
        usable = np.isfinite(stage.score.probabilities[0][:, 0]) & (stage.target.sum(axis=1) > 0)
        nowhere = np.zeros(study.n, dtype=np.intp)
        return [
            np.array([score_strata(stage, z, self.strata, r) if ok else nowhere for r, ok in enumerate(usable)])
            for z in levels
        ]

    def means(self, stage: Stage) -> list[Traced]:
        if not stage.study.discrete:
            return stratified_curve(stage, self.strata)
        # A bootstrap replicate has strata of its own; the factor then only passes on a failed score.
        restratified = stage.kind == "bootstrap"
        weights = stage.weights * (
            1 + 0 * stage.score.probabilities[0][:, :1] if restratified else stage.score_correction
        )
        averages = []
        for k, strata in enumerate(self.partitions(stage)):
            y = None
            if stage.kind == "jackknife":
                y = stage.study.once((self, k, "outcome"), partial(_jackknife_outcome, stage, strata))
            averages.append(Cells.of(stage, strata, weights, y).average())
        return by_level(averages[0]) if len(averages) == 1 else [a[:, z] for z, a in enumerate(averages)]

    def baseline(self, stage: Stage) -> list[np.ndarray] | None:
        """Only small strata amount to weighting by the score."""
        return self.stratum_means(stage) if self.strata is None else None

    def stratum_means(self, stage: Stage) -> list[np.ndarray]:
        """For each level, its mean outcome in every row's stratum."""
        partitions = self.partitions(stage)
        means = [Cells.of(stage, strata, stage.study.weights).means[0, strata] for strata in partitions]
        return list(means[0].T) if len(means) == 1 else [by_row[:, z] for z, by_row in enumerate(means)]

    def hidden_noise(self, stage: Stage) -> np.ndarray:
        """The residuals of a cell of m rows show only (m - 1) / m of their variance."""
        study, partitions = stage.study, self.partitions(stage)
        by_arm = (partitions[level % len(partitions)][arm] for level, arm in enumerate(study.arms))
        sizes = np.concatenate([np.bincount(strata)[strata] for strata in by_arm])
        return np.square(self._row_weights(stage)) / sizes

    def balancing_weights(self, stage: Stage) -> np.ndarray | None:
        return self._row_weights(stage) if stage.study.discrete else None

    def _row_weights(self, stage: Stage) -> np.ndarray:
        study = stage.study
        weights = [Cells.of(stage, s, study.weights).row_weights(s, study.codes) for s in self.partitions(stage)]
        return (
            weights[0]
            if len(weights) == 1
            else np.concatenate([w[arm] for w, arm in zip(weights, study.arms, strict=True)])
        )

    def remarks(self, stage: Stage) -> Remarks:
        counts = [int(strata.max()) + 1 for strata in self.partitions(stage)]
        asked = self.strata or _default_count(stage.study)
        text = f"{max(counts):,} {'stratum' if max(counts) == 1 else 'strata'} of the score"
        if min(counts) < max(counts):
            text = f"{min(counts):,} to {text}"
        if min(counts) < asked:
            text += f", merged from {asked:,} that were tied or held too few rows"
        nothing = max(counts) == 1 and len(ranking(stage).values) > 1
        note = Note(text + (": it adjusted nothing." if nothing else "."), warn=nothing)
        left = [] if stage.study.discrete else confounding_left(stage, self.partitions(stage)[0], "strata")
        return Remarks(stage.question.estimand, (note, *left))


@dataclass(frozen=True)
class Exact(Estimator):
    """Stratification on the distinct values of the propensity formula's variables, such as ``cut(age, 4)``."""

    name = "exact"
    support = Support(DISCRETE, default=False, needs_overlap=False, score=False)
    citation = "Cochran 1968"

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        sample = stage.study.sample

        def cells() -> np.ndarray:
            variables = map(sample.variable, RightSide(sample.cohort.formulas.propensity_terms.terms).expressions)
            columns = [pd.factorize(row, sort=True)[0] for v in variables for row in np.atleast_2d(v.data)]
            return sample.sorted(joint_codes([np.zeros(sample.n, dtype=np.intp), *columns]))

        return [stage.study.once(self, cells)]

    def _cells(self, stage: Stage) -> Cells:
        cells = Cells.of(stage, self.partitions(stage)[0], stage.weights).complete()
        if stage.kind == "full" and not raw(cells.target).any():
            raise PsformulaError(
                "Exact stratification has nothing to compare.",
                f"None of the {counted(cells.target.shape[1], 'combination')} of the covariates holds every level.",
                "Use a few discrete covariates, such as age groups, or an estimator that uses the score.",
            )
        return cells

    def means(self, stage: Stage) -> list[Traced]:
        return by_level(self._cells(stage).average())

    def balancing_weights(self, stage: Stage) -> np.ndarray:
        return self._cells(stage).row_weights(self.partitions(stage)[0], stage.study.codes)

    def remarks(self, stage: Stage) -> Remarks:
        estimand, left_out = stage.question.estimand, self.balancing_weights(stage) == 0
        lost = int((left_out & (raw(stage.target)[0] > 1e-8)).sum())
        if not lost:
            return Remarks(estimand)
        text = f"Left out {counted(lost)} of the target population, in cells that lack an exposure level."
        return Remarks(f"{estimand} (restricted)", (Note(text, warn=True),))
