"""Comparison within strata of the score."""

import math
from dataclasses import dataclass, replace

import numpy as np

from psformula.errors import require_whole
from psformula.estimators.base import ANY_OUTCOME, ImpliesWeights, Remarks, Stratifies, Support, Widenable
from psformula.estimators.ranked import ranking
from psformula.estimators.strata.cells import Cells
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.ranking import merged, quantile_strata
from psformula.study.exposure import Binary, MultiValued
from psformula.study.stage import Stage, by_level, per_study

LEAST_PER_ARM = 2


@dataclass(frozen=True)
class Stratification(Stratifies):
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

    name, title = "stratification", "stratification"
    support = Support(outcomes=ANY_OUTCOME, weighting="like rows")
    citation = "Rosenbaum and Rubin 1984"

    def __post_init__(self) -> None:
        if self.strata is not None:
            require_whole("strata", self.strata, 1)

    def asked(self, stage: Stage) -> int:
        return self.strata or math.isqrt(int(stage.study.in_target.sum()))

    def description(self) -> str:
        return "stratification on quantiles of the propensity score"

    def particulars(self, stage: Stage) -> str:
        fewest, most = min(counts := self._counts(stage)), max(counts)
        return f"{fewest:,} to " * (fewest < most) + f"{most:,} {'stratum' if most == 1 else 'strata'}"

    def remarks(self, stage: Stage) -> Remarks:
        counts, text = self._counts(stage), f"{self.particulars(stage)} of the score"
        if min(counts) < self.asked(stage):
            text += f", merged from {self.asked(stage):,} that were tied or held too few rows"
        nothing = max(counts) == 1 and len(ranking(stage).values) > 1
        # Asking for a number of strata, and getting fewer, is worth a note. The default number is in the methods.
        is_news = nothing or (self.strata is not None and min(counts) < self.asked(stage))
        return Remarks((Note("strata", text + (": it adjusted nothing." if nothing else "."), warn=nothing),) * is_news)


def score_correction(stage: Stage) -> Traced:
    """A factor of 1 in the full data, by which fixed strata follow the score."""
    return stage.score.relative_to(stage.score if stage.kind == "full" else stage.full.score)


def _score_strata(stage: Stage, level: int, count: int, replicate: int | None = None) -> np.ndarray:
    """Strata of equal size in the target population, merged until each holds two rows of the arms compared."""
    study, levels = stage.study, len(stage.study.exposure.arms)
    target, case = (raw(weights)[replicate or 0] for weights in (stage.target, stage.weights))
    ranked = ranking(stage, level, replicate).as_probability()
    strata = quantile_strata(ranked, target, min(count, study.n), case @ (target > 0))
    sizes = np.bincount((strata * levels + study.exposure.codes)[case > 0], minlength=(strata.max() + 1) * levels)
    compared = [0, 1] if levels == 2 else [level] if study.target.focal is None else [level, study.target.focal]
    return merged(strata, sizes.reshape(-1, levels)[:, compared], LEAST_PER_ARM)


_full_strata = per_study(_score_strata)


class LevelStrata(Stratification, ImpliesWeights, Widenable):
    support = replace(Stratification.support, exposures=(Binary,))

    @staticmethod
    def _levels(stage: Stage) -> list[int]:
        return stage.score.exposure.scored_levels

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        return [_full_strata(stage, level, self.asked(stage)) for level in self._levels(stage)]

    def means(self, stage: Stage) -> list[Traced]:
        cut = self._restratified if stage.kind == "bootstrap" else self._in_fixed_strata
        cells = [cut(stage, level, self.asked(stage)) for level in self._levels(stage)]
        if not stage.outcome.is_plain:
            weights = [of_level.weighting() for of_level in cells]
            return stage.arm_means(weights[0] if len(cells) == 1 else stage.at_own_level(weights))
        averages = [of_level.average(stage.y) for of_level in cells]
        return by_level(averages[0]) if len(averages) == 1 else [a[:, level] for level, a in enumerate(averages)]

    @staticmethod
    def _in_fixed_strata(stage: Stage, level: int, count: int) -> Cells:
        return Cells.of(stage, _full_strata(stage, level, count), stage.weights * score_correction(stage))

    @staticmethod
    def _restratified(stage: Stage, level: int, count: int) -> Cells:
        """Each bootstrap replicate cuts its own strata."""
        usable = ~stage.score.failed & (stage.target.sum(axis=1) > 0)
        strata = np.zeros(stage.weights.shape, dtype=np.intp)
        for replicate in np.flatnonzero(usable).tolist():
            strata[replicate] = _score_strata(stage, level, count, replicate)
        return Cells.of(stage, strata, np.where(usable[:, None], stage.weights, np.nan))

    def _by_level(self, stage: Stage) -> list[tuple[np.ndarray, Cells]]:
        """For each level, its strata and their cells in the full data."""
        cells = [(strata, Cells.of(stage.full, strata, stage.full.weights)) for strata in self.partitions(stage)]
        return cells * (len(stage.study.exposure.arms) // len(cells))

    def implied_weights(self, stage: Stage) -> np.ndarray:
        arms = zip(self._by_level(stage), stage.study.exposure.arms, strict=True)
        return np.concatenate([cells._replace(codes=cells.codes[arm]).row_weights() for (_, cells), arm in arms])

    def own_cells(self, stage: Stage) -> np.ndarray:
        """Each row's cell: its arm's part of its stratum."""
        return stage.at_own_level([cells.codes[None] for _, cells in self._by_level(stage)])[0]

    def stratum_means(self, stage: Stage) -> list[np.ndarray]:
        """For each level, its mean outcome in every row's stratum."""
        return [cells.means(stage.y)[0, strata, level] for level, (strata, cells) in enumerate(self._by_level(stage))]

    def baseline(self, stage: Stage) -> list[np.ndarray] | None:
        """Only small strata amount to weighting by the score."""
        return self.stratum_means(stage) if self.strata is None else None


class MultiValuedStrata(LevelStrata):
    support = replace(Stratification.support, exposures=(MultiValued,), estimands=("ATE", "ATT"))
