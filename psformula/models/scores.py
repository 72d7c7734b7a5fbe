"""Probabilities and densities as differentiable functions of a linear predictor."""

from collections.abc import Sequence

import numpy as np

from psformula.models.families import Logit
from psformula.models.multinomial import FLOOR, softmax
from psformula.numerics import autodiff
from psformula.numerics.autodiff import Traced, attach, part, raw, splice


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


def multinomial_probabilities(index: Traced, arms: Sequence[slice]) -> tuple[list[Traced], Traced]:
    """Those of each level, and that of each row's own. The last has a cheaper derivative than splicing would give."""
    probability = softmax(raw(index))
    own = splice(list(probability.swapaxes(0, 1)), arms)

    def pullback(g: np.ndarray) -> np.ndarray:
        centred = g[:, 1:] - np.einsum("rkn,rkn->rn", g, probability)[:, None]
        return np.multiply(centred, probability[:, 1:], out=centred)

    def own_pullback(g: np.ndarray) -> np.ndarray:
        scaled = g * own
        derivative = probability[:, 1:] * -scaled[:, None]
        for k, arm in enumerate(arms[1:]):
            derivative[:, k, arm] += scaled[:, arm]
        return derivative

    joint = attach(probability, (index, pullback))
    return [part(joint, np.s_[:, level]) for level in range(len(arms))], attach(own, (index, own_pullback))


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
