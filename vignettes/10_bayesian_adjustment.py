# %% [markdown]
# # 10. Bayesian adjustment
#
# **How should a Bayesian use the score?** A Bayesian analysis starts from a **prior**, a distribution for the
# unknown coefficients, and a **likelihood**, the probability of the data under the model. Their product gives the
# **posterior**: what we should believe after seeing the data. In practice we get **draws** from it, and the middle
# 95% of the draws is the interval.
#
# That logic takes the model for the truth. But lesson 5 regressed the outcome on the exposure and the score, and
# nobody believes that this regression generated the data. Such a model is **misspecified**. Its estimate is sound,
# because it solves $\sum (Z - e)(Y - \tau Z) = 0$. Its likelihood has no such excuse. This lesson follows Nobre's
# lecture on Stephens, Nobre, Moodie and Schmidt (2023), which shows what goes wrong and how to mend it.
#
# ## Intervals that are too short
#
# The lecture's first example has a binary exposure with an effect of 5, three confounders, and noise with a
# standard deviation (SD) of 1. Suppose that we know that SD, and use it in the regression on the score. With a flat
# prior, the posterior of the effect is then normal around the least-squares estimate, with the variance
#
# $$\sigma^2 \left[(D^\top D)^{-1}\right]_{zz},$$
#
# where $D$ holds the columns 1, $Z$ and $e$, and $\sigma = 1$. We compute that on 200 data sets, and again with
# $\sigma$ estimated from the residuals.

# %%
import numpy as np
import pandas as pd
import statsmodels.api as sm

import psformula as psf


def one_study(seed):
    data = psf.datasets.binary_design(1000, seed)
    e = sm.Logit(data["z"], sm.add_constant(data[["x1", "x2", "x3"]])).fit(disp=False).predict()
    fit = sm.OLS(data["y"], sm.add_constant(data[["z"]].assign(e=e))).fit()
    fixed = np.sqrt(fit.normalized_cov_params.loc["z", "z"])
    return {"miss": fit.params["z"] - 5, "SD fixed at 1": fixed, "SD estimated": fit.bse["z"]}


studies = pd.DataFrame(map(one_study, range(200)))
print(f"true spread of the estimates: {studies['miss'].std():.2f}")
for name in ("SD fixed at 1", "SD estimated"):
    covered = studies["miss"].abs() < 1.96 * studies[name]
    print(f"{name:14} posterior SD {studies[name].mean():.2f}, coverage {covered.mean():.0%}")

# %% [markdown]
# With the SD fixed, the posterior is little over half as wide as it should be, and covers about 70% of the time.
# The residuals of this regression hold more than the noise: they also hold all that the covariates do to the
# outcome beyond the score. Estimating the SD errs the other way. It counts all of that as noise in the effect,
# though fitting the score has cancelled most of it. No choice of prior mends a likelihood that is wrong.
#
# ## Three ways to bring in the score
#
# The score is uncertain too, and a Bayesian would like to allow for that. There are three conventional ways.
#
# - `joint` puts both models in one likelihood (McCandless, Gustafson and Austin 2009). Information then flows
#   backward, from the outcome to the score. This **feedback** bends the score toward predicting the outcome, and
#   away from balancing the arms.
# - `cut_feedback` draws the score from its own posterior, and fits the outcome model to each draw.
# - `two_step` fixes the score at its posterior mean, and then fits the outcome model.
#
# We try them on the lecture's second design, where the exposure is a dose and its score is the expected dose of
# lesson 8. The effect is again 5.

# %%
formulas = ("z ~ x1*x2*x3", "y ~ z")
data = psf.datasets.continuous_design(500, seed=1)
conventional = psf.ate(*formulas, data, estimators=["two_step", "cut_feedback", "joint"], seed=1)
print(conventional.tidy()[["estimator", "estimate", "conf_low", "conf_high"]].round(2))
ax = conventional.plot_draws()

# %% [markdown]
# The joint posterior is narrow and misses 5. The other two are centred well, but very wide, for the reason that we
# have just seen.
#
# ## The Bayesian bootstrap
#
# The way out is to put the prior on the *population*, and not on a model's coefficients. We are unsure what share
# of the population each observed row stands for. Under the vaguest prior, the posterior of those shares is the
# **Dirichlet distribution**, which yields random positive weights that add up to 1. This is the **Bayesian
# bootstrap** (Rubin 1981).
#
# Each set of weights $\omega$ is one possible population, and the effect in that population is whatever our recipe
# gives there:
#
# $$\sum_i \omega_i\,(Z_i - e_i(\omega))\,(Y_i - \tau Z_i) = 0.$$
#
# The score, $e(\omega)$, is refitted with the same weights. That is why this version is called **linked**. Neither
# model has to have generated the data.

