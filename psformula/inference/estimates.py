"""Every estimator's estimate and interval, for one study."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psformula import limits
from psformula.errors import Note, PsformulaError
from psformula.estimators.base import BOOTSTRAPS, GENERIC_INFERENCE, Estimator, OwnInference, Sampling
from psformula.estimators.rates import means_of, own_inference_of
from psformula.inference.contrasts import Comparison, Interval, compare, percentile, require_defined, wald
from psformula.inference.resampling import Replicates
from psformula.inference.widening import WIDENED, Assignments
from psformula.models.autodiff import Traced, gradient, raw, trace
from psformula.study.stage import Stage, by_level

INFERENCE = ("auto", *GENERIC_INFERENCE, "naive")
RESAMPLING = ("jackknife", *BOOTSTRAPS)


class Settings(NamedTuple):
    inference: str
    draws: int
    seed: int
    conf_level: float
    n_jobs: int | None
    draws_given: bool = False


@dataclass
class Estimate:
    """One estimator's comparisons, with ratios as logarithms. A failed one has NaN and its reason in `notes`."""

    estimand: str
    kind: str
    values: np.ndarray
    means: np.ndarray
    interval: Interval
    notes: list[Note] = field(default_factory=list)
    draws: np.ndarray | None = None
    #: Each row's influence, of shape (comparisons, n); kept for the jackknife and for clusters.
    influence: np.ndarray | None = None
    #: Whether poor overlap makes the row untrustworthy.
    marked: bool = False
    #: The degrees of freedom, if the interval is Student's.
    df: float | None = None
    #: Whether the error includes the variance that the sample missed.
    widened: bool = False
    #: For a difference of risks or rates: each comparison's covariance with its reference mean, (comparisons, 2, 2).
    with_reference: np.ndarray | None = None

    @property
    def inference(self) -> str:
        return f"widened_{self.kind}" if self.widened else self.kind

    @classmethod
    def failed(cls, estimand: str, comparisons: int, error: PsformulaError) -> "Estimate":
        missing = np.full(comparisons, np.nan)
        note = Note(" ".join(error.args))
        return cls(estimand, "none", missing, missing[:0], Interval(*[missing] * 4), [note])


