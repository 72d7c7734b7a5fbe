"""The balance table, printed and plotted."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psformula.diagnostics.balance import IMBALANCE, VARIANCE_RATIO_LIMIT
from psformula.errors import label_of
from psformula.output.document import Document, Grid, Printable, fixed, number_format

SIDE_BY_SIDE = 4


def without_repeated_weights(table: pd.DataFrame, telling: str) -> tuple[pd.DataFrame, list[str]]:
    """Without the estimators whose column `telling` repeats an earlier one's, and notes that name them."""
    sharing: dict[bytes, list[str]] = {}
    for label, rows in table.groupby("estimator", sort=False):
        sharing.setdefault(b"" if label == "unadjusted" else rows[telling].to_numpy().tobytes(), []).append(label)
    notes = [
        f"The weights of {first} are also those of {', '.join(rest)}." for first, *rest in sharing.values() if rest
    ]
    return table[table["estimator"].isin([labels[0] for labels in sharing.values()])], notes


class Balance(Printable):
    """Covariate balance before and after adjustment. `denominator` says what standardises the differences."""

    def __init__(
        self, table: pd.DataFrame, exposure: str, by: str | None, denominator: str, header: Sequence[tuple[str, str]]
    ) -> None:
        self._table, self._exposure, self._by, self._header = table, exposure, by, header
        self.denominator = denominator
        self._measure = "smd" if "smd" in table else "correlation"

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator, variable, category and pair of levels."""
        return self._table.copy()

    def _distinct(self) -> tuple[pd.DataFrame, list[str]]:
        """The table with each set of weights once and a name for each row, and a note on those left out."""
        shown, notes = without_repeated_weights(self._table, self._measure)
        names = [v if pd.isna(c) else f"{v}: {c}" for v, c in zip(shown["variable"], shown["category"], strict=True)]
        return shown.assign(_name=names), notes

    def _sections(self, table: pd.DataFrame) -> Iterator[tuple[str, dict[str, pd.DataFrame]]]:
        for key, rows in table.groupby([*filter(None, [self._by]), "level", "reference"], sort=False, dropna=False):
            caption = (
                self._exposure if pd.isna(key[-1]) else f"{self._exposure} = {label_of(key[-2])} vs {label_of(key[-1])}"
            )
            caption += f", where {self._by} = {label_of(key[0])}" if self._by else ""
            yield caption, dict(iter(rows.groupby("estimator", sort=False)))

    def _document(self) -> Document:
        table, notes = self._distinct()
        grids = [grid for caption, parts in self._sections(table) for grid in self._grids(caption, parts)]
        limit = f"* marks a correlation beyond {IMBALANCE}."
        if self._measure == "smd":
            limit = (
                f"* marks an SMD beyond {IMBALANCE}, a variance ratio beyond {VARIANCE_RATIO_LIMIT:g} either way, "
                "or a category seen in one arm only."
            )
        for note, rows in table[table["note"] != ""].groupby("note"):
            notes.append(f"{str(note).capitalize()}: {', '.join(rows['_name'].unique())}.")
        measure = (
            ("SMD", f"difference of means over {self.denominator}")
            if self._measure == "smd"
            else ("Correlation", self.denominator)
        )
        return Document("Covariate balance", [*self._header, measure], grids, [limit, *notes])

    def _grids(self, caption: str, parts: dict[str, pd.DataFrame]) -> Iterator[Grid]:
        def grids(title: str, cell: Callable[[Any], str], rows: Any = slice(None)) -> Iterator[Grid]:
            labels, names = list(parts), parts["unadjusted"]["_name"].to_numpy()[rows]
            for start in range(0, len(labels), SIDE_BY_SIDE):
                shown = labels[start : start + SIDE_BY_SIDE]
                columns = [[cell(row) for row in parts[label][rows].itertuples()] for label in shown]
                yield Grid(
                    f"{title}, {caption}",
                    ["variable", *shown],
                    list(zip(names, *columns, strict=True)),
                    "l" + "r" * len(shown),
                )

        def flagged(row: Any) -> str:
            return "*" * bool(row.imbalanced) + " " + fixed(getattr(row, self._measure))

        def means(row: Any) -> str:
            pair = [row.mean_level, row.mean_reference]
            formatted = number_format(max(*np.abs(pair), 0.1))
            return " / ".join(map(formatted, pair))

        if self._measure == "correlation":
            yield from grids("Correlation with the dose", flagged)
            return
        yield from grids("Means", means)
        yield from grids("Standardised mean differences (SMD)", flagged)
        continuous = parts["unadjusted"]["variance_ratio"].notna().to_numpy()
        if continuous.any():
            yield from grids(
                "Variance ratio / KS distance",
                lambda row: f"{fixed(row.variance_ratio, 2)} / {fixed(row.ks)}",
                continuous,
            )

    def plot(self, ax: Any = None) -> Any:
        """A Love plot. With several pairs of levels or subgroups, each point is the worst of them."""
        from psformula.output import diagnostic_plots

        table, _ = self._distinct()
        worst = table.iloc[np.argsort(-table[self._measure].abs().to_numpy(), kind="stable")]
        values = worst.drop_duplicates(["estimator", "_name"]).pivot(
            index="_name", columns="estimator", values=self._measure
        )
        label = "Standardised mean difference" if self._measure == "smd" else f"Correlation with {self._exposure}"
        several = len(values) * values.shape[1] < len(table)
        return diagnostic_plots.love(
            values[table["estimator"].unique()], label + " (worst comparison)" * several, IMBALANCE, ax
        )
