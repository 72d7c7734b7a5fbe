"""Outcome and exposure families as functions of the linear predictor.

The common ones are written out, because statsmodels' versions clip, lose the upper tail, and take
longer to import than a whole analysis. Any other statsmodels family goes through `Adapted`.
"""

from typing import Any

import numpy as np
import scipy

from psformula.numerics.autodiff import Traced, attach, raw

EXP_LIMIT = 300.0


class Family:
    """`residual` is the log-likelihood's derivative in the predictor, and `slope` minus its second."""

    name: str
    link: str
    linear = False
    free_dispersion = False

    @property
    def is_canonical(self) -> bool:
        """Whether its equations set the columns' products with the plain residuals to 0."""
        return (self.name, self.link) in {("gaussian", "identity"), ("binomial", "logit"), ("poisson", "log")}

    @property
    def prose(self) -> str:
        usual = {"gaussian identity": "linear", "binomial logit": "logistic", "poisson log": "Poisson"}
        name = usual.get(f"{self.name} {self.link}")
        return f"{name} regression" if name else f"{self.name} regression with a {self.link} link"

    def inverse(self, index: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def variance(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y - self.inverse(index)

    def slope(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.derivative(index, self.inverse(index))

    def steering(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A positive stand-in for `slope`, for Newton's steps."""
        return self.slope(index, y)

    def mean(self, index: Traced) -> Traced:
        plain = raw(index)
        value = self.inverse(plain)
        return attach(value, (index, lambda g: g * self.derivative(plain, value)))

    def to_statsmodels(self) -> Any:
        from statsmodels.genmod import families

        links = {"identity": "Identity", "logit": "Logit", "probit": "Probit", "cloglog": "CLogLog", "log": "Log"}
        return getattr(families, self.name.title())(getattr(families.links, links[self.link])())


class Gaussian(Family):
    name, link, linear, free_dispersion = "gaussian", "identity", True, True

    def inverse(self, index: np.ndarray) -> np.ndarray:
        return index

    index_of = mean = inverse  # type: ignore[assignment]

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.ones((1, 1))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones((1, 1))


class Poisson(Family):
    name, link = "poisson", "log"

    def inverse(self, index: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(index, EXP_LIMIT))

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return mean

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean


class Gamma(Poisson):
    name, free_dispersion = "gamma", True

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.slope(index, y) - 1

    def slope(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y * np.exp(-index)


class Logit(Family):
    name, link = "binomial", "logit"

    def inverse(self, index: np.ndarray) -> np.ndarray:
        mean = np.negative(index)
        np.exp(mean, out=mean)
        mean += 1
        return np.divide(1, mean, out=mean)

    def complement(self, index: np.ndarray) -> np.ndarray:
        """One minus the mean, exact in the upper tail."""
        return self.inverse(-index)

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        return scipy.special.logit(mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        mean = self.inverse(index)
        return np.subtract(y, mean, out=mean if len(mean) >= len(np.atleast_2d(y)) else None)


class Probit(Logit):
    """For a response of 0 and 1, as is `CLogLog`."""

    link = "probit"

    def inverse(self, index: np.ndarray) -> np.ndarray:
        return scipy.special.ndtr(index)

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * index**2) / np.sqrt(2 * np.pi)

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        return scipy.special.ndtri(mean)

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        sign = 2 * y - 1
        return sign * np.sqrt(2 / np.pi) / scipy.special.erfcx(-sign * index / np.sqrt(2))

    def slope(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        residual = self.residual(index, y)
        return residual * (residual + index)


class CLogLog(Logit):
    link = "cloglog"

    @staticmethod
    def _hazard(index: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(index, -EXP_LIMIT, EXP_LIMIT))

    def inverse(self, index: np.ndarray) -> np.ndarray:
        return -np.expm1(-self._hazard(index))

    def complement(self, index: np.ndarray) -> np.ndarray:
        return np.exp(-self._hazard(index))

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.exp(index - self._hazard(index))

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        hazard = self._hazard(index)
        return np.where(y > 0, hazard / np.expm1(hazard), -hazard)

    def slope(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        hazard, residual = self._hazard(index), self.residual(index, y)
        return np.where(y > 0, residual * (residual + hazard - 1), hazard)


class Adapted(Family):
    """Any statsmodels family, with its link."""

    def __init__(self, family: Any) -> None:
        self.family = family
        self.name, self.link = type(family).__name__.lower(), type(family.link).__name__.lower()
        self.free_dispersion = self.name not in ("binomial", "poisson", "negativebinomial")

    def inverse(self, index: np.ndarray) -> np.ndarray:
        return self.family.link.inverse(index)

    def derivative(self, index: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return self.family.link.inverse_deriv(index)

    def index_of(self, mean: np.ndarray) -> np.ndarray:
        return self.family.link(mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """NaN for a mean outside the family's range, which makes Newton step back."""
        high = 1 if self.name == "binomial" else np.inf
        valid = self.name == "gaussian" or (mean >= 0) & (mean <= high)
        return np.where(valid, self.family.variance(mean), np.nan)

    def residual(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        mean = self.inverse(index)
        return (y - mean) * self.derivative(index, mean) / self.variance(mean)

    def steering(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        mean = self.inverse(index)
        return self.derivative(index, mean) ** 2 / self.variance(mean)

    def slope(self, index: np.ndarray, y: np.ndarray) -> np.ndarray:
        step = 1e-6 * (np.abs(index) + np.abs(index).mean())
        return (self.residual(index - step, y) - self.residual(index + step, y)) / (2 * step)

    def to_statsmodels(self) -> Any:
        return self.family


GAUSSIAN, LOGIT, POISSON = Gaussian(), Logit(), Poisson()
FAMILIES = {"gaussian": GAUSSIAN, "binomial": LOGIT, "poisson": POISSON, "gamma": Gamma()}
LINKS = {"logit": LOGIT, "probit": Probit(), "cloglog": CLogLog()}


def from_statsmodels(family: Any) -> Family:
    adapted = Adapted(family)
    written_out = FAMILIES.get(adapted.name)
    return written_out if written_out and written_out.link == adapted.link else adapted
