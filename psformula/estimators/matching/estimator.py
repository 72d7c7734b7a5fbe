"""The matching estimator's options, and what its versions for levels share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from psformula.errors import is_number, require, require_choice, require_flag, require_positive, require_whole
from psformula.estimators.base import ANY_OUTCOME, Estimator, Matcher, Remarks, Support
from psformula.estimators.named_columns import column_names
from psformula.notes import Note
from psformula.study.stage import Stage

Method = Literal["nearest", "optimal", "full"]
#: The names in a `caliper` that are no columns.
SCALES = ("distance", "score", "logit")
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
        Whether a row may serve as a match more than once: by default it may, with ``method="nearest"``. Without
        replacement, pairs give only the ATT and ATC.
    caliper : float or dict, optional
        The largest distance allowed, in standard deviations of the distance variable. A dict such as
        ``{"distance": 0.2, "age": 5}`` also limits columns, in their own units, and ``"score"`` or ``"logit"``, in
        their standard deviations.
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
    method : {"nearest", "optimal", "full"}
        Each row in turn takes its nearest; or the matches have the least total distance; or, at the least total,
        every row joins a set with one row of one arm and any number of the other.
    """

    neighbors: int = 1
    replace: bool | None = None
    caliper: float | Mapping[str, float] | None = None
    distance: str = "score"
    kernel: str | None = None
    bandwidth: float | None = None
    exact: str | Sequence[str] | None = None
    order: str = "descending"
    method: Method = "nearest"

    name, title = "matching", "matching"
    support = Support(
        outcomes=ANY_OUTCOME, estimands=("ATE", "ATT", "ATC"), inference=("sandwich",), weighting="like rows"
    )
    citation = "Rosenbaum and Rubin 1983"

    def __post_init__(self) -> None:
        require_whole("neighbors", self.neighbors, 1)
        require_choice("method", self.method, get_args(Method))
        object.__setattr__(self, "replace", self.method == "nearest" if self.replace is None else self.replace)
        require_flag("replace", self.replace)
        object.__setattr__(self, "caliper", _checked_caliper(self.caliper, self.distance))
        require_positive("bandwidth", self.bandwidth)
        require_choice("distance", self.distance, list(DISTANCES))
        require_choice("order", self.order, list(ORDERS))
        is_greedy = self.method == "nearest" and not self.replace
        require(
            self.order == "descending" or is_greedy, "order", self.order, 'it only with replace=False, for "nearest"'
        )
        require(self.method == "nearest" or not self.replace, "replace", True, 'it only with method="nearest"')
        require(self.method != "full" or self.neighbors == 1, "neighbors", self.neighbors, "none for full matching")
        object.__setattr__(self, "exact", column_names("exact", self.exact))
        if self.kernel is None:
            require(self.bandwidth is None, "bandwidth", self.bandwidth, "it only with a kernel")
        else:
            require_choice("kernel", self.kernel, ("epanechnikov", "gaussian"))
            alone = (self.neighbors, self.replace, self.caliper, self.exact) == (1, True, None, None)
            wanted = "it without method, neighbors, replace, caliper, exact or the Mahalanobis distance"
            require(alone and self.distance != "mahalanobis", "kernel", self.kernel, wanted)

    def description(self) -> str:
        distance = DISTANCES[self.distance].replace("the score", "the propensity score")
        if self.kernel is not None:
            return f"{self.kernel.title()} kernel matching on {distance}"
        reuse = "with replacement, keeping ties" if self.replace else f"without replacement, {ORDERS[self.order]}"
        phrases = [
            {
                "nearest": f"1:{self.neighbors} nearest-neighbour matching on {distance} {reuse}",
                "optimal": f"optimal 1:{self.neighbors} matching on {distance} without replacement",
                "full": f"optimal full matching on {distance}",
            }[self.method]
        ]
        for name, width in self.calipers.items():
            scale = f"standard deviations of {DISTANCES.get(name, 'that distance')}" if name in SCALES else f"in {name}"
            phrases.append(f"within a caliper of {width:g} {scale}")
        phrases += [f"exactly on {' and '.join(self.exact)}"] if self.exact else []
        return ", ".join(phrases)

    @property
    def named_calipers(self) -> tuple[tuple[str, float], ...]:
        return self.caliper if isinstance(self.caliper, tuple) else ()

    @property
    def calipers(self) -> dict[str, float]:
        """By what each limits."""
        given = self.named_calipers or (("distance", self.caliper),) * (self.caliper is not None)
        return {"distance" if name == self.distance else name: width for name, width in given}  # type: ignore[misc]

    @property
    def geometry(self) -> "Matching":
        """With only the options that place the rows."""
        bounds = {name: width for name, width in self.calipers.items() if name != "distance"}
        return Matching(caliper=bounds or None, distance=self.distance, exact=self.exact, method=self.method)

    def grouping(self) -> tuple[str, ...]:
        return (*(self.exact or ()), *(name for name in self.calipers if name not in SCALES))

    @property
    def uses_score(self) -> bool:
        return self.distance != "mahalanobis" or not self.replace or bool({"score", "logit"} & set(self.calipers))


def _checked_caliper(caliper: Any, distance: str) -> Any:
    """A dict becomes a tuple of its items, which can be hashed."""
    items: Any = tuple(caliper.items()) if isinstance(caliper, Mapping) else caliper
    named = isinstance(items, tuple) and all(
        isinstance(item, tuple) and isinstance(item[0], str) and is_number(item[1]) and item[1] > 0 for item in items
    )
    wanted = 'a positive number, or a dict of them such as {"distance": 0.2, "age": 5}'
    require(named or items is None or (is_number(items) and items > 0), "caliper", caliper, wanted)
    require(not (named and {"distance", distance} <= set(dict(items))), "caliper", caliper, "one for the distance")
    return items or None


class LevelMatching(Matching, Matcher):
    def found(self, stage: Stage) -> Any:
        """The full data's matches: their `target`, `matched` and `weights`."""
        raise NotImplementedError

    def method_notes(self, stage: Stage) -> list[Note]:
        raise NotImplementedError

    def implied_weights(self, stage: Stage) -> np.ndarray:
        return self.found(stage).weights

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
