"""Who is matched to whom, for an exposure with levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from psformula.errors import PsformulaError
from psformula.estimators.matching.estimator import Matching
from psformula.estimators.matching.searches import search
from psformula.estimators.matching.space import matching_space, require_plain_calipers, scored_level
from psformula.estimators.ranked import ranking
from psformula.numerics.neighbours import Neighbours, Space
from psformula.numerics.ranking import quantile_strata
from psformula.study.stage import Stage, per_study


@dataclass(frozen=True)
class Imputation:
    """The `query` rows' matches among the rows of one `arm`, within the absolute caliper `width`."""

    query: np.ndarray
    arm: slice
    neighbours: Neighbours
    space: Space
    width: float


@dataclass(frozen=True)
class Matches:
    """`matched` marks the target rows that found every level; `uses` is each row's weight as a match."""

    target: np.ndarray
    matched: np.ndarray
    by_level: dict[int, Imputation]
    uses: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.matched + self.uses

    def links(self) -> dict[str, np.ndarray]:
        """Each matched `row` with each `match` of it, their `distance`, and the match's `share` of that row."""
        parts = []
        for found in self.by_level.values():
            asked, offered = found.neighbours.pairs()
            kept = self.matched[found.query[asked]]
            rows, partners = found.query[asked[kept]], found.arm.start + offered[kept]
            parts.append((rows, partners, found.space.distance(rows, partners), 1 / found.neighbours.size[asked[kept]]))
        return dict(
            zip(("row", "match", "distance", "share"), map(np.concatenate, zip(*parts, strict=True)), strict=True)
        )

    @cached_property
    def sets(self) -> np.ndarray:
        """A code that linked rows share, or -1."""
        links, n = self.links(), len(self.uses)
        graph = scipy.sparse.coo_array((links["share"], (links["row"], links["match"])), (n, n))
        return np.where(self.weights > 0, scipy.sparse.csgraph.connected_components(graph, directed=False)[1], -1)


@per_study
def find_matches(stage: Stage, options: Matching) -> Matches:
    study, exposure, target = stage.study, stage.study.exposure, stage.study.in_target
    require_plain_calipers(stage, options)
    matched, by_level = target.copy(), {}
    for level, arm in enumerate(exposure.arms):
        if level != study.target.focal:
            query = np.flatnonzero(target & (exposure.codes != level))
            neighbours = search(stage, options, query, level)
            by_level[level] = Imputation(query, arm, neighbours, *matching_space(stage, options, level))
            matched[query[neighbours.size == 0]] = False
    if matched.sum() < 2:
        raise PsformulaError(
            "Too few rows can be matched.",
            f"{matched.sum()} of the {target.sum():,} rows of the target population found a match.",
            "Widen the caliper, or match exactly on fewer variables.",
        )
    uses = np.zeros(study.n)
    for level, found in by_level.items():
        shares = matched[found.query] / np.maximum(found.neighbours.size, 1)
        uses[found.arm] = found.neighbours.spread(shares)
        if study.sampling.weighted:
            uses[found.arm] *= _calibration(stage, level, found, shares)
    return Matches(target, matched, by_level, uses)


def _calibration(stage: Stage, level: int, found: Imputation, shares: np.ndarray) -> np.ndarray:
    """Matches keep their own sampling weights. This scales them to those of the rows that they stand for.

    It does so within a few strata of the score, in case the arms were sampled differently along it.
    """
    sampled, ranked = stage.study.sampling.weights[0], ranking(stage, scored_level(stage, level))
    uses, rows = found.neighbours.spread(shares), int(np.count_nonzero(shares))
    count = int(min(rows, int(np.count_nonzero(uses))) ** (1 / 3))
    strata = quantile_strata(ranked._replace(ranks=ranked.ranks[found.arm]), uses, count, rows)
    wanted = np.bincount(strata, found.neighbours.spread(shares * sampled[found.query]))
    held = np.bincount(strata, uses * sampled[found.arm])
    return (wanted / np.where(held > 0, held, 1))[strata]
