"""Reverse-mode derivatives with respect to the case weights, on autograd.

A value is *traced* if it depends on the weights that `trace` handed out. The same code runs on
plain arrays, at no extra cost, for resampling.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from operator import add
from typing import Any, TypeAlias

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.core import VJPNode, backward_pass
from autograd.extend import SparseObject, defvjp_argnums, primitive, vspace
from autograd.tracer import getval, isbox, new_box, trace_stack

Traced: TypeAlias = Any
raw: Callable[[Traced], Any] = getval
exp, log, sqrt, reshape, stack, sum_along = anp.exp, anp.log, anp.sqrt, anp.reshape, anp.stack, anp.sum
concatenate = anp.concatenate
#: How many numbers `row_by_row` holds in each of its arrays at one time.
RUN_CELLS = 1 << 16


@contextmanager
def trace(value: np.ndarray) -> Iterator[Traced]:
    with trace_stack.new_trace() as level:
        yield new_box(value, level, VJPNode.new_root())


def gradient(output: Traced) -> np.ndarray:
    """The derivative of one number, visiting only the part of the computation that it depends on."""
    return backward_pass(np.ones(np.shape(raw(output))), output._node)


@primitive
def _attach(value: np.ndarray, pullback: Any, *inputs: Traced) -> np.ndarray:
    return value


defvjp_argnums(_attach, lambda positions, _, args, __: args[1]([k - 2 for k in positions]))


def attach_jointly(
    value: np.ndarray, inputs: Sequence[Traced], pullback: Callable[[np.ndarray, list[int]], list[np.ndarray]]
) -> Traced:
    """Declare `value` a function of `inputs`. ``pullback(g, wanted)`` gives g times each wanted derivative."""
    if not any(map(isbox, inputs)):
        return value
    return _attach(value, lambda wanted: lambda g: pullback(g, wanted), *inputs)


def attach(value: np.ndarray, *links: tuple[Traced, Callable[[np.ndarray], np.ndarray]]) -> Traced:
    """Declare `value` a function of each input, given with its own pullback."""
    pullbacks = [pullback for _, pullback in links]
    return attach_jointly(value, [x for x, _ in links], lambda g, wanted: [pullbacks[k](g) for k in wanted])


def total(weights: Traced, values: Traced = None) -> Traced:
    """The sum over rows of `weights` times `values`, of shape (R,)."""
    w, v = raw(weights), raw(values)
    if values is None:
        return attach(w.sum(axis=-1), (weights, lambda g: np.broadcast_to(g[:, None], w.shape)))
    return attach(
        np.vecdot(w, v),
        (weights, lambda g: g[:, None] * np.broadcast_to(v, w.shape)),
        (values, lambda g: g[:, None] * w),
    )


def mean(weights: Traced, values: Traced) -> Traced:
    """The weighted mean over rows, of shape (R,)."""
    w, v = raw(weights), raw(values)
    size = w.sum(axis=-1, keepdims=True)
    value = np.vecdot(w, v) / size[:, 0]
    return attach(
        value,
        (weights, lambda g: (v - value[:, None]) * (g[:, None] / size)),
        (values, lambda g: w * (g[:, None] / size)),
    )


def slice_totals(values: Traced, bounds: np.ndarray) -> Traced:
    """Sums over consecutive runs of rows, of shape (R, runs)."""
    sums = np.add.reduceat(raw(values), bounds[:-1], axis=-1)
    return attach(sums, (values, lambda g: np.repeat(g, np.diff(bounds), axis=-1)))


def group_totals(values: Traced, codes: np.ndarray, groups: int) -> Traced:
    """Sums by group, of shape (R, groups); `codes` may differ between replicates."""
    v = raw(values)
    flat = (codes + groups * np.arange(len(v))[:, None]).ravel() if len(v) > 1 else codes.ravel()
    sums = np.bincount(flat, v.ravel(), len(v) * groups).reshape(len(v), groups)
    return attach(sums, (values, lambda g: g.ravel()[flat].reshape(v.shape)))


def gather(values: Traced, codes: np.ndarray) -> Traced:
    """The columns at `codes`, which may differ between replicates."""
    v = raw(values)
    taken = v.take(codes, axis=1) if codes.ndim == 1 else np.take_along_axis(v, codes, axis=1)
    return attach(taken, (values, lambda g: group_totals(g, codes, v.shape[1])))


def running_totals(values: Traced) -> Traced:
    return attach(np.cumsum(raw(values), axis=1), (values, lambda g: np.cumsum(g[:, ::-1], axis=1)[:, ::-1]))


def row_by_row(function: Callable[..., Traced], by_row: Sequence[Traced], shared: Sequence[Traced]) -> Traced:
    """``function(rows, *their values, *shared)`` for each replicate and run of rows, of shape (R, n).

    Nothing of one run is kept for the next: a derivative computes each again.
    """
    own, common = list(map(raw, by_row)), list(map(raw, shared))
    length = max(RUN_CELLS // max(array.shape[1] for array in common), 1)
    runs = [slice(start, start + length) for start in range(0, own[0].shape[1], length)]

    def arguments(replicate: int, run: slice) -> list[np.ndarray]:
        return [*(array[replicate, run] for array in own), *(array[replicate] for array in common)]

    def pullback(g: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
        derivatives = [np.zeros(array.shape) for array in (*own, *common)]
        for run in runs:
            inputs = arguments(0, run)
            vjp = make_vjp(function, tuple(range(1, len(inputs) + 1)))(run, *inputs)[0]
            for k, part in enumerate(vjp(g[0, run])):
                derivatives[k][0, run if k < len(own) else slice(None)] += part
        return [derivatives[k] for k in wanted]

    value = np.array([np.concatenate([function(run, *arguments(r, run)) for run in runs]) for r in range(len(own[0]))])
    return attach_jointly(value, [*by_row, *shared], pullback)


def part(values: Traced, index: Any) -> Traced:
    """``values[index]``, for plain indices. Its derivative is added in place, and not first spread among zeros."""

    def pullback(g: np.ndarray) -> Any:
        def add_to(whole: np.ndarray) -> np.ndarray:
            whole[index] += g
            return whole

        return SparseObject(vspace(raw(values)), add_to)

    return attach(raw(values)[index], (values, pullback))


def combination(coef: Traced, columns: Sequence[Traced], centres: Sequence[float]) -> Traced:
    """Each column less its centre, times its own column of `coef`, summed."""
    c, plain = raw(coef), list(map(raw, columns))
    value = reduce(add, (c[:, k : k + 1] * (column - centres[k]) for k, column in enumerate(plain)))

    def pullback(g: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
        def by_coef() -> np.ndarray:
            totals = np.transpose([np.vecdot(*np.broadcast_arrays(g, column)) for column in plain])
            return totals - np.outer(g.sum(axis=1), centres)

        return [g * c[:, k - 1 : k] if k else by_coef() for k in wanted]

    return attach_jointly(value, [coef, *columns], pullback)


def recomputed(compute: Callable[[], Traced], root: Traced) -> Traced:
    """One number. Nothing of its computation is kept: a derivative repeats it."""
    value = compute()
    if not (isbox(value) and isbox(root)) or root._node.parents:
        return value
    return attach(raw(value), (root, lambda g: g * gradient(compute())))


def splice(pieces: Sequence[Traced], runs: Sequence[slice]) -> Traced:
    """Take each run of rows from its own piece."""
    value = np.concatenate([raw(piece)[:, run] for piece, run in zip(pieces, runs, strict=True)], axis=1)

    def pullback(g: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
        spread = [np.zeros(g.shape) for _ in wanted]
        for array, k in zip(spread, wanted, strict=True):
            array[:, runs[k]] = g[:, runs[k]]
        return spread

    return attach_jointly(value, pieces, pullback)


def clip(values: Traced, low: float | np.ndarray, high: float | np.ndarray) -> Traced:
    v = raw(values)
    return attach(np.clip(v, low, high), (values, lambda g: g * ((v >= low) & (v <= high))))


def shortcut(values: Traced, root: Traced) -> Traced:
    """The same few values, of shape (1, k), with their derivatives kept for many later outputs."""
    if not (isbox(values) and isbox(root)):
        return values
    jacobian = cache(lambda: np.concatenate([gradient(values[:, k]) for k in range(values.shape[1])]))
    return attach(raw(values), (root, lambda g: g @ jacobian()))
