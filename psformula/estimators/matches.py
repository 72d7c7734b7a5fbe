"""Who is matched to whom, for a discrete exposure."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy

from psformula.errors import PsformulaError
from psformula.estimators.greedy import greedy, ties_shuffled
from psformula.estimators.neighbours import Neighbours, Space, nearest
from psformula.estimators.ranking import Ranking, joint_codes, ranking
from psformula.models.design import arbitrary_direction
from psformula.study.stage import Stage


class Rules(Protocol):
    @property
    def neighbors(self) -> int: ...
    @property
    def replace(self) -> bool: ...
    @property
    def caliper(self) -> float | None: ...
    @property
    def distance(self) -> str: ...
    @property
    def order(self) -> str: ...
    def grouping(self) -> tuple[str, ...]: ...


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


def space_for(stage: Stage, rules: Rules, level: int) -> tuple[Space, float]:
    """Where the rows lie for finding matches of `level`, and one standard deviation there."""
    study = stage.study
    if rules.distance == "mahalanobis":
        design = study.propensity.observed
        points = design.times(np.eye(design.width))
        points -= points.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(points @ points.T / (study.n - 1))
        points = points.T @ (vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)))
        direction = arbitrary_direction(design.width)
        cells = joint_codes([Ranking.of(points @ d).ranks for d in (direction, direction**-2)])
        spread = 1.0
    else:
        ranked = ranking(stage, level)
        values = ranked.values if rules.distance == "logit" else scipy.special.expit(ranked.values)
        cells, points = ranked.ranks, values[ranked.ranks]
        spread = float(points.std(ddof=1))
    groups = None
    if rules.grouping():
        cohort = study.cohort
        groups = joint_codes(
            [cohort.groups[cohort.grouping[name]].data[study.sample.rows] for name in rules.grouping()]
        )
        cells = joint_codes([groups, cells])
    first = np.empty(cells.max() + 1, dtype=np.intp)
    first[cells] = np.arange(study.n)
    return Space(cells, points[first], None if groups is None else groups[first]), spread


def find_matches(stage: Stage, rules: Rules) -> Matches:
    study, focal = stage.study, stage.question.target.focal
    target = (study.codes == focal) | (focal is None)
    matched, by_level, located = target.copy(), {}, None
    one_space = study.exposure.kind == "binary" or rules.distance == "mahalanobis"
    for level, arm in enumerate(study.arms):
        if level == focal:
            continue
        if located is None or not one_space:
            located = space_for(stage, rules, level)
        space, spread = located
        query = np.flatnonzero(target & (study.codes != level))
        width = np.inf if rules.caliper is None else rules.caliper * spread
        if rules.replace:
            neighbours = nearest(space, query, arm, rules.neighbors, width)
        else:
            neighbours = greedy(space, query, arm, _turns(stage, rules, level, query), rules.neighbors, width)
        matched[query[neighbours.size == 0]] = False
        by_level[level] = Imputation(query, neighbours, space, width)
    if matched.sum() < 2:
        raise PsformulaError(
            "Too few rows can be matched.",
            f"{matched.sum()} of the {target.sum():,} rows of the target population found a match.",
            "Widen the caliper, or match exactly on fewer variables.",
        )
    uses = np.zeros(study.n)
    for level, found in by_level.items():
        uses[study.arms[level]] = found.neighbours.spread(matched[found.query] / np.maximum(found.neighbours.size, 1))
    return Matches(target, matched, by_level, uses)


def _turns(stage: Stage, rules: Rules, level: int, query: np.ndarray) -> np.ndarray:
    """By default the rows most likely to be in the focal level, which are the hardest to match, go first."""
    if rules.order == "data":
        return np.arange(len(query))
    toward_focal = stage.study.exposure.kind == "binary" and level == 0
    ranks = ranking(stage, level).ranks[query]
    return ties_shuffled(-ranks if toward_focal == (rules.order == "descending") else ranks)
