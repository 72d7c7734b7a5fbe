"""The plan of a request whose propensity formulas are a list, one for each time."""

import numpy as np

from psformula.errors import counted, require
from psformula.formula.course import Course
from psformula.formula.scope import Scope
from psformula.models.families import LINKS
from psformula.notes import Note
from psformula.study.contrasts import read_contrasts
from psformula.study.exposure import Target
from psformula.study.histories.deaths import require_no_early_outcomes
from psformula.study.histories.exposure import read_history, with_later_columns
from psformula.study.histories.visits import AtEachTime
from psformula.study.outcome import Outcome, read_outcome
from psformula.study.request import Request
from psformula.study.rows import Rows
from psformula.study.study import Study

#: The values that each of these options may have.
_ALLOWED = {
    "estimand": (None, "ATE"),
    "exposure": (None, "binary"),
    "missing": (None, "drop"),
    **dict.fromkeys(("focal", "scores", "learners", "trim"), (None,)),
}


def require_supported(request: Request) -> None:
    for name, allowed in _ALLOWED.items():
        value = getattr(request, name)
        holds = value is None or (isinstance(value, str) and value in allowed)
        require(
            holds, name, value, " or ".join(["none", *map(repr, allowed[1:])]) + ", with exposures at several times"
        )
    family = request.family
    wanted = '"gaussian", "binomial" or "poisson", with exposures at several times'
    require(family is None or family.is_canonical, "family", family and family.name, wanted)


def study_of(course: Course, rows: Rows, request: Request, scope: Scope) -> tuple[Study, Outcome | None, list[Note]]:
    rows, outcome, notes = with_later_columns(rows, course, scope), None, list[Note]()
    history = read_history(course, rows, request)
    if course.outcome is not None:
        if course.dropouts is not None or request.missing != "drop":
            require_no_early_outcomes(course, scope)
        left = np.bincount(history.attended, minlength=len(course.names) + 2)[1:-1]
        seen = np.isin(np.arange(len(rows)), history.completers)
        outcome, notes = read_outcome(course.outcome, rows, request, read_contrasts(history, request, ()), seen)
        if left.any():
            counts = ", ".join(
                f"{count:,} after {name}" for count, name in zip(left, course.names, strict=True) if count
            )
            text = f"{counted(int(left.sum()))} left ({counts}), each at the first time that lacks a value."
            notes.append(Note("rows", text))
    return Study(rows, history, Target(), course.scores[0], AtEachTime(LINKS[request.link or "logit"])), outcome, notes
