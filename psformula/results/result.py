"""The result of `ate` or `apo`."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from psformula.analysis import findings, hidden_bias, matched_rows, statsmodels_view
from psformula.analysis.findings import Findings
from psformula.errors import require_choice
from psformula.estimators.base import Estimator
from psformula.render import estimates, methods
from psformula.render.document import Document
from psformula.render.labels import Given
from psformula.results.fitted import Fitted
from psformula.results.matched import MatchedSample
from psformula.results.printable import Text


class Result(Fitted):
    """Every estimator side by side. Print it, or take `tidy()`."""

    def __init__(self, found: Findings) -> None:
        super().__init__(found.analysis)
        self._findings = found

    @property
    def seed(self) -> int:
        """The seed of any draws, which reproduces them."""
        return self._analysis.plan.request.seed

    @property
    def conf_level(self) -> float:
        return self._findings.conf_level

    @property
    def primary(self) -> str:
        """The label of the estimator to report: the first named that adjusts, or usually ``"aipw"``."""
        return self._analysis.primary

    def tidy(self) -> pd.DataFrame:
        """One row for each estimator and contrast (or level), unrounded. A ratio's `std_error` is of its log."""
        return findings.tidy(self._findings)

    def __getitem__(self, estimator: str) -> pd.Series | pd.DataFrame:
        """One estimator's lines of `tidy()`: a Series if there is only one."""
        require_choice("estimator", estimator, list(self._analysis.estimators))
        table = self.tidy()
        lines = table[table["estimator"] == estimator].reset_index(drop=True)
        return lines.iloc[0].rename(estimator) if len(lines) == 1 else lines

    def __iter__(self) -> Iterator[str]:
        """The estimators' labels."""
        return iter(self._analysis.estimators)

    def _document(self, labels: Given = None) -> Document:
        return estimates.document(self._findings, self._labels(labels))

    @property
    def outcome_model(self) -> Any:
        """The outcome model as statsmodels results; with `by`, a dict of them."""
        return statsmodels_view.by_subgroup(self._analysis, statsmodels_view.outcome_model)

    @property
    def draws(self) -> pd.DataFrame:
        """Replicates or posterior draws: a column for each row of the table that has any, NaN where one failed."""
        return findings.draws(self._findings)

    def matches(self, estimator: str | Estimator = "matching") -> MatchedSample:
        """The matched rows, pairs and weights of a matching estimator."""
        return MatchedSample(matched_rows.matched(self._analysis, estimator, self._table), self._table())

    def heterogeneity(self) -> pd.DataFrame:
        """With `by`, a Wald test for each estimator and contrast that the subgroups do not differ."""
        return findings.heterogeneity_tests(self._findings)

    def evalue(self) -> pd.DataFrame:
        """For each row, the E-value of the estimate and of its confidence limit nearer to no effect.

        That is the least risk ratio that an unmeasured confounder would need with both the exposure and the
        outcome to explain the effect away (VanderWeele and Ding 2017). `risk_ratio` is the estimate on
        that scale, exact only for ratios and risk differences.
        """
        return findings.evalues(self._findings)

    def rosenbaum(
        self, gamma: float | Sequence[float] = hidden_bias.GAMMAS, estimator: str | None = None
    ) -> pd.DataFrame:
        """For matched pairs, the largest p-value that hidden bias could give (Rosenbaum 2002).

        Each `gamma` is the most by which the odds of exposure may differ within a pair. `p_upper` is one-sided, in the
        direction of the pairs' mean difference, by the signed-rank test or, for a binary outcome, McNemar's. The
        outcomes are not adjusted for covariates. `estimator` is a row's label, by default the first that has pairs.
        """
        return hidden_bias.rosenbaum(self._analysis, gamma, estimator)

    def plot(self, ax: Any = None, *, estimators: str | Sequence[str] | None = None, labels: Given = None) -> Any:
        """A forest plot or, for several doses, curves with bands. Takes and returns matplotlib Axes."""
        return estimates.plot(self._findings, self._labels(labels), ax, estimators)

    def plot_draws(self, ax: Any = None, *, labels: Given = None) -> Any:
        """The posteriors or bootstrap distributions side by side."""
        return estimates.plot_draws(self._findings, self._labels(labels), ax)

    def methods(self, *, labels: Given = None) -> str:
        """A paragraph for a paper's methods section, on what this call did."""
        return Text(methods.methods(self._findings, self._labels(labels)))

    def report(self, path: str | PathLike[str], *, labels: Given = None) -> Path:
        """Write the whole study: one self-contained page for ``.html``, or ``.md`` with a folder of figures."""
        from psformula.render.report import write_report

        return write_report(self._findings, self._labels(labels), path)
