"""Telling people whose visits stop because they had the outcome, as the dead do, from those who dropped out."""

from collections.abc import Iterable

import numpy as np

from psformula.data.cleaning import Values, clean
from psformula.errors import PsformulaError, label_of
from psformula.formula.course import Course
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps

#: Those who left differ plainly if a value's share among them is higher by so many standard errors, and deviations.
PLAIN, LARGE = 4.0, 0.3
FEWEST_ALIKE = 5
#: A column of more labels is no covariate in the check.
MOST_LEVELS = 50


def require_no_early_outcomes(course: Course, scope: Scope) -> None:
    """Refuse data in which one value of the outcome is far commoner among those who leave than their past explains."""
    assert course.response is not None
    values = with_gaps(course.response, {name: clean(scope.raw(name), name) for name in course.response.columns})
    if values.data.ndim > 1:
        return
    followed, past = ~values.gaps(), dict[str, Values]()
    for time in range(len(course.names)):
        visit = {name: clean(scope.raw(name), name) for side in course.needed_at(time) for name in side.inputs}
        stayed = followed & ~np.any([np.zeros_like(followed), *(column.gaps() for column in visit.values())], axis=0)
        left = followed & ~stayed
        if time and stayed.any() and left.sum() >= FEWEST_ALIKE:
            covariates = _as_numbers(past.values(), followed)
            distinct, counts = np.unique(values.data[left], return_counts=True)
            for value in distinct[[place for place in np.argsort(-counts)[:2] if counts[place] >= FEWEST_ALIKE]]:
                has_it = values.data == value
                # A code that only those who left have is no outcome.
                if has_it[stayed].any() and _is_unexplained(has_it[followed], left[followed], covariates):
                    shown = label_of(value if values.levels is None else values.levels[value])
                    raise _refusal(course.response.label, shown, has_it[left], has_it[stayed])
        followed, past = stayed, past | visit


def _as_numbers(columns: Iterable[Values], rows: np.ndarray) -> np.ndarray:
    """An intercept, the numbers, and an indicator of each label: of shape (rows, terms)."""
    terms = [np.ones(rows.sum())]
    for column in columns:
        if column.levels is None:
            terms.append(np.nan_to_num(column.data[rows], posinf=0, neginf=0))
        elif len(column.levels) <= MOST_LEVELS:
            terms += [column.data[rows] == code for code in range(1, len(column.levels))]
    return np.column_stack(terms)


def _is_unexplained(has_it: np.ndarray, left: np.ndarray, covariates: np.ndarray) -> bool:
    """By the coefficient of having `left` in a linear regression."""
    both = np.column_stack([has_it, left]).astype(float)
    outcome, leaving = (both - covariates @ np.linalg.lstsq(covariates, both, rcond=None)[0]).T
    spread = leaving @ leaving
    return bool(outcome @ leaving > has_it.std() * max(PLAIN * np.sqrt(spread), LARGE * spread) + 1e-9)


def _refusal(outcome: str, value: str, of_leavers: np.ndarray, of_others: np.ndarray) -> PsformulaError:
    return PsformulaError(
        "People whose visits stop at the outcome, as at death, are not supported with exposures at several times.",
        f"Of the {len(of_leavers):,} who lack a visit but have {outcome}, {of_leavers.sum():,} have the value "
        f"{value}, against {of_others.mean():.0%} of the others. They would be taken for dropouts.",
        "Analyse the first exposure alone, or only the times before anyone has the outcome. If they did drop out, "
        "make their outcome missing, and pass censoring=.",
    )
