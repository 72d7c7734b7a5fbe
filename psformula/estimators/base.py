"""What every estimator declares and does."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from psformula.errors import Note
from psformula.models.autodiff import Traced, raw
from psformula.study.stage import Stage
from psformula.study.study import Study

DISCRETE = ("binary", "multi")
EXPOSURES = (*DISCRETE, "continuous")
ESTIMANDS = ("ATE", "ATT", "ATC", "ATO")
BOOTSTRAPS = ("bootstrap", "bayesian_bootstrap")
GENERIC_INFERENCE = ("sandwich", "jackknife", *BOOTSTRAPS)


@dataclass(frozen=True)
class Support:
    """What an estimator applies to. Validation, the manual's table and the tests all read this."""

    exposures: tuple[str, ...] = EXPOSURES
    estimands: tuple[str, ...] = ESTIMANDS
    default: bool = True
    #: The valid kinds of inference; the first stands in for any other.
    inference: tuple[str, ...] = GENERIC_INFERENCE
    #: Whether it takes sampling weights and clusters.
    survey: bool = True
    #: Whether it uses the outcome model, which a bare formula implies.
    outcome_model: bool = False
    #: Whether it fits the outcome formula as written.
    written_model: bool = False
    #: Whether it uses the score, other than to define the ATO's population.
    score: bool = True
    #: Whether it divides by the score.
    inverse_weights: bool = False
    #: Whether ``inference="naive"`` gives a regression's conventional interval.
    conventional: bool = False
    #: Whether it is refused where the fitted score shows no overlap.
    needs_overlap: bool = True
    #: Whether it compares rows of like score, which for levels amounts to weighting them.
    compares_like_rows: bool = False

    def strained_by_weights(self, study: Study) -> bool:
        return self.inverse_weights or (self.compares_like_rows and study.discrete)

    def fails_under_poor_overlap(self, study: Study) -> bool:
        """With levels, an outcome model carries the doubly robust estimators through."""
        return self.strained_by_weights(study) and not (self.outcome_model and study.discrete)


class Remarks(NamedTuple):
    """What a row really estimates, and what its reader must know."""

    estimand: str
    notes: tuple[Note, ...] = ()


class Sampling(NamedTuple):
    inference: str
    draws: int
    seed: int
    #: Whether the data are too thin for large-sample refinements of an error.
    thin: bool = False


@dataclass(frozen=True)
class OwnInference:
    """Average potential outcomes with their `covariance`, or `draws` of them, or neither."""

    kind: str
    means: np.ndarray
    covariance: np.ndarray | None = None
    draws: np.ndarray | None = None
    notes: list[Note] = field(default_factory=list)
    #: What to use if `covariance` gives a comparison a negative variance.
    fallback: "OwnInference | None" = None
    #: The degrees of freedom of `covariance`, where they are few enough to matter.
    df: float | None = None


@dataclass(frozen=True)
class Estimator:
    """A function from a stage's case weights to the average potential outcome at each of its points."""

    name: ClassVar[str]
    support: ClassVar[Support]
    citation: ClassVar[str] = ""

    @property
    def label(self) -> str:
        return self.name

    def support_in(self, study: Study) -> Support:
        """`support`, as this estimator's options and the kind of exposure narrow it."""
        return self.support

    def obstacle(self, study: Study) -> str | None:
        """Why it does not apply to this study, if it does not."""
        support, kind, estimand = self.support_in(study), study.exposure.kind, study.question.estimand
        if kind not in support.exposures:
            return f"it is not defined for a {'multi-valued' if kind == 'multi' else kind} exposure"
        if estimand not in support.estimands:
            return f"it estimates the {' or '.join(support.estimands)} here, not the {estimand}"
        if not support.survey and (study.weighted or study.clusters is not None):
            return "its error is not defined with sampling weights or clusters"
        if study.cohort.formulas.outcome_terms.offsets and not (support.outcome_model or support.written_model):
            return "it has no outcome model to hold the offset, which is not one of person-time"
        return None

    def uses_family(self, study: Study) -> bool:
        support = self.support_in(study)
        return support.outcome_model or support.written_model or not study.discrete

    def means(self, stage: Stage) -> list[Traced]:
        raise NotImplementedError

    def event_means(self, stage: Stage) -> list[Traced]:
        """The numerator of a rate."""
        return self.means(stage)

    def own_inference(self, stage: Stage, sampling: Sampling) -> OwnInference | None:
        """For an estimator that is not smooth in the case weights."""
        return None

    def baseline(self, stage: Stage) -> Iterable[Traced] | None:
        """For an estimator that amounts to AIPW, the predictions at each level whose residuals it weights."""
        return None

    def hidden_noise(self, stage: Stage) -> np.ndarray | float:
        """For each row, a squared weight on its noise that the sandwich leaves out."""
        return 0.0

    def balancing_weights(self, stage: Stage) -> np.ndarray | None:
        """The weights that it implies, of shape (n,), if any."""
        return raw(stage.balancing)[0] if self.support.inverse_weights else None

    def remarks(self, stage: Stage) -> Remarks:
        return Remarks(stage.question.estimand)

    def score_terms(self) -> tuple[str, ...]:
        """Formula terms of its own, whose columns must be complete too."""
        return ()

    def grouping(self) -> tuple[str, ...]:
        """Columns of its own, likewise."""
        return ()