# %%
rng = np.random.default_rng(1)
terms = sm.add_constant(
    data.eval("a = x1*x2 \n b = x1*x3 \n c = x2*x3 \n d = x1*x2*x3").drop(columns=["y", "z", "score"])
)
terms, z, y = terms.to_numpy(), data["z"].to_numpy(), data["y"].to_numpy()


def effect(score_weights, outcome_weights):
    expected = sm.WLS(z, terms, score_weights).fit().fittedvalues
    return sm.WLS(y, np.column_stack([np.ones(len(z)), z, expected]), outcome_weights).fit().params[1]


weights = rng.dirichlet(np.ones(len(z)), 400)
print(f"linked:              SD {np.std([effect(w, w) for w in weights]):.3f}")
print(f"outcome stage alone: SD {np.std([effect(1, w) for w in weights]):.3f}")

# %% [markdown]
# If the score is held fixed, the draws spread several times as far. The cancellation appears only when both stages
# share the weights. One call gives both, with its own random weights.

# %%
versions = {"linked": "ps_regression", "outcome stage alone": "two_step"}
bootstrapped = psf.ate(*formulas, data, estimators=versions, inference="bayesian_bootstrap", seed=1)
print(bootstrapped.draws.describe().loc[["mean", "std"]].round(3))
ax = bootstrapped.plot_draws()

# %% [markdown]
# ## Which width is right?
#
# One data set cannot say, so we rerun a small version of the lecture's tables.

# %%
shared = {"propensity": formulas[0], "outcome": formulas[1], "draws": 400}
analyses = {
    "conventional": shared | {"estimators": ["joint", "cut_feedback", "two_step"]},
    "linked": shared | {"estimators": "ps_regression", "inference": "bayesian_bootstrap"},
}
study = psf.simulate(psf.datasets.continuous_design, analyses, truth=5, n=200, replicates=40, seed=1)
print(study[["estimator", "bias", "sd", "mean_std_error", "coverage"]].round(2))
ax = study.plot("coverage")

# %% [markdown]
# Feedback biases `joint`, and its intervals almost never cover. `cut_feedback` has a small bias, since a drawn
# score is a score measured with error. It and `two_step` always cover, with a posterior several times wider than
# their true spread. Only the linked bootstrap, in the last row, is both centred and about as wide as it should be.
# It works with every smooth estimator, so `inference="bayesian_bootstrap"` also gives a posterior for `aipw`.
#
# ## What to remember
#
# - A posterior is only as good as its likelihood. The regression on the score is a device for removing confounding,
#   and makes a poor description of the data.
# - Its conventional posterior can be too narrow or too wide, depending on what is assumed about the noise. More
#   data do not cure either fault.
# - The outcome must not help to fit the score. That is the same principle as checking the design before looking at
#   the outcome, and a joint model breaks it.
# - For a posterior that also covers as it should, draw one set of Dirichlet weights, refit every model with it, and
#   repeat. In large samples its interval agrees with the sandwich of lesson 5, so choose it for its interpretation,
#   and not in hope of a narrower interval.
#
# ## Exercises
#
# 1. Add `x1 + x2 + x3` to the outcome formula. How much of the joint model's bias is left?
# 2. What is the posterior probability that the effect exceeds 5.1?
# 3. Give the linked bootstrap the true score, with `scores="score"`. Why does its interval get wider?
#
# ### Answers
#
# **1.** About a quarter. A better outcome model has less need to bend the score, but this one still lacks an
# interaction.

# %%
extended = shared | {"outcome": "y ~ z + x1 + x2 + x3", "estimators": "joint"}
found = psf.simulate(psf.datasets.continuous_design, extended, truth=5, n=200, replicates=20, seed=1)
print(found[["estimator", "bias"]].round(2))

# %% [markdown]
# **2.** It is the share of the draws above 5.1. Statements of this kind are the reason to want a posterior.

# %%
print((bootstrapped.draws["linked"] > 5.1).mean())

# %% [markdown]
# **3.** A known score is not refitted, so it does not absorb the chance imbalance of the sample. The wider interval
# is honest: that estimator really does vary more.

# %%
known = psf.ate(*formulas, data, scores="score", estimators="ps_regression", inference="bayesian_bootstrap", seed=1)
print(known.tidy()[["estimate", "std_error"]].round(3))
