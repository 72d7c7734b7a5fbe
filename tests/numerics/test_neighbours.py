import numpy as np
import pytest
from scipy import spatial

import psformula as psf
from psformula.numerics.neighbours import Space, nearest


@pytest.mark.parametrize("dimensions", [1, 3, 12])
def test_the_nearest_rows_are_those_of_brute_force(dimensions):
    points = np.sort(np.random.default_rng(0).normal(size=(80, dimensions)), axis=0)
    space = Space(np.arange(80), points[:, 0] if dimensions == 1 else points)
    query, pool = nearest(space, np.arange(0, 80, 2), slice(1, 80, 2), 3).pairs()
    expected = np.sort(spatial.distance.cdist(points[::2], points[1::2]).argsort()[:, :3])
    assert np.array_equal(pool[np.lexsort((pool, query))], expected.ravel())


@pytest.mark.parametrize(("n_jobs", "workers"), [(None, 1), (1, 1), (2, 2)])
def test_searches_follow_n_jobs(data, n_jobs, workers, monkeypatch):
    query, seen = spatial.KDTree.query, set()
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(spatial.KDTree, "query", lambda *a, workers: seen.add(workers) or query(*a))
    psf.ate("t ~ x + v", "y ~ t", data, estimators=psf.Matching(distance="mahalanobis"), n_jobs=n_jobs)
    assert seen == {workers}
