"""The four ways to find the matches of some `query` rows among the rows of one level, within an absolute caliper."""

from typing import Any

import numpy as np

from psformula.estimators.matching.estimator import Matching
from psformula.estimators.matching.space import matching_space, scored_level
from psformula.estimators.ranked import ranking
from psformula.numerics.greedy import greedy, ties_shuffled
from psformula.numerics.neighbours import Neighbours, Space, nearest
from psformula.numerics.optimal import full_sets, optimal_pairs
from psformula.study.stage import Stage, per_study


def search(stage: Stage, options: Matching, query: np.ndarray, level: int) -> Neighbours:
    (space, width), arm = matching_space(stage, options, level), stage.study.exposure.arms[level]
    if options.replace:
        return nearest(space, query, arm, options.neighbors, width)
    if options.method == "nearest":
        return greedy(space, query, arm, _turns(stage, options, query, level), options.neighbors, width)
    if options.method == "full":
        rows, partners = _full_links(stage, options)[:: 2 * level - 1]
    else:
        rows, partners = optimal_pairs(space, query, _rows(arm), options.neighbors, width)
    return Neighbours.of_rows(np.searchsorted(query, rows), partners - arm.start, (len(query), arm.stop - arm.start))


def _rows(arm: slice) -> np.ndarray:
    return np.arange(arm.start, arm.stop)


@per_study
def _full_links(stage: Stage, options: Matching) -> Any:
    space: Space
    (space, width), (first, second) = matching_space(stage, options, 1), stage.study.exposure.arms
    return full_sets(space, _rows(first), _rows(second), width)


def _turns(stage: Stage, options: Matching, query: np.ndarray, level: int) -> np.ndarray:
    """By default the rows most likely to be in the focal level, which are the hardest to match, go first."""
    if options.order == "data":
        return np.arange(len(query))
    scored = scored_level(stage, level)
    toward_focal = ranking(stage, scored).ranks[query] * (-1 if scored == level else 1)
    return ties_shuffled(-toward_focal if options.order == "descending" else toward_focal)
