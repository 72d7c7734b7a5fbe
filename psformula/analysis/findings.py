"""The table of an analysis, with its intervals, and what follows from it: draws, heterogeneity and E-values."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.inspection import OWN_COLUMNS, by_column
from psformula.analysis.run import Analysis, Part
from psformula.diagnostics import sensitivity
from psformula.errors import PsformulaError, label_of, require
from psformula.estimators.base import Matcher
from psformula.inference.estimate import Estimate
from psformula.inference.heterogeneity import Subgroup, Test, heterogeneity
from psformula.inference.mover import Mover
from psformula.notes import Note
from psformula.study.contrasts import Comparison
from psformula.study.outcome import Outcome
from psformula.study.stages import stage_of

NUMBERS = ("estimate", "std_error", "conf_low", "conf_high", "p_value")
CONTRAST_COLUMNS = ("contrast", "reference", "p_value", "apo_level", "apo_reference")


@dataclass(frozen=True)
class Row:
    """One line of the table, on its own scale. `place` is its comparison's position in `source`."""

    estimator: str
    contrast: str
    level: Any
    reference: Any
    notes: tuple[Note, ...]
    part: Part
    source: Estimate
    place: int
    comparison: Comparison
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    p_value: float

    @property
    def estimand(self) -> str:
        return self.source.estimand

    @property
    def inference(self) -> str:
        return self.source.inference

    @property
    def marked(self) -> bool:
        return self.source.marked

    @property
    def n(self) -> int:
        return self.source.rows

    @property
    def df(self) -> float:
        """The degrees of freedom of its interval; NaN if that is normal, or there is none."""
        df = np.broadcast_to(np.nan if self.source.df is None else self.source.df, self.source.values.shape)
        return np.nan if np.isnan(self.std_error) else float(df[self.place])

    @property
    def fmi(self) -> float:
        """The fraction of missing information."""
        return np.nan if self.source.missing_information is None else float(self.source.missing_information[self.place])

    @property
    def time(self) -> float:
        horizon = None if self.part.outcome is None else self.part.outcome.horizon
        return np.nan if horizon is None else horizon

    @property
    def when(self) -> str:
        return "" if np.isnan(self.time) else f"at {self.time:g}"

    @property
    def comparison_text(self) -> str:
        return f"{self.contrast} {self.when}".strip()

    @property
    def apo_level(self) -> float:
        return self._average(0)

    @property
    def apo_reference(self) -> float:
        return self._average(1)

    def _average(self, side: int) -> float:
        """One of the two that are compared. A slope has none, nor has a hazard ratio."""
        if self.source.has_failed or pd.isna(self.level) or not self.part.gives_averages(self.estimator):
            return np.nan
        return float(self.source.means[self.comparison[side]])  # type: ignore[index]

    @property
    def note(self) -> str:
        return " ".join(note.text for note in self.notes)

    @property
    def where(self) -> str:
        return self.part.where


@dataclass(frozen=True)
class Findings:
    analysis: Analysis
    outcome: Outcome
    rows: list[Row]

    @property
    def scale(self) -> str | None:
        return self.outcome.contrasts.scale

    @property
    def is_ratio(self) -> bool:
        return self.scale not in (None, "difference")

    @property
    def null(self) -> float | None:
        """The value that means no effect."""
        return None if self.scale is None else float(self.is_ratio)

    @property
    def conf_level(self) -> float:
        return float(self.analysis.plan.request.conf_level)

    @property
    def notes(self) -> list[Note]:
        """Those of the whole table and of each row, and a warning for a mark on the primary one if none says it."""
        notes = [*self.analysis.notes, *(note for row in self.rows for note in row.notes)]
        primary = self.analysis.primary
        marks = [note for row in self.rows if row.estimator == primary for note in row.notes if note.code == "mark"]
        if marks and not any(note.warn and note.code in ("overlap", "mark") for note in notes):
            notes.append(Note("mark", f"The primary estimator, {primary}, is marked. {marks[0].text}", warn=True))
        return notes


