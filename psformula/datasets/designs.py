"""Simulation designs. Each takes a size and a seed or NumPy generator, as `simulate` expects."""

import numpy as np
import pandas as pd
import scipy

from psformula.errors import require_whole

Seed = int | np.random.Generator | None


def _confounders(n: int, means: list[float], rng: np.random.Generator) -> np.ndarray:
    """Three normal columns with covariance 0.8^|j - k|."""
    require_whole("n", n, 1)
    covariance = 0.8 ** np.abs(np.subtract.outer(range(3), range(3)))
    return rng.multivariate_normal(means, covariance, n, method="cholesky").T


def binary_design(n: int = 1000, seed: Seed = None) -> pd.DataFrame:
    """The binary-exposure design of Nobre, Stephens, Moodie and Schmidt's lecture; the effect of ``z`` is 5.

    The true model is ``z ~ x1 + x2 + x3``, and ``score`` is the true probability of exposure.
    """
    rng = np.random.default_rng(seed)
    x1, x2, x3 = _confounders(n, [2, -1, 0.5], rng)
    score = scipy.special.expit(2 - 2 * x1 - 2 * x2 + x3)
    z = rng.binomial(1, score)
    y = 3 - 2 * x1 + 10 * x2 + 6 * x3 + 5 * z + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "z": z, "x1": x1, "x2": x2, "x3": x3, "score": score})


def continuous_design(n: int = 1000, seed: Seed = None) -> pd.DataFrame:
    """The same lecture's design with a normal exposure; each unit of ``z`` adds 5 to ``y``.

    ``z ~ x1*x2*x3`` contains the true model, and ``score`` is the true expected dose.
    """
    rng = np.random.default_rng(seed)
    x1, x2, x3 = _confounders(n, [-1, 2, 0.5], rng)
    score = 1 - x1 + x2 + 2 * x3 - x1 * x2 + 2 * x2 * x3
    z = rng.normal(score)
    y = rng.normal(1 + 5 * z + x1 + x2 + x3 + 5 * x2 * x3)
    return pd.DataFrame({"y": y, "z": z, "x1": x1, "x2": x2, "x3": x3, "score": score})


def kang_schafer(n: int = 1000, seed: Seed = None) -> pd.DataFrame:
    """Kang and Schafer's (2007) design, with an effect of ``z`` of 10 added.

    Both models are linear in ``u1`` to ``u4``. The analyst who sees only their transforms, ``x1`` to ``x4``,
    has both slightly wrong.
    """
    require_whole("n", n, 1)
    rng = np.random.default_rng(seed)
    u1, u2, u3, u4 = rng.standard_normal((4, n))
    z = rng.binomial(1, scipy.special.expit(-u1 + 0.5 * u2 - 0.25 * u3 - 0.1 * u4))
    y = rng.normal(210 + 10 * z + 27.4 * u1 + 13.7 * (u2 + u3 + u4))
    seen = {
        "x1": np.exp(u1 / 2),
        "x2": u2 / (1 + np.exp(u1)) + 10,
        "x3": (u1 * u3 / 25 + 0.6) ** 3,
        "x4": (u2 + u4 + 20) ** 2,
    }
    return pd.DataFrame({"y": y, "z": z, "u1": u1, "u2": u2, "u3": u3, "u4": u4, **seen})


def two_visits(n: int = 1000, seed: Seed = None) -> pd.DataFrame:
    """Treatments ``a1`` and ``a2``, each decided after a reading, ``l1`` or ``l2``. Always against never is -2.

    The first treatment lowers the second reading. The true scores are ``a1 ~ l1`` and ``a2 ~ a1 + l2``.
    """
    require_whole("n", n, 1)
    rng = np.random.default_rng(seed)
    l1 = rng.standard_normal(n)
    a1 = rng.binomial(1, scipy.special.expit(0.6 * l1))
    l2 = rng.normal(0.5 * l1 - a1)
    a2 = rng.binomial(1, scipy.special.expit(0.6 * l2 + 0.6 * a1))
    return pd.DataFrame({"l1": l1, "a1": a1, "l2": l2, "a2": a2, "y": rng.normal(l1 + l2 - 0.5 * (a1 + a2))})
