"""What stays fixed through an analysis: the sample, the question, the designs and the full-data fits."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from psformula.errors import Note, PsformulaError, counted, listing
from psformula.formula.sample import INTERCEPT, Sample
from psformula.formula.syntax import RightSide
from psformula.formula.tree import EXPOSURE
from psformula.models.families import GAUSSIAN, LOGIT, POISSON, Family, Logit
from psformula.models.scores import Target
from psformula.study.regressors import Bases, Point, Regressors
from psformula.study.rounding import check_nothing_lost

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """What is asked. `points` are the exposures at which outcomes are averaged; `scale` is None in `apo`."""

    estimand: str = "ATE"
    target: Target = Target()
    link: Logit = LOGIT
    family: Family = GAUSSIAN
    points: tuple[Point, ...] = ()
    scale: str | None = None
    reference: int = 0
    #: The options that the user gave, and that some estimator may have no use for.
    given: frozenset[str] = frozenset()


class Study:
    """Arrays are in the sample's sorted order, with a leading axis of length 1."""

    def __init__(self, sample: Sample, question: Question) -> None:
        self.sample, self.question, self.exposure = sample, question, sample.exposure
        self.cohort = cohort = sample.cohort
        self.n, self.arms, self.discrete = sample.n, sample.arms, sample.order is not None
        if self.discrete and sample.counts.min() < 2:
            raise PsformulaError(
                "An exposure level has a single row, so nothing tells its variance.",
                f"Only one row has {self.exposure.describe(int(sample.counts.argmin()))}.",
                "Correct that value, merge its level with another, or leave the row out.",
            )
        self.codes = np.repeat(np.arange(len(self.arms)), sample.counts)
        self.y = np.empty((1, 0)) if cohort.outcome is None else cohort.outcome.data[sample.rows][None]
        is_rate = cohort.outcome is not None and cohort.outcome.time is not None
        self.time = cohort.outcome.time[sample.rows][None] if is_rate else None  # type: ignore[union-attr,index]
        self.weighted = cohort.weights is not None
        self.weights = np.ones((1, self.n)) if cohort.weights is None else cohort.weights[sample.rows][None]
        self.weights /= self.weights.mean()
        clusters = cohort.group("cluster")
        self.clusters = None if clusters is None else clusters.take(sample.rows).categories().data
        if self.clusters is not None and not self.clusters.any():
            raise PsformulaError(
                "Errors cannot be clustered with fewer than two clusters.",
                f"{cohort.name_of('cluster')} has one value in these rows.",
                "Name a column that tells independent groups of rows apart.",
            )
        self.known_scores = None if cohort.known_scores is None else cohort.known_scores[:, sample.rows]
        self.bases = Bases(sample)
        self.notes: dict[Note, None] = {}
        self._memo: dict[Hashable, Any] = {}

    def with_outcome(self, y: np.ndarray) -> "Study":
        """The same study of another outcome, such as person-time, with log-linear models."""
        other = copy.copy(self)
        other.y, other.time, other.notes, other._memo = y, None, {}, {}
        other.question = replace(self.question, family=POISSON)
        return other

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A result of the full data, which replicates and later diagnostics find under the same key."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def recalled(self, key: Hashable) -> Any:
        return self._memo.get(key)

    def note(self, text: str, warn: bool = False) -> None:
        self.notes[Note(text, warn)] = None

    def regressors(self, side: RightSide, model: str) -> Regressors:
        return self._checked(Regressors(self.bases, self.sample.columns(side), self.sample.offset(side.offsets)), model)

    def require_room(self, model: str, regressors: Regressors, extras: int = 0) -> None:
        if not 0 < regressors.observed.width + extras < self.n:
            raise PsformulaError(
                f"The {model} model cannot be fitted.",
                f"It has {counted(len(regressors.columns) + extras, 'column')} for {counted(self.n)}.",
                "Give it at least one term, and far fewer columns than rows.",
            )

    def _checked(self, regressors: Regressors, model: str) -> Regressors:
        self.require_room(model, regressors)
        check_nothing_lost(regressors)
        if regressors.redundant:
            names = listing(regressors.redundant, 8, quote=False)
            self.note(f"Dropped from the {model} model, as constant or redundant: {names}.")
        return regressors

    @cached_property
    def propensity(self) -> Regressors:
        return self.regressors(self.cohort.formulas.propensity_terms, "propensity")

    @property
    def score_response(self) -> tuple[np.ndarray, Family]:
        """What the model of a binary or continuous exposure predicts, and in which family."""
        return (self.codes * 1.0, self.question.link) if self.discrete else (self.sample.dose, GAUSSIAN)

    @cached_property
    def written(self) -> Regressors:
        """The outcome formula, as written."""
        return self.regressors(self.cohort.formulas.outcome_terms, "outcome")

    @cached_property
    def _exposure_terms(self) -> RightSide:
        terms = self.cohort.formulas.outcome_terms.terms
        return RightSide(((), *(t for t in terms if t and all(e.inputs == (EXPOSURE,) for e in t))))

    @cached_property
    def is_bare(self) -> bool:
        """Whether the outcome formula only names the contrast."""
        return set(self.cohort.formulas.outcome_terms.terms) <= set(self._exposure_terms.terms)

    @cached_property
    def outcome(self) -> Regressors:
        """The outcome model: as written or, for a bare formula, with the propensity model's terms."""
        if not self.is_bare:
            return self.written
        exposure = self.sample.columns(self._exposure_terms)[1:]
        covariates = [column for column in self.propensity.kept_columns if column.parts]
        crossed = [first.times(second) for first in exposure for second in covariates] if self.discrete else []
        # The focal level's predictions are for its own rows, so that arm may be fitted exactly.
        others = (level for level in range(len(self.arms)) if level != self.question.target.focal)
        level = min(others, key=lambda level: self.sample.counts[level])
        if crossed and self.sample.counts[level] <= len(covariates) + 1:
            raise PsformulaError(
                "The implied outcome model cannot be fitted.",
                f"It has {len(covariates) + 1} coefficients for the {counted(self.sample.counts[level])} with "
                f"{self.exposure.describe(level)}.",
                "Write an outcome formula with fewer terms, or without interactions.",
            )
        offset = self.sample.offset(self.cohort.formulas.outcome_terms.offsets)
        return self._checked(Regressors(self.bases, [INTERCEPT, *exposure, *covariates, *crossed], offset), "outcome")

    @property
    def outcome_text(self) -> str:
        """The formula of `outcome`."""
        covariates = RightSide(((), *filter(None, self.cohort.formulas.propensity_terms.terms)))
        if not self.is_bare or len(covariates.terms) == 1:
            return self.cohort.formulas.outcome_text
        assert self.cohort.outcome is not None
        exposure = self._exposure_terms.text
        if self.discrete and len(self._exposure_terms.terms) > 2:
            exposure = f"({exposure})"
        right = f"{exposure} * ({covariates.text})" if self.discrete else f"{exposure} + {covariates.text}"
        offsets = [offset.label for offset in self.cohort.outcome_offsets]
        return " + ".join([f"{self.cohort.outcome.label} ~ {right}", *offsets])

    @cached_property
    def marginal(self) -> Regressors:
        """The exposure's terms alone: a mean for each level, or the shape of the dose-response curve."""
        terms = self._exposure_terms
        if self.discrete or len(terms.terms) == 1:
            terms = RightSide(((), (self.cohort.formulas.exposure_expression,)))
        regressors = Regressors(self.bases, self.sample.columns(terms))
        check_nothing_lost(regressors)
        return regressors

    def effect_is_constant(self, regressors: Regressors) -> bool:
        """Whether no column crosses the exposure with a covariate."""
        crossed = (column.parts for column in regressors.columns if column.uses_exposure)
        return not any(part.variable.uses_covariates for parts in crossed for part in parts)
