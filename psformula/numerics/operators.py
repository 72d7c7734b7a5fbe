"""Design matrices as linear operators on a whitened basis.

The design of each exposure level is ``basis.T @ mix`` for one shared basis of covariate columns and a
small matrix `mix`. So interactions with the exposure, and counterfactual designs, take no memory.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from psformula.numerics.autodiff import Traced, attach, raw

CHUNK_CELLS = 1 << 15
MOST_PRODUCT_CELLS = 1 << 24
# A column is redundant if what earlier ones leave of it is under these shares of its spread, or of its size.
REDUNDANT, ROUNDING = 1e-10, 1e-13


def _chunks(matrix: np.ndarray) -> list[slice]:
    """Runs of rows that stay in the processor's cache."""
    width = max(CHUNK_CELLS // max(len(matrix), 1), 2048)
    return [slice(start, start + width) for start in range(0, matrix.shape[1], width)]


class Block:
    """A run of rows of a basis, stored with one array row for each column."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}

    @cached_property
    def plain_gram(self) -> np.ndarray:
        return self.matrix @ self.matrix.T

    @cached_property
    def _products(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.triu_indices(len(self.matrix))
        place = np.empty((len(self.matrix),) * 2, dtype=int)
        place[first, second] = place[second, first] = np.arange(len(first))
        return self.matrix[first] * self.matrix[second], place

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X'WX for each row of `weights`: one product with the rows' outer products, if those are small."""
        columns, rows = self.matrix.shape
        if len(weights) > 1 and columns**2 * rows <= 2 * MOST_PRODUCT_CELLS:
            products, place = self._products
            return (weights @ products.T)[:, place]
        if len(weights) == 1 and weights[0, 0] == weights[0, -1] and weights.min() == weights.max():
            return weights[0, 0] * self.plain_gram[None]
        grams = np.zeros((len(weights), columns, columns))
        for chunk in _chunks(self.matrix):
            block = self.matrix[:, chunk]
            for gram, w in zip(grams, weights[:, chunk], strict=True):
                gram += (block * w) @ block.T
        return grams


class Basis:
    """Orthogonal columns of mean square 1. The original columns are ``whole.matrix.T @ loadings``.

    It takes over `matrix`, of shape (columns, n), whose first column is the constant.
    """

    def __init__(self, matrix: np.ndarray, arms: Sequence[slice]) -> None:
        n = matrix.shape[1]
        centre = matrix.mean(axis=1)
        centre[0] = 0
        matrix -= centre[:, None]
        gram = matrix @ matrix.T / n
        spread = np.sqrt(np.diag(gram))
        for k in np.flatnonzero(~np.isfinite(spread) | (spread < 1e-150)):
            if matrix[k].any():  # Its squares have overflowed or vanished.
                raise OverflowError(int(k))
        spread[spread <= 1e-14 * np.abs(centre)] = np.inf
        values, vectors = np.linalg.eigh(gram / np.outer(spread, spread))
        singular = np.sqrt(np.abs(values))
        if values[0] < 1e-5:  # Squaring has cost too many digits: decompose the columns themselves.
            factors = [np.linalg.qr(matrix[:, chunk].T / spread, mode="r") for chunk in _chunks(matrix)]
            _, singular, transposed = np.linalg.svd(np.vstack(factors) / np.sqrt(n), full_matrices=False)
            vectors, singular = transposed[singular > 1e-12].T, singular[singular > 1e-12]
        rank, whiten = len(singular), (vectors / singular / spread[:, None]).T
        for chunk in _chunks(matrix):
            matrix[:rank, chunk] = whiten @ matrix[:, chunk]
        self.loadings = singular[:, None] * vectors.T * np.where(np.isinf(spread), 0, spread)
        self.loadings += np.outer(self.loadings[:, 0], centre)
        self.whole = Block(matrix[:rank])
        self.arms = [Block(matrix[:rank, arm]) for arm in arms] if len(arms) > 1 else [self.whole]
        self.whole.plain_gram = np.sum([arm.plain_gram for arm in self.arms], axis=0)
        self.n = n

    def arm_roots(self) -> list[np.ndarray]:
        """For each arm, a matrix whose Gram matrix is that of the arm's rows, over n."""
        roots = []
        for arm in self.arms:
            values, vectors = np.linalg.eigh(arm.plain_gram / self.n)
            roots.append(np.sqrt(np.where(values > 1e-13, values, 0))[:, None] * vectors.T)
        return roots


class Whitening(NamedTuple):
    """`transform` takes whitened coefficients to those of the columns, with 0 for redundant ones.

    `null` is a mix of every direction in which the data says nothing of the coefficients, or None.
    """

    transform: np.ndarray
    kept: np.ndarray
    null: np.ndarray | None


def whiten(root: np.ndarray, sizes: np.ndarray) -> Whitening:
    """Drop, in order and as R does, each column of `root` that earlier ones explain."""
    count, first = root.shape[1], root[:, :1] / (np.linalg.norm(root[:, :1]) or 1)
    spreads = np.linalg.norm(root - first @ (first.T @ root), axis=0)  # About the first, usually the constant.
    least = np.maximum(REDUNDANT * spreads, ROUNDING * sizes)
    kept, found = np.zeros(count, dtype=bool), np.empty((min(root.shape), len(root)))
    triangle = np.linalg.qr(root, mode="r")
    if len(triangle) == count and (np.abs(np.diag(triangle)) > least).all():
        return Whitening(np.linalg.inv(triangle), ~kept, None)
    rank = 0
    for k, column in enumerate(root.T):
        for _ in range(2):
            column = column - (found[:rank] @ column) @ found[:rank]
        length = np.linalg.norm(column)
        if rank < len(found) and length > least[k]:
            found[rank], kept[k], rank = column / length, True, rank + 1
    transform = np.zeros((count, rank))
    transform[kept] = np.linalg.inv(np.triu(found[:rank] @ root[:, kept]))
    null = np.where(kept, 0, arbitrary_direction(count) / np.where(sizes > 0, sizes, 1))
    null -= transform @ (found[:rank] @ (root @ null))
    return Whitening(transform, kept, null[:, None])


def arbitrary_direction(size: int) -> np.ndarray:
    """A fixed vector that no design has a reason to be orthogonal to."""
    return 1.5 + np.sin(np.arange(1, size + 1) ** 2.0)


class Operator:
    """A matrix of shape (n, p), known by its products."""

    def times(self, coef: np.ndarray) -> np.ndarray:
        """(R, p) to (R, n)."""
        raise NotImplementedError

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """(R, n) to (R, p)."""
        raise NotImplementedError

    def dot(self, coef: Traced) -> Traced:
        return attach(self.times(raw(coef)), (coef, self.transposed_times))

    def transposed_dot(self, values: Traced) -> Traced:
        return attach(self.transposed_times(raw(values)), (values, self.times))


class Design(Operator):
    """Runs of rows one under another, each with its own `mix` of the basis."""

    def __init__(self, blocks: Sequence[tuple[Block, np.ndarray]]) -> None:
        ends = np.cumsum([rows.matrix.shape[1] for rows, _ in blocks]).tolist()
        runs = map(slice, [0, *ends], ends)
        self.blocks = [(run, rows, mix) for run, (rows, mix) in zip(runs, blocks, strict=True)]
        self.n, self.width = ends[-1], blocks[0][1].shape[1]

    def times(self, coef: np.ndarray) -> np.ndarray:
        result = np.empty((len(coef), self.n))
        for run, rows, mix in self.blocks:
            product: Any = np.multiply if len(mix) == 1 else np.matmul
            product(coef @ mix.T, rows.matrix, out=result[:, run])
        return result

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return reduce(add, (values[:, run] @ rows.matrix.T @ mix for run, rows, mix in self.blocks))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return reduce(add, (mix.T @ rows.gram(weights[:, run]) @ mix for run, rows, mix in self.blocks))

    def column_runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The matrix itself, a few rows at a time: which rows, and their columns, of shape (p, rows)."""
        for run, rows, mix in self.blocks:
            for chunk in _chunks(rows.matrix):
                columns = mix.T @ rows.matrix[:, chunk]
                yield slice(run.start + chunk.start, run.start + chunk.start + columns.shape[1]), columns

    def take(self, replicates: np.ndarray) -> "Design":
        """The design of some replicates."""
        return self


class Sum(Operator):
    """The sum of operators on the same rows."""

    def __init__(self, parts: Sequence[Operator]) -> None:
        self.parts = parts

    def times(self, coef: np.ndarray) -> np.ndarray:
        result = self.parts[0].times(coef)
        for part in self.parts[1:]:
            result += part.times(coef)
        return result

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.sum([part.transposed_times(values) for part in self.parts], axis=0)


class Stacked(Design):
    """One small design for each replicate, of shape (R, p, rows): a separate fit in each stratum."""

    def __init__(self, matrices: np.ndarray) -> None:
        self.matrices = matrices
        self.width, self.n = matrices.shape[1:]

    def times(self, coef: np.ndarray) -> np.ndarray:
        return (coef[:, None, :] @ self.matrices)[:, 0]

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return (self.matrices @ values[:, :, None])[:, :, 0]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return (self.matrices * weights[:, None, :]) @ self.matrices.swapaxes(1, 2)

    def take(self, replicates: np.ndarray) -> "Design":
        return Stacked(self.matrices[replicates])
