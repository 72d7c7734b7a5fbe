"""Matchings of least total distance on a line, from one pass over the sorted rows.

Walk along the rows, one step up for a row of the second arm and one down for a row of the first. A stretch that returns
to its height holds as many rows of each arm, and pairing them in order costs the area between the walk and that height.
Rows come sorted by `groups` and then by `points`, which are whole numbers, so that equal costs are exactly equal.
"""

import numpy as np

Links = tuple[np.ndarray, np.ndarray]


def _heights(steps: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The height after each row. Each group has a range of heights to itself."""
    return np.cumsum(steps) + groups * (2 * len(steps) + 2)


def pairs(points: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Links:
    """Disjoint pairs that use up the smaller arm of each group, as places of the first arm's rows and the second's.

    Rows that cross the same level alternate in arm. A level crossed an odd number of times has one row to spare.
    """
    steps = 2 * second.astype(np.int64) - 1
    levels = _heights(steps, groups) - second
    order = np.argsort(levels, kind="stable")
    starts = np.flatnonzero(np.diff(levels[order], prepend=levels.min() - 1))
    sizes, steps = np.diff(starts, append=len(order)), steps[order]
    # Leaving a row out pairs those before it one way and those after it the other, which running sums price.
    sign = np.repeat(steps[starts], sizes)
    after = np.cumsum(steps * points[order])
    saving = np.where(steps == sign, sign * (2 * after - steps * points[order]), np.iinfo(np.int64).min)
    best = np.flatnonzero(saving == np.repeat(np.maximum.reduceat(saving, starts), sizes))
    kept = np.ones(len(order), dtype=bool)
    kept[order[best[np.searchsorted(best, starts[sizes % 2 == 1])]]] = False
    return np.flatnonzero(kept & ~second), np.flatnonzero(kept & second)


def nearest_of_other_arm(points: np.ndarray, second: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's place of it. Every group has both arms."""
    starts = np.flatnonzero(np.diff(second + 2 * groups, prepend=-1))
    ends = np.append(starts[1:], len(points))
    left, right = np.repeat(starts - 1, ends - starts), np.repeat(ends, ends - starts)
    points, groups = np.append(points, 0), np.append(groups, -1)
    has_left, has_right = groups[left] == groups[:-1], groups[right] == groups[:-1]
    return np.where(has_left & (~has_right | (points[:-1] - points[left] <= points[right] - points[:-1])), left, right)


def pairs_of_cover(points: np.ndarray, second: np.ndarray, groups: np.ndarray, alone: np.ndarray) -> Links:
    """The pairs in the cheapest set of links that touches every row, where a row in no pair costs `alone`."""
    steps = 2 * second.astype(np.int64) - 1
    heights = _heights(steps, groups)
    # The last row before each, itself excluded, that left the height at which it arrives; or -1.
    crossed = heights - second
    order = np.argsort(crossed, kind="stable")
    opening = np.full(len(points), -1)
    opening[order[1:]] = np.where(crossed[order[1:]] == crossed[order[:-1]], order[:-1], -1)
    sums = np.concatenate([[0], np.cumsum(steps * points)])
    areas = np.abs(sums[1:] - sums[opening])

    least, resumes, cost = [0], [], 0
    for row, (first, area, single) in enumerate(zip(opening.tolist(), areas.tolist(), alone.tolist(), strict=True)):
        cost += single
        if first >= 0 and least[first] + area <= cost:
            cost, row = least[first] + area, first
        least.append(cost)
        resumes.append(row)
    singles, row = [], len(points) - 1
    while row >= 0:
        if resumes[row] == row:
            singles.append(row)
        row = resumes[row] - 1
    paired = np.ones(len(points), dtype=bool)
    paired[singles] = False
    return np.flatnonzero(paired & ~second), np.flatnonzero(paired & second)
