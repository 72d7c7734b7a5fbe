"""Splitting a study's rows into folds."""

import numpy as np

from psformula import limits
from psformula.errors import PsformulaError, counted
from psformula.study.stage import Stage, per_study


@per_study
def folds_of(stage: Stage) -> np.ndarray:
    """Each row's fold, in the study's order. A cluster lies in one, and every level is in each."""
    study, learning = stage.study, stage.study.learning
    assert learning is not None
    units, asked = np.unique(study.sampling.units, return_inverse=True)[1], learning.learners.folds
    if isinstance(asked, str):
        folds, count = _given(stage, asked, units)
    else:
        folds, count = _dealt(stage, asked, units, np.random.default_rng([learning.seed, learning.split])), asked
    for level, arm in enumerate(study.exposure.arms):
        if (held := len(np.unique(folds[arm]))) < max(count, 2):
            raise PsformulaError(
                "The rows cannot be split so that every fold has every level.",
                f"Those with {study.exposure.describe(level)} lie in {held} of {counted(count, 'fold')}.",
                "Use fewer folds, though at least two, or merge that level with another.",
            )
    return folds


def halves_of(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """Two folds, and which rows may be learned from, so that each fit has half the rows of a usual one."""
    learning = stage.study.learning
    assert learning is not None
    units = np.unique(stage.study.sampling.units, return_inverse=True)[1]
    return _dealt(stage, 2, units, np.random.default_rng([learning.seed, learning.split, 2])), folds_of(stage) > 0


def _dealt(stage: Stage, count: int, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Units are dealt in turn, starting with those that hold the level found in the fewest."""
    holders = sorted((np.unique(units[arm]) for arm in stage.study.exposure.arms), key=len)
    rarest = np.empty(units.max() + 1)
    for rank, holding in reversed(list(enumerate(holders))):
        rarest[holding] = rank
    return (np.argsort(np.argsort(rarest + rng.random(len(rarest)))) % count)[units]


def _given(stage: Stage, name: str, units: np.ndarray) -> tuple[np.ndarray, int]:
    rows = stage.study.rows
    column = rows.groups[rows.table.name_of(name)].categories()
    folds, count = stage.study.encoder.sorted(column.data), len(column.levels or ())
    limits.SPLITS.check(count, f"The column {name!r}")
    if split := len(np.unique(units * count + folds)) - units.max() - 1:
        raise PsformulaError(
            "The folds must keep each cluster together.",
            f"{name} cuts clusters into {counted(int(split), 'further part')}.",
            "Give each cluster one fold, or pass a number of folds.",
        )
    return folds, count
