"""The equations of weights that give each column a total that is set in advance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psformula.models.glm import GLM


@dataclass(frozen=True)
class Calibration(GLM):
    """Σ weights · exp(index) · column = `totals`, of shape (R, p). It is a Poisson GLM of zeros, with those added."""

    totals: Any = None

    def score(self, index: np.ndarray) -> np.ndarray:
        return super().score(index) + self.totals

    def take(self, replicates: np.ndarray) -> "Calibration":
        return replace(super().take(replicates), totals=self.totals[replicates])  # type: ignore[call-arg, return-value]

    def pullback(self, coef: np.ndarray) -> Callable[[np.ndarray, list[int]], list[np.ndarray]]:
        """For the inputs in the order weights, totals."""
        by_weights = super().pullback(coef)
        return lambda direction, wanted: [direction if k else by_weights(direction, [0])[0] for k in wanted]
