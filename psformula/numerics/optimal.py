"""Matchings of least total distance: 1:k without replacement, and full.

Many are equally good. Distances are put on a fine grid of whole numbers and rows in the order of their cells, so the
choice among them follows neither rounding error nor the order of the data.
"""

from collections.abc import Iterator
from multiprocessing.pool import ThreadPool

import numpy as np
import scipy

from psformula import limits
from psformula.numerics import walks
from psformula.numerics.greedy import ties_shuffled
from psformula.numerics.neighbours import SAME_DISTANCE, Space
from psformula.numerics.walks import Links

#: A grid has 2 to this power of steps, or fewer where sums of so many rows would overflow.
LINE_BITS, SPACE_BITS = 40, 34
QUICK_CELLS = 1_000_000


def _in_order(space: Space, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows whose group has both arms, by cell; which are of the `second` arm; and their groups."""
    rows = np.concatenate([first, second])
    order = ties_shuffled(space.cells[rows])
    rows, is_second = rows[order], order >= len(first)
    groups = np.zeros(len(rows), dtype=np.intp) if space.groups is None else space.groups[space.cells[rows]]
    both = (np.bincount(groups, is_second) > 0)[groups] & (np.bincount(groups, ~is_second) > 0)[groups]
    return rows[both], is_second[both], groups[both]


def _on_grid(points: np.ndarray, bits: int) -> tuple[np.ndarray, float]:
    """Also the grid's step."""
    step = float(np.linalg.norm(np.ptp(points, axis=0)) or 1) / 2**bits
    return np.rint((points - points.min(axis=0)) / step), step


def _line(space: Space, rows: np.ndarray) -> np.ndarray:
    return _on_grid(space.points[space.cells[rows]], min(LINE_BITS, 60 - len(rows).bit_length()))[0].astype(np.int64)


def _distances(
    space: Space, rows: np.ndarray, is_second: np.ndarray, groups: np.ndarray, caliper: float, copies: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each group, the places of each arm's rows and all distances between them, infinite past a caliper."""
    limits.ASSIGNMENT.check(copies * (np.bincount(groups, is_second) * np.bincount(groups, ~is_second)).max())
    cells = space.cells[rows]
    points, step = _on_grid(space.points[cells].reshape(len(rows), -1), SPACE_BITS)
    for places in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(groups)) + 1):
        first, second = places[~is_second[places]], places[is_second[places]]
        distances = scipy.spatial.distance.cdist(points[first], points[second])
        np.rint(distances, out=distances)
        distances[distances > caliper * SAME_DISTANCE / step + 1] = np.inf
        if space.bounds is not None:
            for row, cell in zip(distances, cells[first], strict=True):
                row[~space.allows(cell, cells[second])] = np.inf
        yield first, second, distances


def _most_saving(costs: np.ndarray) -> Links:
    """Disjoint pairs of least total cost, among those whose cost is negative."""
    np.minimum(costs, 0, out=costs)
    if costs.size < QUICK_CELLS:
        first, second = scipy.optimize.linear_sum_assignment(costs)
    else:  # The solver ignores Ctrl-C, but waiting for another thread does not.
        with ThreadPool(1) as pool:
            solving = pool.apply_async(scipy.optimize.linear_sum_assignment, [costs])
            while not solving.ready():
                solving.wait(0.1)
            first, second = solving.get()
    return first[worthwhile := costs[first, second] < 0], second[worthwhile]


