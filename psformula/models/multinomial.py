"""Equations of a multinomial logit: by maximum likelihood, or so that the weights balance (CBPS)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from psformula.models.fitting import Start
from psformula.models.newton import RIDGE
from psformula.numerics.operators import Design
from psformula.numerics.stacks import from_blocks, kron, ridge_solved
from psformula.numerics.wide import WideDesign

FLOOR = 1e-130
FEW_LEVELS = 4


def softmax(index: np.ndarray) -> np.ndarray:
    """Probabilities, of shape (R, K, n), from the K - 1 log odds against the first level."""
    top = np.maximum(index.max(axis=1, keepdims=True), 0)
    odds = np.concatenate([-top, index - top], axis=1)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=1, keepdims=True)
    return np.maximum(odds, FLOOR, out=odds)


@dataclass(frozen=True)
class Multinomial:
    """`observed`, of shape (K, n), marks each row's level. Coefficients are stacked level by level."""

    design: Design
    weights: np.ndarray
    observed: np.ndarray
    linear = False
    symmetric = True

    def residual(self, probability: np.ndarray) -> np.ndarray:
        return self.observed[1:] - probability[:, 1:]

    def slopes(self, probability: np.ndarray) -> Callable[[int, int], np.ndarray]:
        """Minus the derivative of residual j in log odds k."""
        return lambda j, k: probability[:, j + 1] * ((j == k) - probability[:, k + 1])

    def index(self, coef: np.ndarray) -> np.ndarray:
        return self.design.times(coef.reshape(-1, self.design.width)).reshape(len(coef), -1, self.design.n)

    def score(self, index: np.ndarray) -> np.ndarray:
        weighted = self.residual(softmax(index)) * self.weights[:, None]
        return self.design.transposed_times(weighted.reshape(-1, self.design.n)).reshape(len(weighted), -1)

    def hessian(self, index: np.ndarray) -> np.ndarray:
        if self.symmetric and index.shape[1] > FEW_LEVELS and not isinstance(self.design, WideDesign):
            chances = np.broadcast_to(softmax(index)[:, 1:], (len(self.weights), *index.shape[1:]))
            return np.array(list(map(self._hessian_by_products, chances, self.weights)))
        slope, levels = self.slopes(softmax(index)), range(index.shape[1])
        blocks: list[list[Any]] = [[None] * len(levels) for _ in levels]
        for j in levels:
            for k in levels:
                known = self.symmetric and k < j
                blocks[j][k] = blocks[k][j] if known else self.design.gram(self.weights * slope(j, k))
        return from_blocks(blocks)

    exact_hessian = hessian

    def _hessian_by_products(self, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One product for all pairs of levels, and not a Gram matrix for each."""
        hessian = scipy.linalg.block_diag(*(self.design.gram(weights * chance[None])[0] for chance in chances))
        for rows, columns in self.design.column_runs():
            products = (chances[:, None, rows] * (np.sqrt(weights[rows]) * columns)).reshape(len(hessian), -1)
            hessian -= products @ products.T
        return hessian

    def gram(self) -> np.ndarray:
        return kron(np.eye(len(self.observed) - 1), self.design.gram(self.weights))

    def take(self, replicates: np.ndarray) -> Self:
        return replace(self, weights=self.weights[replicates])

    def cold_start(self) -> Start:
        gram, size = self.design.gram(self.weights), self.weights.sum()
        share = self.observed @ self.weights[0] / size
        constant = ridge_solved(gram, self.design.transposed_times(self.weights), RIDGE)[0]
        coef = np.kron(np.log(share[1:] / share[0]), constant)[None]
        curvature = np.diag(share[1:]) - np.outer(share[1:], share[1:])
        return Start(coef, kron(curvature, gram), size)

    def linearised(self, coef: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The residuals, of shape (K - 1, n), and how much a move of the log odds takes from them."""
        probability = softmax(self.index(coef))
        slope, levels = self.slopes(probability), range(len(self.observed) - 1)
        return self.residual(probability)[0], lambda move: np.array(
            [sum(slope(j, k)[0] * move[k] for k in levels) for j in levels]
        )

    def column_runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        return self.design.column_runs()

    def pullback(self, coef: np.ndarray) -> Callable[[np.ndarray, list[int]], list[np.ndarray]]:
        residual = self.residual(softmax(self.index(coef)))

        def through(direction: np.ndarray, _: list[int]) -> list[np.ndarray]:
            by_level, derivative = direction.reshape(-1, self.design.width), np.empty((1, self.design.n))
            for rows, block, mix in self.design.runs():
                np.einsum("kn,kn->n", residual[0, :, rows], block.times(by_level @ mix.T), out=derivative[0, rows])
            return [derivative]

        return through


@dataclass(frozen=True)
class Balancing(Multinomial):
    """Each level's weighted column totals equal the first level's (Imai and Ratkovic 2014).

    The weights tilt to the `focal` level if there is one, else to the `overlap` population or to everyone.
    """

    focal: int | None = None
    overlap: bool = False
    symmetric = False

    def _tilt(self, probability: np.ndarray) -> Any:
        if self.overlap:
            return 1 / (1 / probability).sum(axis=1)
        return 1 if self.focal is None else probability[:, self.focal]

    def residual(self, probability: np.ndarray) -> np.ndarray:
        weight = self._tilt(probability) / (probability * self.observed).sum(axis=1)
        return (self.observed[1:] - self.observed[0]) * weight[:, None]

    def slopes(self, probability: np.ndarray) -> Callable[[int, int], np.ndarray]:
        residual, tilt = self.residual(probability), self._tilt(probability)

        def slope(j: int, k: int) -> np.ndarray:
            own = probability[:, k + 1]
            pull = tilt / own if self.overlap else own if self.focal is None else float(self.focal == k + 1)
            return residual[:, j] * (self.observed[k + 1] - pull)

        return slope

    def cold_start(self) -> Start:
        start = super().cold_start()
        return start._replace(hessian=self.hessian(self.index(start.coef)) + 1e-3 * start.hessian)
