"""The result of `propensity`: the design stage, which never sees the outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

from psformula.analysis import inspection, matched_rows
from psformula.analysis.entry import retargeted
from psformula.data.table import Table
from psformula.errors import require
from psformula.estimators.matching.estimator import Matching, Method
from psformula.estimators.strata.exact import Exact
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
        neighbors: int | Matching | Exact = 1,
        *,
        estimand: Estimand | None = None,
        focal: Any = None,
        method: Method = "nearest",
        replace: bool | None = None,
        caliper: float | Mapping[str, float] | None = None,
        distance: str = "score",
        kernel: str | None = None,
        bandwidth: float | None = None,
        exact: str | Sequence[str] | None = None,
        order: str = "descending",
    ) -> MatchedSample:
        """Match the rows, with the options of `Matching`, or with one such estimator or an `Exact`.

        The `estimand` is this design's. If none was chosen it is the ATE or, for pairs without replacement, the ATT.
        """
        options = (replace, caliper, distance, kernel, bandwidth, exact, order, method)
        if isinstance(neighbors, Matching | Exact):
            estimator, alone = neighbors, Matching(1, *options) == Matching()
            require(alone, "neighbors", estimator, "either an estimator or its options by keyword, not both")
        else:
            estimator = Matching(neighbors, *options)
        needs_focal = isinstance(estimator, Matching) and not estimator.replace and estimator.method != "full"
        estimand = estimand or self._analysis.plan.request.estimand or ("ATT" if needs_focal else None)
        table = self._table()
        matched = matched_rows.matched(retargeted(self._analysis, estimand, focal), estimator, lambda: table)
        warn_of(matched.notes)
        return MatchedSample(matched, table)

    def _document(self, labels: Given = None) -> Document:
        return overlap.summary(
            "Propensity score",
            self._analysis,
            inspection.overlap(self._analysis, None, self._table),
            self._labels(labels),
        )
