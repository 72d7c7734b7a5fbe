"""Display names. They change what is printed and drawn, and never a tidy table."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from psformula.analysis.run import Analysis
from psformula.errors import PsformulaError, label_of, listing, suggestion
from psformula.estimators.catalogue import CATALOGUE
from psformula.study.request import check_labels

Given = Mapping[Any, str] | None


@dataclass(frozen=True)
class Labels:
    """A key is a column, a term, an estimator, a level alone, or a level as in ``"treat = 1"``."""

    given: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, analyses: Iterable[Analysis], given: Given, names: Iterable[Any] = (), under: Given = None) -> "Labels":
        """Those `given`, over a table's own and the `analyses`'. A key must name a part of them, or be in `names`."""
        check_labels(given)
        analyses = list(analyses)
        require_known(given or {}, analyses, names)
        layers = [*(analysis.plan.request.labels for analysis in analyses), under or {}, given or {}]
        return cls({label_of(key): text for layer in layers for key, text in layer.items()})

    def __call__(self, name: Any) -> str:
        return self.given.get(label_of(name), label_of(name))

    def term(self, text: str) -> str:
        """A term, with the columns in it named."""
        if text in self.given or not self.given:
            return self(text)
        return re.sub(
            r"`([^`]*)`|(?<![\w.])[^\W\d][\w.]*(?![\w.(])",
            lambda name: self.given.get(name[1] or name[0], name[0]),
            text,
        )

    def _of_level(self, variable: str, level: Any) -> str | None:
        keys = (f"{variable} = {label_of(level)}", f"{variable}: {label_of(level)}", label_of(level))
        return next((self.given[key] for key in keys if key in self.given), None)

    def level(self, variable: str, level: Any) -> str:
        """As a heading: ``treat = 1``, or ``age > 65`` for a condition that holds."""
        if named := self._of_level(variable, level):
            return named
        if label_of(level) in ("True", "False") and re.search("[<>=]", variable):
            condition = re.sub(r"^I\((.*)\)$", r"\1", self.term(variable))
            return condition if level else f"not {condition}"
        return f"{self.term(variable)} = {label_of(level)}"

    def category(self, variable: str, level: Any) -> str:
        """As a line under its variable's name."""
        return self._of_level(variable, level) or label_of(level)

    def covariate(self, variable: str, category: Any) -> str:
        return self.term(variable) + ("" if pd.isna(category) else f": {self.category(variable, category)}")

    def contrast(self, exposure: str, level: Any, reference: Any) -> str:
        if pd.isna(level):
            return f"per unit of {self(exposure)}"
        if pd.isna(reference):
            return self.level(exposure, level)
        named = self._of_level(exposure, level) and self._of_level(exposure, reference)
        other = (self.level if named else self.category)(exposure, reference)
        return f"{self.level(exposure, level)} vs {other}"

    def subgroup(self, analysis: Analysis, value: Any) -> str:
        by = analysis.plan.study.rows.roles.get("by")
        if (parts := analysis.plan.subgroup_parts) is not None:
            return ", ".join(self.level(name, parts.at[value, name]) for name in parts)
        return "" if by is None else self.level(by, value)


def require_known(keys: Mapping[Any, str], analyses: list[Analysis], names: Iterable[Any] = ()) -> None:
    """So that a misspelt key is not passed over."""
    if not keys:
        return
    known = {*map(label_of, names), *CATALOGUE, "unadjusted", *(name for a in analyses for name in _names(a))}
    levels = {name: list(map(label_of, found)) for analysis in analyses for name, found in _levels(analysis) if found}
    known |= {level for found in levels.values() for level in found}
    for key in (key for key in map(label_of, keys) if key not in known):
        variable, _, level = key.rpartition(" = " if " = " in key else ": ")
        if variable not in known or level not in levels.get(variable, [level]):
            raise PsformulaError(
                f"The key {key!r} of `labels` names nothing here.",
                f"The levels of {variable} are {listing(levels[variable], quote=False)}."
                if variable in levels
                else "It is no column, term, estimator or level.",
                suggestion(key, known) + 'Write a level as in "treat = 1".',
            )


def _names(analysis: Analysis) -> Iterator[str]:
    plan, study = analysis.plan, analysis.plan.study
    yield from (*plan.table.names, *plan.selection.estimators, *study.rows.roles.values(), study.exposure.label)
    yield from (column.term for column in study.encoder.columns(study.terms))
    yield from () if plan.subgroup_parts is None else plan.subgroup_parts.columns
    yield from [plan.outcome.label] if plan.outcome else []


def _levels(analysis: Analysis) -> Iterator[tuple[str, Any]]:
    study = analysis.plan.study
    yield from ((name, study.rows.columns[name].levels) for name in study.terms.inputs)
    yield from ((name, study.rows.groups[name].levels) for role, name in study.rows.roles.items() if role == "by")
    parts = analysis.plan.subgroup_parts
    yield from () if parts is None else ((str(name), parts[name].unique().tolist()) for name in parts)
    yield study.exposure.label, study.exposure.levels
    yield from ((own.label, own.levels) for own in getattr(study.exposure, "at_each_time", ()))
