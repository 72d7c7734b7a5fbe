"""Nearest neighbours with ties shared. Tied rows form one cell, so memory stays linear in the rows."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from psformula import limits

SAME_DISTANCE = 1 + 1e-9
MOST_TREE_DIMENSIONS, MOST_BY_PRODUCTS, BLOCK_CELLS = 9, 32, 1 << 20


class Space(NamedTuple):
    """Each row's cell, and each cell's `points` and exact-matching group.

    Points are numbers, ascending within ascending groups, or vectors of shape (cells, dimensions). With vectors may
    come `bounds`, of shape (k, cells): values in which matched cells differ by at most 1.
    """

    cells: np.ndarray
    points: np.ndarray
    groups: np.ndarray | None = None
    bounds: np.ndarray | None = None

    def allows(self, first: Any, second: Any) -> Any:
        """Whether these cells are within each other's bounds."""
        within = (np.abs(bound[first] - bound[second]) <= SAME_DISTANCE for bound in self.bounds)  # type: ignore[union-attr]
        return reduce(np.logical_and, within)

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gap = self.points[self.cells[first]] - self.points[self.cells[second]]
        return np.abs(gap) if gap.ndim == 1 else np.linalg.norm(gap, axis=1)


class Neighbours:
    """Which rows of a pool are matched to each query row: `links` joins their cells."""

    def __init__(self, query: np.ndarray, pool: np.ndarray, links: sparse.csr_array) -> None:
        self.query, self.pool, self.links = query, pool, links
        self.size = self.sum(None)

    @classmethod
    def of_rows(cls, asking: np.ndarray, chosen: np.ndarray, shape: tuple[int, int]) -> "Neighbours":
        """From links between single rows."""
        return cls(
            np.arange(shape[0]), np.arange(shape[1]), sparse.csr_array((np.ones(len(asking)), (asking, chosen)), shape)
        )

    def sum(self, values: np.ndarray | None) -> np.ndarray:
        """For each query row, the sum of the pool's `values` over its matches."""
        return (self.links @ np.bincount(self.pool, values, self.links.shape[1]))[self.query]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values) / np.maximum(self.size, 1)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each pool row, the sum of `values` over the query rows that it is matched to."""
        return (self.links.T @ np.bincount(self.query, values, self.links.shape[0]))[self.pool]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        limits.PAIRS.check(self.size.sum(), "The match")

        def members(cells: np.ndarray, count: int) -> sparse.csr_array:
            return sparse.csr_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)), (len(cells), count))

        return (
            members(self.query, self.links.shape[0]) @ self.links @ members(self.pool, self.links.shape[1]).T
        ).nonzero()


def _occupied(cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells that hold rows, how many each holds, and how many such cells come before any cell."""
    sizes = np.bincount(cells, minlength=count)
    held = sizes > 0
    return np.flatnonzero(held), sizes[held], np.cumsum(held) - held


def nearest(space: Space, query: np.ndarray | slice, pool: slice, wanted: int, caliper: float = np.inf) -> Neighbours:
    """The `wanted` nearest rows of `pool` within the caliper, and every row tied with the last."""
    asking, _, query_place = _occupied(space.cells[query], len(space.points))
    offered, sizes, pool_place = _occupied(space.cells[pool], len(space.points))
    if space.points.ndim == 1:
        lengths, columns = _on_a_line(space, asking, offered, sizes, pool_place[asking], wanted, caliper)
    else:
        lengths, columns = _in_space(space, asking, offered, sizes, wanted, caliper)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    links = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(asking), len(offered)))
    return Neighbours(query_place[space.cells[query]], pool_place[space.cells[pool]], links)


