"""Dropping the rows whose scores are extreme."""

import numpy as np

from psformula.errors import PsformulaError, counted
from psformula.study.request import Trim
from psformula.study.stage import Stage
from psformula.study.study import Study, Trimming

#: A score on a limit is kept, as where 1 in 10 of a category is exposed, although the fit finds it only this closely.
ROUNDING = 1e-9


def crump_limit(burden: np.ndarray, weights: np.ndarray) -> float:
    """The largest sum of inverse scores to keep (Crump et al. 2009; Yang et al. 2016 for several levels).

    It solves limit = 2 E[burden | burden <= limit], which minimises the variance of the estimate.
    """
    order = np.argsort(burden)
    twice_mean = 2 * np.cumsum((burden * weights)[order]) / np.cumsum(weights[order])
    return twice_mean[np.flatnonzero(burden[order] <= twice_mean)[-1]]


def trimmed(study: Study, trim: Trim) -> Study:
    """The study of the rows that are left, on which every model is fitted anew."""
    scores = np.array(Stage(study).score.probabilities)[:, 0]
    binary = len(scores) == 2
    if isinstance(trim, str):
        burden = (1 / scores).sum(axis=0)
        limit = crump_limit(burden, study.sampling.weights[0])
        keep, low = burden <= limit, 0.5 - np.sqrt(max(0.25 - 1 / limit, 0))
        rule = f"a score outside [{low:.3g}, {1 - low:.3g}]" if binary else f"inverse scores summing past {limit:.3g}"
        rule += ", by Crump's rule"
    else:
        checked = scores[1:] if binary else scores
        keep = ((checked >= trim[0] * (1 - ROUNDING)) & (checked <= trim[1] * (1 + ROUNDING))).all(axis=0)
        rule = f"a score outside [{trim[0]:g}, {trim[1]:g}]"
    left = np.bincount(study.exposure.codes[keep], minlength=len(scores))
    if left.min() < 2:
        raise PsformulaError(
            "Trimming leaves too few rows.",
            f"Without those with {rule}, {counted(int(left.min()))} remain "
            f"with {study.exposure.describe(int(left.argmin()))}.",
            "Widen the limits.",
        )
    return study.take(np.flatnonzero(study.encoder.in_data_order(keep)), Trimming(int(study.n - keep.sum()), rule))
