"""The result of `propensity`: the design stage, which never sees the outcome."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psformula.analysis.options import DesignOptions, design_question
from psformula.analysis.subgroup import by_subgroup, design
from psformula.errors import PsformulaWarning, require
from psformula.estimators.matching import Matching
from psformula.formula.cohort import Cohort
from psformula.formula.table import Table
from psformula.output.document import Document
from psformula.output.fitted import Fitted
from psformula.output.matched import MatchedSample


class Propensity(Fitted):
    """A fitted score to inspect and repair. Pass it to `ate` or `apo` in place of the first formula.

    Its `n`, `scores`, `weights`, `balance`, `overlap`, `strata` and `propensity_model` are those of a `Result`.
    """

    def __init__(self, cohort: Cohort, options: DesignOptions) -> None:
        question = design_question(cohort.exposure, options)
        with np.errstate(all="ignore"):
            super().__init__(cohort, question, by_subgroup(cohort, question, options.trim, design, strict=False))
        self._options = options

    def _table(self) -> Table:
        return self._cohort.current_table()

    def match(
        self,
        neighbors: int | Matching = 1,
        *,
        estimand: str | None = None,
        focal: Any = None,
        replace: bool = True,
        caliper: float | None = None,
        distance: str = "score",
        kernel: str | None = None,
        bandwidth: float | None = None,
        exact: str | Sequence[str] | None = None,
        order: str = "descending",
    ) -> MatchedSample:
        """Match the rows, with the options of `Matching` or with one such estimator.

        The `estimand` is this design's. If that was not chosen it is the ATE or, without replacement, the ATT.
        """
        estimator = neighbors
        options = (replace, caliper, distance, kernel, bandwidth, exact, order)
        if isinstance(estimator, Matching):
            alone = Matching(1, *options) == Matching()
            require(alone, "neighbors", estimator, "either a Matching or its options by keyword, not both")
        else:
            estimator = Matching(estimator, *options)
        estimand = estimand or self._options.estimand or (None if estimator.replace else "ATT")
        matched = MatchedSample(self._for_estimand(estimand, focal), estimator)
        for note in matched._notes:
            if note.warn:
                warnings.warn(note.text, PsformulaWarning, stacklevel=2)
        return matched

    def _for_estimand(self, estimand: str | None, focal: Any) -> "Propensity":
        if estimand == self._options.estimand and focal is None:
            return self
        focal = self._options.focal if focal is None else focal
        return Propensity(self._cohort, replace(self._options, estimand=estimand, focal=focal))

    def _document(self) -> Document:
        overlap = self.overlap()._document()
        notes = [str(note) for note in self.notes]
        return Document("Propensity score", overlap.header, overlap.grids, notes)
