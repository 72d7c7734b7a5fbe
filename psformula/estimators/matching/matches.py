"""Who is matched to whom, for an exposure with levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from psformula.errors import PsformulaError
from psformula.estimators.ranked import ranking
from psformula.numerics.neighbours import Neighbours, Space
from psformula.numerics.operators import arbitrary_direction
from psformula.numerics.ranking import Ranking, joint_codes
from psformula.study.stage import Stage, per_study


@dataclass(frozen=True)
class Imputation:
    """The `query` rows' matches among the rows of one level, within the absolute caliper `width`."""

    query: np.ndarray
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


def scored_level(stage: Stage, level: int) -> int:
    """The level whose score finds matches of `level`: its own, unless two levels share one."""
    return level if len(stage.study.exposure.arms) > 2 else 1


def _mahalanobis_points(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """The rows in coordinates whose covariance is the identity, and a code that equal rows share."""
    design = stage.study.propensity.observed
    points = design.times(np.eye(design.width))
    points -= points.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(points @ points.T / (stage.study.n - 1))
    points = points.T @ (vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)))
    direction = arbitrary_direction(design.width)
    return points, joint_codes([Ranking.of(points @ d).ranks for d in (direction, direction**-2)])


@per_study
def _space(stage: Stage, distance: str, exact: tuple[str, ...], level: int) -> tuple[Space, float]:
    """Where the rows lie, and one standard deviation there."""
    study, groups = stage.study, None
    if distance == "mahalanobis":
        (points, cells), spread = _mahalanobis_points(stage), 1.0
    else:
        ranked = ranking(stage, level)
        cells, points = (
            ranked.ranks,
            (ranked.values if distance == "logit" else scipy.special.expit(ranked.values))[ranked.ranks],
        )
        spread = float(points.std(ddof=1))
    if exact:
        columns = (study.rows.groups[study.rows.table.name_of(name)] for name in exact)
        groups = joint_codes([study.encoder.sorted(column.data) for column in columns])
        cells = joint_codes([groups, cells])
    first = np.empty(cells.max() + 1, dtype=np.intp)
    first[cells] = np.arange(study.n)
    return Space(cells, points[first], None if groups is None else groups[first]), spread


#: Given the space, the query rows, a level and the absolute caliper: their matches among that level's rows.
Search = Callable[[Space, np.ndarray, int, float], Neighbours]


def find_matches(stage: Stage, search: Search, distance: str, caliper: float | None, exact: Sequence[str]) -> Matches:
    study, exposure, target = stage.study, stage.study.exposure, stage.study.in_target
    matched, by_level = target.copy(), {}
    for level in range(len(exposure.arms)):
        if level == study.target.focal:
            continue
        space, spread = _space(
            stage, distance, tuple(exact), 1 if distance == "mahalanobis" else scored_level(stage, level)
        )
        query = np.flatnonzero(target & (exposure.codes != level))
        width = np.inf if caliper is None else caliper * spread
        by_level[level] = Imputation(query, search(space, query, level, width), space, width)
        matched[query[by_level[level].neighbours.size == 0]] = False
    if matched.sum() < 2:
        raise PsformulaError(
            "Too few rows can be matched.",
            f"{matched.sum()} of the {target.sum():,} rows of the target population found a match.",
            "Widen the caliper, or match exactly on fewer variables.",
        )
    uses = np.zeros(study.n)
    for level, found in by_level.items():
        uses[exposure.arms[level]] = found.neighbours.spread(
            matched[found.query] / np.maximum(found.neighbours.size, 1)
        )
    return Matches(target, matched, by_level, uses)
