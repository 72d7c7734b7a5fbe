"""The samplers against quadrature over the score's two coefficients."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, cohort
from scipy.special import expit

import psformula as psf


def quadrature(data, z, name, covariate, score_sd=np.inf):
    """The posterior mean and SD of the effect. Given the score, it is Student's t."""
    n, binary = len(data), z == "t"
    first = (smf.logit if binary else smf.ols)(f"{z} ~ x", data).fit(**{"disp": False} if binary else {})
    axes = [np.linspace(b - 7 * se, b + 7 * se, 90) for b, se in zip(first.params, first.bse, strict=True)]
    gamma = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    exposure, y = data[z].to_numpy(), data["y"].to_numpy()

    def given(gamma):
        index = gamma @ first.model.exog.T
        fixed = [exposure, np.ones(n), *([data[covariate]] if covariate else [])]
        w = np.stack(np.broadcast_arrays(*fixed, expit(index) if binary else index), axis=-1)
        inverse = np.linalg.inv(w.swapaxes(1, 2) @ w)
        beta = (inverse @ (y @ w)[:, :, None])[:, :, 0]
        rss, df = ((y - (w @ beta[:, :, None])[:, :, 0]) ** 2).sum(axis=1), n - w.shape[2]
        own = (
            (exposure * index - np.logaddexp(0, index)).sum(axis=1)
            if binary
            else -n / 2 * np.log(((exposure - index) ** 2).sum(axis=1))
        )
        feedback = np.linalg.slogdet(inverse)[1] / 2 - df / 2 * np.log(rss)
        return (
            own - (gamma[:, 1] / score_sd) ** 2 / 2 + feedback * (name == "joint"),
            beta[:, 0],
            inverse[:, 0, 0] * rss / (df - 2),
        )

    log_mass, mean, variance = given(gamma)
    mass = np.exp(log_mass - log_mass.max())
    if name == "two_step":
        mass, (_, mean, variance) = [1], given(np.average(gamma, axis=0, weights=mass)[None])
    centre = np.average(mean, weights=mass)
    return centre, np.sqrt(np.average(variance + (mean - centre) ** 2, weights=mass))


@pytest.mark.parametrize("estimator", [psf.Joint, psf.CutFeedback, psf.TwoStep])
@pytest.mark.parametrize("z", ["t", "dose"])
@pytest.mark.parametrize(("covariate", "score_sd"), [(None, None), ("v", 1.0)])
def test_posteriors(estimator, z, covariate, score_sd):
    data = cohort(150).assign(
        dose=lambda d: d["dose"] + d["x"], t=lambda d: 1 * (d["dose"] > 0), y=lambda d: d["y"] + d["x"] ** 3
    )
    outcome = f"y ~ {z}" + f" + {covariate}" * bool(covariate)
    row = (
        psf.ate(f"{z} ~ x", outcome, data, estimators=estimator(score_prior_sd=score_sd), draws=6000, seed=1)
        .tidy()
        .iloc[0]
    )
    mean, sd = quadrature(data, z, estimator.name, covariate, score_sd or np.inf)
    assert row["estimate"] == pytest.approx(mean, abs=4 * sd / np.sqrt(3000))
    assert row["std_error"] == pytest.approx(sd, rel=4 / np.sqrt(2 * 3000))
    assert row["inference"] == "posterior" and "R-hat 1.0" in row["note"] and "effective draws" in row["note"]


def test_the_joint_sampler_with_a_covariate_that_the_score_shares():
    """The feedback that the lecture measures, at n = 1,000: biases of -0.344 and -0.089."""
    data = psf.datasets.continuous_design(4000, 1)
    for outcome, bias in (("y ~ z", -0.344), ("y ~ z + x1 + x2 + x3", -0.089)):
        row = psf.ate("z ~ x1*x2*x3", outcome, data, estimators="joint", seed=1).tidy().iloc[0]
        assert row["estimate"] - 5 == pytest.approx(bias, abs=0.06)


@pytest.mark.parametrize("z", ["t", "dose"])
@pytest.mark.parametrize("estimator", [psf.Joint, psf.TwoStep])
def test_a_tight_prior_on_the_outcome_model_is_the_posterior(data, z, estimator):
    draws = psf.ate(f"{z} ~ x", f"y ~ {z}", data, estimators=estimator(outcome_prior_sd=1e-4), seed=1).draws.iloc[:, 0]
    assert draws.std() == pytest.approx(1e-4, rel=0.08) and abs(draws.mean()) < 2e-5


def test_a_score_that_the_covariates_span_is_dropped(data):
    table = psf.ate("dose ~ x", "y ~ dose + x", data, estimators=["joint", "cut_feedback"], draws=8000, seed=1).tidy()
    model = smf.ols("y ~ dose + x", data).fit()
    assert_same(table["estimate"], [model.params["dose"]] * 2, 0.01)
    assert_same(table["std_error"], [model.bse["dose"]] * 2, 0.04)
    assert table["note"].str.contains("score was dropped").all()


def test_only_the_linked_bootstrap_has_the_width_of_the_sampling_distribution():
    data, names = (psf.datasets.continuous_design(1000, 1), ["ps_regression", "two_step", "cut_feedback", "joint"])
    table = psf.ate(
        "z ~ x1*x2*x3", "y ~ z", data, estimators=names, inference="bayesian_bootstrap", draws=500, seed=1
    ).tidy()
    assert table["inference"].tolist() == ["bayesian_bootstrap"] * 3 + ["posterior"]
    assert table["std_error"][0] == pytest.approx(0.033, rel=0.15) and table["std_error"][1:3].min() > 0.1
