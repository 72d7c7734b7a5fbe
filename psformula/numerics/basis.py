"""A whitened basis for some columns, stored so that products with it are fast."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy

CHUNK_CELLS = 1 << 15
MOST_PRODUCT_CELLS = 1 << 24
MANY_COLUMNS = 48
#: From so many on, the matrices that have a row or a column for each category are sparse.
VERY_MANY_CATEGORIES = 200


def chunks(columns: int, rows: int) -> list[slice]:
    """Runs of rows that stay in the processor's cache."""
    width = max(CHUNK_CELLS // max(columns, 1), 4096)
    return [slice(start, start + width) for start in range(0, rows, width)]


class Block:
    """A run of `n` rows of a basis, stored with one array row for each column."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, (self.width, self.n) = matrix, matrix.shape

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("plain_gram", "_products")}

    def rows(self, run: slice) -> "Block":
        return Block(self.matrix[:, run])

    def times(self, coef: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """(R, width) to (R, n)."""
        product: Any = np.multiply if len(self.matrix) == 1 else np.matmul
        return product(coef, self.matrix, out=out)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return values @ self.matrix.T

    @cached_property
    def plain_gram(self) -> np.ndarray:
        return self.matrix @ self.matrix.T

    @cached_property
    def _products(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.triu_indices(len(self.matrix))
        place = np.empty((len(self.matrix),) * 2, dtype=int)
        place[first, second] = place[second, first] = np.arange(len(first))
        return self.matrix[first] * self.matrix[second], place

    def root(self, n: int) -> Any:
        """A matrix whose Gram matrix is that of these rows, over `n`."""
        return _root(self.plain_gram / n)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X'WX for each row of `weights`: one product with the rows' outer products, if those are small."""
        columns, rows = self.matrix.shape
        if len(weights) > 1 and columns**2 * rows <= 2 * MOST_PRODUCT_CELLS:
            products, place = self._products
            return (weights @ products.T)[:, place]
        if len(weights) == 1 and weights[0, 0] == weights[0, -1] and weights.min() == weights.max():
            return weights[0, 0] * self.plain_gram[None]
        grams = np.zeros((len(weights), columns, columns))
        # A symmetric product is half the work, and a bootstrap leaves a third of the rows out.
        by_roots = columns >= MANY_COLUMNS and weights.min() >= 0
        for chunk in chunks(columns, rows):
            block = self.matrix[:, chunk]
            for gram, w in zip(grams, weights[:, chunk], strict=True):
                if by_roots:
                    roots = block.take(present := np.flatnonzero(w), axis=1)
                    roots *= np.sqrt(w[present])
                gram += roots @ roots.T if by_roots else (block * w) @ block.T
        return grams


class BlockWithFactor(Block):
    """The `dense` columns, and then each category's indicator times its scale, which are never written out."""

    def __init__(self, dense: Block, codes: np.ndarray, scales: np.ndarray) -> None:
        self.dense, self.codes, self.scales = dense, codes, scales
        self.width, self.n = dense.width + len(scales), dense.n

    def rows(self, run: slice) -> Block:
        return BlockWithFactor(self.dense.rows(run), self.codes[run], self.scales)

    def times(self, coef: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        result = self.dense.times(coef[:, : self.dense.width], out)
        result += (coef[:, self.dense.width :] * self.scales).take(self.codes, axis=1)
        return result

    def _by_category(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self.codes, row, len(self.scales)) for row in values]) * self.scales

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([self.dense.transposed_times(values), self._by_category(values)])

    def gram_parts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row of `weights`: the dense columns' Gram matrix, their products with the rest, and its diagonal."""
        cross = np.empty((len(weights), self.dense.width, len(self.scales)))
        for k, column in enumerate(self.dense.matrix):
            cross[:, k] = self._by_category(weights * column)
        return self.dense.gram(weights), cross, self._by_category(weights) * self.scales

    def gram(self, weights: np.ndarray) -> np.ndarray:
        corner, cross, diagonal = self.gram_parts(weights)
        return np.block([[corner, cross], [cross.swapaxes(1, 2), diagonal[:, None] * np.eye(len(self.scales))]])

    def root(self, n: int) -> Any:
        (corner,), (cross,), (diagonal,) = (part / n for part in self.gram_parts(np.ones((1, self.n))))
        roots = np.sqrt(diagonal)
        cross = cross / np.where(roots > 0, roots, 1)
        return _arrow(_root(corner - cross @ cross.T), cross.T, roots)


