"""Probabilities and densities as differentiable functions of a linear predictor."""

import numpy as np

from psformula.models.families import Logit
from psformula.models.multinomial import FLOOR, softmax
from psformula.numerics import autodiff
from psformula.numerics.autodiff import Traced, attach, raw


def effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def binary_probabilities(index: Traced, link: Logit) -> list[Traced]:
    plain = raw(index)
    treated, untreated = link.inverse(plain), link.complement(plain)

    def slope() -> np.ndarray:
        return treated * untreated if link.link == "logit" else link.derivative(plain, treated)

    return [
        attach(np.maximum(untreated, FLOOR, out=untreated), (index, lambda g: -g * slope())),
        attach(np.maximum(treated, FLOOR, out=treated), (index, lambda g: g * slope())),
    ]


def multinomial_probabilities(index: Traced) -> list[Traced]:
    probability = softmax(raw(index))

    def pullback(g: np.ndarray) -> np.ndarray:
        weighted = g * probability
        return (weighted - probability * weighted.sum(axis=1, keepdims=True))[:, 1:]

    joint = attach(probability, (index, pullback))

    def level(k: int) -> Traced:
        def spread(g: np.ndarray) -> np.ndarray:
            full = np.zeros(probability.shape)
            full[:, k] = g
            return full

        return attach(probability[:, k], (joint, spread))

    return [level(k) for k in range(probability.shape[1])]


class Normal:
    """Z | X is normal with `mean`, of shape (R, n), and `variance`, of shape (R, 1)."""

    def __init__(self, mean: Traced, variance: Traced) -> None:
        self.mean, self.variance = mean, variance

    def log_density(self, dose: Traced) -> Traced:
        distance = dose - self.mean
        return distance * distance * (-0.5 / self.variance) - 0.5 * autodiff.log(2 * np.pi * self.variance)

    def density(self, dose: float | np.ndarray) -> Traced:
        variance = raw(self.variance)
        distance = dose - raw(self.mean)
        value = np.exp(distance * distance * (-0.5 / variance))
        value /= np.sqrt(2 * np.pi * variance)
        return attach(
            value,
            (self.mean, lambda g: g * value * distance / variance),
            (
                self.variance,
                lambda g: np.vecdot(g * value, distance * distance - variance)[:, None] / (2 * variance**2),
            ),
        )
