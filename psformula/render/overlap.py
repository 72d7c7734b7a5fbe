"""The overlap table, printed and plotted."""

from typing import Any

import numpy as np

from psformula.analysis.inspection import Arm, OverlapTable
from psformula.analysis.run import Analysis
from psformula.errors import label_of, require, require_choice
from psformula.render import diagnostic_plots
from psformula.render.balance import without_repeated_weights
from psformula.render.document import Document, Grid, fixed
from psformula.render.header import Header, design_header


def document(found: OverlapTable, header: Header) -> Document:
    shown, notes = without_repeated_weights(found.table, "ess")
    keys = [*filter(None, [found.by]), "estimator", *["level"] * bool(found.table["level"].notna().any())]
    rows = [
        [
            *(label_of(row[key]) for key in keys),
            f"{row['n']:,}",
            fixed(row["ess"], 1),
            fixed(row["max_weight"], 2),
            f"{row['max_share']:.1%}",
            f"{row['min_score']:.3g} to {row['max_score']:.3g}",
        ]
        for row in shown.to_dict("records")
    ]
    headers = [*keys, "rows", "effective size", "largest weight", "its share", "scores"]
    return Document(
        "Overlap",
        header,
        [Grid("", headers, rows, "l" * len(keys) + "rrrrr")],
        [*notes, *(note.text for note in found.notes)],
    )


def summary(title: str, analysis: Analysis, found: OverlapTable) -> Document:
    """How a design or a matched sample prints."""
    shown = document(found, design_header(analysis))
    return Document(title, shown.header, shown.grids, list(map(str, analysis.notes)))


def plot(found: OverlapTable, ax: Any, kind: str = "scores", estimator: str | None = None) -> Any:
    require_choice("kind", kind, ("scores", "weights"))
    require(estimator is None or kind == "weights", "estimator", estimator, 'it only with kind="weights"')
    pooled: dict[str, list[Arm]] = {}
    for arm in found.arms:
        pooled.setdefault(arm.label, []).append(arm)
    if kind == "weights":
        known = [label for label in found.arms[0].weights if all(label in arm.weights for arm in found.arms)]
        estimator = estimator or ("ipw" if "ipw" in known else next(iter(known), None))
        require(estimator in known, "estimator", estimator, f"one with weights in this table: {known}")
        weights = {
            label: np.concatenate([arm.weights[str(estimator)] for arm in arms]) for label, arms in pooled.items()
        }
        return diagnostic_plots.weights(weights, f"Weight ({estimator})", ax)
    scores = {label: np.hstack([arm.scores for arm in arms]) for label, arms in pooled.items()}
    if len(scores) == 1:
        label, expected = next(iter(scores.items()))
        return diagnostic_plots.doses(expected[0], np.hstack([arm.exposures for arm in found.arms]), label, ax)
    return (diagnostic_plots.mirrored if len(scores) == 2 else diagnostic_plots.by_level)(scores, ax)
