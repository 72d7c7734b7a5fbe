"""The balance and overlap tables."""

from typing import Any, Literal

import pandas as pd

from psformula.analysis.inspection import BalanceTable, OverlapTable
from psformula.render import balance, overlap
from psformula.render.document import Document, Printable
from psformula.render.header import Header


class Balance(Printable):
    """Covariate balance before and after adjustment. `denominator` says what standardises the differences."""

    def __init__(self, found: BalanceTable, header: Header) -> None:
        self._found, self._header, self.denominator = found, header, found.denominator

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator, variable, category and pair of levels."""
        return self._found.table.copy()

    def _document(self) -> Document:
        return balance.document(self._found, self._header)

    def plot(self, ax: Any = None) -> Any:
        """A Love plot. With several pairs of levels or subgroups, each point is the worst of them."""
        return balance.plot(self._found, ax)


class Overlap(Printable):
    """How far the exposure groups overlap, and what each estimator's weights cost."""

    def __init__(self, found: OverlapTable, header: Header) -> None:
        self._found, self._header = found, header

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator and level."""
        return self._found.table.copy()

    def _document(self) -> Document:
        return overlap.document(self._found, self._header)

    def plot(
        self, ax: Any = None, *, kind: Literal["scores", "weights"] = "scores", estimator: str | None = None
    ) -> Any:
        """The scores in each group (mirrored histograms for two), or one `estimator`'s weights."""
        return overlap.plot(self._found, ax, kind, estimator)