def contrast_text(comparison: Comparison, exposure: str) -> str:
    level, reference = comparison.labels
    if level is None:
        return f"per unit of {exposure}"
    return label_of(level) if reference is None else f"{label_of(level)} vs {label_of(reference)}"


@np.errstate(all="ignore")
def tabulate(analysis: Analysis) -> Findings:
    """A subgroup that failed gets a failed row for each estimator."""
    plan = analysis.plan
    assert plan.outcome is not None
    findings, comparisons = Findings(analysis, plan.outcome, []), plan.outcome.contrasts.comparisons
    own_scale: Any = np.exp if findings.is_ratio else np.asarray
    exposure = plan.study.exposure.label
    labels = dict.fromkeys(label for part in analysis.parts for label in part.estimates)
    for subgroup in analysis.parts:
        at_each_time = subgroup.at_each_time()
        if subgroup.failure and (horizons := getattr(plan.outcome, "horizons", ())):
            at_each_time = [replace(subgroup, outcome=replace(plan.outcome, time=time)) for time in horizons]  # type: ignore[call-arg]
        for label, part in product(labels, at_each_time):
            failed = part.failure and Estimate.failed(plan.study.target.name, len(comparisons), part.failure)
            estimate = failed or part.estimates[label]
            error, low, high, p_value = estimate.interval(findings.conf_level)
            least, most = (
                part.outcome or plan.outcome
            ).possible  # An estimate outside these, a marked one, stays inside.
            low, high = np.clip([low, high], np.minimum(least, estimate.values), np.maximum(most, estimate.values))
            numbers = np.transpose([own_scale(estimate.values), error, own_scale(low), own_scale(high), p_value])
            unbounded = Note("interval", "No interval that bounds the ratio: its upper limit is infinite.")
            notes = (*estimate.notes, *[unbounded] * bool(findings.is_ratio and np.isinf(numbers[:, 3]).any()))
            for place, (comparison, values) in enumerate(zip(comparisons, numbers.tolist(), strict=True)):
                level, reference = (np.nan if value is None else value for value in comparison.labels)
                contrast, figures = contrast_text(comparison, exposure), dict(zip(NUMBERS, values, strict=True))
                findings.rows.append(
                    Row(label, contrast, level, reference, notes, part, estimate, place, comparison, **figures)
                )
    return findings


def tidy(findings: Findings) -> pd.DataFrame:
    names = ["estimator", "estimand", "contrast", "level", "reference", *NUMBERS, "inference", "note"]
    names += ["marked", "n", "apo_level", "apo_reference", *["time"] * (findings.outcome.horizon is not None)]
    names += [*["fmi"] * bool(findings.analysis.completed), "df"]
    columns = {
        name: [getattr(row, name) for row in findings.rows]
        for name in names
        if findings.scale or name not in CONTRAST_COLUMNS
    }
    by = by_column(findings.analysis)
    if not by:
        return pd.DataFrame(columns)
    values, parts = [row.part.value for row in findings.rows], findings.analysis.plan.subgroup_parts
    own = (
        {}
        if parts is None
        else {f"by_{k}" if k in {*columns, *OWN_COLUMNS} else k: v.to_numpy() for k, v in parts.loc[values].items()}
    )
    return pd.DataFrame(own | {by: values} | columns)


@np.errstate(over="ignore")
def draws(findings: Findings) -> pd.DataFrame:
    several, columns = len(findings.outcome.contrasts.comparisons) > 1, {}
    for row in findings.rows:
        if row.source.draws is not None:
            values = row.source.draws[:, row.place]
            name = ": ".join(filter(None, [row.estimator, row.contrast * several, row.when, row.where]))
            columns[name] = pd.Series(np.exp(values) if findings.is_ratio else values)
    return pd.DataFrame(columns).rename_axis("draw")


