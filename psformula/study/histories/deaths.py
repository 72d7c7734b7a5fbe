"""Telling people whose visits stop because they had the outcome, as the dead do, from those who dropped out."""

import numpy as np
import scipy

from psformula.data.cleaning import clean
from psformula.errors import PsformulaError, label_of
from psformula.formula.course import Course
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps

#: The most by which dropout that depends on covariates is taken to multiply the odds of one value of the outcome.
MOST_ODDS_RATIO = 5
#: The chance below which so many alike are no accident.
IMPLAUSIBLE, FEWEST_ALIKE = 0.01, 5


def require_no_early_outcomes(course: Course, scope: Scope) -> None:
    """Refuse data in which one value of the outcome is far commoner among those who lack the last visit."""
    assert course.response is not None
    values = with_gaps(course.response, {name: clean(scope.raw(name), name) for name in course.response.columns})

    def present_at(time: int) -> np.ndarray:
        names = {name for side in course.needed_at(time) for name in side.inputs}
        return ~np.any([clean(scope.raw(name), name).gaps() for name in names], axis=0)

    known, stayed = ~np.atleast_2d(values.gaps()).any(axis=0) & present_at(0), present_at(len(course.names) - 1)
    if values.data.ndim > 1 or not (known & ~stayed).any() or not (known & stayed).any():
        return
    distinct, counts = np.unique(values.data[known & ~stayed], return_counts=True)
    left, others = int(counts.sum()), values.data[known & stayed]
    for place in np.argsort(-counts)[:2]:
        value, alike = distinct[place], int(counts[place])
        odds = MOST_ODDS_RATIO * ((others == value).sum() + 0.5) / ((others != value).sum() + 0.5)
        is_an_outcome = alike >= FEWEST_ALIKE and value in others  # And not a code that only dropouts have.
        if is_an_outcome and scipy.special.bdtrc(alike - 1, left, odds / (1 + odds)) < IMPLAUSIBLE:
            break
    else:
        return
    shown = label_of(value if values.levels is None else values.levels[value])
    raise PsformulaError(
        "People whose visits stop at the outcome, as at death, are not supported with exposures at several times.",
        f"Of the {left:,} who lack the last visit but have {course.response.label}, {alike:,} have the value "
        f"{shown}, against {np.mean(others == value):.0%} of the others. They would be taken for dropouts.",
        "Analyse the first exposure alone, or only the times before anyone has the outcome. If they did drop out, "
        "make their outcome missing, and pass censoring=.",
    )
