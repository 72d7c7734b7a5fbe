"""The matching estimator's options, and what its versions for levels share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from psformula.errors import require, require_choice, require_flag, require_positive, require_whole
from psformula.estimators.base import ANY_OUTCOME, Estimator, ImpliesWeights, Remarks, Support
from psformula.notes import Note
from psformula.study.stage import Stage

ORDERS = {
    "descending": "starting with the rows most likely to have their own exposure",
    "ascending": "starting with the rows least likely to have their own exposure",
    "data": "in the order of the data",
}
DISTANCES = {"score": "the score", "logit": "the logit of the score", "mahalanobis": "the Mahalanobis distance"}


@dataclass(frozen=True)
class Matching(Estimator):
    """Each row's missing outcomes are imputed from the nearest rows of the other levels.

    Parameters
    ----------
    neighbors : int
        Matches for each row. With replacement, every row tied with the last is used too.
    replace : bool
        Whether a row may serve as a match more than once. Without, only the ATT and ATC exist.
    caliper : float, optional
        The largest distance allowed, in standard deviations of the distance variable.
    distance : {"score", "logit", "mahalanobis"}
        The last is on the propensity model's columns, with their covariance over all rows.
    kernel : {"epanechnikov", "gaussian"}, optional
        Use all rows, weighted by closeness. Errors then come from the bootstrap.
    bandwidth : float, optional
        The kernel's, in standard deviations of the distance variable: by default 2.2 n^(-1/3), or
        n^(-1/3) for the Gaussian.
    exact : str or list of str, optional
        Columns on which matches must agree.
    order : {"descending", "ascending", "data"}
        Without replacement, who chooses first: by the probability of being in the target level, or as
        the rows stand. Ties are broken at random, by a fixed seed.
    """

    neighbors: int = 1
    replace: bool = True
    caliper: float | None = None
    distance: str = "score"
    kernel: str | None = None
    bandwidth: float | None = None
    exact: str | Sequence[str] | None = None
    order: str = "descending"

    name, title = "matching", "matching"
    support = Support(
        outcomes=ANY_OUTCOME,
        estimands=("ATE", "ATT", "ATC"),
        inference=("sandwich",),
        survey=False,
        weighting="like rows",
    )
    citation = "Rosenbaum and Rubin 1983"

    def __post_init__(self) -> None:
        require_whole("neighbors", self.neighbors, 1)
        require_flag("replace", self.replace)
        require_positive("caliper", self.caliper)
        require_positive("bandwidth", self.bandwidth)
        require_choice("distance", self.distance, list(DISTANCES))
        require_choice("order", self.order, list(ORDERS))
        require(self.order == "descending" or not self.replace, "order", self.order, "it only with replace=False")
        names = [self.exact] if isinstance(self.exact, str) else [] if self.exact is None else self.exact
        valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        require(valid, "exact", self.exact, "a column name or a list of them")
        object.__setattr__(self, "exact", tuple(names) or None)
        if self.kernel is None:
            require(self.bandwidth is None, "bandwidth", self.bandwidth, "it only with a kernel")
        else:
            require_choice("kernel", self.kernel, ("epanechnikov", "gaussian"))
            alone = (self.neighbors, self.replace, self.caliper, self.exact) == (1, True, None, None)
            wanted = "it without neighbors, replace, caliper, exact or the Mahalanobis distance"
            require(alone and self.distance != "mahalanobis", "kernel", self.kernel, wanted)

    def description(self) -> str:
        distance = DISTANCES[self.distance].replace("the score", "the propensity score")
        if self.kernel is not None:
            return f"{self.kernel.title()} kernel matching on {distance}"
        reuse = "with replacement, keeping ties" if self.replace else f"without replacement, {ORDERS[self.order]}"
        phrases = [f"1:{self.neighbors} nearest-neighbour matching on {distance} {reuse}"]
        phrases += (
            [f"within a caliper of {self.caliper:g} standard deviations of that distance"] if self.caliper else []
        )
        phrases += [f"exactly on {' and '.join(self.exact)}"] if self.exact else []
        return ", ".join(phrases)

    def grouping(self) -> tuple[str, ...]:
        return tuple(self.exact or ())

    @property
    def uses_score(self) -> bool:
        return self.distance != "mahalanobis" or not self.replace


class LevelMatching(Matching, ImpliesWeights):
    def found(self, stage: Stage) -> Any:
        """The full data's matches: their `target`, `matched` and `weights`."""
        raise NotImplementedError

    def method_notes(self, stage: Stage) -> list[Note]:
        raise NotImplementedError

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return self.found(stage).weights

    def rows_used(self, stage: Stage) -> int:
        return int(np.count_nonzero(self.implied_weights(stage)))

    def remarks(self, stage: Stage) -> Remarks:
        study, found, notes = stage.study, self.found(stage), self.method_notes(stage)
        if unmatched := int(found.target.sum() - found.matched.sum()):
            text = f"{unmatched:,} of {found.target.sum():,} target rows went unmatched, and are left out."
            notes.append(Note("estimand", text, warn=True))
        equal_weights = all(np.ptp(found.weights[arm]) < 1e-9 for arm in study.exposure.arms)
        if equal_weights and (not self.replace or len(study.propensity.columns) > 1):
            text = "Matching adjusted nothing: it kept every row, with equal weight. Try replacement or a caliper."
            notes.append(Note("balance", text, warn=True))
        return Remarks(tuple(notes), f"{study.target.name} (restricted)" if unmatched else None)
