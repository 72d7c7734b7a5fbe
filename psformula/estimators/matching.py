"""The matching estimator: its options, and which kind of matching and of error they call for."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from psformula.errors import (
    Note,
    PsformulaError,
    require,
    require_choice,
    require_flag,
    require_positive,
    require_whole,
)
from psformula.estimators import matching_errors
from psformula.estimators.base import BOOTSTRAPS, DISCRETE, Estimator, OwnInference, Remarks, Sampling, Support
from psformula.estimators.dose_matching import match_doses
from psformula.estimators.kernel_matching import KERNELS, KernelMatches, kernel_matches
from psformula.estimators.matches import Matches, find_matches
from psformula.estimators.stratification import Stratification
from psformula.models.autodiff import Traced, raw, total
from psformula.study.stage import Stage
from psformula.study.study import Study

# Past this, matching covered 93% without widening, and cutting strata for it would add a sixth to its time.
MOST_ROWS_TO_WIDEN = 20_000
_DISTANCES = {"score": "the score", "logit": "the logit of the score", "mahalanobis": "the Mahalanobis distance"}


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

    name = "matching"
    support = Support(estimands=("ATE", "ATT", "ATC"), inference=("sandwich",), survey=False, compares_like_rows=True)
    citation = "Abadie and Imbens 2016"

    def __post_init__(self) -> None:
        require_whole("neighbors", self.neighbors, 1)
        require_flag("replace", self.replace)
        require_positive("caliper", self.caliper)
        require_positive("bandwidth", self.bandwidth)
        require_choice("distance", self.distance, list(_DISTANCES))
        require_choice("order", self.order, ("descending", "ascending", "data"))
        require(self.order == "descending" or not self.replace, "order", self.order, "it only with replace=False")
        names = [self.exact] if isinstance(self.exact, str) else [] if self.exact is None else self.exact
        valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        require(valid, "exact", self.exact, "a column name or a list of them")
        object.__setattr__(self, "exact", tuple(names) or None)
        if self.kernel is None:
            require(self.bandwidth is None, "bandwidth", self.bandwidth, "it only with a kernel")
        else:
            require_choice("kernel", self.kernel, list(KERNELS))
            alone = (self.neighbors, self.replace, self.caliper, self.exact) == (1, True, None, None)
            wanted = "it without neighbors, replace, caliper, exact or the Mahalanobis distance"
            require(alone and self.distance != "mahalanobis", "kernel", self.kernel, wanted)

    def grouping(self) -> tuple[str, ...]:
        return tuple(self.exact or ())

    def support_in(self, study: Study) -> Support:
        if self.kernel:
            return dataclasses.replace(self.support, exposures=DISCRETE, inference=BOOTSTRAPS, survey=True)
        if not self.replace:
            return dataclasses.replace(self.support, exposures=DISCRETE, estimands=("ATT", "ATC"))
        return dataclasses.replace(self.support, score=False) if self.distance == "mahalanobis" else self.support

    def uses_family(self, study: Study) -> bool:
        return False

    def obstacle(self, study: Study) -> str | None:
        if not study.discrete and self != Matching():
            return "its options are for binary and multi-valued exposures"
        if not self.replace and study.question.target.focal is None:
            return 'without replacement it needs estimand="ATT" or "ATC"'
        return super().obstacle(study)

    def matches(self, stage: Stage) -> Matches:
        return stage.study.once(self, lambda: find_matches(stage, self))

    def _kernel_matches(self, stage: Stage, replicate: int = 0) -> KernelMatches:
        assert self.kernel is not None
        match = partial(kernel_matches, stage, KERNELS[self.kernel], self.bandwidth, self.distance, replicate)
        if stage.kind != "full":
            return match()
        found = stage.study.once((self, "kernel"), match)
        if found.matched.sum() < 2:
            raise PsformulaError(
                "Too few rows can be matched.", "The kernel reaches no other arm.", "Widen the bandwidth."
            )
        return found

    def balancing_weights(self, stage: Stage) -> np.ndarray | None:
        if not stage.study.discrete:
            return None
        return (self._kernel_matches(stage) if self.kernel else self.matches(stage)).weights

    def _amounts_to_weighting(self, stage: Stage) -> bool:
        """Whether every target row has its nearest neighbours on the score alone."""
        if self.kernel or self.exact or not self.replace or self.distance == "mahalanobis":
            return False
        matches = self.matches(stage)
        return bool((matches.matched == matches.target).all())

    def baseline(self, stage: Stage) -> list[np.ndarray] | None:
        wanted = stage.study.n <= MOST_ROWS_TO_WIDEN and self._amounts_to_weighting(stage)
        return Stratification().stratum_means(stage) if wanted else None

    def own_inference(self, stage: Stage, sampling: Sampling) -> OwnInference | None:
        study = stage.study
        fitted_score = study.known_scores is None and sampling.inference != "naive"
        if not study.discrete:
            return match_doses(stage, fitted_score)
        if self.kernel:
            return None
        matches = self.matches(stage)
        if not self.replace:
            return matching_errors.paired(stage, matches)
        refined, binary = fitted_score and self._amounts_to_weighting(stage), study.exposure.kind == "binary"
        if refined and not binary and not sampling.thin:
            return None
        return matching_errors.abadie_imbens(stage, matches, refined and binary, sampling.thin)

    def means(self, stage: Stage) -> list[Traced]:
        if not self.kernel:
            return self._linearised(stage)
        weights = np.full(raw(stage.weights).shape, np.nan)
        usable = np.broadcast_to(np.isfinite(raw(stage.score.probabilities[0])[:, 0]), len(weights))
        for replicate in np.flatnonzero(usable):
            weights[replicate] = self._kernel_matches(stage, int(replicate)).weights
        return stage.arm_means(stage.weights * weights)

    def _linearised(self, stage: Stage) -> list[Traced]:
        """The estimate, with the derivative of its asymptotically equivalent form.

        With a score for each of several levels, that form is AIPW with the matching weights, and with
        the means within small strata of each score as the outcome model.
        """
        study, weights = stage.study, self.matches(stage).weights
        size, means = total(stage.target), []
        for level, (arm, model) in enumerate(zip(study.arms, Stratification().stratum_means(stage), strict=True)):
            residual = weights * (study.y - model) * (study.codes == level)
            linear = stage.average(model) + total(stage.weights * stage.score_correction, residual) / size
            means.append(linear - raw(linear) + np.average(study.y[0, arm], weights=weights[arm]))
        return means

    def remarks(self, stage: Stage) -> Remarks:
        estimand, notes = stage.question.estimand, []
        if not stage.study.discrete:
            return Remarks(estimand)
        found = self._kernel_matches(stage) if self.kernel else self.matches(stage)
        distance = _DISTANCES[self.distance]
        if isinstance(found, KernelMatches):
            notes.append(Note(f"{str(self.kernel).title()} kernel of bandwidth {found.width:.4g} on {distance}."))
        else:
            if self.caliper is not None:
                widths = " and ".join(dict.fromkeys(f"{level.width:.4g}" for level in found.by_level.values()))
                notes.append(Note(f"Caliper of {self.caliper:g} SD of {distance}, a width of {widths}."))
            sizes = np.concatenate([level.neighbours.size for level in found.by_level.values()])
            if short := int(((sizes > 0) & (sizes < self.neighbors)).sum()):
                notes.append(Note(f"{short:,} rows found fewer than {self.neighbors} matches."))
        if unmatched := int(found.target.sum() - found.matched.sum()):
            estimand += " (restricted)"
            notes.append(
                Note(
                    f"{unmatched:,} of {found.target.sum():,} target rows went unmatched, and are left out.", warn=True
                )
            )
        if all(np.ptp(found.weights[arm]) < 1e-9 for arm in stage.study.arms) and (
            not self.replace or len(stage.study.propensity.columns) > 1
        ):
            notes.append(
                Note(
                    "Matching adjusted nothing: it kept every row, with equal weight. Try replacement or a caliper.",
                    warn=True,
                )
            )
        return Remarks(estimand, tuple(notes))
