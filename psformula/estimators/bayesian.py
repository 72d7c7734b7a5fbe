"""Three Bayesian ways to put the score in the outcome model (Stephens, Nobre, Moodie and Schmidt 2023)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from psformula import limits
from psformula.errors import PsformulaError, require, require_positive
from psformula.estimators.base import Asked, OwnInference, OwnVariance, Remarks, Support
from psformula.estimators.dose.score_regression import MeanScoreRegression
from psformula.estimators.score_regression import PSRegression, additive_remarks
from psformula.models.bayes.chains import CHAINS, mixing
from psformula.models.bayes.posterior import BinaryExposure, Moments, NormalExposure, OutcomePosterior
from psformula.notes import Note
from psformula.numerics.stacks import written_out
from psformula.study.exposure import Binary, Dose
from psformula.study.nuisance import ParametricScore
from psformula.study.outcome import Event, Quantity
from psformula.study.regressors import Regressors
from psformula.study.stage import Stage

BLOCK_CELLS = 1 << 17
WORST_R_HAT = 1.1
#: Chains that have not mixed are run again, keeping only every 4th and then every 16th step.
THINNINGS = (1, 4, 16)


class Posterior(NamedTuple):
    """The lecture's two models: of the exposure, with coefficients γ, and of the outcome, with β and the score's φ."""

    exposure: Any
    outcome: OutcomePosterior
    #: The same outcome model, as least squares.
    regression: PSRegression


class Draws(NamedTuple):
    """γ, of shape (length, chains, p), and (β, φ) if they were drawn with it."""

    gamma: np.ndarray
    beta: np.ndarray | None = None


def _normal_exposure(stage: Stage, prior: np.ndarray) -> NormalExposure:
    return NormalExposure(stage.study.propensity.observed, stage.score.doses, prior)


def _binary_exposure(stage: Stage, prior: np.ndarray) -> BinaryExposure:
    regressors, fit, link = stage.score.linearisation
    if fit.drift is not None:
        raise PsformulaError(
            "The score's posterior cannot be sampled.",
            "Some terms separate the exposure groups.",
            "Merge rare categories, or leave the separated rows out.",
        )
    return BinaryExposure(
        regressors.observed, stage.study.exposure.codes * 1.0, prior, link, fit.coef[0], written_out(fit.inverse)[0]
    )


_BY_EXPOSURE: dict[type, Any] = {
    Binary: (_binary_exposure, PSRegression()),
    Dose: (_normal_exposure, MeanScoreRegression()),
}


@dataclass(frozen=True)
class BayesianRegression(OwnVariance):
    """A normal regression of the outcome on the outcome formula and the score."""

    outcome_prior_sd: float | None = None
    score_prior_sd: float | None = None

    support = Support(
        (Binary, Dose),
        (Quantity, Event),
        default=False,
        inference=("posterior", "bayesian_bootstrap"),
        survey=False,
        gaps=False,
        model="written",
    )
    citation = "Stephens, Nobre, Moodie and Schmidt 2023"
    flaw: ClassVar[str]
    #: R-hat is inflated in chains that are short against their autocorrelation.
    shortest_chain: ClassVar[int] = 30

    def __post_init__(self) -> None:
        require_positive("outcome_prior_sd", self.outcome_prior_sd)
        require_positive("score_prior_sd", self.score_prior_sd)

    def description(self) -> str:
        given = {"outcome": self.outcome_prior_sd, "propensity": self.score_prior_sd}
        priors = [f"SD {sd:g} on the {model} model's coefficients" for model, sd in given.items() if sd]
        return self.title + f", with normal priors of {' and '.join(priors)}" * bool(priors)

    def obstacle(self, stage: Stage) -> str | None:
        if stage.outcome is None or not stage.outcome.family.linear:
            return 'it is for a normal outcome (family="gaussian")'
        if not isinstance(stage.study.score_model, ParametricScore):
            return "it fits the score, and cannot use supplied ones"
        if stage.study.terms.offsets or stage.outcome.formula.offsets:
            return "it takes no offset"
        return super().obstacle(stage)

    def draw(self, posterior: Posterior, length: int, thin: int, rng: Generator) -> Draws:
        return Draws(posterior.exposure.draw(length, thin, rng))

    def _posterior(self, stage: Stage) -> Posterior:
        exposure_model, regression = _BY_EXPOSURE[type(stage.study.exposure)]
        written = stage.outcome.models.written
        score_adds_something = bool(regression.model(stage).standard.kept)
        precision = np.pad(_precision(written, self.outcome_prior_sd), (0, 1))
        precision[-1, -1] = (self.outcome_prior_sd or np.inf) ** -2
        outcome = OutcomePosterior(written.observed, stage.y, precision, score_adds_something)
        return Posterior(
            exposure_model(stage, _precision(stage.study.propensity, self.score_prior_sd)), outcome, regression
        )

    def own_inference(self, stage: Stage, asked: Asked) -> OwnInference:
        posterior, rng = self._posterior(stage), np.random.default_rng(asked.seed)
        bootstrap = asked.inference == "bayesian_bootstrap"
        if bootstrap:
            require(
                not self.outcome_prior_sd, "outcome_prior_sd", self.outcome_prior_sd, "none with the Bayesian bootstrap"
            )
        limits.DRAWS.check(
            asked.draws * (len(posterior.exposure.best) + len(posterior.outcome.centre)), "The posterior"
        )
        length = max(math.ceil(asked.draws / CHAINS), self.shortest_chain)
        means_of = _bootstrapped_means if bootstrap else _posterior_means

        for thin in THINNINGS:
            draws = self.draw(posterior, length, thin, rng)
            means = np.concatenate(list(means_of(stage, posterior, draws, rng)))
            contrast = means[:, -1] - (means[:, 0] if means.shape[1] > 1 else 0)
            r_hat, effective = mixing(contrast.reshape(length, CHAINS))
            if r_hat <= WORST_R_HAT:
                break

        kept = means[: asked.draws]
        text = f"R-hat {r_hat:.2f}, {effective * len(kept) / len(means):,.0f} effective draws of {len(kept):,}."
        notes = [Note("interval", text)]
        if not r_hat <= WORST_R_HAT:
            notes.append(
                Note("interval", f"The chains of {self.name} have not mixed: do not rely on its row.", warn=True)
            )
        if not posterior.outcome.with_score:
            notes.append(Note("model", "The score was dropped: the outcome formula's columns already span it."))
        return OwnInference(
            "bayesian_bootstrap" if bootstrap else "posterior", kept.mean(axis=0), draws=kept, notes=notes
        )

    def remarks(self, stage: Stage) -> Remarks:
        remarks = additive_remarks(stage, stage.outcome.models.written.effect_is_constant)
        return remarks._replace(notes=(Note("estimand", self.flaw), *remarks.notes))


def _blocks(stage: Stage, draws: Draws) -> Iterator[tuple[slice, int, np.ndarray]]:
    """Runs of draws that fit the cache: their place, their number, and their γ, given once if they all share it."""
    gamma = draws.gamma.reshape(-1, draws.gamma.shape[-1])
    size = max(BLOCK_CELLS // max(stage.study.n, stage.outcome.models.written.observed.width**2), 1)
    for start in range(0, len(gamma), size):
        block = gamma[start : start + size]
        yield slice(start, start + size), len(block), block[:1] if (block == block[0]).all() else block


def _posterior_means(stage: Stage, posterior: Posterior, draws: Draws, rng: Generator) -> Iterator[np.ndarray]:
    """Each draw's average potential outcomes: the mean columns at each point times β, plus the mean score times φ."""
    outcome, shares = posterior.outcome, stage.target / stage.target.sum()
    written = stage.outcome.models.written
    mean_columns = np.concatenate([written.at(point).transposed_times(shares) for point in stage.outcome.points])
    for place, count, gamma in _blocks(stage, draws):
        scores = posterior.exposure.scores(gamma)
        if draws.beta is None:  # No feedback: draw the outcome's coefficients given these scores.
            moments = Moments(*(np.repeat(moment, count // len(gamma), axis=0) for moment in outcome.moments(scores)))
            coef = outcome.centre + outcome.draw(moments, rng)
        else:
            coef = outcome.centre + draws.beta.reshape(-1, len(outcome.centre))[place]
        beta, phi = coef[:, :-1], coef[:, -1:]
        yield beta @ mean_columns.T + phi * (scores @ shares.T)


def _bootstrapped_means(stage: Stage, posterior: Posterior, draws: Draws, rng: Generator) -> Iterator[np.ndarray]:
    """For each draw of γ, least squares on that score under one set of Dirichlet weights."""
    score_model: Any = stage.study.score_model
    for _, count, gamma in _blocks(stage, draws):
        weights = stage.study.sampling.bootstrap(count, rng, bayesian=True)
        replicates = stage.under(weights, "bootstrap", score=score_model.at(stage.study, gamma, weights))
        yield np.transpose(posterior.regression.means(replicates))


def _precision(regressors: Regressors, sd: float | None) -> np.ndarray:
    """Of independent normal priors on the columns' own coefficients, the intercept's excepted."""
    slopes = regressors.transform_of([bool(column.parts) for column in regressors.columns])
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

    name, title = "joint", "a joint Bayesian model of exposure and outcome"
    shortest_chain = 80
    support = replace(BayesianRegression.support, inference=("posterior",))
    flaw = "For comparison only: the outcome feeds back into the score, which biases the estimate at any sample size."

    def draw(self, posterior: Posterior, length: int, thin: int, rng: Generator) -> Draws:
        if not posterior.outcome.with_score:
            return super().draw(posterior, length, thin, rng)
        return Draws(*posterior.exposure.draw_jointly(posterior.outcome, length, thin, rng))


@dataclass(frozen=True)
class CutFeedback(BayesianRegression):
    __doc__ = "A draw of the score's posterior, then one of the outcome model's given that score." + _PRIORS

    name, title = "cut_feedback", "Bayesian regression on the score with feedback cut"
    flaw = "For comparison only: noise in the drawn score biases it in small samples, and its interval is too wide."


@dataclass(frozen=True)
class TwoStep(BayesianRegression):
    __doc__ = "The score at its coefficients' posterior mean, then the outcome model's posterior." + _PRIORS

    name, title = "two_step", "two-step Bayesian regression on the score"
    flaw = "For comparison only: it treats the score as known, so its interval is too wide."

    def draw(self, posterior: Posterior, length: int, thin: int, rng: Generator) -> Draws:
        exposure = posterior.exposure
        mean_is_known = isinstance(exposure, NormalExposure) and self.score_prior_sd is None
        mean = exposure.best if mean_is_known else exposure.draw(length, thin, rng).mean(axis=(0, 1))
        return Draws(np.broadcast_to(mean, (length, CHAINS, len(mean))))