def optimal_pairs(space: Space, query: np.ndarray, pool: np.ndarray, wanted: int, caliper: float) -> Links:
    """Links from query rows to pool rows. As many as can get a first match, then a second; then distance decides."""
    rows, is_second, groups = _in_order(space, query, pool)
    if not len(rows):
        return rows, rows
    enough = wanted == 1 or (np.bincount(groups, is_second) >= wanted * np.bincount(groups, ~is_second)).all()
    if space.points.ndim == 1 and caliper == np.inf and enough:
        places = np.repeat(np.arange(len(rows)), np.where(is_second, 1, wanted))
        first, second = walks.pairs(_line(space, rows[places]), is_second[places], groups[places])
        return rows[places[first]], rows[places[second]]
    links, wanted = [], min(wanted, len(pool))
    for first, second, distances in _distances(space, rows, is_second, groups, caliper, wanted):
        # One more match is worth more than any distance, and an earlier one more than a later.
        prize = (distances.max(where=distances < np.inf, initial=0) + 1) * min(wanted * len(first), len(second))
        costs = distances - prize * np.arange(wanted, 0, -1)[:, None, None]
        asking, chosen = _most_saving(costs.reshape(-1, len(second)))
        links.append((first[asking % len(first)], second[chosen]))
    first, second = np.hstack(links)
    return rows[first], rows[second]


def full_sets(space: Space, first_arm: np.ndarray, second_arm: np.ndarray, caliper: float) -> Links:
    """The cheapest links that touch every row that can be matched. They form sets with one row of one arm."""
    rows, is_second, groups = _in_order(space, first_arm, second_arm)
    if not len(rows):
        return rows, rows
    if space.points.ndim == 1 and caliper == np.inf:
        points = _line(space, rows)
        nearest = walks.nearest_of_other_arm(points, is_second, groups)
        pairs = np.array(walks.pairs_of_cover(points, is_second, groups, np.abs(points - points[nearest])))
    else:
        pairs, nearest = _pairs_of_cover(space, rows, is_second, groups, caliper)
    singles = np.setdiff1d(np.flatnonzero(nearest >= 0), pairs, assume_unique=True)
    partners = _dealt_among_ties(nearest[singles], 2 * space.cells[rows] + is_second)
    attached = np.where(is_second[singles], [partners, singles], [singles, partners])
    first, second = _without_redundant(np.hstack([pairs, attached]), len(rows))
    return rows[first], rows[second]


def _pairs_of_cover(
    space: Space, rows: np.ndarray, is_second: np.ndarray, groups: np.ndarray, caliper: float
) -> tuple[np.ndarray, np.ndarray]:
    """A pair saves what its two rows would pay to join their nearest. Also each row's nearest, or -1."""
    pairs, nearest = [], np.empty(len(rows), dtype=np.intp)
    for first, second, distances in _distances(space, rows, is_second, groups, caliper):
        alone = [distances.min(axis=1), distances.min(axis=0)]
        nearest[first] = np.where(alone[0] < np.inf, second[distances.argmin(axis=1)], -1)
        nearest[second] = np.where(alone[1] < np.inf, first[distances.argmin(axis=0)], -1)
        distances -= np.nan_to_num(alone[0], posinf=0)[:, None] + 0.5  # The half prefers pairs among tied rows.
        distances -= np.nan_to_num(alone[1], posinf=0)
        one, other = _most_saving(distances)
        pairs.append((first[one], second[other]))
    return np.hstack(pairs), nearest


def _dealt_among_ties(chosen: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Rows of one kind are interchangeable, so those that were `chosen` take turns."""
    members, sizes = np.argsort(kinds, kind="stable"), np.bincount(kinds)
    order = np.argsort(kinds[chosen], kind="stable")
    wanted, dealt = kinds[chosen[order]], np.empty_like(chosen)
    turns = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    dealt[order] = members[(np.cumsum(sizes) - sizes)[wanted] + turns % sizes[wanted]]
    return dealt


def _without_redundant(links: np.ndarray, rows: int) -> np.ndarray:
    """Drop, one by one, the links whose ends both have another. Only ties leave any."""
    degrees, kept = np.bincount(links.ravel(), minlength=rows), np.ones(links.shape[1], dtype=bool)
    for link in np.flatnonzero((degrees[links] > 1).all(axis=0)):
        if degrees[links[:, link]].min() > 1:
            degrees[links[:, link]] -= 1
            kept[link] = False
    return links[:, kept]
