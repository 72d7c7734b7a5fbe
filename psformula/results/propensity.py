"""The result of `propensity`: the design stage, which never sees the outcome."""

from collections.abc import Sequence
from typing import Any

from psformula.analysis import inspection
from psformula.analysis.entry import retargeted
from psformula.data.table import Table
from psformula.errors import require
from psformula.estimators.matching.estimator import Matching
from psformula.notes import warn_of
from psformula.render import overlap
from psformula.render.document import Document
from psformula.render.labels import Given
from psformula.results.fitted import Fitted
from psformula.results.matched import MatchedSample
from psformula.study.request import Estimand


class Propensity(Fitted):
    """A fitted score to inspect and repair. Pass it to `ate` or `apo` in place of the first formula.

    Its `n`, `scores`, `weights`, `balance`, `overlap`, `strata` and `propensity_model` are those of a `Result`.
    """

    def _table(self) -> Table:
        return self._analysis.plan.table.as_it_is_now()

    def match(
        self,
        neighbors: int | Matching = 1,
        *,
        estimand: Estimand | None = None,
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
        estimand = estimand or self._analysis.plan.request.estimand or (None if estimator.replace else "ATT")
        table = self._table()
        matched = inspection.matched(retargeted(self._analysis, estimand, focal), estimator, lambda: table)
        warn_of(matched.notes)
        return MatchedSample(matched, table)

    def _document(self, labels: Given = None) -> Document:
        return overlap.summary(
            "Propensity score",
            self._analysis,
            inspection.overlap(self._analysis, None, self._table),
            self._labels(labels),
        )
