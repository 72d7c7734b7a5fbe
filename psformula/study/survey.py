"""A stratified sample's design: its clusters, and their strata. It is that of all the data, whichever rows are used."""

from typing import NamedTuple

import numpy as np

from psformula.data.cleaning import Values
from psformula.errors import PsformulaError, counted, listing


class Survey(NamedTuple):
    #: Each of the table's rows' cluster, or -1 if it is not known.
    clusters: np.ndarray
    #: Each cluster's stratum, in rising order, and each stratum's number of clusters.
    strata: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, strata: Values, clusters: Values | None, name: str) -> "Survey":
        """A cluster's label may recur in other strata. Without `clusters`, each row is one."""
        known = ~strata.gaps() & (True if clusters is None else ~clusters.gaps())
        used = strata.take(known).categories()
        within = np.arange(known.sum()) if clusters is None else clusters.data[known]
        keys, own = np.unique(used.data.astype(np.int64) * (within.max() + 1) + within, return_inverse=True)
        codes = np.full(len(known), -1)
        codes[known], of_cluster = own, keys // (within.max() + 1)
        sizes = np.bincount(of_cluster)
        if lonely := [level for level, size in zip(used.levels or (), sizes, strict=True) if size == 1]:
            raise PsformulaError(
                f"A stratum with one {'row' if clusters is None else 'cluster'} shows nothing of its variance.",
                f"{name} has {counted(len(lonely), 'such value')}: {listing(lonely)}.",
                "Merge each with a like stratum. If you kept only part of the survey, pass all of it, and use by=.",
            )
        return cls(codes, of_cluster, sizes)

    def df(self, positions: np.ndarray) -> int:
        """The clusters less the strata that the rows at these `positions` lie in, as in R's ``degf``; at least 1."""
        present = np.flatnonzero(np.bincount(self.clusters[positions]))
        return max(len(present) - len(np.unique(self.strata[present])), 1)

    @property
    def inflation(self) -> np.ndarray:
        """For each cluster, n / (n - 1) for the n clusters of its stratum."""
        return (self.sizes / (self.sizes - 1))[self.strata]

    def contributions(self, totals: np.ndarray) -> np.ndarray:
        """From the clusters' `totals`, of shape (k, clusters), numbers whose squares sum to the variance."""
        means = np.add.reduceat(totals, np.cumsum(self.sizes) - self.sizes, axis=1) / self.sizes
        return (totals - means[:, self.strata]) * np.sqrt(self.inflation)

    def without_each(self, clusters: np.ndarray) -> np.ndarray:
        """The jackknife's multipliers: the rest of a stratum stand in for the cluster that is left out."""
        multipliers = np.where(self.strata == self.strata[clusters, None], self.inflation, 1)
        return multipliers * (np.arange(len(self.strata)) != clusters[:, None])

    def resampled(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rao and Wu's (1988) bootstrap multipliers: n - 1 of each stratum's n clusters, with replacement."""
        first, of_pick = np.cumsum(self.sizes) - self.sizes, np.repeat(np.arange(len(self.sizes)), self.sizes - 1)
        picks = first[of_pick] + rng.integers(self.sizes[of_pick], size=(count, len(of_pick)))
        return np.array([np.bincount(own, minlength=len(self.strata)) for own in picks]) * self.inflation
