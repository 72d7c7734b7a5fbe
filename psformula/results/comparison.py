"""The result of `compare`."""

from typing import Any

import pandas as pd

from psformula.analysis.comparison import SideBySide
from psformula.render import comparison
from psformula.render.document import Document
from psformula.render.labels import Given, Labels
from psformula.results.printable import Printable


class Comparison(Printable):
    """Several analyses in one table and one forest plot."""

    def __init__(self, found: SideBySide, layout: str | None, labels: Given) -> None:
        self._found, self._layout, self._given = found, layout or comparison.usual_layout(found), labels or {}
        self._labels(labels)

    def _labels(self, labels: Given) -> Labels:
        analyses = [findings.analysis for findings in self._found.analyses.values()]
        return Labels.of(analyses, labels, self._found.analyses, under=self._given)

    def tidy(self) -> pd.DataFrame:
        """Each result's own table, after a column `analysis`. `primary` says which rows are to be reported."""
        return self._found.tidy()

    def _document(self, labels: Given = None) -> Document:
        return comparison.document(self._found, self._layout, self._labels(labels))

    def plot(self, ax: Any = None, *, labels: Given = None) -> Any:
        """A forest plot with the numbers beside it. Unlike quantities get a panel each; the first is returned."""
        return comparison.plot(self._found, self._labels(labels), ax)
