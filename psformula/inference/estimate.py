"""One estimator's comparisons, with all that their intervals are made from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy

from psformula.errors import PsformulaError
from psformula.inference.mover import Mover
from psformula.notes import Note


class Interval(NamedTuple):
    std_error: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


@dataclass
class Estimate:
    """Ratios are logarithms. A failed one has NaN, and its reason in `notes`."""

    kind: str
    values: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    estimand: str = ""
    notes: list[Note] = field(default_factory=list)
    #: The degrees of freedom, if the interval is Student's: one number, or one for each comparison.
    df: Any = None
    #: Replicates or posterior draws, of shape (draws, comparisons); NaN where one failed.
    draws: np.ndarray | None = None
    #: What stands in for a jackknife replicate that fails.
    draws_to_first_order: Any = None
    #: Influence values by cluster, which subgroups may share.
    by_cluster: np.ndarray | None = None
    #: That of the `means`, where the limits or an E-value need it.
    covariance: np.ndarray | None = None
    #: What gives the limits, if the outcome has few events.
    mover: Mover | None = None
    #: What made its error, in words, where its `kind` does not say enough.
    source: str = ""
    failure: PsformulaError | None = None
    #: If it is pooled over imputations, each comparison's fraction of missing information.
    missing_information: np.ndarray | None = None
    #: How many rows are behind it.
    rows: int = 0
    #: What must be right for it to be consistent.
    basis: str = ""
    #: Whether the error includes the variance that the sample missed.
    widened: bool = False

    @classmethod
    def failed(cls, estimand: str, comparisons: int, error: PsformulaError, warn: bool = False) -> "Estimate":
        missing = np.full(comparisons, np.nan)
        return cls(
            "none",
            missing,
            missing[:0],
            missing,
            estimand,
            [Note("failure", " ".join(error.args), warn)],
            failure=error,
        )

    @property
    def has_failed(self) -> bool:
        return bool(np.isnan(self.values).any())

    @property
    def marked(self) -> bool:
        """Whether it cannot be trusted."""
        return any(note.code == "mark" for note in self.notes)

    @property
    def inference(self) -> str:
        return "pooled_" * (self.missing_information is not None) + "widened_" * self.widened + self.method

    @property
    def method(self) -> str:
        return self.kind if self.mover is None else "mover"

    @property
    def is_drawn(self) -> bool:
        return self.draws is not None and self.kind != "jackknife"

    def use_draws(self, draws: np.ndarray) -> None:
        """Take the interval from the percentiles of those that did not fail, unless most did."""
        failed = ~np.isfinite(draws).all(axis=1)
        self.draws, self.errors = np.where(failed[:, None], np.nan, draws), np.full(draws.shape[1], np.nan)
        text = (
            f"{failed.sum():,} of {len(draws):,} replicates failed (a model had no solution, the groups did not "
            "overlap, or a ratio was undefined)"
        )
        if failed.mean() > 0.5 or (~failed).sum() < 2:
            self.notes.append(Note("interval", f"No interval: {text}.", warn=True))
            return
        self.errors = draws[~failed].std(axis=0, ddof=1)
        if failed.any():
            self.notes.append(Note("interval", f"{text}; the interval is from the rest.", warn=failed.mean() > 0.01))

    def interval(self, level: float) -> Interval:
        found = self._from_errors(level)
        if self.draws is not None and self.is_drawn and self.df is None and np.isfinite(self.errors).any():
            found = _percentiles(self.draws[np.isfinite(self.draws[:, 0])], self.values, level)
        return Interval(self.errors, *np.where(np.isnan(self.errors), np.nan, found))

    def _from_errors(self, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        special, df, upper = scipy.special, self.df, (1 + level) / 2
        critical = np.broadcast_to(
            special.ndtri(upper) if df is None else special.stdtrit(df, upper), self.values.shape
        )
        if self.mover is None:
            low, high = self.values - critical * self.errors, self.values + critical * self.errors
            deviates = np.abs(np.where(self.values == 0, 0, self.values / self.errors))
        else:
            comparisons = self.mover.contrasts.comparisons
            low, high = np.transpose(list(map(self.mover.limits, comparisons, self.values, critical)))
            deviates = np.array(list(map(self.mover.deviate_at_null, comparisons, self.values)))
        tails = special.ndtr(-deviates) if df is None else special.stdtr(df, -deviates)
        return low, high, 2 * tails


def _percentiles(draws: np.ndarray, values: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Limits that are stretched to the estimate if it lies outside them, and the p-value at which one would be 0.

    So few draws cannot show a p-value under 1 / (draws + 1).
    """
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    ranks = np.linspace(0, 1, len(draws))
    towards_zero = np.sort(draws * np.where(values < 0, -1, 1), axis=0).T
    tails = np.where(values == 0, 0.5, [np.interp(0, ordered, ranks) for ordered in towards_zero])
    return np.minimum(low, values), np.maximum(high, values), np.clip(2 * tails, 1 / (len(draws) + 1), 1)