def _on_a_line(
    space: Space,
    asking: np.ndarray,
    offered: np.ndarray,
    sizes: np.ndarray,
    start: np.ndarray,
    wanted: int,
    caliper: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Widen a window of the sorted pool, to the nearer side, until it holds enough rows."""
    at, points = space.points[asking], np.concatenate([[-np.inf], space.points[offered], [np.inf]])
    before = np.concatenate([[0], np.cumsum(sizes)])
    groups = None if space.groups is None else np.pad(space.groups[offered], 1)
    low, high, short = start.copy(), start.copy(), np.ones(len(asking), dtype=bool)
    while short.any():
        left, right = at - points[low], points[high + 1] - at
        if groups is not None and space.groups is not None:
            left[groups[low] != space.groups[asking]] = np.inf
            right[groups[high + 1] != space.groups[asking]] = np.inf
        near = np.minimum(left, right)
        short &= near <= min(caliper, np.finfo(float).max)
        near *= SAME_DISTANCE
        low -= short & (left <= near)
        high += short & (right <= near)
        short &= before[high] - before[low] < wanted
    lengths = high - low
    return lengths, np.arange(lengths.sum()) + np.repeat(high - np.cumsum(lengths), lengths)


def _in_space(
    space: Space, asking: np.ndarray, offered: np.ndarray, sizes: np.ndarray, wanted: int, caliper: float
) -> tuple[np.ndarray, np.ndarray]:
    """Ask for more neighbours until the last one is past all ties."""
    points, reach = _apart_by_group(space, caliper)
    search = _searcher(points[offered], space.groups is not None)
    pending, count = _not_hopeless(space, asking, offered), wanted + 1
    rows, columns = [pending[:0]], [pending[:0]]
    while len(pending):
        unsettled = []
        for block in np.array_split(pending, len(pending) * count // (4 * BLOCK_CELLS) + 1):
            distance, found = search(points[asking[block]], count)
            distance[distance > reach * SAME_DISTANCE] = np.inf
            held = np.append(sizes, 0)[found]
            if space.bounds is not None:
                held *= space.allows(asking[block, None], offered.take(found, mode="clip"))
            last = np.where(np.cumsum(held, axis=1) >= wanted, distance, np.inf).min(axis=1, keepdims=True)
            within = np.isfinite(distance) & (distance <= last * SAME_DISTANCE)
            row, column = np.nonzero(within & (held > 0) & ~within[:, -1:])
            rows.append(block[row])
            columns.append(found[row, column])
            unsettled.append(block[within[:, -1]])
        pending, count = np.concatenate(unsettled), (2 if space.bounds is None else 4) * count
    row = np.concatenate(rows)
    return np.bincount(row, minlength=len(asking)), np.concatenate(columns)[np.argsort(row, kind="stable")]


def _not_hopeless(space: Space, asking: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """The places of the cells that have any of the pool within their bounds. The others would search all of it."""
    if space.bounds is None:
        return np.arange(len(asking))
    from scipy.spatial import KDTree

    tree = KDTree(np.unique(space.bounds[:, offered].T, axis=0))
    return np.flatnonzero(tree.query(space.bounds[:, asking].T, p=np.inf)[0] <= SAME_DISTANCE)


def _searcher(pool: np.ndarray, grouped: bool) -> Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]:
    """Distances to the nearest few of `pool`, ascending, and which they are; infinite past the pool's end.

    In many dimensions a tree visits nearly every point, and matrix products do that far faster.
    """
    from joblib import cpu_count, effective_n_jobs
    from scipy.spatial import KDTree

    tree = KDTree(pool)
    lifted = np.vstack([-2 * pool.T, np.vecdot(pool, pool)])

    def search(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        if grouped or pool.shape[1] <= MOST_TREE_DIMENSIONS or count > min(MOST_BY_PRODUCTS, len(pool)):
            return tree.query(points, count, workers=min(effective_n_jobs(None), cpu_count()))
        found, size = np.empty((len(points), count), dtype=np.intp), max(BLOCK_CELLS // len(pool), 16)
        for start in range(0, len(points), size):
            block = slice(start, start + size)
            squared = np.pad(points[block], ((0, 0), (0, 1)), constant_values=1) @ lifted
            for column in found[block].T:
                column[:] = squared.argmin(axis=1)
                squared[np.arange(len(column)), column] = np.inf
        return np.transpose([np.linalg.norm(points - pool[column], axis=1) for column in found.T]), found

    return search


def _apart_by_group(space: Space, caliper: float) -> tuple[np.ndarray, float]:
    """The points, with groups moved out of each other's reach along one more axis, and that reach."""
    reach = min(caliper, 2 * np.linalg.norm(space.points, axis=1).max() + 1)
    if space.groups is None:
        return space.points, reach
    return np.column_stack([space.points, 2 * reach * space.groups]), reach
