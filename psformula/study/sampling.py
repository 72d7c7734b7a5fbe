"""How the rows were sampled: their weights, and the units that are independent. Nothing else reads clusters."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError, require
from psformula.study.rows import Rows

MOST_SINGLE_UNITS, GROUPS = 2000, 200


def child_seed(seed: int, stream: int) -> int:
    """An independent stream of the seed, as for a subgroup."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(1)[0])


class Sampling:
    """Arrays are in the study's order, which `in_order` gives them. `weights`, of shape (1, n), average 1."""

    def __init__(self, rows: Rows, in_order: Callable[[np.ndarray], np.ndarray]) -> None:
        self.n, self.weighted, self._survey = len(rows), "weights" in rows.roles, rows.survey
        self._has_clusters = "cluster" in rows.roles
        self.clustered = self._has_clusters or rows.survey is not None
        #: The degrees of freedom of these rows' part of the design, if it has strata.
        self.df = None if rows.survey is None else rows.survey.df(rows.positions)
        weights = in_order(rows.numeric(rows.roles["weights"])) if self.weighted else np.ones(self.n)
        self.weights = (weights / weights.mean())[None]
        self.unit_count, self._clusters = self.n, None
        if rows.survey is not None:
            self._clusters, self.unit_count = in_order(rows.survey.clusters[rows.positions]), len(rows.survey.strata)
            self._present = np.ones(self.unit_count, dtype=bool)
        elif clusters := rows.group("cluster"):
            own = clusters.categories()
            self._clusters, self.unit_count = in_order(own.data), len(own.levels or ())
            # Which of the whole data's clusters these rows have.
            self._present = np.bincount(clusters.data, minlength=len(clusters.levels or ())) > 0
            if self.unit_count < 2:
                raise PsformulaError(
                    "Errors cannot be clustered with fewer than two clusters.",
                    f"{rows.roles['cluster']} has one value in these rows.",
                    "Name a column that tells independent groups of rows apart.",
                )

    @property
    def is_simple(self) -> bool:
        return not (self.weighted or self.clustered)

    @cached_property
    def units(self) -> np.ndarray:
        """Each row's independent unit: its cluster, or itself."""
        return np.arange(self.n) if self._clusters is None else self._clusters

    @property
    def alike_rows(self) -> np.ndarray | None:
        """A code that rows share if the design makes them alike: their cluster or else their stratum, if any."""
        if self._survey is not None and not self._has_clusters:
            return self._survey.strata[self.units]
        return self._clusters

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """From each row's `values`, of shape (k, n), the units' independent contributions: their totals."""
        if self._clusters is None:
            return values
        totals = np.array([np.bincount(self._clusters, row, self.unit_count) for row in values])
        return totals if self._survey is None else self._survey.contributions(totals)

    def units_in(self, rows: slice) -> int:
        return len(np.unique(self.units[rows]))

    def is_one_unit(self, rows: slice | np.ndarray) -> bool:
        units = self.units[rows]
        return len(units) == 1 if self._clusters is None else len(units) > 0 and not np.ptp(units)

    def totals_in(self, rows: slice, values: np.ndarray) -> np.ndarray:
        """Totals of the `values` of some rows, within each unit that has any of those rows."""
        if self._clusters is None:
            return values
        return np.bincount(self._clusters[rows], values)[np.bincount(self._clusters[rows]) > 0]

    def own_totals(self, values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """For each row, the totals of `values`, of shape (k, n), over its unit or over its unit's part of its group."""
        if self._clusters is None:
            return values
        parts = self._clusters if groups is None else pd.factorize(groups * self.unit_count + self._clusters)[0]
        return np.array([np.bincount(parts, row)[parts] for row in values])

    def own_steps(self, matrix: np.ndarray, runs: Iterable[tuple[slice, np.ndarray]]) -> Iterator[np.ndarray]:
        """For each run of rows and their vectors, of shape (p, rows): `matrix` times the total over each row's unit."""
        if self._clusters is None:
            return (matrix @ vectors for _, vectors in runs)
        totals, places = np.zeros((len(matrix), self.unit_count)), []
        for rows, vectors in runs:
            places.append(clusters := self._clusters[rows])
            totals += [np.bincount(clusters, row, self.unit_count) for row in vectors]
        steps = matrix @ totals
        return (steps[:, clusters] for clusters in places)

    def shared_with_other_subgroups(self, by_unit: np.ndarray) -> np.ndarray | None:
        """Totals by unit, laid out on the whole data's clusters. Without clusters, subgroups share nothing."""
        if self._clusters is None:
            return None
        totals = np.zeros((len(by_unit), len(self._present)))
        totals[:, self._present] = by_unit
        return totals

    def jackknife_groups(self, row_order: Callable[[], np.ndarray]) -> np.ndarray:
        """Which replicate leaves each unit out: one for each, or one for each of 200 groups of many units.

        Groups are dealt at random, but by a fixed seed and in the `row_order` that the rows' values set, so that
        neither `seed` nor the order of the data changes them.
        """
        if self.unit_count <= MOST_SINGLE_UNITS:
            return np.arange(self.unit_count)
        require(
            self._survey is None,
            "inference",
            "jackknife",
            f'"bootstrap" for strata with over {MOST_SINGLE_UNITS:,} units',
        )
        dealt = np.random.default_rng(0).permutation(self.unit_count) % GROUPS
        return dealt if self.clustered else dealt[np.argsort(row_order())]

    def jackknife(self, groups: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """The case weights without each of the groups `left_out`."""
        return self.case_weights(
            groups != left_out[:, None] if self._survey is None else self._survey.without_each(left_out)
        )

    def jackknife_errors(self, draws: np.ndarray) -> tuple[np.ndarray, int | None]:
        """Also their degrees of freedom."""
        if self._survey is None:
            return np.sqrt(len(draws) - 1) * draws.std(axis=0), len(draws) - 1 if self.clustered else None
        return np.sqrt(1 / self._survey.inflation @ np.square(draws - draws.mean(axis=0))), self.df

    def case_weights(self, by_unit: np.ndarray) -> np.ndarray:
        """The sampling weights times a multiplier for each unit, of shape (R, units)."""
        by_row = by_unit if self._clusters is None else by_unit[:, self._clusters]
        return by_row * self.weights if self.weighted else by_row.astype(float, copy=False)

    def bootstrap(self, count: int, rng: np.random.Generator, bayesian: bool) -> np.ndarray:
        """`count` sets of case weights."""
        if self._survey is not None:
            return self.case_weights(self._survey.resampled(count, rng))
        shape = (count, self.unit_count)
        if bayesian:  # Dirichlet, but for a scale that changes no estimate.
            return self.case_weights(rng.standard_exponential(shape))
        multipliers = np.empty(shape)
        for counts, picks in zip(multipliers, rng.integers(self.unit_count, size=shape), strict=True):
            counts[:] = np.bincount(picks, minlength=self.unit_count)
        return self.case_weights(multipliers)
