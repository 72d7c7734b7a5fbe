"""Matching without replacement: each row in turn takes the nearest row that is still free."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from psformula.estimators.neighbours import SAME_DISTANCE, Neighbours, Space, apart_by_group


def greedy(space: Space, query: np.ndarray, pool: slice, turns: np.ndarray, wanted: int, caliper: float) -> Neighbours:
    """`turns` orders the query rows. All get a first match before any gets a second."""
    offered = space.cells[pool]
    take = (_on_a_line if space.points.ndim == 1 else _in_space)(space, space.cells[query], offered, caliper)
    rounds = min(wanted, len(offered))
    rows = np.tile(turns, rounds)
    columns = np.array([take(row) for row in rows.tolist()], dtype=np.intp)
    found = columns >= 0
    links = sparse.csr_array((np.ones(found.sum()), (rows[found], columns[found])), (len(query), len(offered)))
    return Neighbours(np.arange(len(query)), np.arange(len(offered)), links)


def _on_a_line(space: Space, asking: np.ndarray, offered: np.ndarray, caliper: float) -> Callable[[int], int]:
    """Used rows point on to their free neighbours, and the pointers are shortened as they are followed."""
    order = np.argsort(offered, kind="stable")
    cells, groups = offered[order], np.zeros(len(space.points)) if space.groups is None else space.groups
    points = [-np.inf, *space.points[cells].tolist(), np.inf]
    pool_groups, rows = [-1, *groups[cells].tolist(), -1], [-1, *order.tolist(), -1]
    starts, at, own = (np.searchsorted(cells, asking).tolist(), space.points[asking].tolist(), groups[asking].tolist())
    leftward, rightward = list(range(len(points))), list(range(len(points)))
    reach = min(caliper, np.finfo(float).max)

    def take(row: int) -> int:
        left, right = starts[row], starts[row] + 1
        while leftward[left] != left:
            leftward[left] = left = leftward[leftward[left]]
        while rightward[right] != right:
            rightward[right] = right = rightward[rightward[right]]
        below = at[row] - points[left] if pool_groups[left] == own[row] else np.inf
        above = points[right] - at[row] if pool_groups[right] == own[row] else np.inf
        chosen, gap = (left, below) if below <= above * SAME_DISTANCE else (right, above)
        if gap > reach:
            return -1
        leftward[chosen], rightward[chosen] = chosen - 1, chosen + 1
        return rows[chosen]

    return take


def _in_space(space: Space, asking: np.ndarray, offered: np.ndarray, caliper: float) -> Callable[[int], int]:
    points, reach = apart_by_group(space, caliper)
    pool = space.points[offered]
    lengths = np.vecdot(pool, pool)

    def take(row: int) -> int:
        squared = lengths - pool @ (2 * space.points[asking[row]])
        if space.groups is not None:
            squared[space.groups[offered] != space.groups[asking[row]]] = np.inf
        chosen = int(squared.argmin())
        if squared[chosen] == np.inf or np.linalg.norm(points[offered[chosen]] - points[asking[row]]) > reach:
            return -1
        lengths[chosen] = np.inf
        return chosen

    return take
