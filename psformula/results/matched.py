"""The rows that matching keeps, and who is matched to whom."""

import pandas as pd

from psformula.analysis import inspection, matched_rows
from psformula.analysis.run import Analysis
from psformula.data.table import Table
from psformula.formula.scope import caller_names
from psformula.render import overlap
from psformula.render.document import Document
from psformula.render.labels import Given
from psformula.results.diagnostics import Balance, Overlap
from psformula.results.fitted import Sample


class MatchedSample(Sample):
    """The outcome of matching, on the data's own index. Pass it to `ate` or `apo` in place of the first formula."""

    def __init__(self, analysis: Analysis, table: Table) -> None:
        super().__init__(analysis)
        self._data = table

    def _table(self) -> Table:
        return self._data

    @property
    def weights(self) -> pd.Series:
        """Each analysed row's matching weight; 0 for a row that is not used."""
        return matched_rows.weights(self._analysis)

    @property
    def data(self) -> pd.DataFrame:
        """The data's rows that matching keeps, with `match_weight` and `match_set`.

        The weight leaves out any sampling weight. With replacement, where a row can be in several, the set is missing.
        """
        return matched_rows.rows(self._analysis, self._table)

    @property
    def total_distance(self) -> float:
        """The sum of the distances between each row and its matches, counting each pair of a matched set once."""
        return matched_rows.total_distance(self._analysis)

    @property
    def pairs(self) -> pd.DataFrame:
        """A line for each `row` and each `match` of it, with their distance and the match's share.

        They are index labels, for ``.loc``, unless labels repeat: then they are positions. `row_position` and
        `match_position` are always positions, for ``.iloc``.
        """
        return matched_rows.pairs(self._analysis)

    def balance(self, extra: str | None = None, *, labels: Given = None) -> Balance:
        """Balance before and after this matching."""
        return Balance(
            inspection.balance(self._analysis, extra, None, self._table, caller_names()), self._analysis, labels
        )

    def overlap(self, *, labels: Given = None) -> Overlap:
        """Rows kept and effective sample sizes."""
        return Overlap(inspection.overlap(self._analysis, None, self._table), self._analysis, labels)

    def _document(self, labels: Given = None) -> Document:
        return overlap.summary(
            "Matched sample",
            self._analysis,
            inspection.overlap(self._analysis, None, self._table),
            self._labels(labels),
        )
