"""What every outcome shares: the rows in one order, the exposure, the target, the sampling and the score's model."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from psformula.errors import counted
from psformula.formula.columns import Encoder
from psformula.formula.syntax import RightSide
from psformula.notes import Note
from psformula.numerics.autodiff import Traced
from psformula.study.exposure import Exposure, Target
from psformula.study.fitter import Fitter, Store
from psformula.study.learning.options import Learning
from psformula.study.regressors import Bases, Regressors
from psformula.study.rounding import check_nothing_lost
from psformula.study.rows import Rows
from psformula.study.sampling import Sampling


class Nuisance(Protocol):
    """A model that estimators need but do not report: parametric, learned or supplied."""

    @property
    def prose(self) -> str | None:
        """How it is fitted, for a methods paragraph; None if it is not."""

    def describe(self, exposure: Exposure) -> str:
        """For a table's header."""

    def take(self, subset: np.ndarray) -> Self:
        """The model for some of the rows."""

    def fit(self, study: "Study", fitter: Fitter, weights: Traced) -> Any:
        """Its predictions under these case weights, with a `linearisation` if it has one."""


class Trimming(NamedTuple):
    """How many `rows` were dropped, for having what."""

    rows: int
    rule: str


class Study:
    """Its arrays are sorted by arm. It makes no matrix until one is asked for."""

    def __init__(
        self,
        rows: Rows,
        exposure: Exposure,
        target: Target,
        terms: RightSide,
        score_model: Nuisance,
        trimming: Trimming | None = None,
        learning: Learning | None = None,
    ) -> None:
        in_subgroups = 'Merge the values of `by`, or cut a number into ranges, as in by="cut(age, 3)".'
        exposure.check_arms("Trim less." if trimming else in_subgroups if "by" in rows.roles else "Merge rare levels.")
        self.rows, self.exposure, self.target, self.n = rows, exposure, target, len(rows)
        self.terms, self.score_model, self.trimming, self.learning = terms, score_model, trimming, learning
        self.encoder = Encoder(rows.columns, exposure.values, exposure.order, exposure.is_factor)
        self.sampling = Sampling(rows, self.encoder.sorted)
        self.bases = Bases(self.encoder, exposure)
        self.store: Store = {}

    def take(self, subset: np.ndarray, trimming: Trimming | None = None) -> "Study":
        """The study of some rows, given in the data's order. Every model is fitted anew."""
        exposure, score_model = self.exposure.take(subset), self.score_model.take(subset)
        return Study(self.rows.take(subset), exposure, self.target, self.terms, score_model, trimming, self.learning)

    def splits(self) -> Iterator["Study"]:
        """Itself and, if learners are repeated, its rows in other folds."""
        yield self
        for split in range(1, self.learning.learners.repeats) if self.learning else ():
            yield self._learning_anew(split=split)

    def with_half_the_training(self) -> "Study":
        return self._learning_anew(halved=True)

    def _learning_anew(self, **changes: Any) -> "Study":
        learning = self.learning and self.learning._replace(**changes)
        return Study(self.rows, self.exposure, self.target, self.terms, self.score_model, self.trimming, learning)

    @property
    def learns_score(self) -> bool:
        return self.learning is not None and self.learning.learners.score is not None

    @property
    def learns_outcome(self) -> bool:
        return self.learning is not None and self.learning.learners.outcome is not None

    def reading(self, rows: Rows) -> "Study":
        """This study with more columns of the same rows. It starts with these fits, and adds none to them."""
        other = copy.copy(self)
        other.rows, other.encoder, other.store = rows, self.encoder.reading(rows.columns), dict(self.store)
        other.bases = Bases(other.encoder, self.exposure, self.bases.made)
        return other

    @cached_property
    def propensity(self) -> Regressors:
        """The propensity formula's columns."""
        regressors = Regressors(self.bases, self.encoder.columns(self.terms), self.encoder.offset(self.terms.offsets))
        regressors.require_room("propensity")
        check_nothing_lost(regressors)
        return regressors

    @property
    def notes(self) -> list[Note]:
        if self.trimming is None:
            return []
        rows, rule = self.trimming
        text = (
            f"Trimmed {rows:,} of {counted(self.n + rows)} with {rule}, and refitted. The estimates are for the rows "
            "that remain, which the intervals take as given."
        )
        return [Note("trimming", text)]

    @property
    def model_notes(self) -> list[Note]:
        """Of the propensity formula's columns, if they were needed."""
        return self.propensity.notes("propensity") if "propensity" in vars(self) else []

    @property
    def positions(self) -> np.ndarray:
        """Where each sorted row stands in the user's frame."""
        return self.encoder.sorted(self.rows.positions)

    @property
    def index(self) -> pd.Index:
        """The rows' labels, in the data's order."""
        return self.rows.table.index[self.rows.positions]

    @cached_property
    def levels_of_one_unit(self) -> list[int]:
        """Those whose rows are one, or all in one cluster."""
        groups = self.exposure.groups[: len(self.exposure.levels)]
        return [level for level, rows in enumerate(groups) if self.sampling.is_one_unit(rows)]

    @cached_property
    def in_target(self) -> np.ndarray:
        """Which rows can belong to the target population."""
        return (self.exposure.codes == self.target.focal) | (self.target.focal is None)
