"""What every estimator declares and does, and the abilities that some add."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from psformula.errors import PsformulaError
from psformula.notes import Note
from psformula.numerics.autodiff import Traced, raw
from psformula.study.exposure import Binary, Dose, MultiValued
from psformula.study.outcome import Event, Quantity, Rate
from psformula.study.request import ESTIMANDS
from psformula.study.stage import Stage
from psformula.study.survival.outcome import TimeToEvent

LEVELS, DOSE = (Binary, MultiValued), (Dose,)
#: For estimators that work through weights alone.
ANY_OUTCOME = (Quantity, Event, Rate, TimeToEvent)
BOOTSTRAPS = ("bootstrap", "bayesian_bootstrap")
GENERIC_INFERENCE = ("sandwich", "jackknife", *BOOTSTRAPS)


class Basis:
    """The headings of the default table: what must be right for the estimators under each to be consistent."""

    NONE = "No adjustment"
    OUTCOME = "Relies on the outcome model"
    SCORE = "Relies on the propensity model"
    SCORE_AND_EFFECT = "Relies on the propensity model and on its own model of the effect"
    EITHER = "Doubly robust: relies on either model"
    EITHER_IF_CENSORED = "Doubly robust: relies on the outcome model, or on those of propensity and censoring"
    BOTH = "Relies on both models"
    LINEAR_OUTCOME = "Relies on the outcome being linear in the propensity terms"
    NO_MODEL = "Relies on no model"


@dataclass(frozen=True)
class Support:
    """What an estimator applies to; it refuses all else. Validation, the manual's table and the tests read this."""

    exposures: tuple[type, ...] = LEVELS
    outcomes: tuple[type, ...] = (Quantity, Event, Rate)
    estimands: tuple[str, ...] = ESTIMANDS
    default: bool = True
    #: The valid kinds of inference; the first stands in for any other.
    inference: tuple[str, ...] = GENERIC_INFERENCE
    #: Whether it takes sampling weights and clusters.
    survey: bool = True
    #: Its outcome model: the one that a bare formula implies, the formula as written, or its exposure's terms alone.
    model: Literal["implied", "written", "marginal"] | None = None
    #: Whether it uses the score, other than to define the ATO's population.
    score: bool = True
    #: Whether it adjusts for covariates at all.
    adjusts: bool = True
    #: Whether it is refused where the fitted score shows no overlap.
    needs_overlap: bool = True
    #: How it comes to weight rows by their inverse scores, if it does: by dividing, balancing or comparing like rows.
    weighting: Literal["inverse", "balancing", "like rows"] | None = None
    #: Whether it takes rows whose outcome is missing.
    gaps: bool = True
    #: Whether it needs a dose's density, and not only its mean.
    needs_density: bool = False
    #: Whether it estimates average potential outcomes, and not only their contrasts.
    averages: bool = True
    #: Whether its interval holds with learners, because small errors in either model cancel to first order.
    learners: bool = False

    @property
    def basis(self) -> str:
        """Which model must be right, unless the estimator says otherwise of a study."""
        if not self.adjusts:
            return Basis.NONE
        if self.model == "implied":
            return Basis.EITHER if self.score else Basis.OUTCOME
        return Basis.SCORE

    @property
    def reads_covariates(self) -> bool:
        """Whether it uses those of the outcome formula."""
        return self.model in ("implied", "written")


class Remarks(NamedTuple):
    """What a row's reader must know, and what it estimates if that is not the estimand asked for."""

    notes: tuple[Note, ...] = ()
    estimand: str | None = None
    #: What must be right, if that is more than the estimator's `basis`.
    basis: str | None = None


