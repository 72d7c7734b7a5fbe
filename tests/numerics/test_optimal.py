"""Optimal and full matching against exhaustive search, on small problems with many ties."""

from itertools import product

import numpy as np
import pytest

from psformula.numerics.neighbours import Space
from psformula.numerics.optimal import full_sets, optimal_pairs


def problem(seed):
    """A space on a line or in a plane, perhaps with groups and a caliper, and the distances that it allows."""
    rng = np.random.default_rng(seed)
    first, second = np.arange(size := rng.integers(1, 4)), size + np.arange(rng.integers(1, 5))
    rows = size + len(second)
    groups, in_plane, caliper = rng.integers(1 + seed % 2, size=rows), seed % 3 == 0, [np.inf, 1.5][seed % 5 == 0]
    places = rng.integers(5, size=(rows, 1 + in_plane)) if seed % 7 else rng.normal(size=(rows, 1 + in_plane))
    keys, cells = np.unique(np.column_stack([groups, places]), axis=0, return_inverse=True)
    space = Space(cells, keys[:, 1:] * 1.0 if in_plane else keys[:, 1] * 1.0, keys[:, 0].astype(int))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    return (
        space,
        first,
        second,
        caliper,
        np.where((groups[:, None] == groups) & (distances <= caliper), distances, np.inf),
    )


@pytest.mark.parametrize("wanted", [1, 2])
def test_optimal_pairs_match_the_most_rows_at_the_least_distance(wanted):
    for seed in range(300):
        space, first, second, caliper, distances = problem(seed)

        def merit(asking, chosen, first=first, distances=distances):
            counts, total = np.bincount(asking, minlength=len(first)), distances[asking, chosen].sum()
            feasible = counts.max() <= wanted and total < np.inf
            return (feasible, *((counts > k).sum() for k in range(wanted)), -round(total, 7))

        owners = map(np.array, product(range(-1, len(first)), repeat=len(second)))
        best = max(merit(owner[owner >= 0], second[owner >= 0]) for owner in owners)
        asking, chosen = optimal_pairs(space, first, second, wanted, caliper)
        assert merit(asking, chosen) == best and len(set(chosen)) == len(chosen), seed


def test_full_matching_is_the_cheapest_cover_and_its_sets_are_stars():
    for seed in range(400):
        space, first, second, caliper, distances = problem(seed)
        edges = np.array([edge for edge in product(first, second) if distances[edge] < np.inf]).reshape(-1, 2)
        subsets = (np.arange(2 ** len(edges))[:, None] >> np.arange(len(edges))) & 1
        touched = np.unique(edges)
        covers = (subsets @ (edges[:, :, None] == touched).any(axis=1) > 0).all(axis=1)
        links = np.array(full_sets(space, first, second, caliper))
        assert distances[*links].sum() == pytest.approx((subsets[covers] @ distances[*edges.T.astype(int)]).min()), seed
        degrees = np.bincount(links.ravel())
        assert set(links.ravel()) == set(touched) and (degrees[links].min(axis=0, initial=1) == 1).all(), seed


@pytest.mark.parametrize("points", [np.zeros(1), np.zeros((1, 2))])
def test_tied_rows_are_spread_evenly_over_the_sets(points):
    first, second = full_sets(Space(np.zeros(130, dtype=int), points), np.arange(30), np.arange(30, 130), np.inf)
    assert set(np.bincount(first)) == {3, 4} and len(set(second)) == 100
