"""Comparison within the distinct values of the covariates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from psformula.errors import PsformulaError, counted, label_of
from psformula.estimators.base import ANY_OUTCOME, ImpliesWeights, Remarks, Stratifies, Support
from psformula.estimators.strata.cells import Cells
from psformula.formula.syntax import RightSide
from psformula.formula.variables import Variable
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.ranking import joint_codes
from psformula.study.stage import Stage, by_level, per_study


def _variables(stage: Stage) -> list[Variable]:
    return list(map(stage.study.encoder.variable, RightSide(stage.study.terms.terms).expressions))


@per_study
def _combinations(stage: Stage) -> np.ndarray:
    columns = [
        pd.factorize(row, sort=True)[0] for variable in _variables(stage) for row in np.atleast_2d(variable.data)
    ]
    return stage.study.encoder.sorted(joint_codes([np.zeros(stage.study.n, dtype=np.intp), *columns]))


@dataclass(frozen=True)
class Exact(Stratifies, ImpliesWeights):
    """Stratification on the distinct values of the propensity formula's variables, such as ``cut(age, 4)``."""

    name, title = "exact", "exact stratification"
    support = Support(outcomes=ANY_OUTCOME, default=False, needs_overlap=False, score=False)
    citation = "Cochran 1968"

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        return [_combinations(stage)]

    def _cells(self, stage: Stage) -> Cells:
        cells = Cells.of(stage, _combinations(stage), stage.weights).complete()
        if stage.kind == "full" and not raw(cells.target).any():
            raise PsformulaError(
                "Exact stratification has nothing to compare.",
                f"None of the {counted(cells.target.shape[1], 'combination')} of the covariates holds every level.",
                "Use a few discrete covariates, such as age groups, or an estimator that uses the score.",
            )
        return cells

    def means(self, stage: Stage) -> list[Traced]:
        cells = self._cells(stage)
        return by_level(cells.average(stage.y)) if stage.outcome.is_plain else stage.arm_means(cells.weighting())

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return self._cells(stage).row_weights()

    def shares(self, stage: Stage, strata: np.ndarray) -> np.ndarray:
        return raw(Cells.of(stage, strata, stage.weights).complete().target)[0]

    def cell_labels(self, stage: Stage) -> list[str]:
        rows, columns = np.unique(_combinations(stage), return_index=True)[1], []
        for variable in _variables(stage):
            values = np.atleast_2d(stage.study.encoder.sorted(variable.data))[0, rows]
            shown = values if variable.levels is None else [variable.levels[code] for code in values]
            columns.append([f"{variable.expression.unwrapped.column or variable.label} = {label_of(v)}" for v in shown])
        return [", ".join(column[k] for column in columns) for k in range(len(rows))]

    def rows_used(self, stage: Stage) -> int:
        return int(np.count_nonzero(self.implied_weights(stage)))

    def remarks(self, stage: Stage) -> Remarks:
        lost = int(((self.implied_weights(stage) == 0) & (raw(stage.target)[0] > 1e-8)).sum())
        if not lost:
            return Remarks()
        text = f"Left out {counted(lost)} of the target population, in cells that lack an exposure level."
        return Remarks((Note("estimand", text, warn=True),), f"{stage.study.target.name} (restricted)")
