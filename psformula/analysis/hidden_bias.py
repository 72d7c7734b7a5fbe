"""Rosenbaum's bounds for the matched pairs of an analysis."""

from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.inspection import stacked
from psformula.analysis.run import Analysis
from psformula.diagnostics.rosenbaum import Bounds
from psformula.errors import PsformulaError, is_number, require, require_choice
from psformula.estimators.base import Matcher
from psformula.study.stage import Stage

GAMMAS = (1, 1.25, 1.5, 2, 3)


def _in_pairs(analysis: Analysis, label: str) -> bool:
    def paired(matcher: Any, stage: Stage) -> bool:
        sets = matcher.sets(stage) if isinstance(matcher, Matcher) else None
        return sets is not None and bool(np.bincount(sets[sets >= 0]).max() == 2)

    return all(
        not part.estimates[label].has_failed and paired(part.estimators[label], stage)
        for part, stage in analysis.stages()
    )


def paired_row(analysis: Analysis, label: str | None = None) -> str:
    """The row whose bounds can be given: the one named, or the first that has pairs."""
    analysis.plan.require_one_time("Rosenbaum's test")
    if label is not None:
        require_choice("estimator", label, list(analysis.estimators))
    outcome, study = analysis.plan.outcome, analysis.plan.study
    assert outcome is not None
    paired = [own for own in analysis.estimators if label in (None, own) and _in_pairs(analysis, own)]
    obstacles = {
        "No such row has two arms matched 1:1 without replacement": not paired,
        f"This is a {outcome.name} outcome": not (outcome.is_mean and outcome.predicts_as_fitted),
        "Some outcomes are missing": outcome.seen is not None,
        "The rows have sampling weights or clusters": not study.sampling.is_simple,
        "The result is pooled over imputations": bool(analysis.completed),
    }
    if found := next((text for text, holds in obstacles.items() if holds), None):
        raise PsformulaError(
            "Rosenbaum's bounds need independent pairs, with a numeric or binary outcome.",
            f"{found}.",
            'Match with replace=False or method="optimal", or use evalue().',
        )
    return paired[0]


def bounds_of(matcher: Any, stage: Stage) -> Bounds:
    sets, y = matcher.sets(stage), stage.y[0]
    used = sets >= 0
    differences = np.bincount(sets[used], (y * (2 * stage.study.exposure.codes - 1))[used])[np.unique(sets[used])]
    return Bounds.of(differences, binary=stage.outcome.event is not None)


def rosenbaum(analysis: Analysis, gamma: Any, label: str | None) -> pd.DataFrame:
    gammas = list(gamma) if np.iterable(gamma) else [gamma]
    require(bool(gammas) and all(is_number(g) and g >= 1 for g in gammas), "gamma", gamma, "numbers of at least 1")
    row, grid = paired_row(analysis, label), np.array(gammas, dtype=float)
    return stacked(
        analysis,
        lambda part, stage: pd.DataFrame(
            {"gamma": grid, "p_upper": bounds_of(part.estimators[row], stage).p_upper(grid)}
        ),
    )
