"""Design matrices as linear operators on a whitened basis.

The design of each exposure level is ``basis.T @ mix`` for one shared basis of covariate columns and a
small matrix `mix`. So interactions with the exposure, and counterfactual designs, take no memory.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from psformula import limits
from psformula.numerics.autodiff import Traced, attach, raw
from psformula.numerics.basis import Block, chunks

# A column is redundant if what earlier ones leave of it is under these shares of its spread, or of its size.
REDUNDANT, ROUNDING = 1e-10, 1e-13


class Whitening(NamedTuple):
    """`transform` takes whitened coefficients to those of the columns, with 0 for redundant ones.

    `null` is a mix of every direction in which the data says nothing of the coefficients, or None.
    """

    transform: np.ndarray
    kept: np.ndarray
    null: np.ndarray | None


def least_lengths(root: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What must be left of each column for it not to be redundant."""
    first = root[:, :1] / (np.linalg.norm(root[:, :1]) or 1)
    spreads = np.linalg.norm(root - first @ (first.T @ root), axis=0)  # About the first, usually the constant.
    return np.maximum(REDUNDANT * spreads, ROUNDING * sizes)


def whiten(root: np.ndarray, sizes: np.ndarray, least: np.ndarray | None = None) -> Whitening:
    """Drop, in order and as R does, each column of `root` of which earlier ones leave no more than `least`."""
    count, least = root.shape[1], least_lengths(root, sizes) if least is None else least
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
    return Whitening(transform, kept, null_direction(root, sizes, kept, transform))


def null_direction(root: np.ndarray, sizes: np.ndarray, kept: np.ndarray, transform: np.ndarray) -> np.ndarray:
    null = np.where(kept, 0, arbitrary_direction(len(kept)) / np.where(sizes > 0, sizes, 1))
    found = root @ transform
    for _ in range(2):
        null -= transform @ ((root @ null) @ found)
    return null[:, None]


def arbitrary_direction(size: int) -> np.ndarray:
    """A fixed vector that no design has a reason to be orthogonal to."""
    return 1.5 + np.sin(np.arange(1, size + 1) ** 2.0)


class Operator:
    """A matrix of shape (n, p), known by its products."""

    n: int
    width: int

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

    def columns(self) -> np.ndarray:
        """The whole matrix, of shape (p, n), for the few uses that need it written out."""
        limits.WRITTEN_OUT.check(self.width)
        limits.CELLS.check(self.width * self.n, "This estimator")
        return self.times(np.eye(self.width))


class Design(Operator):
    """Runs of rows one under another, each with its own `mix` of the basis."""

    def __init__(self, blocks: Sequence[tuple[Block, np.ndarray]]) -> None:
        ends = np.cumsum([rows.n for rows, _ in blocks]).tolist()
        runs = map(slice, [0, *ends], ends)
        self.blocks = [(run, rows, mix) for run, (rows, mix) in zip(runs, blocks, strict=True)]
        self.n, self.width = ends[-1], blocks[0][1].shape[1]

    def times(self, coef: np.ndarray) -> np.ndarray:
        result = np.empty((len(coef), self.n))
        for run, rows, mix in self.blocks:
            rows.times(coef @ mix.T, result[:, run])
        return result

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return reduce(add, (rows.transposed_times(values[:, run]) @ mix for run, rows, mix in self.blocks))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return reduce(add, (mix.T @ rows.gram(weights[:, run]) @ mix for run, rows, mix in self.blocks))

    def runs(self) -> Iterator[tuple[slice, Block, np.ndarray]]:
        """A few rows at a time: which they are, their part of the basis, and its mix."""
        for run, rows, mix in self.blocks:
            for chunk in chunks(rows.width, rows.n):
                block = rows.rows(chunk)
                yield slice(run.start + chunk.start, run.start + chunk.start + block.n), block, mix

    def column_runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The matrix itself, a few rows at a time: which rows, and their columns, of shape (p, rows)."""
        return ((rows, block.times(mix.T)) for rows, block, mix in self.runs())

    def squared_lengths(self) -> np.ndarray:
        """Of each row."""
        return np.concatenate([np.square(columns).sum(axis=0) for _, columns in self.column_runs()])

    def take(self, replicates: np.ndarray) -> "Design":
        """The design of some replicates."""
        return self


class Sum(Operator):
    """The sum of operators on the same rows."""

    def __init__(self, parts: Sequence[Operator]) -> None:
        self.parts, self.n, self.width = parts, parts[0].n, parts[0].width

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
