"""Who is behind an estimate, and what their outcomes show. Every printed count of rows or events comes from here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.run import Analysis, Part
from psformula.estimators.base import Matcher
from psformula.study.stages import stage_of


def _rows_by_arm(part: Part, label: str) -> list[Any]:
    """The rows that an estimator rests on: those that it matched, or else all."""
    assert part.study is not None
    estimator, exposure = part.estimators[label], part.study.exposure
    if not is_matched(part, label):
        return list(exposure.groups)
    used = estimator.implied_weights(stage_of(part.study, part.outcome)) > 0  # type: ignore[attr-defined]
    return [arm.start + np.flatnonzero(used[arm]) for arm in exposure.arms]


def is_matched(part: Part, label: str) -> bool:
    return isinstance(part.estimators[label], Matcher) and not part.estimates[label].has_failed


def _in_each_data_set(part: Part, count: Callable[[Part], Any]) -> list[Any]:
    """At the `part`'s own time, which need not be the last."""
    horizon = getattr(part.outcome, "time", None) if part.outcome and not part.outcome.is_mean else None
    at_that_time = (
        next(at for at in each.at_each_time() if horizon is None or at.outcome.time == horizon)  # type: ignore[union-attr]
        for each in part.completed or [part]
    )
    return list(map(count, at_that_time))


def arm_outcomes(part: Part, label: str) -> list[dict[str, float]]:
    """For each arm, its rows, then any events, then its mean, risk or rate. Imputations are averaged."""

    def observed(part: Part) -> list[dict[str, float]]:
        assert part.study is not None and part.outcome is not None
        weights = part.study.sampling.weights[0]
        return [
            {"rows": len(weights[rows])} | part.outcome.observed(rows, weights) for rows in _rows_by_arm(part, label)
        ]

    found = _in_each_data_set(part, observed)
    if len(found) == 1:
        return found[0]
    by_arm = map(pd.DataFrame, zip(*found, strict=True))
    return [{key: round(v.mean()) if v.dtype.kind == "i" else v.mean() for key, v in arm.items()} for arm in by_arm]


def numbers_at_risk(part: Part, label: str, times: np.ndarray) -> np.ndarray:
    """Unweighted, of shape (arms, times)."""

    def at_risk(part: Any) -> list[np.ndarray]:
        return [part.outcome.follow_up.at_risk(rows, times) for rows in _rows_by_arm(part, label)]

    return np.mean(_in_each_data_set(part, at_risk), axis=0).round().astype(int)


def rows_used(analysis: Analysis, label: str) -> int:
    return sum(part.estimates[label].rows for part, _ in analysis.stages())


def rows_used_by_arm(analysis: Analysis, label: str) -> list[int]:
    by_part = [[arm["rows"] for arm in arm_outcomes(part, label)] for part, _ in analysis.stages()]
    return np.sum(by_part, axis=0).tolist()


def exclusions(analysis: Analysis) -> dict[str, int]:
    """The rows that were left out before any estimator saw them, by cause."""
    rows = analysis.plan.study.rows
    trimmed = sum(stage.study.trimming.rows for _, stage in analysis.stages() if stage.study.trimming)
    causes = {
        "had a missing value": len(rows.table.index) - len(rows) - rows.weightless,
        "had a sampling weight of 0": rows.weightless,
        "were in a subgroup that could not be analysed": len(rows) - trimmed - analysis.n,
        "were trimmed": trimmed,
    }
    return {cause: count for cause, count in causes.items() if count}
