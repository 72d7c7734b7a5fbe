"""A binary exposure at several times, and the histories of it that are compared."""

from collections import ChainMap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from psformula.data import ambiguity
from psformula.data.cleaning import Values, clean
from psformula.errors import PsformulaError, counted, listing, require
from psformula.formula.course import Course
from psformula.formula.scope import Scope
from psformula.formula.variables import with_gaps
from psformula.study.contrasts import Contrasts, comparisons_with, listed, read_contrasts
from psformula.study.exposure import Binary, Exposure, Target, read_exposure
from psformula.study.request import Request
from psformula.study.rows import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class History(Exposure):
    """Its `levels` are the histories asked for, and `asked` their codes. The rows keep their order, in one arm."""

    course: Course
    #: Each time's exposure, for the meaning of its codes.
    at_each_time: tuple[Binary, ...]
    asked: np.ndarray
    #: Each row's code at each time, of shape (times, n); and at how many it was present, the outcome's included.
    paths: np.ndarray
    attended: np.ndarray

    name, has_arm_models = "time-varying", False

    @property
    def score_names(self) -> list[Any]:
        return self.course.names

    def take(self, subset: np.ndarray) -> Self:
        return replace(
            self, values=self.values.take(subset), paths=self.paths[:, subset], attended=self.attended[subset]
        )

    def describe(self, arm: int) -> str:
        return f"{self.label} = {self.levels[arm]}"

    def follows(self, history: int, time: int) -> np.ndarray:
        """Which rows kept to a history through a time, and were present at the next."""
        same = self.paths[: time + 1] == self.asked[history, : time + 1, None]
        return same.all(axis=0) & (self.attended > time + 1)

    @cached_property
    def completers(self) -> np.ndarray:
        return np.flatnonzero(self.attended > len(self.paths))

    @cached_property
    def groups(self) -> list[Any]:
        return [np.flatnonzero(self.follows(history, len(self.paths) - 1)) for history in range(len(self.levels))]

    @cached_property
    def scarcest_steps(self) -> list[Any]:
        """For each history, the rows that took the rarest of its steps. A model knows no more of it than they tell."""
        took = self.paths[:, self.completers] == self.asked[:, :, None]
        return [self.completers[steps[steps.sum(axis=1).argmin()]] for steps in took]

    def target(self, request: Request) -> Target:
        return Target()


def with_later_columns(rows: Rows, course: Course, scope: Scope) -> Rows:
    """They have gaps where people had left."""
    sides = [side for time in range(len(course.names)) for side in course.needed_at(time)]
    expressions = [*(e for side in sides for e in side.expressions), *filter(None, [course.response])]
    names = dict.fromkeys(name for e in expressions for name in e.columns if name not in rows.columns)
    later = {name: clean(scope.raw(name), name) for name in names}
    for name in {name for e in expressions for name in e.undeclared} & set(later):
        ambiguity.check_text(later[name], name)
    columns: Any = ChainMap({name: values.take(rows.positions) for name, values in later.items()}, rows.columns)  # type: ignore[arg-type]
    return replace(rows, columns=columns, table=rows.table.keeping([*rows.table.kept, *later]))


def _attended(course: Course, rows: Rows) -> np.ndarray:
    """A row leaves at the first time that lacks anything needed."""
    if course.dropouts is None:
        return np.full(len(rows), len(course.names) + 1)
    assert course.response is not None
    needs = [[e for side in course.needed_at(time) for e in side.expressions] for time in range(len(course.names))]
    present, attended = np.arange(len(rows)), np.zeros(len(rows), dtype=int)
    for name, expressions in zip([*course.names, course.response.label], [*needs, [course.response]], strict=True):
        for expression in expressions:
            inputs = {column: rows.columns[column].take(present) for column in expression.inputs}
            if len(present) and not all(values.gaps().all() for values in inputs.values()):
                present = present[~np.atleast_2d(with_gaps(expression, inputs).gaps()).any(axis=0)]
            else:
                present = present[:0]
        if len(present) < 3:
            raise PsformulaError(
                f"Too few people stay until {name}.",
                f"{counted(len(present))} have all that it needs.",
                "Check its columns.",
            )
        attended[present] += 1
    return attended


def read_history(course: Course, rows: Rows, request: Request) -> History:
    attended, at_each_time = _attended(course, rows), []
    paths = np.full((len(course.names), len(rows)), -1, dtype=np.int8)
    for time, written in enumerate(course.exposures):
        present = np.flatnonzero(attended > time)
        exposure: Any = read_exposure(written, rows.take(present), Request(propensity=None, exposure="multi"), None)
        if len(exposure.levels) != 2:
            raise PsformulaError(
                "An exposure at several times must be binary at each.",
                f"{exposure.label} has the values {listing(exposure.levels)}.",
                "Recode it as treated or not.",
            )
        paths[time, present] = exposure.by_row
        at_each_time.append(exposure)
    asked = _asked(at_each_time, request)
    levels = tuple(
        tuple(_plain(e.levels[code]) for e, code in zip(at_each_time, codes, strict=True)) for codes in asked
    )
    label, first = f"({', '.join(course.names)})", Values(paths[0] * 1.0, "number")
    return History(
        label,
        first,
        levels,
        course=course,
        at_each_time=tuple(at_each_time),
        asked=np.array(asked),
        paths=paths,
        attended=attended,
    )


def _plain(level: Any) -> Any:
    """Gaps turn a column's 0 and 1 into 0.0 and 1.0."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _asked(exposures: list[Binary], request: Request) -> list[tuple[int, ...]]:
    """The reference comes first."""
    at, times = listed(request.at), len(exposures)
    if at is None and not all(exposure.clear for exposure in exposures):
        raise PsformulaError(
            "The labels do not say which history is never treated, and which always.",
            f"They are {listing(exposures[0].levels)}.",
            f"Name the histories, as in at={[(level,) * times for level in exposures[0].levels]}.",
        )

    def codes(history: Any, option: str) -> tuple[int, ...]:
        valid = isinstance(history, list | tuple | np.ndarray) and len(history) == times
        require(
            valid, option, history, f"histories of {times} exposures each, as in at=[{(0,) * times}, {(1,) * times}]"
        )
        return tuple(exposure.position(value, option) for exposure, value in zip(exposures, history, strict=True))

    chosen = [(0,) * times, (1,) * times] if at is None else [codes(history, "at") for history in at]
    if request.reference is not None:
        chosen.insert(0, codes(request.reference, "reference"))
    elif request.scale and len(chosen) == 1:
        chosen.insert(0, (0,) * times)
    return list(dict.fromkeys(chosen))


@read_contrasts.register
def _(exposure: History, request: Request, terms: Any) -> Contrasts:
    points = tuple(range(len(exposure.levels)))
    return Contrasts(
        points, comparisons_with(points, 0 if request.scale else None, exposure.levels, request.at), request.scale
    )