@np.errstate(all="ignore")
def heterogeneity_tests(findings: Findings) -> pd.DataFrame:
    require(
        by_column(findings.analysis) is not None,
        "by",
        None,
        "a column of subgroups in the call, to test their difference",
    )
    is_a_curve = getattr(findings.outcome, "horizons", None) == ()
    require(not is_a_curve, "times", None, "horizons in the call, since each subgroup's curve has its own times")
    groups: dict[tuple[str, str, str], list[Row]] = {}
    times = {row.when: row.time for row in findings.rows}
    for row in findings.rows:
        groups.setdefault((row.estimator, row.contrast, row.when), []).extend([row] * bool(np.isfinite(row.std_error)))
    sampling = findings.analysis.plan.study.sampling
    design_df = sampling.df or (sampling.unit_count - 1 if sampling.clustered else None)

    def subgroup(row: Row) -> Subgroup:
        by_cluster = None if row.source.by_cluster is None else row.source.by_cluster[row.place]
        return Subgroup(row.source.values[row.place], row.std_error, np.inf if np.isnan(row.df) else row.df, by_cluster)

    tests = [
        (*key[:2], *heterogeneity(list(map(subgroup, rows)), design_df), times[key[2]]) for key, rows in groups.items()
    ]
    table = pd.DataFrame(tests, columns=["estimator", "contrast", *Test._fields, "time"])
    return table.drop(columns=["time"] * (findings.outcome.horizon is None))


@np.errstate(all="ignore")
def evalues(findings: Findings) -> pd.DataFrame:
    if findings.scale is None:
        raise PsformulaError(
            "An E-value needs a contrast.", "This is a result of apo().", "Call it on a result of ate()."
        )
    ratios = np.hstack([_as_risk_ratio(row, findings.scale, findings.conf_level) for row in findings.rows])
    table = tidy(findings).loc[:, :"conf_high"].drop(columns="std_error")
    if findings.outcome.horizon is not None:
        table["time"] = [row.time for row in findings.rows]
    table[["risk_ratio", "evalue", "evalue_limit"]] = np.transpose([ratios[0], *sensitivity.evalues(*ratios)])
    return table


def _as_risk_ratio(row: Row, scale: str, conf_level: float) -> np.ndarray:
    """The estimate and its limits, of shape (3, 1)."""
    effects, estimate, outcome = (
        np.array([[row.estimate], [row.conf_low], [row.conf_high]]),
        row.source,
        row.part.outcome,
    )
    if outcome is None or row.part.study is None or estimate.has_failed:
        return effects
    if scale == "difference" and outcome.counts_events:
        reference = estimate.means[outcome.contrasts.reference]
        if estimate.mover is not None:
            return _mover_ratio(row, estimate.mover, conf_level)
        if estimate.covariance is None:
            return 1 + effects / reference
        comparison, points = outcome.contrasts.comparisons[row.place], np.eye(len(estimate.means))
        pair = np.array(
            [
                (points[comparison.point] - points[outcome.contrasts.reference]) / comparison.unit,
                points[outcome.contrasts.reference],
            ]
        )
        return sensitivity.difference_as_ratio(effects, reference, (pair @ estimate.covariance @ pair.T)[None])
    weights, estimator = row.part.study.sampling.weights[0], row.part.estimators[row.estimator]
    if isinstance(estimator, Matcher):
        weights = weights * (estimator.implied_weights(stage_of(row.part.study, outcome)) > 0)
    mean, sd = outcome.mean_and_sd(weights)
    return sensitivity.as_risk_ratio(effects, outcome.evalue_scale or scale, mean < sensitivity.RARE, sd)


def _mover_ratio(row: Row, mover: Mover, conf_level: float) -> np.ndarray:
    """A difference as the ratio of its two means. A limit of the ratio is 1 where the difference's reaches 0."""
    logarithms = np.log(
        mover.means[[c.point for c in mover.contrasts.comparisons]] / mover.means[mover.contrasts.reference]
    )
    as_ratio = replace(
        row.source, values=logarithms, mover=mover._replace(contrasts=mover.contrasts._replace(scale="ratio"))
    )
    low, high = np.exp(as_ratio.interval(conf_level)[1:3])[:, row.place]
    ratio = mover.means[row.comparison.point] / mover.means[mover.contrasts.reference]
    return np.array(
        [[ratio], [low if row.conf_low > 0 else min(low, 1)], [high if row.conf_high < 0 else max(high, 1)]]
    )
