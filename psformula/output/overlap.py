"""The overlap table, printed and plotted."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from psformula.errors import label_of, require, require_choice
from psformula.output.balance import without_repeated_weights
from psformula.output.document import Document, Grid, Printable, fixed


class Arm(NamedTuple):
    """One exposure level's scores, of shape (k, rows), its doses if it has any, and each estimator's weights."""

    label: str
    scores: np.ndarray
    doses: np.ndarray
    weights: dict[str, np.ndarray]


class Overlap(Printable):
    """How far the exposure groups overlap, and what each estimator's weights cost."""

    def __init__(
        self,
        table: pd.DataFrame,
        arms: Sequence[Arm],
        by: str | None,
        header: Sequence[tuple[str, str]],
        notes: Sequence[str],
    ) -> None:
        self._table, self._arms, self._by, self._header, self._notes = table, arms, by, header, notes

    def tidy(self) -> pd.DataFrame:
        """A row for each estimator and level."""
        return self._table.copy()

    def _document(self) -> Document:
        shown, notes = without_repeated_weights(self._table, "ess")
        keys = [*filter(None, [self._by]), "estimator", *["level"] * bool(self._table["level"].notna().any())]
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
            "Overlap", self._header, [Grid("", headers, rows, "l" * len(keys) + "rrrrr")], [*notes, *self._notes]
        )

    def plot(
        self, ax: Any = None, *, kind: Literal["scores", "weights"] = "scores", estimator: str | None = None
    ) -> Any:
        """The scores in each group (mirrored histograms for two), or one `estimator`'s weights."""
        from psformula.output import diagnostic_plots

        require_choice("kind", kind, ("scores", "weights"))
        require(estimator is None or kind == "weights", "estimator", estimator, 'it only with kind="weights"')
        pooled: dict[str, list[Arm]] = {}
        for arm in self._arms:
            pooled.setdefault(arm.label, []).append(arm)
        if kind == "weights":
            known = [label for label in self._arms[0].weights if all(label in arm.weights for arm in self._arms)]
            estimator = estimator or ("ipw" if "ipw" in known else next(iter(known), None))
            require(estimator in known, "estimator", estimator, f"one with weights in this table: {known}")
            weights = {
                label: np.concatenate([arm.weights[str(estimator)] for arm in arms]) for label, arms in pooled.items()
            }
            return diagnostic_plots.weights(weights, f"Weight ({estimator})", ax)
        scores = {label: np.hstack([arm.scores for arm in arms]) for label, arms in pooled.items()}
        if self._arms[0].doses.size:
            label, expected = next(iter(scores.items()))
            return diagnostic_plots.doses(expected[0], np.hstack([arm.doses for arm in self._arms]), label, ax)
        return (diagnostic_plots.mirrored if len(scores) == 2 else diagnostic_plots.by_level)(scores, ax)
