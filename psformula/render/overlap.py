"""The overlap table, printed and plotted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from psformula.analysis.inspection import Arm, OverlapTable
from psformula.analysis.run import Analysis
from psformula.errors import require, require_choice
from psformula.render import diagnostic_plots
from psformula.render.balance import without_repeated_weights
from psformula.render.document import Document, Grid, fixed
from psformula.render.header import Header, sample_header, score_line
from psformula.render.labels import Labels


def document(found: OverlapTable, header: Header, labels: Labels) -> Document:
    shown, notes = without_repeated_weights(found.table, "ess")
    keys = [
        *filter(None, [found.by]),
        *["exposure"] * found.by_time,
        "estimator",
        *["level"] * bool(found.table["level"].notna().any()),
    ]
    rows = [
        [
            *(
                labels(row[key])
                if key == "estimator" or (key == "exposure" and found.by_time)
                else labels.category(found.exposure if key == "level" else key, row[key])
                for key in keys
            ),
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


def summary(title: str, analysis: Analysis, found: OverlapTable, labels: Labels) -> Document:
    """How a design or a matched sample prints."""
    shown = document(found, [score_line(analysis), *sample_header(analysis, labels)], labels)
    return Document(title, shown.header, shown.grids, list(map(str, analysis.notes)))


def plot(found: OverlapTable, labels: Labels, ax: Any, kind: str = "scores", estimator: str | None = None) -> Any:
    require_choice("kind", kind, ("scores", "weights"))
    by_level: dict[Any, list[Arm]] = {}
    for arm in found.arms:
        by_level.setdefault((arm.exposure, arm.level), []).append(arm)
    names = [labels(exposure) if level is None else labels.level(exposure, level) for exposure, level in by_level]
    known = [label for label in found.arms[0].weights if all(label in arm.weights for arm in found.arms)]

    def pooled(part: Callable[[Arm], np.ndarray]) -> dict[str, np.ndarray]:
        return {name: np.hstack(list(map(part, arms))) for name, arms in zip(names, by_level.values(), strict=True)}

    def weights(label: Any, at_the_end: bool = False) -> dict[str, np.ndarray]:
        require(label in known, "estimator", label, f"one with weights in this table: {known}")
        return pooled(lambda arm: arm.weights[label] * (arm.for_censoring if at_the_end else 1))

    if kind == "weights":
        estimator = estimator or found.matching or ("ipw" if "ipw" in known else next(iter(known), None))
        return diagnostic_plots.weights(weights(estimator, at_the_end=True), f"Weight ({labels(estimator)})", ax)
    scores, estimator = pooled(lambda arm: arm.scores), estimator or found.matching
    if found.by_time:
        require(estimator is None, "estimator", estimator, 'it only with kind="weights", for several times')
        return diagnostic_plots.at_each_time(scores, ax)
    if len(names) == 1:
        require(estimator is None, "estimator", estimator, 'it only with kind="weights", for a dose')
        return diagnostic_plots.doses(scores[names[0]][0], pooled(lambda arm: arm.exposures)[names[0]], names[0], ax)
    after = None if estimator is None else (labels(estimator), weights(estimator))
    return (diagnostic_plots.mirrored if len(names) == 2 else diagnostic_plots.by_level)(scores, after, ax)
