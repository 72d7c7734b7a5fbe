"""Several analyses side by side: outcomes, scales, specifications or subgroups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psformula.analysis.counts import arm_outcomes
from psformula.analysis.findings import Findings, Row, heterogeneity_tests, tidy
from psformula.errors import listing, require

ADDED = ("analysis", "quantity", "subgroup", "primary", "events", "p_interaction")


class Line(NamedTuple):
    """A row of one analysis. `events` are those among the rows behind it, where the outcome has any."""

    analysis: str
    findings: Findings
    row: Row
    events: float
    p_interaction: float

    @property
    def is_primary(self) -> bool:
        return self.row.estimator == self.findings.analysis.primary


@dataclass(frozen=True)
class SideBySide:
    """`chosen` are the labels of the estimators to show, or None for each analysis's primary one."""

    analyses: Mapping[str, Findings]
    chosen: tuple[str, ...] | None

    @classmethod
    def of(cls, analyses: Mapping[str, Findings], estimators: Any) -> "SideBySide":
        known = tuple(dict.fromkeys(label for found in analyses.values() for label in found.analysis.estimators))
        if estimators is None:
            return cls(analyses, None)
        chosen = known if estimators == "all" else (estimators,) if isinstance(estimators, str) else tuple(estimators)
        require(set(chosen) <= set(known), "estimators", estimators, f'"all", or some of {listing(known, 20)}')
        lacking = [name for name, found in analyses.items() if not set(chosen) & set(found.analysis.estimators)]
        require(not lacking, "estimators", estimators, f"one that is a row of {listing(lacking)} too")
        return cls(analyses, chosen)

    def lines(self) -> Iterator[Line]:
        for name, found in self.analyses.items():
            tests = {}
            if found.scale and found.analysis.plan.request.by is not None:
                tests = {
                    (t.estimator, t.contrast, str(getattr(t, "time", np.nan))): t.p_value
                    for t in heterogeneity_tests(found).itertuples()
                }
            for row in found.rows:
                p_value = tests.get((row.estimator, row.contrast, str(row.time)), np.nan)
                yield Line(name, found, row, _events(row), p_value)

    @property
    def shown(self) -> list[Line]:
        chosen = self.chosen
        return [line for line in self.lines() if (line.is_primary if chosen is None else line.row.estimator in chosen)]

    def tidy(self) -> pd.DataFrame:
        lines = list(self.lines())
        table = pd.concat(map(tidy, self.analyses.values()), ignore_index=True)
        table = table.rename(columns={name: f"by_{name}" for name in ADDED if name in table})
        table.insert(0, "analysis", [line.analysis for line in lines])
        table["quantity"] = [line.findings.outcome.quantity for line in lines]
        table["subgroup"] = [line.row.where for line in lines]
        table["primary"] = [line.is_primary for line in lines]
        table[["events", "p_interaction"]] = [(line.events, line.p_interaction) for line in lines]
        return table if self.chosen is None else table[table["estimator"].isin(self.chosen)].reset_index(drop=True)


def _events(row: Row) -> float:
    if row.part.study is None or row.source.has_failed:
        return np.nan
    return sum(arm.get("events", np.nan) for arm in arm_outcomes(row.part, row.estimator))
