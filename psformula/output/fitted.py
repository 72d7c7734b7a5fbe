"""What the design stage and a finished analysis have in common: scores, weights and their diagnostics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from psformula.analysis.subgroup import Subgroup
from psformula.diagnostics.balance import balance_table, denominator_text
from psformula.diagnostics.covariates import covariates
from psformula.diagnostics.overlap import overlap_table, shown_scores
from psformula.diagnostics.strata import strata_table
from psformula.errors import Note, label_of, require
from psformula.estimators.base import Estimator
from psformula.estimators.catalogue import Choice, Selection, find, select
from psformula.estimators.stratification import Exact, Stratification
from psformula.formula.cohort import Cohort
from psformula.formula.scope import caller_names
from psformula.formula.table import Table
from psformula.output.balance import Balance
from psformula.output.document import Printable
from psformula.output.overlap import Arm, Overlap
from psformula.study import fitted_models
from psformula.study.stage import Stage
from psformula.study.study import Question

# A `by` column with one of these names is called by_<name> in tidy tables.
OWN_COLUMNS = {
    *("estimator", "estimand", "contrast", "level", "reference", "inference", "note"),
    *("estimate", "std_error", "conf_low", "conf_high", "p_value", "risk_ratio", "evalue", "evalue_limit"),
    *("variable", "category", "mean_level", "mean_reference", "smd", "variance_ratio", "ks", "correlation"),
    *("imbalanced", "n", "ess", "max_weight", "max_share", "min_score", "max_score"),
    *(
        "strata_of",
        "stratum",
        "cell",
        "share",
        "mean",
        "row",
        "match",
        "row_position",
        "match_position",
        "distance",
        "name",
        "series",
        "marked",
    ),
}


class Fitted(Printable):
    def __init__(self, cohort: Cohort, question: Question, subgroups: Sequence[Subgroup]) -> None:
        self._cohort, self._question, self._subgroups = cohort, question, subgroups
        by = cohort.name_of("by")
        self._by = f"by_{by}" if by in OWN_COLUMNS else by

    def _table(self) -> Table:
        """Where to read columns that the analysis did not use."""
        return self._cohort.table

    def _stages(self) -> Iterator[tuple[Subgroup, Stage]]:
        return ((subgroup, Stage(subgroup.study)) for subgroup in self._subgroups if subgroup.study is not None)

    def _where(self, subgroup: Subgroup) -> str:
        return "" if self._by is None else f"{self._cohort.name_of('by')} = {label_of(subgroup.value)}"

    @property
    def n(self) -> int:
        """The number of rows used."""
        return sum(stage.study.n for _, stage in self._stages())

    @property
    def notes(self) -> list[Note]:
        """The remarks on the whole table, each with whether it was also raised as a warning."""
        own = [
            note._replace(text=f"Where {self._where(subgroup)}: {note.text}") if self._by else note
            for subgroup in self._subgroups
            for note in subgroup.notes
        ]
        failures = [Note(" ".join(s.failure.args), warn=True) for s in self._subgroups if s.failure]
        return list(dict.fromkeys([*self._cohort.notes, *own, *failures]))

    def _by_row(self, compute: Callable[[Subgroup, Stage], np.ndarray]) -> pd.DataFrame:
        """Columns for the rows used, on the data's own index and in its order."""
        with np.errstate(all="ignore"):
            parts = [(stage.study.sample.positions, np.atleast_2d(compute(s, stage))) for s, stage in self._stages()]
        positions, values = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        order = np.argsort(positions, kind="stable")
        return pd.DataFrame(values[:, order].T, self._cohort.table.index[positions[order]])

    def _stacked(self, compute: Callable[[Subgroup, Stage], pd.DataFrame]) -> pd.DataFrame:
        """Each subgroup's table, one under another."""
        with np.errstate(all="ignore"):
            tables = [(subgroup.value, compute(subgroup, stage)) for subgroup, stage in self._stages()]
        for value, table in tables if self._by else ():
            table.insert(0, self._by, value)
        return pd.concat([table for _, table in tables], ignore_index=True)

    @property
    def scores(self) -> pd.Series | pd.DataFrame:
        """The probability of treatment, a column for each of several levels, or the expected dose."""
        scores = self._by_row(lambda _, stage: shown_scores(stage))
        if self._cohort.exposure.kind == "multi":
            return scores.set_axis(list(self._cohort.exposure.levels), axis=1)
        return scores[0].rename("score")

    def _estimator(self, subgroup: Subgroup, choice: Any) -> Estimator:
        """The table's estimator of that label, or else any that applies."""
        assert subgroup.study is not None
        if isinstance(choice, str) and choice in subgroup.estimators:
            return subgroup.estimators[choice]
        estimator = find(choice)
        Selection({estimator.label: estimator}, named=True).applicable(subgroup.study)
        if estimator.grouping():
            self._cohort.adopt_grouping(estimator.grouping(), self._table())
        return estimator

    def weights(self, estimator: str | Estimator = "ipw") -> pd.Series:
        """An estimator's balancing weights for the rows used. Sampling weights are not multiplied in."""

        def compute(subgroup: Subgroup, stage: Stage) -> np.ndarray:
            weights = self._estimator(subgroup, estimator).balancing_weights(stage)
            require(weights is not None, "estimator", estimator, 'one that implies weights here, such as "ipw"')
            return np.asarray(weights)

        return self._by_row(compute)[0].rename("weight")

    def _weightings(self, subgroup: Subgroup, stage: Stage, choice: Choice) -> dict[str, np.ndarray]:
        """The weights of the chosen estimators; by default, of each in the table that has any."""
        if choice is None:
            failed = {label for label, estimate in subgroup.estimates.items() if np.isnan(estimate.values).any()}
            chosen = {label: e for label, e in subgroup.estimators.items() if label not in failed}
        elif isinstance(choice, Mapping):
            chosen = {str(label): self._estimator(subgroup, item) for label, item in choice.items()}
        else:
            items = choice if isinstance(choice, list | tuple) else [choice]
            chosen = {
                item: subgroup.estimators[item]
                for item in items
                if isinstance(item, str) and item in subgroup.estimators
            }
            if others := [
                self._estimator(subgroup, item) for item in items if not (isinstance(item, str) and item in chosen)
            ]:
                chosen |= select(others).estimators
        weights = {label: estimator.balancing_weights(stage) for label, estimator in chosen.items()}
        without = [label for label, values in weights.items() if values is None]
        require(choice is None or not without, "estimators", without, 'estimators that imply weights, such as "ipw"')
        return {label: values for label, values in weights.items() if values is not None}

    def balance(self, extra: str | None = None, *, estimators: Choice = None) -> Balance:
        """The covariates' balance before and after each estimator's weights.

        Parameters
        ----------
        extra : str, optional
            More terms to check, such as ``"x4 + I(x1^2)"``.
        estimators : optional
            Whose weights; by default, those of each estimator in the table that implies any.
        """
        side = self._cohort.formulas.propensity_terms
        if extra is not None:
            side = side.plus(self._cohort.adopt_terms(extra, self._table(), caller_names()), by_degree=False)

        def compute(subgroup: Subgroup, stage: Stage) -> pd.DataFrame:
            return balance_table(
                stage, covariates(stage.study.sample, side), self._weightings(subgroup, stage, estimators)
            )

        denominator = denominator_text(next(self._stages())[1].study)
        return Balance(
            self._stacked(compute), self._cohort.exposure.label, self._by, denominator, self._design_header()
        )

    def overlap(self, *, estimators: Choice = None) -> Overlap:
        """The scores' ranges, effective sample sizes and largest weights; `estimators` as in `balance`."""
        arms = []

        def compute(subgroup: Subgroup, stage: Stage) -> pd.DataFrame:
            study, weights, scores = (stage.study, self._weightings(subgroup, stage, estimators), shown_scores(stage))
            for level, arm in enumerate(study.arms):
                label = study.exposure.describe(level) if study.discrete else study.exposure.label
                dose = np.empty(0) if study.discrete else study.sample.dose
                arms.append(Arm(label, scores[:, arm], dose, {k: w[arm] for k, w in weights.items()}))
            return overlap_table(stage, weights)

        table = self._stacked(compute)
        notes = [note.text for note in self.notes if "overlap" in note.text or "no chance" in note.text]
        return Overlap(table, arms, self._by, self._design_header(), notes)

    def strata(self, estimator: str | Estimator = "stratification") -> pd.DataFrame:
        """A row for each stratum and exposure level, with its size, share, scores and mean outcome."""

        def compute(subgroup: Subgroup, stage: Stage) -> pd.DataFrame:
            chosen = self._estimator(subgroup, estimator)
            require(isinstance(chosen, Stratification | Exact), "estimator", estimator, "one that stratifies")
            return strata_table(stage, chosen)  # type: ignore[arg-type]

        return self._stacked(compute)

    def _models(self, build: Callable[[Any], Any]) -> Any:
        with np.errstate(all="ignore"):
            models = {subgroup.value: build(stage.study) for subgroup, stage in self._stages()}
        return models if self._by else models[None]

    @cached_property
    def propensity_model(self) -> Any:
        """The score's model as statsmodels results; with `by`, a dict of them."""
        return self._models(fitted_models.propensity_model)

    def _design_header(self) -> list[tuple[str, str]]:
        cohort, exposure, question = self._cohort, self._cohort.exposure, self._question
        if exposure.kind == "binary":
            model = f"{question.link.link}, for {exposure.describe(1)}"
        else:
            model = "multinomial logit" if exposure.kind == "multi" else "normal"
        if cohort.known_scores is not None:
            model = f"scores supplied, and treated as fixed: {cohort.scores_meaning}"
        total, used = len(cohort.table.index), self.n
        rows = f"{used:,} used, {total - used:,} dropped"
        if cohort.gaps:
            rows += f" (missing {', '.join(f'{name}: {count:,}' for name, count in cohort.gaps.items())})"
        if exposure.levels:
            counts = np.sum([stage.study.sample.counts for _, stage in self._stages()], axis=0)
            rows += "; " + ", ".join(f"{count:,} with {exposure.describe(k)}" for k, count in enumerate(counts))
        header = [
            ("Propensity", f"{cohort.formulas.propensity_text}  ({model})"),
            ("Rows", rows),
            ("Estimand", self._estimand_text()),
        ]
        if name := cohort.name_of("weights"):
            header.append(("Weights", f"sampling weights {name}"))
        if clusters := cohort.group("cluster"):
            header.append(("Clusters", f"{len(clusters.levels or ()):,}, by {cohort.name_of('cluster')}"))
        return header

    def _population(self) -> str:
        target = self._question.target
        if target.overlap:
            return "the overlap population, those who could well have had any exposure"
        return "all rows" if target.focal is None else f"the rows with {self._cohort.exposure.describe(target.focal)}"

    def _estimand_text(self) -> str:
        return f"{self._question.estimand}, averaged over {self._population()}"
