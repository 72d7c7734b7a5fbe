"""Matching without replacement: each row in turn takes the nearest row that is still free."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from psformula.numerics.neighbours import SAME_DISTANCE, Neighbours, Space


def ties_shuffled(keys: np.ndarray) -> np.ndarray:
    """The order of whole-number `keys`. A sorted file must not decide ties, so they fall at random, by a fixed seed."""
    return np.argsort(keys * len(keys) + np.random.default_rng(len(keys)).permutation(len(keys)))


def greedy(space: Space, query: np.ndarray, pool: slice, turns: np.ndarray, wanted: int, caliper: float) -> Neighbours:
    """`turns` orders the query rows. All get a first match before any gets a second."""
    offered = space.cells[pool]
    rows = np.tile(turns, min(wanted, len(offered)))
    choose = _on_a_line if space.points.ndim == 1 else _in_space
    space = space if space.groups is not None else space._replace(groups=np.zeros(len(space.points), dtype=np.intp))
    choices = choose(space, space.cells[query[rows]], offered, min(caliper, sys.float_info.max))
    columns = np.fromiter(choices, np.intp, len(rows))
    return Neighbours.of_rows(rows[columns >= 0], columns[columns >= 0], (len(query), len(offered)))


def _on_a_line(space: Any, asking: np.ndarray, offered: np.ndarray, caliper: float) -> Iterator[int]:
    """Used rows point on to their free neighbours, and the pointers are shortened as they are followed."""
    points, groups, order = space.points, space.groups, ties_shuffled(offered)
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


def _windows(space: Any, asking: np.ndarray, offered: np.ndarray, caliper: float) -> tuple[np.ndarray, ...]:
    """The order of the pool, and the run of it that each row must search, by whichever limit leaves least to search."""
    keys = [2.0 * space.groups, *(() if space.bounds is None else space.bounds)]
    keys += [space.points[:, 0] / caliper] * (space.points.shape[1] == 1 and caliper < sys.float_info.max)
    shuffled, choices = ties_shuffled(offered), []
    for key in keys:
        order = shuffled[np.argsort(key[offered[shuffled]], kind="stable")]
        choices.append((order, *np.searchsorted(key[offered[order]], key[asking] + [[-1.001], [1.001]])))
    return min(choices, key=lambda choice: (choice[2] - choice[1]).sum())


def _in_space(space: Any, asking: np.ndarray, offered: np.ndarray, caliper: float) -> Iterator[int]:
    order, starts, stops = _windows(space, asking, offered, caliper)
    cells, grouped = offered[order], space.groups.any()
    pool, groups = space.points[cells], space.groups[cells]
    bounds = np.empty((0, len(cells))) if space.bounds is None else space.bounds[:, cells]
    lengths = np.vecdot(pool, pool)
    for cell, run in zip(asking.tolist(), map(slice, starts.tolist(), stops.tolist()), strict=True):
        squared = lengths[run] - np.dot(pool[run], 2 * space.points[cell])
        if grouped:
            squared[groups[run] != space.groups[cell]] = np.inf
        for k, bound in enumerate(bounds):
            squared[np.abs(bound[run] - space.bounds[k, cell]) > SAME_DISTANCE] = np.inf
        if (
            not len(squared)
            or squared[place := int(squared.argmin())] == np.inf
            or np.linalg.norm(pool[chosen := run.start + place] - space.points[cell]) > caliper
        ):
            yield -1
        else:
            lengths[chosen] = np.inf
            yield order[chosen]
