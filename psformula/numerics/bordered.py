"""Matrices with a small block for each category of a factor, and a dense border: Gram matrices, and their inverses.

No row is in two categories, so the coefficients of one meet those of another only through the border. Storing and
inverting such a matrix then takes time in step with the categories, and not with their square and cube.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from psformula import limits
from psformula.numerics.stacks import invert, null_projections, solved


@dataclass(frozen=True)
class Layout:
    """Which of `size` coefficients are `local` to each category, of shape (K, m), and which are the `border`.

    A category with fewer than m has -1 in its empty slots.
    """

    local: np.ndarray
    border: np.ndarray
    size: int

    @cached_property
    def is_local(self) -> np.ndarray:
        return ~np.isin(np.arange(self.size), self.border)

    def by_category(self, values: np.ndarray) -> np.ndarray:
        """(size, k) to (K, m, k), with zeros in the empty slots."""
        return values[self.local] * (self.local >= 0)[:, :, None]

    def from_categories(self, values: np.ndarray) -> np.ndarray:
        """(K, m, k) to (size, k), with zeros in the border."""
        whole = np.zeros((self.size + 1, values.shape[2]))
        whole[self.local] = values
        return whole[:-1]

    def blocks_times(self, blocks: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.from_categories(blocks @ self.by_category(values))

    @property
    def slots(self) -> np.ndarray:
        """A column for each slot, which marks its coefficient in every category."""
        return self.from_categories(np.eye(self.local.shape[1])[None])

    @property
    def border_columns(self) -> np.ndarray:
        """Those of the identity matrix."""
        return np.equal.outer(np.arange(self.size), self.border) * 1.0

    @property
    def padding(self) -> np.ndarray:
        """Blocks with ones on the diagonal of the empty slots."""
        return (self.local < 0)[:, None] * np.eye(self.local.shape[1])

    def repeated(self, count: int) -> "Layout":
        starts = self.size * np.arange(count)
        local = np.hstack([np.where(self.local < 0, -1, self.local + start) for start in starts])
        return Layout(local, np.add.outer(starts, self.border).ravel(), count * self.size)


class _Matrix:
    """It multiplies vectors and matrices on either side, as an array does."""

    __array_ufunc__ = None
    layout: Layout

    @property
    def T(self) -> Self:  # noqa: N802
        raise NotImplementedError

    def _times(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return self._times(values.reshape(len(values), -1)).reshape(values.shape)

    def __rmatmul__(self, values: np.ndarray) -> np.ndarray:
        return (self.T @ values.T).T

    def written_out(self) -> np.ndarray:
        limits.WRITTEN_OUT.check(self.layout.size)
        return self._times(np.eye(self.layout.size))


@dataclass(frozen=True)
class Bordered(_Matrix):
    """Its `blocks`, of shape (K, m, m), and the whole of the border's `columns` and `rows`."""

    layout: Layout
    blocks: np.ndarray
    columns: np.ndarray
    rows: np.ndarray

    @property
    def _parts(self) -> tuple[np.ndarray, ...]:
        return self.blocks, self.columns, self.rows

    @property
    def T(self) -> Self:  # noqa: N802
        return replace(self, blocks=self.blocks.swapaxes(1, 2), columns=self.rows.T, rows=self.columns.T)

    @property
    def largest(self) -> float:
        return np.max([np.abs(part).max(initial=0) for part in self._parts])

    def __add__(self, other: "Bordered") -> "Bordered":
        return Bordered(self.layout, *map(np.add, self._parts, other._parts))

    def __mul__(self, factor: float) -> "Bordered":
        return Bordered(self.layout, *(factor * part for part in self._parts))

    __rmul__ = __mul__

    def _times(self, values: np.ndarray) -> np.ndarray:
        product = self.layout.blocks_times(self.blocks, values) + self.columns @ values[self.layout.border]
        product[self.layout.border] = self.rows @ values
        return product

    def _block_diagonal(self, blocks: np.ndarray, corner: np.ndarray) -> "Bordered":
        columns = self.layout.border_columns @ corner
        return Bordered(self.layout, blocks, columns, columns.T)

    def identity(self) -> "Bordered":
        layout = self.layout
        return self._block_diagonal(np.eye(layout.local.shape[1]) - layout.padding, np.eye(len(layout.border)))

    def _solved_within(self, values: np.ndarray) -> np.ndarray:
        layout = self.layout
        return layout.from_categories(solved(self.blocks + layout.padding, layout.by_category(values)))

    def _response(self) -> np.ndarray:
        """What each of the border's coefficients does to all. `rows` times this is the Schur complement."""
        return self.layout.border_columns - self._solved_within(self.columns)

    def solved(self, values: np.ndarray) -> np.ndarray:
        within, response = self._solved_within(values), self._response()
        unmet = values[self.layout.border] - self.rows @ within
        return within + response @ solved((self.rows @ response)[None], unmet[None])[0]

    def inverse(self) -> "BorderedInverse":
        padding, response = self.layout.padding, self._response()
        left = response @ invert((self.rows @ response)[None])[0]
        return BorderedInverse(self.layout, invert(self.blocks + padding) - padding, left, self.T._response().T)

    def hold_on_null(self, least: float) -> "Bordered":
        within = null_projections(self.blocks + self.layout.padding * self.largest, least)
        complement = self.rows @ replace(self, blocks=self.blocks + within * self.largest)._response()
        return self._block_diagonal(within, null_projections(complement[None], least)[0])

    @staticmethod
    def from_blocks(blocks: Sequence[Sequence["Bordered"]]) -> "Bordered":
        parts: Any = ([[matrix._parts[k] for matrix in row] for row in blocks] for k in range(3))
        return Bordered(blocks[0][0].layout.repeated(len(blocks)), *map(np.block, parts))

    def extended(self, rows: np.ndarray) -> "Bordered":
        size, border = self.layout.size, self.layout.border
        layout = Layout(self.layout.local, np.append(border, np.arange(size, rows.shape[1])), rows.shape[1])
        all_rows = np.block([[self.rows, rows[:, border].T], [rows]])
        return Bordered(layout, self.blocks, all_rows.T, all_rows)

    def less_product(self, left: np.ndarray, right: np.ndarray) -> "Bordered":
        """`left` is zero outside the border."""
        border = self.layout.border
        return replace(self, columns=self.columns - left @ right[:, border], rows=self.rows - left[border] @ right)


@dataclass(frozen=True)
class BorderedInverse(_Matrix):
    """Its `blocks`, plus `left` times `right`, whose rank is the border's width."""

    layout: Layout
    blocks: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @property
    def T(self) -> Self:  # noqa: N802
        return replace(self, blocks=self.blocks.swapaxes(1, 2), left=self.right.T, right=self.left.T)

    @property
    def largest(self) -> float:
        """Among the blocks and the border's columns."""
        return np.max([np.abs(part).max(initial=0) for part in (self.blocks, self.left)])

    def _times(self, values: np.ndarray) -> np.ndarray:
        return self.layout.blocks_times(self.blocks, values) + self.left @ (self.right @ values)
