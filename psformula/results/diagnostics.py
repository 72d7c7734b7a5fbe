"""The tables of balance, of overlap, and of who was studied."""

from typing import Any, Literal

import pandas as pd

from psformula.analysis.description import Characteristics
from psformula.analysis.inspection import BalanceTable, OverlapTable
from psformula.analysis.run import Analysis
from psformula.render import balance, overlap, table1
from psformula.render.document import Document
from psformula.render.header import sample_header
from psformula.render.labels import Given, Labels
from psformula.results.printable import Printable


class Diagnostic(Printable):
    """A table of one analysis, with the display names that it was given."""

    def __init__(self, found: Any, analysis: Analysis, labels: Given) -> None:
        self._found, self._analysis, self._given = found, analysis, labels or {}
        self._labels(labels)

    def _labels(self, labels: Given) -> Labels:
        table = self._found.table
        names = [name for key in ("estimator", "variable", "category") if key in table for name in table[key].unique()]
        return Labels.of([self._analysis], labels, names, under=self._given)


class Balance(Diagnostic):
    """Covariate balance before and after adjustment."""

    _found: BalanceTable

    @property
    def denominator(self) -> str:
        """What standardises the differences."""
        return self._found.denominator

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator, variable, category and pair of levels."""
        return self._found.table.copy()

    def _document(self, labels: Given = None) -> Document:
        names = self._labels(labels)
        return balance.document(self._found, sample_header(self._analysis, names), names)

    def plot(self, ax: Any = None, *, labels: Given = None) -> Any:
        """A Love plot. With several pairs of levels or subgroups, each point is the worst of them."""
        return balance.plot(self._found, self._labels(labels), ax)


class Overlap(Diagnostic):
    """How far the exposure groups overlap, and what each estimator's weights cost."""

    _found: OverlapTable

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator and level."""
        return self._found.table.copy()

    def _document(self, labels: Given = None) -> Document:
        names = self._labels(labels)
        return overlap.document(self._found, sample_header(self._analysis, names), names)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: Literal["scores", "weights"] = "scores",
        estimator: str | None = None,
        labels: Given = None,
    ) -> Any:
        """The scores in each group (mirrored histograms for two), or one `estimator`'s weights.

        The scores of two groups are shown before and after an `estimator`'s weights: by default, after matching.
        """
        return overlap.plot(self._found, self._labels(labels), ax, kind, estimator)


class Table1(Diagnostic):
    """Who is in each arm, before and after adjustment."""

    _found: Characteristics

    def tidy(self) -> pd.DataFrame:
        """A row for each variable, sample ("before" or "after"), level and category, unrounded."""
        return self._found.table.copy()

    def _document(self, labels: Given = None) -> Document:
        return table1.document(self._found, self._labels(labels))
