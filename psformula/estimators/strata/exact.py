"""Comparison within the distinct values of the covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from psformula.errors import PsformulaError, counted
from psformula.estimators.base import ANY_OUTCOME, Basis, Matcher, Remarks, Stratifies, Support
from psformula.estimators.named_columns import column_names
from psformula.estimators.strata.cells import Cells
from psformula.estimators.strata.coarsening import Factor, checked_bins, factors
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.numerics.ranking import joint_codes
from psformula.study.stage import Stage, by_level, per_study


@per_study
def _factors(stage: Stage, bins: Any, exact: tuple[str, ...]) -> list[Factor]:
    return factors(stage.study, bins, exact)


@per_study
def _combinations(stage: Stage, bins: Any, exact: tuple[str, ...]) -> np.ndarray:
    return joint_codes([np.zeros(stage.study.n, dtype=np.intp), *(f.codes for f in _factors(stage, bins, exact))])


@dataclass(frozen=True)
class Exact(Stratifies, Matcher):
    """Stratification on the distinct values of the propensity formula's variables, such as ``cut(age, 4)``.

    Parameters
    ----------
    bins : dict or "auto", optional
        For coarsened exact matching: each column's cuts, as in ``{"age": [30, 50]}``, or its number of bins of equal
        width. A value on a cut goes up. ``"auto"`` gives every numeric covariate Sturges' number, 1 + log₂ n.
    exact : str or list of str, optional
        Further columns on which rows must agree.
    """

    bins: Mapping[str, Any] | Literal["auto"] | None = None
    exact: str | Sequence[str] | None = None

    name, title = "exact", "exact stratification"
    support = Support(outcomes=ANY_OUTCOME, default=False, needs_overlap=False, score=False)
    citation = "Cochran 1968"

    def __post_init__(self) -> None:
        object.__setattr__(self, "bins", checked_bins(self.bins))
        object.__setattr__(self, "exact", column_names("exact", self.exact))

    @property
    def suits_options(self) -> bool:
        return self.bins is None

    def grouping(self) -> tuple[str, ...]:
        return (*(self.exact or ()), *(dict(self.bins) if isinstance(self.bins, tuple) else ()))

    def description(self) -> str:
        return self.title + f", also on {' and '.join(self.exact or ())}" * bool(self.exact)

    def basis(self, stage: Stage) -> str:
        return Basis.SCORE if stage.study.target.overlap else Basis.NO_MODEL

    def holds_its_weights(self, stage: Stage) -> bool:
        return False

    def sets(self, stage: Stage) -> np.ndarray:
        return np.where(self.implied_weights(stage) > 0, self.partitions(stage)[0], -1)

    def partitions(self, stage: Stage) -> list[np.ndarray]:
        return [_combinations(stage, self.bins, tuple(self.exact or ()))]

    def _cells(self, stage: Stage) -> Cells:
        cells = Cells.of(stage, self.partitions(stage)[0], stage.weights).complete()
        if stage.kind == "full" and not raw(cells.target).any():
            raise PsformulaError(
                "Exact stratification has nothing to compare.",
                f"None of the {counted(cells.target.shape[1], 'combination')} of the covariates holds every level.",
                "Use fewer covariates, wider `bins` in psf.Exact, or an estimator that uses the score.",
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
        rows, found = (
            np.unique(self.partitions(stage)[0], return_index=True)[1],
            _factors(stage, self.bins, tuple(self.exact or ())),
        )
        return [", ".join(factor.label(factor.codes[row]) for factor in found if factor.shown) for row in rows]

    def remarks(self, stage: Stage) -> Remarks:
        lost = int(((self.implied_weights(stage) == 0) & (raw(stage.target)[0] > 1e-8)).sum())
        if not lost:
            return Remarks()
        text = f"Left out {counted(lost)} of the target population, in cells that lack an exposure level."
        return Remarks((Note("estimand", text, warn=True),), f"{stage.study.target.name} (restricted)")


class Coarsened(Exact):
    """Its cells are often too small to show their own variance, so its error is that of a matched sample."""

    title, citation = "coarsened exact matching", "Iacus, King and Porro 2012"
    support = replace(Exact.support, inference=("sandwich",), weighting="like rows")

    @property
    def suits_options(self) -> bool:
        return self.bins is not None

    @property
    def is_inexact(self) -> bool:
        return True

    def holds_its_weights(self, stage: Stage) -> bool:
        return True

    def _cells(self, stage: Stage) -> Cells:
        return super()._cells(stage.full)

    def means(self, stage: Stage) -> list[Traced]:
        return stage.arm_means(stage.weights * self.implied_weights(stage))

    def particulars(self, stage: Stage) -> str:
        cut = [factor.cuts_text for factor in _factors(stage, self.bins, tuple(self.exact or ())) if factor.cuts_text]
        return "; ".join([*cut, counted(int(np.count_nonzero(raw(self._cells(stage).target))), "set")])
