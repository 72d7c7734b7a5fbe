"""Algebra on a stack of square matrices, one for each replicate.

A stack has shape (R, p, p) or, for a design with a very large factor, is an array of R `Bordered` matrices.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

#: An eigenvalue under this share of the largest entry is none.
NEGLIGIBLE = 1e-12


def stack_of(matrices: Iterable[Any]) -> np.ndarray:
    return np.fromiter(matrices, dtype=object)


def is_bordered(stack: np.ndarray) -> bool:
    return stack.ndim == 1


def written_out(stack: np.ndarray) -> np.ndarray:
    return np.array([matrix.written_out() for matrix in stack]) if is_bordered(stack) else stack


def largest(stack: np.ndarray) -> np.ndarray:
    """The size of each matrix's largest entry."""
    if is_bordered(stack):
        return np.array([matrix.largest for matrix in stack])
    return np.abs(stack).max(axis=(1, 2), initial=0)


def transposed(stack: np.ndarray) -> np.ndarray:
    return stack_of(matrix.T for matrix in stack) if is_bordered(stack) else stack.swapaxes(1, 2)


def times(stack: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its own row of `vectors`. One of either serves all of the other."""
    if len(stack) == 1:
        return vectors @ stack[0].T
    if not is_bordered(stack):
        return (stack @ vectors[:, :, None])[:, :, 0]
    own = np.broadcast_to(vectors, (len(stack), vectors.shape[1]))
    return np.array([matrix @ vector for matrix, vector in zip(stack, own, strict=True)])


def solved(stack: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The solution of each linear system, or NaN for a singular one."""
    if is_bordered(stack):
        return np.array([matrix.solved(own) for matrix, own in zip(stack, right, strict=True)])
    try:
        return np.linalg.solve(stack, right)
    except np.linalg.LinAlgError:
        if len(stack) == 1:
            return np.full(right.shape, np.nan)
        return np.concatenate([solved(a[None], b[None]) for a, b in zip(stack, right, strict=True)])


def invert(stack: np.ndarray) -> np.ndarray:
    if is_bordered(stack):
        return stack_of(matrix.inverse() for matrix in stack)
    return solved(stack, np.broadcast_to(np.eye(stack.shape[1]), stack.shape))


def ridge(stack: np.ndarray, share: float) -> np.ndarray:
    """One identity matrix, times a `share` of the largest entry."""
    identity = stack_of([stack[0].identity()]) if is_bordered(stack) else np.eye(stack.shape[1])[None]
    return share * np.fmax.reduce(largest(stack)) * identity


def ridge_solved(gram: np.ndarray, right: np.ndarray, share: float) -> np.ndarray:
    """For one matrix that may be singular, and each row of `right`."""
    return solved(gram + ridge(gram, share), right.T[None])[0].T


def null_projections(symmetric: np.ndarray, least: float) -> np.ndarray:
    """Onto the eigenvectors whose values are under `least`."""
    values, vectors = np.linalg.eigh(np.nan_to_num(symmetric))
    return (vectors * (values < least)[:, None, :]) @ vectors.swapaxes(1, 2)


def hold_on_null(gram: np.ndarray) -> np.ndarray:
    """For one Gram matrix, another with eigenvalues of 0 and 1 that is positive on just what that leaves free."""
    least = NEGLIGIBLE * largest(gram)[0]
    return stack_of([gram[0].hold_on_null(least)]) if is_bordered(gram) else null_projections(gram, least)


def from_blocks(blocks: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Each replicate's matrix of these blocks."""
    if not is_bordered(blocks[0][0]):
        return np.block(blocks)
    return stack_of(own[0, 0].from_blocks(own) for own in np.moveaxis(np.array(blocks), 2, 0))


def kron(factors: np.ndarray, stack: np.ndarray) -> np.ndarray:
    return from_blocks([[factor * stack for factor in row] for row in factors])


def extended(stack: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Symmetric matrices with k more `rows`, of shape (R, k, p + k), and the same columns."""
    if is_bordered(stack):
        return stack_of(matrix.extended(own) for matrix, own in zip(stack, rows, strict=True))
    columns = rows[:, :, : stack.shape[1]].swapaxes(1, 2)
    return np.concatenate([np.concatenate([stack, columns], axis=2), rows], axis=1)


def less_product(stack: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each matrix less `left`, of shape (p, k), times its own `right`."""
    if is_bordered(stack) and not left[stack[0].layout.is_local].any():
        return stack_of(matrix.less_product(left, own) for matrix, own in zip(stack, right, strict=True))
    return written_out(stack) - left @ right