class Estimation:
    """Runs estimators on `stage`, whose case weights are traced."""

    def __init__(self, stage: Stage, comparisons: Sequence[Comparison], settings: Settings) -> None:
        self.stage, self.study, self.comparisons, self.settings = stage, stage.study, comparisons, settings
        self.scale = stage.question.scale

    def run(
        self, estimators: dict[str, Estimator], strict: bool, is_thin: Callable[[Estimator], bool]
    ) -> dict[str, Estimate]:
        """If `strict`, a failure is an error."""
        if self.settings.inference in BOOTSTRAPS:
            limits.DRAWS.check(self.settings.draws * len(estimators) * len(self.comparisons))
        estimates = {}
        for label, estimator in estimators.items():
            try:
                thin = self.settings.inference not in ("sandwich", "naive") and is_thin(estimator)
                estimates[label] = self._estimate(estimator, thin)
            except PsformulaError as error:
                if strict or isinstance(error, limits.PastLimit):
                    raise
                estimates[label] = Estimate.failed(self.stage.question.estimand, len(self.comparisons), error)
        for kind in RESAMPLING:
            waiting = {k: e for k, e in estimators.items() if estimates[k].kind == kind and estimates[k].draws is None}
            if waiting:
                replicates = Replicates.of(self.study, kind, self.settings.draws, self.settings.seed)
                limits.DRAWS.check(replicates.count * len(waiting) * len(self.comparisons))
                for label, draws in replicates.estimates(waiting, self.comparisons, self.settings.n_jobs).items():
                    self._resampled(estimates[label], draws, replicates)
        can_widen = self.study.discrete and self.study.time is None and not self.stage.question.target.overlap
        if self.settings.inference == "auto" and can_widen:
            for label, estimator in estimators.items():
                with suppress(PsformulaError):  # Without a working model there is nothing to widen by.
                    self._widen(estimates[label], estimator)
        for estimate in estimates.values():
            if self.scale in ("ratio", "odds_ratio") and np.isinf(np.exp(estimate.interval.high)).any():
                estimate.notes.append(Note("No interval that bounds the ratio: its upper limit is infinite."))
        return estimates

    @cached_property
    def _assignments(self) -> Assignments:
        return Assignments(self.stage)

    def _widen(self, estimate: Estimate, estimator: Estimator) -> None:
        variances = np.square(estimate.interval.std_error)
        weighs = estimator.support.strained_by_weights(self.study)
        if not (weighs and (variances > 0).all() and self._assignments.one_row_can_matter):
            return
        slopes = self._slopes(estimate.means)[1]
        missed = self._assignments.missed(estimator, slopes, variances, estimate.kind == "sandwich")
        if missed.any():
            estimate.widened = True
            estimate.notes.append(Note(WIDENED))
            estimate.interval = wald(
                estimate.values, np.sqrt(variances + missed), self.settings.conf_level, estimate.df
            )

    def _estimate(self, estimator: Estimator, thin: bool) -> Estimate:
        asked = self.settings.inference
        if asked == "auto":
            asked = "jackknife" if thin else "sandwich"
        support, plain = estimator.support_in(self.study), Stage(self.study)
        valid = asked in support.inference or (asked == "naive" and "sandwich" in support.inference)
        kind = asked if valid else support.inference[0]
        own = own_inference_of(estimator, plain, Sampling(kind, self.settings.draws, self.settings.seed, thin))
        if own is not None:
            estimate = self._from_own(own)
        elif kind == "naive" and support.conventional and not self.study.weighted and self.study.clusters is None:
            with trace(np.zeros((1, self.study.n))) as noise:
                estimate = self._from_influence(estimator, Stage(self.study, noise=noise), kind, 1)
        else:
            estimate = self._from_influence(estimator, self.stage, kind, self.study.weights)
        remarks = estimator.remarks(self.stage)
        estimate.estimand, estimate.notes = remarks.estimand, [*remarks.notes, *estimate.notes]
        if not valid and self.settings.inference != "auto" and estimate.kind != "none":
            name = asked.replace("_", " ").replace("bayesian", "Bayesian").replace("naive", "naive interval")
            estimate.notes.append(Note(f"The {name} is not valid for this estimator, which keeps its own error."))
        return estimate

    def _compared(self, means: Sequence[Traced]) -> tuple[list[Traced], np.ndarray, np.ndarray]:
        compared = compare(means, self.comparisons, self.scale)
        values, plain_means = (np.concatenate(list(map(raw, series))) for series in (compared, means))
        require_defined(values, plain_means, self.scale)
        return compared, values, plain_means

    def _from_influence(self, estimator: Estimator, stage: Stage, kind: str, weights: np.ndarray | float) -> Estimate:
        """The sandwich: a row's influence is its weight times the estimate's derivative in that weight."""
        traced = means_of(estimator, stage)
        compared, values, means = self._compared(traced)
        clusters, errors, kept = self.study.clusters, np.full(len(values), np.nan), []
        joint, of_reference = [], None

        def by_unit(influence: np.ndarray) -> np.ndarray:
            return influence if clusters is None else np.bincount(clusters, influence)

        if self._needs_reference:
            of_reference = by_unit((gradient(traced[self.comparisons[0].reference or 0]) * weights)[0])
        # A bootstrap needs influence values only for E-values, and to compare subgroups that share clusters.
        wanted = kind not in BOOTSTRAPS or clusters is not None or self._needs_reference
        for k, value in enumerate(compared if wanted else []):
            influence = (gradient(value) * weights)[0]
            errors[k] = np.linalg.norm(units := by_unit(influence))
            if of_reference is not None:
                joint.append([[first @ second for first in (units, of_reference)] for second in (units, of_reference)])
            if kind == "jackknife" or clusters is not None:
                kept.append(influence)
        interval = wald(values, errors, self.settings.conf_level, stage.residual_df)
        notes = []
        if kind not in RESAMPLING and not np.isfinite(errors).all():
            notes.append(Note("No interval: the variance is not finite."))
        estimate = Estimate("", kind, values, means, interval, notes, influence=np.array(kept) if kept else None)
        estimate.with_reference = np.array(joint) if joint else None
        return estimate

    @property
    def _needs_reference(self) -> bool:
        outcome = self.study.cohort.outcome
        return self.scale == "difference" and outcome is not None and (outcome.is_risk or outcome.time is not None)

    def _slopes(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The comparisons of these means, and their derivatives in them."""
        with trace(means[None]) as traced:
            compared, values, _ = self._compared(by_level(traced))
            return values, np.concatenate([gradient(value) for value in compared])

    def _from_own(self, own: OwnInference) -> Estimate:
        values, slopes = self._slopes(own.means)
        errors = np.full(len(values), np.nan)
        if own.covariance is not None:
            variances = np.vecdot(slopes @ own.covariance, slopes)
            if own.fallback is not None and not (variances >= 0).all():
                return self._from_own(own.fallback)
            errors = np.sqrt(np.maximum(variances, 0))
        interval = wald(values, errors, self.settings.conf_level, own.df)
        estimate = Estimate("", own.kind, values, own.means, interval, own.notes, df=own.df)
        if self._needs_reference and (own.covariance is not None or own.draws is not None):
            covariance = np.cov(own.draws.T) if own.draws is not None else own.covariance
            reference = np.eye(len(own.means))[self.comparisons[0].reference]
            pairs = np.stack(np.broadcast_arrays(slopes, reference), axis=1)
            estimate.with_reference = pairs @ covariance @ pairs.swapaxes(1, 2)
        if own.draws is not None:
            self._from_draws(estimate, np.transpose(compare(list(own.draws.T), self.comparisons, self.scale)))
        return estimate

    def _from_draws(self, estimate: Estimate, draws: np.ndarray) -> None:
        failed = ~np.isfinite(draws).all(axis=1)
        estimate.draws = np.where(failed[:, None], np.nan, draws)
        text = (
            f"{failed.sum():,} of {len(draws):,} replicates failed (a model had no solution, the groups did not "
            "overlap, or a ratio was undefined)"
        )
        if failed.mean() > 0.5 or (~failed).sum() < 2:
            estimate.interval = Interval(*[np.full(draws.shape[1], np.nan)] * 4)
            estimate.notes.append(Note(f"No interval: {text}.", warn=True))
            return
        estimate.interval = percentile(draws[~failed], self.settings.conf_level)
        if failed.any():
            estimate.notes.append(Note(f"{text}; the interval is from the rest.", warn=failed.mean() > 0.01))

    def _resampled(self, estimate: Estimate, draws: np.ndarray, replicates: Replicates) -> None:
        if replicates.kind != "jackknife":
            self._from_draws(estimate, draws)
            return
        estimate.draws, failed = draws, ~np.isfinite(draws).all(axis=1)
        if failed.any():
            assert estimate.influence is not None
            linear = estimate.values - np.transpose([np.bincount(replicates.units, row) for row in estimate.influence])
            draws = np.where(failed[:, None], linear, draws)
            text = f"{failed.sum():,} of {len(draws):,} jackknife replicates failed; first-order values stand in."
            estimate.notes.append(Note(text, warn=failed.mean() > 0.05))
        estimate.df = None if self.study.clusters is None else len(draws) - 1
        errors = np.sqrt(len(draws) - 1) * draws.std(axis=0)
        estimate.interval = wald(estimate.values, errors, self.settings.conf_level, estimate.df)
