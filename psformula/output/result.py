"""The result of `ate` or `apo`."""

from collections.abc import Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.subgroup import Subgroup
from psformula.diagnostics import sensitivity
from psformula.errors import PsformulaError, label_of, require
from psformula.estimators.base import Estimator
from psformula.formula.cohort import Cohort
from psformula.inference.contrasts import Comparison
from psformula.inference.estimates import Estimate, Settings
from psformula.inference.subgroups import heterogeneity
from psformula.output.comparison_table import ComparisonTable, heterogeneity_grid
from psformula.output.document import Document
from psformula.output.fitted import Fitted
from psformula.output.matched import MatchedSample
from psformula.study import fitted_models
from psformula.study.study import Question

NUMBERS = ("estimate", "std_error", "conf_low", "conf_high", "p_value")
CONTRAST_COLUMNS = ("contrast", "reference", "p_value")


class Result(Fitted):
    """Every estimator side by side. Print it, or take `tidy()`.

    Attributes
    ----------
    seed : int
        The seed of any draws, which reproduces them.
    conf_level : float
    """

    def __init__(
        self,
        cohort: Cohort,
        question: Question,
        subgroups: Sequence[Subgroup],
        comparisons: Sequence[Comparison],
        settings: Settings,
    ) -> None:
        super().__init__(cohort, question, subgroups)
        self._comparisons, self._settings, self._scale = comparisons, settings, question.scale
        self._is_ratio = question.scale in ("ratio", "odds_ratio")
        self.seed, self.conf_level = settings.seed, settings.conf_level

    def _estimates(self) -> list[tuple[Subgroup, str, Estimate]]:
        """In the table's order, with a failed estimate for each estimator of a subgroup that failed."""
        labels = dict.fromkeys(label for subgroup in self._subgroups for label in subgroup.estimates)
        failed = partial(Estimate.failed, self._question.estimand, len(self._comparisons))
        return [
            (subgroup, label, failed(subgroup.failure) if subgroup.failure else subgroup.estimates[label])
            for subgroup in self._subgroups
            for label in labels
        ]

    def _has_random_draws(self) -> bool:
        return any(e.draws is not None and e.kind != "jackknife" for *_, e in self._estimates())

    def _contrast_text(self, comparison: Comparison) -> str:
        level, reference = comparison.labels
        if level is None:
            return f"per unit of {self._cohort.exposure.label}"
        return label_of(level) if reference is None else f"{label_of(level)} vs {label_of(reference)}"

    def _own_scale(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(values) if self._is_ratio else values

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        """The rows of `tidy`, with some private columns."""
        records = []
        for subgroup, label, estimate in self._estimates():
            error, low, high, p_value = estimate.interval
            numbers = np.transpose(
                [self._own_scale(estimate.values), error, self._own_scale(low), self._own_scale(high), p_value]
            )
            for comparison, values in zip(self._comparisons, numbers.tolist(), strict=True):
                level, reference = (np.nan if value is None else value for value in comparison.labels)
                records.append(
                    {
                        **({self._by: subgroup.value} if self._by else {}),
                        "estimator": label,
                        "estimand": estimate.estimand,
                        "contrast": self._contrast_text(comparison),
                        "level": level,
                        "reference": reference,
                        **dict(zip(NUMBERS, values, strict=True)),
                        "inference": estimate.inference,
                        "note": " ".join(note.text for note in estimate.notes),
                        "_where": self._where(subgroup),
                        "_estimate": estimate,
                    }
                )
        return records

    def tidy(self) -> pd.DataFrame:
        """One row for each estimator and contrast (or level), unrounded. A ratio's `std_error` is of its log."""
        hidden = ("_where", "_estimate", *(() if self._scale else CONTRAST_COLUMNS))
        return pd.DataFrame({key: [row[key] for row in self._records] for key in self._records[0] if key not in hidden})

    def _warnings(self) -> list[str]:
        own = [note.text for *_, estimate in self._estimates() for note in estimate.notes if note.warn]
        return list(dict.fromkeys([*(note.text for note in self.notes if note.warn), *own]))

    def _quantity(self) -> str:
        outcome = self._cohort.outcome
        assert outcome is not None
        if outcome.time is not None:
            names = {"difference": "Rate difference", "ratio": "Rate ratio"}
            events = outcome.label + ("" if outcome.event is None else f" = {label_of(outcome.event)}")
            return f"{names.get(str(self._scale), 'Standardised rate')} for {events}, per unit of {outcome.time_label}"
        if outcome.event is not None:
            names = {"difference": "Risk difference", "ratio": "Risk ratio", "odds_ratio": "Odds ratio"}
            return f"{names.get(str(self._scale), 'Standardised risk')} for {outcome.label} = {label_of(outcome.event)}"
        names = {"difference": "Difference in mean", "ratio": "Ratio of mean", "odds_ratio": "Odds ratio of mean"}
        return f"{names.get(str(self._scale), 'Average potential outcome of')} {outcome.label}"

    def _header(self) -> list[tuple[str, str]]:
        propensity, *others = self._design_header()
        subgroup, stage = next(self._stages())
        outcome, family = self._cohort.outcome, self._question.family
        assert outcome is not None
        details = f"{family.name}, {family.link} link"
        if outcome.event is not None:
            details += f"; the event is {outcome.label} = {label_of(outcome.event)}"
        header = [propensity, ("Outcome", f"{self._cohort.formulas.outcome_text}  ({details})")]
        users = [label for label, estimator in subgroup.estimators.items() if estimator.support.outcome_model]
        if users and stage.study.outcome_text != self._cohort.formulas.outcome_text:
            header.append(("Implied", f"{stage.study.outcome_text}  (for {', '.join(users)})"))
        if self._has_random_draws():
            others.append(("Draws", f"{self._settings.draws:,}, with seed {self.seed}"))
        return [*header, *others]

    def _document(self) -> Document:
        table = ComparisonTable(self._records, self._cohort.exposure.label, self.conf_level, self._scale)
        grids, footnotes = table.grids(), table.footnotes
        notes = [*footnotes, *(str(note) for note in self.notes)]
        if self._settings.inference == "naive":
            notes.append('Note: inference="naive" treats the score as known. It is for teaching and comparison.')
        if self._by and self._scale:
            grids.append(heterogeneity_grid(self.heterogeneity(), str(self._cohort.name_of("by"))))
        return Document(self._quantity(), self._header(), grids, notes)

    @cached_property
    def outcome_model(self) -> Any:
        """The outcome model as statsmodels results; with `by`, a dict of them."""
        return self._models(fitted_models.outcome_model)

    @property
    def draws(self) -> pd.DataFrame:
        """Replicates or posterior draws: a column for each row of the table that has any, NaN where one failed."""
        columns = {}
        for subgroup, label, estimate in self._estimates():
            if estimate.draws is None:
                continue
            for comparison, draws in zip(self._comparisons, self._own_scale(estimate.draws).T, strict=True):
                contrast = self._contrast_text(comparison) if len(self._comparisons) > 1 else ""
                columns[": ".join(filter(None, [label, contrast, self._where(subgroup)]))] = pd.Series(draws)
        return pd.DataFrame(columns).rename_axis("draw")

    def matches(self, estimator: str | Estimator = "matching") -> MatchedSample:
        """The matched rows, pairs and weights of a matching estimator."""
        return MatchedSample(self, estimator)

    def heterogeneity(self) -> pd.DataFrame:
        """With `by`, a Wald test for each estimator and contrast that the subgroups do not differ."""
        require(self._by is not None, "by", None, "a column of subgroups in the call, to test their difference")
        clusters, rows = self._cohort.group("cluster"), []
        for label in dict.fromkeys(label for _, label, _ in self._estimates()):
            for k, comparison in enumerate(self._comparisons):
                parts = [
                    (s, e) for s, name, e in self._estimates() if name == label and np.isfinite(e.interval.std_error[k])
                ]
                by_cluster = [
                    np.bincount(clusters.data[s.study.sample.rows], e.influence[k], len(clusters.levels or ()))
                    for s, e in parts
                    if clusters is not None and s.study is not None and e.influence is not None
                ]
                values, errors = np.reshape([(e.values[k], e.interval.std_error[k]) for _, e in parts], (-1, 2)).T
                with np.errstate(all="ignore"):
                    rows.append((label, self._contrast_text(comparison), *heterogeneity(values, errors, by_cluster)))
        return pd.DataFrame(rows, columns=["estimator", "contrast", "statistic", "df", "p_value"])

    def evalue(self) -> pd.DataFrame:
        """For each row, the E-value of the estimate and of its confidence limit nearer to no effect.

        That is the least risk ratio that an unmeasured confounder would need with both the exposure and the
        outcome to explain the effect away (VanderWeele and Ding 2017). `risk_ratio` is the estimate on
        that scale, exact only for ratios and risk differences.
        """
        outcome = self._cohort.outcome
        if self._scale is None or outcome is None:
            raise PsformulaError(
                "An E-value needs a contrast.", "This is a result of apo().", "Call it on a result of ate()."
            )
        ratios = []
        for subgroup, _, estimate in self._estimates():
            effects = self._own_scale(np.array([estimate.values, estimate.interval.low, estimate.interval.high]))
            with np.errstate(all="ignore"):
                if estimate.with_reference is not None:
                    reference = estimate.means[self._comparisons[0].reference]
                    effects = sensitivity.difference_as_ratio(effects, reference, estimate.with_reference)
                elif self._scale == "difference" and (outcome.is_risk or outcome.time is not None):
                    effects = 1 + effects / (
                        estimate.means[self._comparisons[0].reference] if len(estimate.means) else 1
                    )
                elif subgroup.study is not None:
                    y, weights = subgroup.study.y[0], subgroup.study.weights[0]
                    rare = np.average(y, weights=weights) < sensitivity.RARE
                    effects = sensitivity.as_risk_ratio(
                        effects, self._scale, rare, float(np.cov(y, aweights=weights)) ** 0.5
                    )
                ratios.append([effects[0], *sensitivity.evalues(*effects)])
        table = self.tidy().drop(columns=["std_error", "p_value", "inference", "note"])
        table[["risk_ratio", "evalue", "evalue_limit"]] = np.hstack(ratios).T
        return table

    def _plotted(self, estimators: str | Sequence[str] | None) -> pd.DataFrame:
        table = pd.DataFrame(self._records)
        table["marked"] = [estimate.marked for estimate in table["_estimate"]]
        if estimators is not None:
            chosen = [estimators] if isinstance(estimators, str) else list(estimators)
            require(set(chosen) <= set(table["estimator"]), "estimators", estimators, "labels of this table's rows")
            table = table[table["estimator"].isin(chosen)]
        other = (" [" + table["estimand"] + "]").where(table["estimand"] != self._question.estimand, "")
        return table.assign(name=table["estimator"] + other + np.where(table["marked"], " (!)", ""))

    @property
    def _null(self) -> float | None:
        return None if self._scale is None else float(self._is_ratio)

    def plot(self, ax: Any = None, *, estimators: str | Sequence[str] | None = None) -> Any:
        """A forest plot or, for several doses, curves with bands. Takes and returns matplotlib Axes."""
        from psformula.output import estimate_plots

        table, exposure = self._plotted(estimators), self._cohort.exposure
        if exposure.kind == "continuous" and len(self._comparisons) > 2:
            table["name"] += (", " + table["_where"]).where(table["_where"] != "", "")
            reference = self._comparisons[0].labels[1]
            label = self._quantity() + ("" if reference is None else f", against {label_of(reference)}")
            return estimate_plots.curves(table, exposure.values.data, (exposure.label, label), ax)
        several = len(self._comparisons) > 1
        contrasts = (
            table["contrast"] if self._comparisons[0].labels[0] is None else exposure.label + " = " + table["contrast"]
        )
        table["series"] = [
            ", ".join(filter(None, pair))
            for pair in zip(table["_where"], contrasts if several else [""] * len(table), strict=True)
        ]
        label = self._quantity() + ("" if several else f", {contrasts.iloc[0]}") + f" ({100 * self.conf_level:g}% CI)"
        return estimate_plots.forest(table, label, self._null, ax)

    def plot_draws(self, ax: Any = None) -> Any:
        """The posteriors or bootstrap distributions side by side."""
        from psformula.output import estimate_plots

        if not self._has_random_draws():
            raise PsformulaError(
                "There are no draws to plot.",
                "No row comes from a bootstrap or a posterior.",
                'Pass inference="bayesian_bootstrap".',
            )
        return estimate_plots.draws(self.draws, self._quantity(), self._null, self.conf_level, ax)

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the whole study: one self-contained page for ``.html``, or ``.md`` with a folder of figures."""
        from psformula.output.report import write_report

        return write_report(self, path)
