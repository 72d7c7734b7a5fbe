"""One estimator's comparisons, with all that their intervals are made from."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy

from psformula.errors import PsformulaError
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
    #: The degrees of freedom, if the interval is Student's.
    df: float | None = None
    #: Replicates or posterior draws, of shape (draws, comparisons); NaN where one failed.
    draws: np.ndarray | None = None
    #: Influence values by cluster, which subgroups may share.
    by_cluster: np.ndarray | None = None
    #: For a difference of risks or rates: each comparison's covariance with its reference mean, (comparisons, 2, 2).
    with_reference: np.ndarray | None = None
    #: Whether poor overlap makes the row untrustworthy.
    marked: bool = False
    #: Whether the error includes the variance that the sample missed.
    widened: bool = False

    @classmethod
    def failed(cls, estimand: str, comparisons: int, error: PsformulaError) -> "Estimate":
        missing = np.full(comparisons, np.nan)
        return cls("none", missing, missing[:0], missing, estimand, [Note("failure", " ".join(error.args))])

    @property
    def has_failed(self) -> bool:
        return bool(np.isnan(self.values).any())

    @property
    def inference(self) -> str:
        return f"widened_{self.kind}" if self.widened else self.kind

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
        if self.draws is not None and self.is_drawn and np.isfinite(self.errors).all():
            return Interval(self.errors, *_percentiles(self.draws[np.isfinite(self.draws[:, 0])], level))
        upper, statistic = (1 + level) / 2, -np.abs(np.where(self.values == 0, 0, self.values / self.errors))
        special, df = scipy.special, self.df
        margin = self.errors * (special.ndtri(upper) if df is None else special.stdtrit(df, upper))
        tail = special.ndtr(statistic) if df is None else special.stdtr(df, statistic)
        return Interval(
            self.errors, self.values - margin, self.values + margin, np.where(np.isnan(self.errors), np.nan, 2 * tail)
        )


def _percentiles(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The p-value is twice the smaller share of draws on one side of 0, counting the estimate as one more."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    tail = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    return low, high, np.minimum((2 * tail + 1) / (len(draws) + 1), 1)
