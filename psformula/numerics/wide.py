"""Designs with a factor of so many categories that even their small matrices are kept sparse."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import scipy

from psformula.numerics.bordered import Bordered, Layout
from psformula.numerics.operators import REDUNDANT, Design, Whitening, least_lengths, null_direction, whiten
from psformula.numerics.stacks import stack_of

#: A SciPy sparse array.
Sparse = Any


def dense(matrix: Sparse) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def lengths(matrix: Sparse, axis: int = 0) -> np.ndarray:
    """Of the columns, or the rows, of an array that may be sparse."""
    return np.sqrt((matrix * matrix).sum(axis=axis))


def scaled(matrix: Sparse, factors: Sequence[float] | np.ndarray) -> Sparse:
    """Each column times its factor."""
    return matrix * factors if isinstance(matrix, np.ndarray) else matrix @ scipy.sparse.diags_array(factors)


def whiten_by_category(
    roots: Sequence[Sparse], sizes: np.ndarray, categories: np.ndarray, count: int
) -> tuple[Whitening, Layout]:
    """Each column lies in one of `count` `categories`, or has -1. The latter come last, and so are dropped first."""
    root = scipy.sparse.vstack(roots, format="csc")
    inside, others = np.flatnonzero(categories >= 0), np.flatnonzero(categories < 0)
    slots = pd.Series(inside).groupby(categories[inside]).cumcount().to_numpy()
    identity, kept = scipy.sparse.eye_array(len(sizes), format="csc"), np.zeros(len(sizes), dtype=bool)
    transform, local = identity[:, :0], np.full((count, slots.max() + 1), -1)

    def unexplained(columns: np.ndarray) -> Sparse:
        """What the columns kept so far leave of these, as combinations of all."""
        left, found = identity[:, columns], root @ transform
        for _ in range(2):
            left = left - transform @ (found.T @ (root @ left))
        return left.tocsc()

    for slot in range(local.shape[1]):  # Columns of different categories are orthogonal already.
        columns = inside[slots == slot]
        left = unexplained(columns)
        length = lengths(root @ left)
        kept[columns] = adds = length > REDUNDANT * sizes[columns]
        local[categories[columns[adds]], slot] = transform.shape[1] + np.arange(adds.sum())
        transform = scipy.sparse.hstack([transform, scaled(left, 1 / np.where(adds, length, 1))[:, adds]], format="csc")
    left, first = unexplained(others).toarray(), transform.shape[1]
    border = whiten(root @ left, sizes[others], least_lengths(root[:, others].toarray(), sizes[others]))
    kept[others] = border.kept
    transform = scipy.sparse.hstack([transform, scipy.sparse.csc_array(left @ border.transform)], format="csr")
    null = None if kept.all() else null_direction(root, sizes, kept, transform)
    return Whitening(transform, kept, null), Layout(local, np.arange(first, transform.shape[1]), transform.shape[1])


class WideDesign(Design):
    """Its runs are of a `BlockWithFactor`, its mixes are sparse, and its Gram matrices are `Bordered`."""

    def __init__(self, blocks: Sequence[tuple[Any, Sparse]], layout: Layout) -> None:
        super().__init__(blocks)
        self.layout = layout

    @property
    def categories(self) -> np.ndarray:
        """Each row's."""
        return np.concatenate([rows.codes for _, rows, _ in self.blocks])  # type: ignore[attr-defined]

    @cached_property
    def _packed(self) -> list[tuple[slice, Any, np.ndarray, np.ndarray]]:
        """Each run, with its mix for the slots and for the border. A row is in one category, so nothing is lost."""
        layout = self.layout
        return [(run, rows, mix @ layout.slots, dense(mix[:, layout.border])) for run, rows, mix in self.blocks]

    def packed_columns(self) -> Iterator[np.ndarray]:
        for direction in np.hstack([self.layout.slots, self.layout.border_columns]).T:
            yield self.times(direction[None])[0]

    def squared_lengths(self) -> np.ndarray:
        return reduce(add, map(np.square, self.packed_columns()))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return stack_of(
            reduce(add, (self._gram_of(rows, own[None, run], *mixes) for run, rows, *mixes in self._packed))
            for own in weights
        )

    def _gram_of(self, rows: Any, weights: np.ndarray, local: np.ndarray, border: np.ndarray) -> Bordered:
        (corner,), (cross,), (diagonal,) = rows.gram_parts(weights)
        local, (upper, lower) = local[len(corner) :], np.split(border, [len(corner)])
        by_category = cross.T @ upper + diagonal[:, None] * lower
        columns = self.layout.from_categories(local[:, :, None] * by_category[:, None])
        columns[self.layout.border] = upper.T @ (corner @ upper + cross @ lower) + lower.T @ by_category
        return Bordered(self.layout, diagonal[:, None, None] * local[:, :, None] * local[:, None], columns, columns.T)
