"""Each time as a study of its own: the rows present, with that time's exposure and score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psformula.errors import PsformulaError
from psformula.formula.syntax import RightSide
from psformula.numerics.autodiff import Traced, concatenate, gather
from psformula.study.exposure import Exposure, Setting, Target, read_exposure
from psformula.study.nuisance import BinaryModel
from psformula.study.regressors import Regressors
from psformula.study.request import Request
from psformula.study.rounding import check_nothing_lost
from psformula.study.stage import Stage, per_study
from psformula.study.study import Study


class AtEachTime(BinaryModel):
    """The model of every visit's score."""

    def describe(self, exposure: Exposure) -> str:
        return f"{self.family.link}, at each time"


@dataclass(frozen=True, eq=False)
class Visit:
    """`rows` are the places, among all `n` rows, of its study's sorted rows."""

    study: Study
    rows: np.ndarray
    n: int

    def own(self, values: Traced) -> Traced:
        return gather(values, self.rows)

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(self.n, len(self.rows))
        places[self.rows] = np.arange(len(self.rows))
        return places

    def spread(self, values: Traced, absent: float) -> Traced:
        """Its rows' `values` among all rows."""
        return gather(concatenate([values, np.full((len(values), 1), absent)], axis=1), self._places)


@per_study
def visit(stage: Stage, time: int) -> Visit:
    """One past the last time come the rows that have the outcome."""
    whole, history = stage.study, _history(stage)
    present, last = np.flatnonzero(history.attended > time), min(time, len(history.paths) - 1)
    if time > last and len(present) == (final := visit(stage, last)).study.n:
        return final
    rows, course = whole.rows if len(present) == whole.n else whole.rows.take(present), history.course
    exposure = read_exposure(course.exposures[last], rows, Request(propensity=None), history.at_each_time[last])
    study = Study(rows, exposure, Target(), course.scores[last], BinaryModel(whole.score_model.family))  # type: ignore[attr-defined]
    return Visit(study, study.encoder.sorted(present), whole.n)


def _history(stage: Stage) -> Any:
    return stage.study.exposure


@per_study
def regressors_at(stage: Stage, time: int, side: RightSide, role: str) -> Regressors:
    study = visit(stage, time).study
    regressors = Regressors(study.bases, study.encoder.columns(side))
    try:
        regressors.require_room(role)
    except PsformulaError as error:
        raise PsformulaError(*error.args[:2], f"Give `{role}` as a list of smaller formulas.") from None
    check_nothing_lost(regressors)
    return regressors


def setting(stage: Stage, history: int, through: int) -> Setting:
    """The exposures' columns as a history has them, up to a time."""
    exposure, columns = _history(stage), stage.study.rows.columns
    examples = (exposure.paths == exposure.asked[history, :, None]).argmax(axis=1)
    pairs = zip(exposure.course.names[: through + 1], examples, strict=False)
    return Setting(tuple((name, columns[name].data[row]) for name, row in pairs), exposure.describe(history))