def _root(gram: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(gram)
    return np.sqrt(np.where(values > 1e-13, values, 0))[:, None] * vectors.T


def _arrow(corner: np.ndarray, below: np.ndarray, diagonal: np.ndarray) -> Any:
    """With a `diagonal` for the categories to the right of what is `below` the corner; sparse if they are very many."""
    if len(diagonal) < VERY_MANY_CATEGORIES:
        return np.block([[corner, np.zeros((len(corner), len(diagonal)))], [below, np.diag(diagonal)]])
    left = scipy.sparse.csc_array(np.vstack([corner, below]))
    right = scipy.sparse.diags_array(diagonal, offsets=-len(corner), shape=(left.shape[0], len(diagonal)))
    return scipy.sparse.hstack([left, right], format="csc")


def _whitened(matrix: np.ndarray, least_spread: np.ndarray) -> tuple[Block, np.ndarray]:
    """Overwrite centred columns with orthogonal ones of mean square 1. Also the loadings that give them back."""
    n, runs = matrix.shape[1], chunks(*matrix.shape)
    gram = matrix @ matrix.T / n
    spread = np.sqrt(np.diag(gram))
    for k in np.flatnonzero(~np.isfinite(spread) | (spread < 1e-150)):
        if matrix[k].any():  # Its squares have overflowed or vanished.
            raise OverflowError(int(k))
    spread[spread <= least_spread] = np.inf
    values, vectors = np.linalg.eigh(gram / np.outer(spread, spread))
    singular = np.sqrt(np.abs(values))
    if values[0] < 1e-5:  # Squaring has cost too many digits: decompose the columns themselves.
        factors = [np.linalg.qr(matrix[:, run].T / spread, mode="r") for run in runs]
        _, singular, transposed = np.linalg.svd(np.vstack(factors) / np.sqrt(n), full_matrices=False)
        vectors, singular = transposed[singular > 1e-12].T, singular[singular > 1e-12]
    rank, whiten = len(singular), (vectors / singular / spread[:, None]).T
    for run in runs:
        matrix[:rank, run] = whiten @ matrix[:, run]
    return Block(matrix[:rank]), singular[:, None] * vectors.T * np.where(np.isinf(spread), 0, spread)


class Basis:
    """Orthogonal columns of mean square 1. The original columns are the `whole` block times the `loadings`.

    It takes over `matrix`, of shape (columns, n), whose first column is the constant. With the `codes` of a factor,
    the indicators of its categories are original columns too, after those.
    """

    def __init__(self, matrix: np.ndarray, arms: Sequence[slice], codes: np.ndarray | None = None) -> None:
        self.n, centre = matrix.shape[1], matrix.mean(axis=1)
        self.category_count, centre[0] = 0 if codes is None else int(codes.max()) + 1, 0
        matrix -= centre[:, None]
        if codes is None:
            self.whole, self.loadings = _whitened(matrix, 1e-14 * np.abs(centre))
            self.loadings += np.outer(self.loadings[:, 0], centre)
        else:
            self._take_out(matrix, codes, centre)
        self.arms = [self.whole.rows(arm) for arm in arms] if len(arms) > 1 else [self.whole]
        if codes is None:
            self.whole.plain_gram = np.sum([arm.plain_gram for arm in self.arms], axis=0)

    def categories_of(self, columns: np.ndarray) -> np.ndarray:
        """Which category each of these original columns marks, if the categories are very many; else -1."""
        first = self.loadings.shape[1] - self.category_count * (self.category_count >= VERY_MANY_CATEGORIES)
        return np.maximum(columns - first, -1)

    def _take_out(self, matrix: np.ndarray, codes: np.ndarray, centre: np.ndarray) -> None:
        """What varies within the categories is orthogonal to their indicators."""
        counts, sizes = np.bincount(codes), np.abs(centre) + matrix.std(axis=1)
        means = np.array([np.bincount(codes, column) for column in matrix]) / counts
        for column, own in zip(matrix, means, strict=True):
            column -= own[codes]
        dense, within = _whitened(matrix, 1e-12 * sizes)
        roots = np.sqrt(counts / self.n)
        self.whole = BlockWithFactor(dense, codes, 1 / roots)
        self.loadings = _arrow(within, ((means + centre[:, None]) * roots).T, roots)
