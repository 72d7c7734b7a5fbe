"""The layout of the table of estimators."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from psformula.output.document import Grid, fixed, number_format, p_text

MOST_CONTRAST_TABLES = 6


def comparison_grids(
    records: Sequence[dict[str, Any]], exposure: str, conf_level: float, scale: str | None
) -> tuple[list[Grid], list[str]]:
    """A grid for each contrast or, where those are many, for each estimator; and the numbered footnotes."""
    by_contrast = len({row["contrast"] for row in records}) <= MOST_CONTRAST_TABLES
    formatted = number_format(
        [row["std_error"] for row in records]
        if any(row["std_error"] > 0 for row in records)
        else [row["estimate"] for row in records]
    )
    footnotes: dict[str, int] = {}
    sections: dict[str, list[list[str]]] = {}
    for row in records:
        estimate = row["_estimate"]
        texts = [f"{'Warning: ' * note.warn}{note.text}" for note in estimate.notes]
        marks = ",".join(str(footnotes.setdefault(text, len(footnotes) + 1)) for text in texts)
        contrast = row["contrast"] if pd.isna(row["level"]) else f"{exposure} = {row['contrast']}"
        caption = contrast if by_contrast else row["estimator"]
        dose = row["contrast"] if scale or not isinstance(row["level"], float) else f"{row['level']:.5g}"
        sections.setdefault(", where ".join(filter(None, [caption, row["_where"]])), []).append(
            [
                row["estimator"] if by_contrast else dose,
                row["estimand"],
                formatted(row["estimate"]),
                formatted(row["std_error"]),
                ""
                if pd.isna(row["conf_low"])
                else f"{formatted(row['conf_low'])} to {formatted(row['conf_high'])}",
                *([p_text(row["p_value"])] if scale else []),
                row["inference"],
                ("! " * estimate.marked + marks),
            ]
        )
    error = "SE" if scale in (None, "difference") else "SE(log)"
    headers = [
        "estimator" if by_contrast else exposure,
        "estimand",
        "estimate",
        error,
        f"{100 * conf_level:g}% CI",
    ]
    headers += [*["p"] * bool(scale), "inference", "note"]
    width = len(headers) - (not footnotes)
    align = ("llrrr" + "r" * bool(scale) + "ll")[:width]
    grids = [
        Grid(caption, headers[:width], [row[:width] for row in rows], align)
        for caption, rows in sections.items()
    ]
    return grids, [f"[{number}] {text}" for text, number in footnotes.items()]


def heterogeneity_grid(tests: pd.DataFrame, by: str) -> Grid:
    rows = [
        [r.estimator, r.contrast, fixed(r.statistic, 2), str(r.df), p_text(r.p_value)]
        for r in tests.itertuples()
    ]
    return Grid(
        f"Test that the effect does not differ by {by}",
        ["estimator", "contrast", "chi-square", "df", "p"],
        rows,
        "llrrr",
    )
