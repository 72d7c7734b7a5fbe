"""How far an estimate would move under another model, and whether that is more than chance."""

from collections.abc import Sequence

import numpy as np
import scipy

from psformula.inference.contrasts import compare
from psformula.inference.estimate import Estimate
from psformula.numerics.autodiff import Traced, gradient, raw
from psformula.study.stage import Stage

#: A bias of this many standard errors leaves a 95% interval covering 92%.
MATERIAL = 0.5
#: The normal deviate past which a shift is no accident of the sample.
BEYOND_CHANCE = 3.0


def is_material(sizes: np.ndarray, estimate: Estimate) -> bool:
    """Whether a shift of these `sizes`, one for each comparison, is large beside any standard error of `estimate`."""
    return bool((np.abs(sizes) > MATERIAL * estimate.errors).any())


def shift_and_its_error(stage: Stage, means: Sequence[Traced], other_means: Sequence[Traced]) -> np.ndarray:
    """The change from one set of traced means to the other, and its standard error: of shape (2, comparisons)."""
    contrasts, sampling = stage.outcome.contrasts, stage.study.sampling
    changes = [b - a for a, b in zip(compare(means, contrasts), compare(other_means, contrasts), strict=True)]
    errors = [np.linalg.norm(sampling.by_unit(gradient(change) * sampling.weights)) for change in changes]
    return np.array([np.concatenate(list(map(raw, changes))), errors])


def shift_beyond_chance(stage: Stage, means: Sequence[Traced], other_means: Sequence[Traced]) -> np.ndarray:
    """For each comparison, that change; 0 where chance could explain it. This is Hausman's (1978) test."""
    (sizes, errors), sampling = shift_and_its_error(stage, means, other_means), stage.study.sampling
    critical = scipy.special.stdtrit(sampling.df or sampling.unit_count - 1, scipy.special.ndtr(BEYOND_CHANCE))
    return np.where(np.abs(sizes) > critical * errors, sizes, 0)
