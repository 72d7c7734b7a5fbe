"""What the design stage and a finished analysis have in common: scores, weights and their diagnostics."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from psformula.analysis import description, inspection, learned, statsmodels_view
from psformula.analysis.run import Analysis
from psformula.data.table import Table
from psformula.estimators.base import Estimator
from psformula.estimators.catalogue import Choice
from psformula.formula.scope import caller_names
from psformula.notes import Note
from psformula.render.labels import Given, Labels
from psformula.results.diagnostics import Balance, Overlap, Table1
from psformula.results.printable import Printable


class Sample(Printable):
    """Rows with their weights: a design, a matched sample or a result."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def _labels(self, labels: Given) -> Labels:
        return Labels.of([self._analysis], labels)

    def _table(self) -> Table:
        """Where to read columns that the analysis did not use."""
        return self._analysis.plan.table

    def table1(
        self,
        labels: Given = None,
        extra: str | None = None,
        *,
        median: bool | str | Sequence[str] = False,
        estimator: str | Estimator | None = None,
    ) -> Table1:
        """The covariates in each arm, before and after adjustment, as journals print them.

        Parameters
        ----------
        labels : dict, optional
            Display names, such as ``{"bmi": "Body mass index", "treat = 1": "Surgery"}``.
        extra : str, optional
            More variables, such as ``"income + factor(site)"``. They may have gaps, which are counted.
        median : bool, str or list of str
            The variables to give as median and quartiles, or True for all.
        estimator : optional
            Whose weights make "after": by default the primary estimator's, or the first that has any.
        """
        found = description.table1(self._analysis, extra, median, estimator, self._table, caller_names())
        return Table1(found, self._analysis, labels)


class Fitted(Sample):
    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._analysis.n

    @property
    def notes(self) -> list[Note]:
        """The remarks on the whole table, each with whether it was also raised as a warning."""
        return self._analysis.notes

    @property
    def scores(self) -> pd.Series | pd.DataFrame:
        """The probability of treatment, a column for each of several levels or times, or the expected dose."""
        return inspection.scores(self._analysis)

    def weights(self, estimator: str | Estimator | None = None) -> pd.Series:
        """An estimator's balancing weights for the rows used: by default those of ``"ipw"``, or of a matched sample.

        Those of a model for `censoring` are multiplied in, and sampling weights are not.
        """
        if estimator is None:
            estimator = next(iter(self._analysis.estimators)) if self._analysis.plan.request.matched else "ipw"
        return inspection.weights(self._analysis, estimator, self._table)

    def balance(self, extra: str | None = None, *, estimators: Choice = None, labels: Given = None) -> Balance:
        """The covariates' balance before and after each estimator's weights.

        Parameters
        ----------
        extra : str, optional
            More terms to check, such as ``"x4 + I(x1^2)"``.
        estimators : optional
            Whose weights; by default, those of each estimator in the table that implies any.
        """
        found = inspection.balance(self._analysis, extra, estimators, self._table, caller_names())
        return Balance(found, self._analysis, labels)

    def overlap(self, *, estimators: Choice = None, labels: Given = None) -> Overlap:
        """The scores' ranges, effective sample sizes and largest weights; `estimators` as in `balance`."""
        return Overlap(inspection.overlap(self._analysis, estimators, self._table), self._analysis, labels)

    def histories(self) -> pd.DataFrame:
        """For exposures at several times, how many keep to each history through each time, and their effective size."""
        return inspection.followers(self._analysis)

    def losses(self) -> pd.DataFrame:
        """With `learners`, how badly each predicts held-out rows, beside the parametric model. Less is better."""
        return learned.losses(self._analysis)

    def strata(self, estimator: str | Estimator = "stratification") -> pd.DataFrame:
        """A row for each stratum and exposure level, with its size, share, scores and mean outcome."""
        return inspection.strata(self._analysis, estimator, self._table)

    @property
    def propensity_model(self) -> Any:
        """The score's model as statsmodels results; with `by`, a dict of them."""
        return statsmodels_view.by_subgroup(self._analysis, statsmodels_view.propensity_model)