@dataclass(frozen=True)
class Estimator:
    """A function from a stage's case weights to the average potential outcome at each of its points.

    One public name can have several versions, which inherit its options: see the catalogue.
    """

    name: ClassVar[str]
    support: ClassVar[Support]
    citation: ClassVar[str] = ""
    #: Its name in prose.
    title: ClassVar[str] = ""
    #: Whether it fits so many small regressions that they need the correction for leverage in a sample of any size.
    is_always_thin: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return self.name

    @property
    def suits_options(self) -> bool:
        """Whether this version is the one for its options."""
        return True

    @property
    def uses_score(self) -> bool:
        return self.support.score

    @property
    def uses_family(self) -> bool:
        return self.support.model is not None

    def obstacle(self, stage: Stage) -> str | None:
        """Why it does not apply, if it does not."""
        support, study, outcome = self.support, stage.study, stage.outcome
        is_supported = outcome is None or isinstance(outcome, support.outcomes)
        if not isinstance(study.exposure, support.exposures):
            return f"it is not defined for a {study.exposure.name} exposure"
        if study.target.name not in support.estimands:
            return f"it estimates the {' or '.join(support.estimands)} here, not the {study.target.name}"
        if not (support.survey or study.sampling.is_simple):
            return "its error is not defined with sampling weights or clusters"
        if not is_supported:
            return f"it is not defined for a {outcome.name} outcome"
        if outcome is not None and outcome.seen is not None and not support.gaps:
            return "it does not support missing outcomes"
        if outcome is not None and outcome.formula.terms.offsets and not support.reads_covariates:
            return "it has no outcome model to hold the offset, which is not one of person-time"
        return None

    def obstacle_with_learners(self, stage: Stage) -> str | None:
        """Why its interval would not hold with this study's, if it would not."""
        study, support = stage.study, self.support
        if support.learners:
            return None
        if study.learns_score and (self.uses_score or (study.target.overlap and support.adjusts)):
            return "its interval is not valid with a learned score"
        if study.learns_outcome and support.model == "implied":
            return "its interval is not valid with a learned outcome model"
        return None

    def basis(self, stage: Stage) -> str:
        """What must be right. The score defines the ATO's population, so no estimator of that can do without it."""
        usual = self.support.basis
        if not stage.study.target.overlap:
            return usual
        return {Basis.EITHER: Basis.SCORE, Basis.OUTCOME: Basis.BOTH}.get(usual, usual)

    def left_out_of_the_default(self, stage: Stage) -> str | None:
        """Why it is given only on request here, if it is."""
        return None

    def models_censoring(self, stage: Stage) -> bool:
        return stage.outcome.seen is not None and self.support.score

    def means(self, stage: Stage) -> list[Traced]:
        raise NotImplementedError

    def remarks(self, stage: Stage) -> Remarks:
        return Remarks()

    def description(self) -> str:
        """For a methods paragraph: a noun phrase, with every option that it was given."""
        return self.title or self.name

    def particulars(self, stage: Stage) -> str:
        """What it came to on these data, such as its number of strata."""
        return ""

    def outcome_coefficients(self, stage: Stage) -> int:
        """How many its outcome model has; 0 if it has none."""
        return stage.coefficients(self.support.model) if self.support.model else 0

    def rows_used(self, stage: Stage) -> int:
        return stage.study.n

    def groups(self, stage: Stage) -> list[Any]:
        """For each level, the rows from which it learns of that level."""
        return stage.study.exposure.arms

    def strata_count(self, stage: Stage) -> int:
        """From how many strata's means it takes each arm's residuals."""
        return 1

    def score_terms(self) -> tuple[str, ...]:
        """Formula terms of its own, whose columns must be complete too."""
        return ()

    def grouping(self) -> tuple[str, ...]:
        """Columns of its own, likewise."""
        return ()


class ImpliesWeights(Estimator):
    def models_censoring(self, stage: Stage) -> bool:
        return stage.outcome.formula.censoring is not None

    def implied_weights(self, stage: Stage) -> np.ndarray:
        """Of shape (n,), without the sampling weights."""
        return raw(stage.balancing)[0]


class Matcher(ImpliesWeights):
    """Its weights pick out a matched sample."""

    #: Whether its error is clustered by its sets, as for small sets that were matched without replacement.
    has_independent_sets: ClassVar[bool] = False
    #: Whether it matches without replacement, and so can run out of like rows.
    uses_each_row_once: ClassVar[bool] = False

    @property
    def is_inexact(self) -> bool:
        """Whether the imbalance that it leaves can bias it by more than its standard error, however many the rows."""
        return self.uses_each_row_once

    def sets(self, stage: Stage) -> np.ndarray | None:
        """Each row's matched set, or -1. None where a row can be in several."""
        return None

    def links(self, stage: Stage) -> dict[str, np.ndarray]:
        """Who is matched to whom, and at what distance."""
        raise PsformulaError(
            "This matched sample has no pairs or distances.",
            f"It comes from {self.description()}.",
            "Use its `weights`, or its `data`.",
        )

    def total_distance(self, stage: Stage) -> float:
        return float(self.links(stage)["distance"].sum())

    def holds_its_weights(self, stage: Stage) -> bool:
        """Whether its `means` take the weights as given, and so call for the error of a matched sample."""
        return True

    def rows_used(self, stage: Stage) -> int:
        return int(np.count_nonzero(self.implied_weights(stage)))


class Stratifies(Estimator):
    def partitions(self, stage: Stage) -> list[np.ndarray]:
        """Each row's stratum: one partition, or one for each of several levels."""
        raise NotImplementedError

    def _counts(self, stage: Stage) -> list[int]:
        return [int(strata.max()) + 1 for strata in self.partitions(stage)]

    def strata_count(self, stage: Stage) -> int:
        return self._counts(stage)[0]

    def shares(self, stage: Stage, strata: np.ndarray) -> np.ndarray:
        """Each stratum's weight in the average."""
        return np.bincount(strata, raw(stage.target)[0])

    def cell_labels(self, stage: Stage) -> list[str] | None:
        return None


class Conventional(Estimator):
    """It is a regression, to which ``inference="naive"`` gives the conventional interval."""

    def regression_means(self, stage: Stage) -> list[Traced]:
        return self.means(stage)


class Widenable(Estimator):
    """It amounts to AIPW, so its interval can be widened for the heavy rows that a sample lacks."""

    def baseline(self, stage: Stage) -> Iterable[Traced] | None:
        """The predictions at each level whose residuals it weights; None if its options make it no AIPW."""
        raise NotImplementedError


class Asked(NamedTuple):
    inference: str
    draws: int
    seed: int
    #: Whether the data are too thin for large-sample refinements of an error.
    thin: bool = False
    #: Whether the outcome stands in, to first order, for one that is no plain mean.
    linearised: bool = False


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
    #: For a methods paragraph, where its `kind` does not say enough.
    source: str = ""


class OwnVariance(Estimator):
    """It is not smooth in the case weights."""

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference | None:
        """None where the generic inference is valid after all."""
        raise NotImplementedError
