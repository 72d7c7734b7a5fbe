"""The balance table, printed and plotted."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.inspection import BalanceTable
from psformula.data.cleaning import Values
from psformula.data.codings import natural_reference
from psformula.diagnostics.balance import IMBALANCE, VARIANCE_RATIO_LIMIT
from psformula.render import diagnostic_plots
from psformula.render.document import Document, Grid, fixed, number_format
from psformula.render.header import Header
from psformula.render.labels import Labels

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


def _distinct(found: BalanceTable, labels: Labels) -> tuple[pd.DataFrame, list[str]]:
    """The table with each set of weights once and a name for each row, and a note on those left out."""
    shown, notes = without_repeated_weights(found.table, found.measure)
    names = list(map(labels.covariate, shown["variable"], shown["category"]))
    return shown.assign(_name=names), notes


def _sections(
    found: BalanceTable, table: pd.DataFrame, labels: Labels
) -> Iterator[tuple[str, dict[str, pd.DataFrame]]]:
    keys = [*filter(None, [found.by]), *["exposure"] * found.by_time, "level", "reference"]
    for key, rows in table.groupby(keys, sort=False, dropna=False):
        exposure = key[-3] if found.by_time else found.exposure
        caption = labels(exposure) if pd.isna(key[-1]) else labels.contrast(exposure, *key[-2:])
        caption += f", where {labels.level(found.by, key[0])}" if found.by else ""
        yield caption, dict(iter(rows.groupby("estimator", sort=False)))


def document(found: BalanceTable, header: Header, labels: Labels) -> Document:
    table, notes = _distinct(found, labels)
    sections = _sections(found, table, labels)
    grids = [grid for caption, parts in sections for grid in _grids(found, caption, parts, labels)]
    limit = f"* marks a correlation beyond {IMBALANCE}."
    if found.measure == "smd":
        limit = (
            f"* marks an SMD beyond {IMBALANCE}, a variance ratio beyond {VARIANCE_RATIO_LIMIT:g} either way, "
            "or a category seen in one arm only."
        )
    for note, rows in table[table["note"] != ""].groupby("note"):
        notes.append(f"{str(note).capitalize()}: {', '.join(rows['_name'].unique())}.")
    measure = (
        ("SMD", f"difference of means over {found.denominator}")
        if found.measure == "smd"
        else ("Correlation", found.denominator)
    )
    return Document("Covariate balance", [*header, measure], grids, [limit, *notes])


def _grids(found: BalanceTable, caption: str, parts: dict[str, pd.DataFrame], display: Labels) -> Iterator[Grid]:
    def grids(title: str, cell: Callable[[Any], str], rows: Any = slice(None)) -> Iterator[Grid]:
        labels, names = list(parts), parts["unadjusted"]["_name"].to_numpy()[rows]
        for start in range(0, len(labels), SIDE_BY_SIDE):
            shown = labels[start : start + SIDE_BY_SIDE]
            columns = [[cell(row) for row in parts[label][rows].itertuples()] for label in shown]
            yield Grid(
                f"{title}, {caption}",
                ["variable", *map(display, shown)],
                list(zip(names, *columns, strict=True)),
                "l" + "r" * len(shown),
            )

    def flagged(row: Any) -> str:
        return "*" * bool(row.imbalanced) + " " + fixed(getattr(row, found.measure))

    def means(row: Any) -> str:
        pair = [row.mean_level, row.mean_reference]
        formatted = number_format(max(*np.abs(pair), 0.1))
        return " / ".join(map(formatted, pair))

    if found.measure == "correlation":
        yield from grids("Correlation with the dose", flagged)
        return
    yield from grids("Means", means)
    yield from grids("Standardised mean differences (SMD)", flagged)
    continuous = parts["unadjusted"]["variance_ratio"].notna().to_numpy()
    if continuous.any():
        yield from grids(
            "Variance ratio / KS distance", lambda row: f"{fixed(row.variance_ratio, 2)} / {fixed(row.ks)}", continuous
        )


def plot(found: BalanceTable, labels: Labels, ax: Any) -> Any:
    table, _ = _distinct(found, labels)
    if found.by_time:
        table = table.assign(_name=table["_name"] + ", at " + table["exposure"].map(labels))
    keys, categories = [*["time"] * found.by_time, "variable", "category"], table.groupby("variable")["category"]
    table = table[(categories.transform("nunique") != 2) | (table["category"] == categories.transform(yes_category))]
    table = table.assign(_line=table.groupby(keys, dropna=False, sort=False).ngroup())
    worst = table.iloc[np.argsort(-table[found.measure].abs().to_numpy(), kind="stable")]
    values = worst.drop_duplicates(["estimator", "_line"]).pivot(
        index="_line", columns="estimator", values=found.measure
    )
    values = values[table["estimator"].unique()].rename(
        index=dict(zip(table["_line"], table["_name"], strict=True)), columns=labels
    )
    label = "Standardised mean difference" if found.measure == "smd" else f"Correlation with {labels(found.exposure)}"
    several = values.size < len(table)
    return diagnostic_plots.love(values, label + " (worst comparison)" * several, IMBALANCE, ax)


def yes_category(categories: pd.Series) -> Any:
    """Of two, the one to show: the other would mirror it."""
    levels = tuple(categories.dropna().unique())
    return levels[1 - natural_reference(Values(np.empty(0), "text", levels))[0]] if len(levels) == 2 else None
