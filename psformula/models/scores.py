"""The generalized propensity score, f(z | X), of a discrete and of a normal exposure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import autograd.numpy as anp
import numpy as np

from psformula.models.autodiff import Traced, attach, raw, splice
from psformula.models.families import Logit
from psformula.models.multinomial import FLOOR, softmax


@dataclass(frozen=True)
class Target:
    """The population averaged over: the `focal` level's members, the `overlap` population, or everyone."""

    focal: int | None = None
    overlap: bool = False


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


class DiscreteScore:
    """Each level's probability, of shape (R, n), for rows sorted into `arms`."""

    def __init__(self, probabilities: Sequence[Traced], arms: Sequence[slice], target: Target) -> None:
        self.probabilities, self.arms, self.target = probabilities, arms, target

    @cached_property
    def tilt(self) -> Traced:
        """h(X), or None where it is 1."""
        if self.target.overlap:
            return 1 / reduce(add, (1 / p for p in self.probabilities))
        return None if self.target.focal is None else self.probabilities[self.target.focal]

    def weight_at(self, level: int) -> Traced:
        """h(X) / f(level | X) for every row."""
        if level == self.target.focal:
            return np.ones((1, self.arms[-1].stop))
        return (1 if self.tilt is None else self.tilt) / self.probabilities[level]

    @cached_property
    def weights(self) -> Traced:
        """The balancing weights, h(X) / f(Z | X)."""
        return (1 if self.tilt is None else self.tilt) / splice(self.probabilities, self.arms)


class NormalScore:
    """Z | X is normal with `mean`, of shape (R, n), and `variance`, of shape (R, 1)."""

    def __init__(self, mean: Traced, variance: Traced) -> None:
        self.mean, self.variance = mean, variance

    def log_density(self, dose: Traced) -> Traced:
        distance = dose - self.mean
        return distance * distance * (-0.5 / self.variance) - 0.5 * anp.log(2 * np.pi * self.variance)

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
