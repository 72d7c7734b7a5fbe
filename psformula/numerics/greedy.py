"""Matching without replacement: each row in turn takes the nearest row that is still free."""

import sys
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from psformula.numerics.neighbours import SAME_DISTANCE, Neighbours, Space


def ties_shuffled(keys: np.ndarray) -> np.ndarray:
    """The order of whole-number `keys`. A sorted file must not decide ties, so they fall at random, by a fixed seed."""
    return np.argsort(keys * len(keys) + np.random.default_rng(len(keys)).permutation(len(keys)))


def greedy(space: Space, query: np.ndarray, pool: slice, turns: np.ndarray, wanted: int, caliper: float) -> Neighbours:
    """`turns` orders the query rows. All get a first match before any gets a second."""
    offered = space.cells[pool]
    rows = np.tile(turns, min(wanted, len(offered)))
    choose = _on_a_line if space.points.ndim == 1 else _in_space
    groups = np.zeros(len(space.points), dtype=np.intp) if space.groups is None else space.groups
    choices = choose(space.points, groups, space.cells[query[rows]], offered, min(caliper, sys.float_info.max))
    columns = np.fromiter(choices, np.intp, len(rows))
    found = columns >= 0
    links = sparse.csr_array((np.ones(found.sum()), (rows[found], columns[found])), (len(query), len(offered)))
    return Neighbours(np.arange(len(query)), np.arange(len(offered)), links)


def _on_a_line(
    points: np.ndarray, groups: np.ndarray, asking: np.ndarray, offered: np.ndarray, caliper: float
) -> Iterator[int]:
    """Used rows point on to their free neighbours, and the pointers are shortened as they are followed."""
    order = ties_shuffled(offered)
    cells, nowhere, margin = offered[order], np.inf, SAME_DISTANCE
    sorted_points, sorted_groups = [0, *points[cells].tolist(), 0], [-1, *groups[cells].tolist(), -1]
    leftward = list(range(len(sorted_points)))
    rightward, rows = leftward.copy(), [-1, *order.tolist()]
    starts = np.searchsorted(cells, asking).tolist()
    for left, point, group in zip(starts, points[asking].tolist(), groups[asking].tolist(), strict=True):
        right = left + 1
        while leftward[left] != left:
            leftward[left] = left = leftward[leftward[left]]
        while rightward[right] != right:
            rightward[right] = right = rightward[rightward[right]]
        below = point - sorted_points[left] if sorted_groups[left] == group else nowhere
        above = sorted_points[right] - point if sorted_groups[right] == group else nowhere
        if below > caliper and above > caliper:
            yield -1
            continue
        chosen = left if below <= above * margin else right
        leftward[chosen], rightward[chosen] = chosen - 1, chosen + 1
        yield rows[chosen]


def _in_space(
    points: np.ndarray, groups: np.ndarray, asking: np.ndarray, offered: np.ndarray, caliper: float
) -> Iterator[int]:
    order = ties_shuffled(offered)
    pool, pool_groups, grouped = points[offered[order]], groups[offered[order]], groups.any()
    lengths = np.vecdot(pool, pool)
    for cell in asking:
        squared = lengths - pool @ (2 * points[cell])
        if grouped:
            squared[pool_groups != groups[cell]] = np.inf
        chosen = int(squared.argmin())
        if squared[chosen] == np.inf or np.linalg.norm(pool[chosen] - points[cell]) > caliper:
            yield -1
            continue
        lengths[chosen] = np.inf
        yield order[chosen]
