"""The rows that matching keeps, and who is matched to whom."""

from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.subgroup import Subgroup
from psformula.diagnostics.screening import comparison_note
from psformula.errors import require
from psformula.estimators.matching import Matching
from psformula.formula.scope import caller_names, lending
from psformula.output.balance import Balance
from psformula.output.document import Document, Printable
from psformula.output.fitted import Fitted
from psformula.output.overlap import Overlap
from psformula.study.stage import Stage


class MatchedSample(Printable):
    """The outcome of matching, on the data's own index."""

    def __init__(self, fitted: Fitted, choice: Any) -> None:
        subgroup, stage = next(fitted._stages())
        estimator = fitted._estimator(subgroup, choice)
        is_matching = isinstance(estimator, Matching) and stage.study.discrete
        require(is_matching, "estimator", choice, "a matching estimator, for a binary or multi-valued exposure")
        assert isinstance(estimator, Matching)
        self._fitted, self._estimator = fitted, estimator
        self._weights, self._table = fitted.weights(estimator), fitted._table()
        with np.errstate(all="ignore"):
            self._notes = [
                note
                for _, stage in fitted._stages()
                for note in (*estimator.remarks(stage).notes, *comparison_note(stage, estimator))
            ]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": self._table.only(self._fitted._cohort.used)}

    @property
    def weights(self) -> pd.Series:
        """Each analysed row's matching weight; 0 for a row that is not used."""
        return self._weights.copy()

    @property
    def data(self) -> pd.DataFrame:
        """The data's rows that matching keeps, with its own columns only."""
        positions = self._fitted._by_row(lambda _, stage: stage.study.sample.positions)[0].to_numpy()
        return self._table.to_pandas().iloc[positions[self._weights.to_numpy() > 0]].copy()

    @property
    def pairs(self) -> pd.DataFrame:
        """A line for each `row` and each `match` of it, with their distance and the match's share.

        They are index labels, for ``.loc``, unless labels repeat: then they are positions. `row_position` and
        `match_position` are always positions, for ``.iloc``.
        """
        require(self._estimator.kernel is None, "kernel", self._estimator.kernel, "no kernel, if pairs are wanted")

        def compute(_: Subgroup, stage: Stage) -> pd.DataFrame:
            study, matches, tables = stage.study, self._estimator.matches(stage), []
            for level, found in matches.by_level.items():
                asked, offered = found.neighbours.pairs()
                kept = matches.matched[found.query[asked]]
                rows, partners = found.query[asked[kept]], study.arms[level].start + offered[kept]
                tables.append(
                    pd.DataFrame(
                        {
                            "row": study.sample.positions[rows],
                            "match": study.sample.positions[partners],
                            "distance": found.space.distance(rows, partners),
                            "share": 1 / found.neighbours.size[asked[kept]],
                        }
                    )
                )
            return pd.concat(tables)

        table = self._fitted._stacked(compute).sort_values(["row", "distance", "match"], ignore_index=True)
        table = table.assign(row_position=table["row"], match_position=table["match"])
        labels = self._table.index.to_flat_index()
        return table.assign(row=labels[table["row"]], match=labels[table["match"]]) if labels.is_unique else table

    def balance(self, extra: str | None = None) -> Balance:
        """Balance before and after this matching."""
        with lending(caller_names()):
            return self._fitted.balance(extra, estimators=self._estimator)

    def overlap(self) -> Overlap:
        """Rows kept and effective sample sizes."""
        return self._fitted.overlap(estimators=self._estimator)

    def _document(self) -> Document:
        overlap = self.overlap()._document()
        notes = [str(note) for note in self._notes]
        return Document("Matched sample", overlap.header, overlap.grids, notes)
