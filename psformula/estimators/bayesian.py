"""Three Bayesian ways to put the score in the outcome model (Stephens, Nobre, Moodie and Schmidt 2023)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from psformula import limits
from psformula.errors import Note, PsformulaError, require, require_positive
from psformula.estimators.base import Estimator, OwnInference, Remarks, Sampling, Support
from psformula.estimators.score_regression import PSRegression, additive_remarks
from psformula.models.chains import CHAINS, mixing
from psformula.models.posterior import BinaryExposure, Moments, NormalExposure, OutcomePosterior
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage
from psformula.study.study import Study

BLOCK_CELLS = 1 << 17
WORST_R_HAT = 1.1
Exposure = NormalExposure | BinaryExposure
#: The score's coefficients, of shape (length, chains, p), and the outcome's if they are drawn with them.
Draws = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class BayesianRegression(Estimator):
    """A normal regression of the outcome on the outcome formula and the score."""

    outcome_prior_sd: float | None = None
    score_prior_sd: float | None = None

    support = Support(
        ("binary", "continuous"),
        default=False,
        inference=("posterior", "bayesian_bootstrap"),
        survey=False,
        written_model=True,
    )
    citation = "Stephens, Nobre, Moodie and Schmidt 2023"
    flaw: ClassVar[str]
    #: R-hat is inflated in chains that are short against their autocorrelation.
    shortest_chain: ClassVar[int] = 30

    def __post_init__(self) -> None:
        require_positive("outcome_prior_sd", self.outcome_prior_sd)
        require_positive("score_prior_sd", self.score_prior_sd)

    def obstacle(self, study: Study) -> str | None:
        if not study.question.family.linear:
            return 'it is for a normal outcome (family="gaussian")'
        if study.known_scores is not None:
            return "it fits the score, and cannot use supplied ones"
        if study.cohort.formulas.propensity_terms.offsets or study.cohort.formulas.outcome_terms.offsets:
            return "it takes no offset"
        return super().obstacle(study)

    def _draws(self, exposure: Exposure, outcome: OutcomePosterior, length: int, thin: int, rng: Generator) -> Draws:
        return exposure.draw(length, thin, rng), None

    def _models(self, stage: Stage) -> tuple[Exposure, OutcomePosterior]:
        study = stage.study
        PSRegression().means(stage)  # Checks the model, and shows whether the score adds anything to it.
        with_score = bool(study.recalled((PSRegression(), "extras")).kept)
        precision = np.pad(_precision(study.written, self.outcome_prior_sd), (0, 1))
        precision[-1, -1] = (self.outcome_prior_sd or np.inf) ** -2
        outcome = OutcomePosterior(study.written.observed, study.y, precision, with_score)
        design, prior = study.propensity.observed, _precision(study.propensity, self.score_prior_sd)
        if not study.discrete:
            return NormalExposure(design, study.sample.dose, prior), outcome
        fit = stage.score_fit
        if fit.drift is not None:
            raise PsformulaError(
                "The score's posterior cannot be sampled.",
                "Some terms separate the exposure groups.",
                "Merge rare categories, or leave the separated rows out.",
            )
        return BinaryExposure(
            design, study.codes * 1.0, prior, stage.question.link, fit.coef[0], fit.inverse[0]
        ), outcome

    def own_inference(self, stage: Stage, sampling: Sampling) -> OwnInference:
        rng, (exposure, outcome) = np.random.default_rng(sampling.seed), self._models(stage)
        bootstrap = sampling.inference == "bayesian_bootstrap"
        require(
            not (bootstrap and self.outcome_prior_sd),
            "outcome_prior_sd",
            self.outcome_prior_sd,
            "none with the Bayesian bootstrap",
        )
        limits.DRAWS.check(sampling.draws * (len(exposure.best) + len(outcome.centre)), "The posterior")
        length = max(math.ceil(sampling.draws / CHAINS), self.shortest_chain)
        for thin in (1, 4, 16):
            gamma, beta = self._draws(exposure, outcome, length, thin, rng)
            means = self._means(stage, exposure, outcome, gamma, beta, bootstrap, rng)
            contrast = means[:, -1] - (means[:, 0] if means.shape[1] > 1 else 0)
            r_hat, effective = mixing(contrast.reshape(length, CHAINS))
            if r_hat <= WORST_R_HAT:
                break
        draws = means[: sampling.draws]
        text = f"R-hat {r_hat:.2f}, {effective * len(draws) / len(means):,.0f} effective draws of {len(draws):,}."
        notes = [Note(text)]
        if not r_hat <= WORST_R_HAT:
            notes.append(Note(f"The chains of {self.name} have not mixed: do not rely on its row.", warn=True))
        if not outcome.with_score:
            notes.append(Note("The score was dropped: the outcome formula's columns already span it."))
        return OwnInference(
            "bayesian_bootstrap" if bootstrap else "posterior", draws.mean(axis=0), draws=draws, notes=notes
        )

    def _means(
        self,
        stage: Stage,
        exposure: Exposure,
        outcome: OutcomePosterior,
        gamma: np.ndarray,
        beta: np.ndarray | None,
        bootstrap: bool,
        rng: Generator,
    ) -> np.ndarray:
        """The average potential outcomes of each draw, of shape (draws, points)."""
        study, shares = stage.study, stage.target / stage.target.sum()
        rows = np.concatenate([study.written.at(point).transposed_times(shares) for point in stage.question.points])
        gamma, size = (gamma.reshape(-1, gamma.shape[-1]), max(BLOCK_CELLS // max(study.n, rows.shape[1] ** 2), 1))
        means = []
        for start in range(0, len(gamma), size):
            block = gamma[start : start + size]
            count, block = len(block), block[:1] if (block == block[0]).all() else block
            if bootstrap:
                weights = rng.standard_exponential((count, study.n))
                means.append(np.transpose(PSRegression().means(Stage(study, weights, "bootstrap", score_coef=block))))
                continue
            scores = exposure.scores(block)
            coef = (
                outcome.draw(Moments(*(np.repeat(m, count // len(m), axis=0) for m in outcome.moments(scores))), rng)
                if beta is None
                else beta.reshape(len(gamma), -1)[start : start + size]
            )
            coef = coef + outcome.centre
            means.append(coef[:, :-1] @ rows.T + coef[:, -1:] * (scores @ shares.T))
        return np.concatenate(means)

    def remarks(self, stage: Stage) -> Remarks:
        remarks = additive_remarks(stage, stage.study.effect_is_constant(stage.study.written))
        return remarks._replace(notes=(Note(self.flaw), *remarks.notes))


def _precision(regressors: Regressors, sd: float | None) -> np.ndarray:
    """Of independent normal priors on the columns' own coefficients, the intercept's excepted."""
    slopes = regressors.transform[[bool(column.parts) for column in regressors.columns]]
    return slopes.T @ slopes / (sd or np.inf) ** 2


_PRIORS = """

    Parameters
    ----------
    outcome_prior_sd, score_prior_sd : float, optional
        Standard deviations of normal priors, centred at 0, on each model's coefficients other than the
        intercept. By default the priors are flat. Variances have the prior 1/σ².
    """


@dataclass(frozen=True)
class Joint(BayesianRegression):
    __doc__ = "One likelihood for both models, so that the outcome feeds back into the score." + _PRIORS

    name = "joint"
    shortest_chain = 80
    support = Support(
        ("binary", "continuous"), default=False, inference=("posterior",), survey=False, written_model=True
    )
    flaw = "For comparison only: the outcome feeds back into the score, which biases the estimate at any sample size."

    def _draws(self, exposure: Exposure, outcome: OutcomePosterior, length: int, thin: int, rng: Generator) -> Draws:
        if not outcome.with_score:
            return exposure.draw(length, thin, rng), None
        return exposure.draw_jointly(outcome, length, thin, rng)


@dataclass(frozen=True)
class CutFeedback(BayesianRegression):
    __doc__ = "A draw of the score's posterior, then one of the outcome model's given that score." + _PRIORS

    name = "cut_feedback"
    flaw = "For comparison only: noise in the drawn score biases it in small samples, and its interval is too wide."


@dataclass(frozen=True)
class TwoStep(BayesianRegression):
    __doc__ = "The score at its coefficients' posterior mean, then the outcome model's posterior." + _PRIORS

    name = "two_step"
    flaw = "For comparison only: it treats the score as known, so its interval is too wide."

    def _draws(self, exposure: Exposure, outcome: OutcomePosterior, length: int, thin: int, rng: Generator) -> Draws:
        exact = isinstance(exposure, NormalExposure) and self.score_prior_sd is None
        centre = exposure.best if exact else exposure.draw(length, thin, rng).mean(axis=(0, 1))
        return np.broadcast_to(centre, (length, CHAINS, len(centre))), None
